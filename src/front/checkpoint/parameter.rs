//! A checkpoint's tensor, which may be stored as packed codes, and may have an adapter beside it.

use std::sync::Arc;

use crate::base::error::{ensure, invalid, unsupported};
use crate::weights::{Quantized, Weight};
use crate::{DType, Quantization, Result};

const E2M1: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// A checkpoint's tensor, still unread.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub(crate) name: Arc<str>,
    /// The values, or else their codes in uint32 words.
    pub(crate) data: Weight,
    pub(crate) packing: Option<Packing>,
    /// The type that the checkpoint means, where its tables are computed in a wider one.
    pub(crate) meant: Option<DType>,
    pub(crate) extras: Extras,
}

/// What turns each group of codes along the last axis into values, in MLX's terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    pub scales: Weight,
    pub biases: Option<Weight>,
    pub mode: &'static str,
    pub bits: usize,
    pub group_size: usize,
}

/// What a layer does around its product with the stored matrix, which thus stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Extras {
    /// For each stored column, the input that it takes.
    pub order: Option<Arc<[i32]>>,
    /// One for each row, `[rows, 1]`.
    pub factors: Option<Weight>,
    /// `[rows, rank]` and `[rank, width]`, whose product is then added.
    pub update: Option<[Weight; 2]>,
}

impl Parameter {
    pub(crate) fn new(name: &str, data: Weight) -> Self {
        Self { name: name.into(), data, packing: None, meant: None, extras: Extras::default() }
    }

    pub(crate) fn packed(
        name: &str,
        Quantized { codes, scales, biases }: Quantized,
        format: Quantization,
    ) -> Self {
        let (mode, bits, group_size) = (format.mode(), format.codes.bits(), format.group_size());
        Self {
            packing: Some(Packing { scales, biases, mode, bits, group_size }),
            ..Self::new(name, codes)
        }
    }

    /// The shape of the values.
    pub(crate) fn shape(&self) -> Vec<usize> {
        let mut shape = self.data.shape().to_vec();
        if let (Some(packing), Some(words)) = (&self.packing, shape.last_mut()) {
            *words = *words * 32 / packing.bits;
        }
        shape
    }

    /// The type of the values, where the format says.
    pub(crate) fn dtype(&self) -> Option<DType> {
        let typed = self.packing.as_ref().map_or(&self.data, |packing| &packing.scales);
        self.meant.or(Some(typed.dtype()).filter(|dtype| dtype.is_float()))
    }

    /// The stored matrix alone.
    pub(crate) fn bare(&self) -> Self {
        Self { extras: Extras::default(), ..self.clone() }
    }

    /// The same tensor with other values, which are plain.
    pub(crate) fn holding(&self, values: Weight) -> Self {
        Self { meant: self.dtype(), ..Self::new(&self.name, values) }
    }

    /// What it stands for, as floats that are computed as they are read.
    pub(crate) fn values(&self) -> Result<Weight> {
        let mut values = self.data.clone();
        if let Some(Packing { scales, biases, mode, bits, .. }) = &self.packing {
            let codes = values.unpack(*bits)?;
            let four =
                |code: u8| E2M1[usize::from(code & 7)] * if code & 8 == 0 { 1.0 } else { -1.0 };
            values = match *mode {
                "nvfp4" => codes.decode(four)?.times(&scales.decode_e4m3()?)?,
                "mxfp4" => codes.decode(four)?.times(&scales.decode_e8m0()?)?,
                "mxfp8" => codes.decode_e4m3()?.times(&scales.decode_e8m0()?)?,
                _ => codes.decode(f32::from)?.times(scales)?,
            };
            values = biases.iter().try_fold(values, |values, biases| values.plus(biases))?;
        }
        let Extras { order, factors, update } = &self.extras;
        if let Some(order) = order {
            let mut places = Vec::from_iter(0..order.len() as i32);
            places.sort_by_key(|&place| order[place as usize]);
            values = values.columns(&places)?;
        }
        values = factors.iter().try_fold(values, |values, factors| values.times(factors))?;
        let Some([up, down]) = update else { return Ok(values) };
        let (shape, &[count, ..]) = (values.shape(), values.shape()) else { return Ok(values) };
        if shape.len() < 3 {
            return values.plus_product(up, down);
        }
        let of = |it: &Weight, expert| it.slice(0, expert, 1)?.reshape(&it.shape()[1..]);
        let each = (0..count).map(|at| of(&values, at)?.plus_product(&of(up, at)?, &of(down, at)?));
        Weight::concat(each.collect::<Result<_>>()?)?.reshape(shape)
    }

    /// Those that have a row for each of its own.
    fn tables(&self) -> [Option<&Weight>; 5] {
        let (packing, Extras { factors, update, .. }) = (self.packing.as_ref(), &self.extras);
        [
            Some(&self.data),
            packing.map(|it| &it.scales),
            packing.and_then(|it| it.biases.as_ref()),
            factors.as_ref(),
            update.as_ref().map(|[up, _]| up),
        ]
    }

    /// What parts of one tensor have in common.
    fn format(&self) -> impl PartialEq {
        let packing = self.packing.as_ref().map(|p| (p.mode, p.bits, p.group_size));
        let down = self.extras.update.as_ref().map(|[_, down]| down);
        (packing, self.tables().map(|it| it.map(Weight::dtype)), &self.extras.order, down)
    }

    /// Makes a new one with `table`, which is told the position of each of this one's tables.
    fn rebuilt(&self, table: impl Fn(usize, &Weight) -> Result<Weight>) -> Result<Self> {
        let mut new = self.clone();
        new.data = table(0, &self.data)?;
        let (scales, biases) =
            new.packing.as_mut().map(|it| (&mut it.scales, &mut it.biases)).unzip();
        let Extras { factors, update, .. } = &mut new.extras;
        let others = [
            scales,
            biases.and_then(Option::as_mut),
            factors.as_mut(),
            update.as_mut().map(|[up, _]| up),
        ];
        for (position, own) in (1..).zip(others) {
            if let Some(own) = own {
                *own = table(position, own)?;
            }
        }
        Ok(new)
    }

    /// Moves whole rows, or whole groups within them: `change` must leave the last axis its size.
    pub(crate) fn map_rows(&self, change: impl Fn(&Weight) -> Result<Weight>) -> Result<Self> {
        self.rebuilt(|_, table| change(table))
    }

    /// The same rows under other leading axes.
    pub(crate) fn with_rows(&self, rows: &[usize]) -> Result<Self> {
        self.map_rows(|table| table.reshape(&[rows, &[table.width()]].concat()))
    }

    /// Swaps the last two of two or three axes.
    pub(crate) fn transposed(&self) -> Result<Self> {
        let turn =
            |it: &Weight| it.permute(if it.shape().len() == 3 { &[0, 2, 1] } else { &[1, 0][..] });
        if self.packing.is_some() || self.extras.factors.is_some() {
            return Ok(self.holding(turn(&self.values()?)?));
        }
        let mut turned = self.holding(turn(&self.data)?);
        if let Some([up, down]) = &self.extras.update {
            turned.extras.update = Some([turn(down)?, turn(up)?]);
        }
        Ok(turned)
    }

    /// Joins parts of one width along their first axis. There must be at least one.
    pub(crate) fn concat(name: &str, parts: &[Self]) -> Result<Self> {
        let first = &parts[0];
        for part in parts {
            ensure!(
                part.extras.update.is_none() && part.extras.order == first.extras.order,
                unsupported!(
                    "{:?} has an adapter or an order of inputs of its own, which a stack of experts \
                     cannot keep; use the model's float weights, with Compiler::quantize",
                    part.name
                )
            );
        }
        // An adapter has merged into some, which are now wider.
        let is_plain = parts.iter().all(|it| it.packing.is_none() && it.dtype() == first.dtype());
        if is_plain && parts.iter().any(|it| it.format() != first.format()) {
            let wide = parts.iter().map(|it| it.data.cast(DType::F32)).collect::<Result<_>>()?;
            return Ok(Self { name: name.into(), ..first.holding(Weight::concat(wide)?) });
        }
        for part in parts {
            ensure!(
                part.format() == first.format(),
                invalid!("{:?} and {:?} are stored in different types", first.name, part.name)
            );
        }
        let joined = first.rebuilt(|position, _| {
            Weight::concat(parts.iter().filter_map(|p| p.tables()[position].cloned()).collect())
        })?;
        Ok(Self { name: name.into(), ..joined })
    }

    /// Whether the two hold the same values in the same form. This may read both.
    pub(crate) fn is_copy_of(&self, other: &Self) -> Result<bool> {
        let is_alike = self.format() == other.format() && self.shape() == other.shape();
        let mut pairs =
            self.tables().into_iter().flatten().zip(other.tables().into_iter().flatten());
        pairs.try_fold(is_alike, |same, (a, b)| Ok(same && a.same_bytes(b)?))
    }
}
