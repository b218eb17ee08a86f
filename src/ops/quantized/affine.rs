//! Integer codes with a scale, and a zero point or a bias, for each block.

use super::{derived, stored};
use crate::base::size::shape;
use crate::ops::Packed;
use crate::ops::prelude::*;
use crate::weights::Weight;

const WIDTHS: [usize; 6] = [2, 3, 4, 5, 6, 8];
/// MLX's group sizes, the most compact first.
const GROUPS: [usize; 4] = [128, 64, 32, 16];
/// This many codes fill whole words at every width.
const RUN: usize = 32;

pub(super) fn register(ops: &mut Registry) {
    ops.add("torchao", "dequantize_affine", dequantize_affine);
    ops.add("torchao", "dequantize_int4_tensor", dequantize_int4);
}

/// A weight's integers, each raised by `offset`, in one stream of whole runs.
pub(in crate::ops) struct Codes {
    source: Tensor,
    words: Weight,
    shape: Vec<usize>,
    bits: usize,
    offset: i32,
}

/// What a block has beside its scale.
#[derive(Clone, Copy)]
pub(in crate::ops) enum Shift {
    None,
    /// `(code - zero point) * scale`
    ZeroPoint(Tensor),
    /// `code * scale + bias`
    Bias(Tensor),
}

impl Codes {
    /// From one integer a byte, between `least` and `most`.
    pub fn from_bytes(cx: &Cx, source: Tensor, least: i32, most: i32) -> Result<Self> {
        let (data, span) = (stored(cx, source)?, i64::from(most) - i64::from(least));
        let bits = WIDTHS.into_iter().find(|bits| (0..1 << bits).contains(&span));
        let bits = bits.filter(|_| (-128..256).contains(&least));
        let bits = bits.ok_or_else(|| invalid!("bytes cannot hold codes of {least} to {most}"))?;
        let words = data.pack_codes(bits, -least)?;
        Ok(Self { source, words, shape: data.shape().to_vec(), bits, offset: -least })
    }

    /// From two codes a byte, the first in the low half.
    pub fn from_nibbles(cx: &Cx, source: Tensor, offset: i32) -> Result<Self> {
        let (data, last) = (stored(cx, source)?, cx.rank_at_least(source, 1)? - 1);
        ensure!(data.dtype().size() == 1, invalid!("codes come in bytes, not {}", data.dtype()));
        let mut shape = data.shape().to_vec();
        shape[last] *= 2;
        let words = data.reinterpret(DType::U32, data.byte_len().div_ceil(RUN / 2) * 4)?;
        Ok(Self { source, words, shape, bits: 4, offset })
    }

    /// The integers as floats, for blocks that MLX has no format for.
    fn unpacked(&self, cx: &Cx, dtype: DType) -> Result<Tensor> {
        let runs = self.words.shape()[0] / self.bits;
        let filled = |value: i32| cx.full(&shape![runs, 1], value, dtype);
        let packed = Packed {
            codes: derived(cx, self.source, "codes", self.words.reshape(&[runs, self.bits])?),
            scales: filled(1)?,
            biases: Some(filled(-self.offset)?),
            mode: "affine",
            bits: self.bits as i32,
            group_size: RUN as i32,
        };
        let shape: Shape = self.shape.iter().map(|&size| size.into()).collect();
        let stream = cx.flatten(cx.dequantize(packed, dtype)?)?;
        cx.reshape(cx.slice(stream, 0, 0, product(&shape))?, &shape)
    }
}

fn dequantize_affine(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (input, scale) = (args.tensor("input")?, args.tensor("scale")?);
    let shift = args.opt("zero_point")?.map_or(Shift::None, Shift::ZeroPoint);
    let dtype = args.or("output_dtype", DType::F32)?;
    args.ignore(&["input_dtype", "quant_min", "quant_max"]);
    let range = args.opt("quant_min")?.zip(args.opt("quant_max")?).map(<[i32; 2]>::from);
    dequantize_codes(cx, input, range, &args.get::<Shape>("block_size")?, scale, shift, dtype)
}

/// A weight of bytes stays packed. Without a `range`, its codes may be any.
pub(super) fn dequantize_codes(
    cx: &Cx,
    input: Tensor,
    range: Option<[i32; 2]>,
    block: &[Size],
    scale: Tensor,
    shift: Shift,
    dtype: DType,
) -> Result<Tensor> {
    let unrounded = cx.notes().unrounded.get(&input).copied();
    let sizes: Option<Vec<i64>> = block.iter().map(Size::fixed).collect();
    let (whole, sizes) = match (unrounded, cx.weight(input).and(sizes), cx.dtype(input)) {
        (Some(x), ..) => return cx.cast(x, dtype),
        (_, Some(sizes), DType::I8) => ([-128, 127], sizes),
        (_, Some(sizes), DType::U8) => ([0, 255], sizes),
        _ => return scale_blocks(cx, cx.cast(input, dtype)?, block, scale, shift),
    };
    let [least, most] = range.unwrap_or(whole);
    dequantize_blocks(cx, &Codes::from_bytes(cx, input, least, most)?, &sizes, scale, shift, dtype)
}

/// Its scales and zero points are stored as `[groups, rows]`.
fn dequantize_int4(cx: &Cx, args: &Args) -> Result<Tensor> {
    let by_row = |name| -> Result<Tensor> {
        let x = args.tensor(name)?;
        Ok(derived(cx, x, "t", stored(cx, x)?.permute(&[1, 0])?))
    };
    let codes = Codes::from_nibbles(cx, args.tensor("qdata")?, 0)?;
    let (block, dtype) = ([1, args.get("group_size")?], args.or("output_dtype", DType::BF16)?);
    let shift = Shift::ZeroPoint(by_row("zero_point")?);
    dequantize_blocks(cx, &codes, &block, by_row("scale")?, shift, dtype)
}

/// The values of `codes`, of which each `block` shares one scale and shift.
pub(in crate::ops) fn dequantize_blocks(
    cx: &Cx,
    codes: &Codes,
    block: &[i64],
    scale: Tensor,
    shift: Shift,
    dtype: DType,
) -> Result<Tensor> {
    let shape = &codes.shape;
    let divides = |(&size, &len): (&usize, &i64)| len > 0 && size.is_multiple_of(len as usize);
    ensure!(
        block.len() == shape.len() && shape.iter().zip(block).all(divides),
        invalid!("the shape {shape:?} does not divide into blocks of {block:?}")
    );
    ensure!(dtype.is_float(), invalid!("weights cannot be dequantised to {dtype}"));
    let block: Vec<usize> = block.iter().map(|&len| len as usize).collect();
    if let Some(values) = in_groups(cx, codes, &block, scale, shift, dtype)? {
        return Ok(values);
    }
    let block: Shape = block.into_iter().map(Size::from).collect();
    scale_blocks(cx, codes.unpacked(cx, dtype)?, &block, scale, shift)
}

/// One Dequantize, if the blocks are made of MLX's groups and their parameters are weights.
fn in_groups(
    cx: &Cx,
    codes: &Codes,
    block: &[usize],
    scale: Tensor,
    shift: Shift,
    dtype: DType,
) -> Result<Option<Tensor>> {
    let (&[ref rows @ .., width], &[.., run]) = (&codes.shape[..], block) else { return Ok(None) };
    let fits = !rows.is_empty() && width.is_multiple_of(RUN) && !codes.shape.contains(&0);
    let group = GROUPS.into_iter().find(|&group| fits && run.is_multiple_of(group));
    let other = match shift {
        Shift::None => Some(zeros_like(cx, scale)?),
        Shift::ZeroPoint(x) | Shift::Bias(x) => cx.weight(x),
    };
    let (Some(group), Some(scales), Some(other)) = (group, cx.weight(scale), other) else {
        return Ok(None);
    };
    let counts: Vec<usize> = codes.shape.iter().zip(block).map(|(size, len)| size / len).collect();
    let scales = scales.reshape(&counts)?;
    let biases = match shift {
        Shift::Bias(_) => scales.shifted_biases(&other, codes.offset)?,
        _ => scales.biases_from_zero_points(&other, codes.offset)?,
    };
    let per_group = |suffix, data: Weight| -> Result<Tensor> {
        let mut data = data.cast(dtype.promote(cx.dtype(scale)))?;
        for (axis, &len) in block.iter().enumerate() {
            data = data.repeat_each(axis, if axis == rows.len() { len / group } else { len })?;
        }
        Ok(derived(cx, codes.source, suffix, data))
    };
    let words = codes.words.reshape(&[rows, &[width / RUN * codes.bits]].concat())?;
    let packed = Packed {
        codes: derived(cx, codes.source, "codes", words),
        scales: per_group("scales", scales)?,
        biases: Some(per_group("biases", biases)?),
        mode: "affine",
        bits: codes.bits as i32,
        group_size: group as i32,
    };
    cx.dequantize(packed, dtype).map(Some)
}

/// A vector with as many zeros as a weight has elements.
fn zeros_like(cx: &Cx, x: Tensor) -> Result<Weight> {
    let count = cx.weight(x).map_or(1, |data| data.shape().iter().product());
    Weight::zeros(DType::U8, count)
}

/// A shape with each axis split into blocks, and the same with one entry for each block.
pub(super) fn blocked(shape: &[Size], block: &[Size]) -> Result<(Shape, Shape)> {
    let divides = |(size, len): (&Size, &Size)| {
        size == len || len.known_ge(1) && !size.modulo(len).known_ne(0)
    };
    ensure!(
        block.len() == shape.len() && shape.iter().zip(block).all(divides),
        invalid!("the shape {shape:?} does not divide into blocks of {block:?}")
    );
    let (mut split, mut counts) = (Shape::new(), Shape::new());
    for (size, len) in shape.iter().zip(block) {
        if size != len {
            split.push(size.floor_div(len));
            counts.push(size.floor_div(len));
        }
        if *len != 1 || size == len {
            split.push(len.clone());
            counts.push(Size::ONE);
        }
    }
    Ok((split, counts))
}

/// Applies scales and shifts on each call, to codes that have the result's type.
fn scale_blocks(cx: &Cx, x: Tensor, block: &[Size], scale: Tensor, shift: Shift) -> Result<Tensor> {
    let shape = cx.shape(x);
    let (split, counts) = blocked(&shape, block)?;
    let (dtype, blocks) = (cx.float_dtype(x)?, cx.reshape(x, &split)?);
    let (per_block, scale) = (|x| cx.reshape(x, &counts), cx.reshape(scale, &counts)?);
    let values = match shift {
        Shift::None => cx.mul(blocks, scale)?,
        Shift::ZeroPoint(zero) => {
            cx.mul(cx.sub(blocks, per_block(cx.cast(zero, dtype)?)?)?, scale)?
        }
        Shift::Bias(bias) => cx.add(cx.mul(blocks, scale)?, per_block(bias)?)?,
    };
    cx.reshape(cx.cast(values, dtype)?, &shape)
}
