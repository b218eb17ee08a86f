//! Arithmetic on lazy weights, with which codes are decoded and adapters merged.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::cast::float8_e4m3;
use super::{Source, Weight};
use crate::base::error::{ensure, invalid};
use crate::{Array, DType, Result};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Computed {
    pub step: Step,
    pub sources: Vec<Weight>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    Unpack { bits: usize },
    Lookup,
    Product,
    Sum,
    AddToWords(u32),
    Columns,
    AddProduct,
}

impl Weight {
    fn computed(dtype: DType, shape: &[usize], step: Step, sources: Vec<Self>) -> Result<Self> {
        Self::new(dtype, shape, Source::Computed(Computed { step, sources }))
    }

    pub(crate) fn of_floats(shape: &[usize], values: &[f32]) -> Result<Self> {
        Array::from_slice(shape, values).map(Self::from_array)
    }

    /// The length of its last axis.
    pub(crate) fn width(&self) -> usize {
        self.shape().last().copied().unwrap_or(1)
    }

    /// Its shape with another last axis.
    pub(crate) fn rows_of(&self, width: usize) -> Vec<usize> {
        [&self.shape()[..self.shape().len().saturating_sub(1)], &[width]].concat()
    }

    /// A byte for each code of rows that are streams of `bits` each, lowest bit first.
    pub(crate) fn unpack(&self, bits: usize) -> Result<Self> {
        let row = self.width() * self.dtype().size() * 8;
        ensure!(
            (1..=8).contains(&bits) && row.is_multiple_of(bits),
            invalid!("rows of {row} bits hold no whole codes of {bits}")
        );
        let shape = self.rows_of(row / bits);
        Self::computed(DType::U8, &shape, Step::Unpack { bits }, vec![self.clone()])
    }

    /// The float32 value that a table has for each byte.
    pub(crate) fn look_up(&self, table: &Self) -> Result<Self> {
        ensure!(self.dtype().size() == 1, invalid!("{} weights are no codes", self.dtype()));
        let sources = vec![self.clone(), table.cast(DType::F32)?];
        Self::computed(DType::F32, self.shape(), Step::Lookup, sources)
    }

    pub(crate) fn decode(&self, value: impl Fn(u8) -> f32) -> Result<Self> {
        self.look_up(&Self::of_floats(&[256], &Vec::from_iter((0..=255).map(value)))?)
    }

    pub(crate) fn decode_e4m3(&self) -> Result<Self> {
        self.decode(|code| float8_e4m3(code) as f32)
    }

    pub(crate) fn decode_e8m0(&self) -> Result<Self> {
        self.decode(|code| 2f32.powi(i32::from(code) - 127))
    }

    /// The codes that [`Self::decode_e4m3`] made it of, if it did.
    pub(crate) fn e4m3_codes(&self) -> Option<&Self> {
        let Source::Computed(Computed { sources, .. }) = &self.0.source else { return None };
        (sources[0].decode_e4m3().ok()? == *self).then_some(&sources[0])
    }

    /// In float32. Each element of `other` stands for an equal run of a row.
    pub(crate) fn times(&self, other: &Self) -> Result<Self> {
        self.combined(other, Step::Product)
    }

    pub(crate) fn plus(&self, other: &Self) -> Result<Self> {
        self.combined(other, Step::Sum)
    }

    fn combined(&self, other: &Self, step: Step) -> Result<Self> {
        ensure!(
            other.rows_of(self.width()) == self.shape()
                && self.width().is_multiple_of(other.width().max(1))
                && other.width() > 0,
            invalid!("weights of {:?} and {:?} do not fit", self.shape(), other.shape())
        );
        let sources = vec![self.cast(DType::F32)?, other.cast(DType::F32)?];
        Self::computed(DType::F32, self.shape(), step, sources)
    }

    /// Wraps around.
    pub(crate) fn add_to_words(&self, term: u32) -> Result<Self> {
        ensure!(self.dtype().size() == 4, invalid!("{} weights are no words", self.dtype()));
        Self::computed(self.dtype(), self.shape(), Step::AddToWords(term), vec![self.clone()])
    }

    /// Column `i` of the result is column `order[i]`.
    pub(crate) fn columns(&self, order: &[i32]) -> Result<Self> {
        let fits = |&column: &i32| (column as usize) < self.width();
        ensure!(order.len() == self.width() && order.iter().all(fits), invalid!("no such column"));
        let order = Self::from_array(Array::from_slice(&[order.len()], order)?);
        Self::computed(self.dtype(), self.shape(), Step::Columns, vec![self.clone(), order])
    }

    /// A matrix plus `up @ down`, in float32.
    pub(crate) fn plus_product(&self, up: &Self, down: &Self) -> Result<Self> {
        let (own, [up, down]) = (self.shape(), [up, down].map(|it| it.cast(DType::F32)));
        let (up, down) = (up?, down?);
        ensure!(
            matches!((own, up.shape(), down.shape()), ([a, b], [c, d], [e, f]) if (a, d, b) == (c, e, f)),
            invalid!("{:?} times {:?} cannot be added to {own:?}", up.shape(), down.shape())
        );
        Self::computed(DType::F32, own, Step::AddProduct, vec![self.cast(DType::F32)?, up, down])
    }

    /// The length of each row of a matrix, or of each column. This reads it all.
    pub(crate) fn lengths(&self, of_columns: bool) -> Result<Vec<f32>> {
        let (width, count) = (self.width(), self.byte_len() / self.dtype().size());
        let mut sums = vec![0.0; if of_columns { width } else { count / width.max(1) }];
        let step = (super::BLOCK_LEN / 4).next_multiple_of(width.max(1));
        for start in (0..count).step_by(step) {
            let values = self.floats(start..count.min(start + step))?;
            for (row, values) in (start / width..).zip(values.chunks(width)) {
                let squares = values.iter().map(|&value| f64::from(value).powi(2));
                match of_columns {
                    true => sums.iter_mut().zip(squares).for_each(|(sum, it)| *sum += it),
                    false => sums[row] = squares.sum(),
                }
            }
        }
        self.finish().map(|()| sums.iter().map(|sum: &f64| sum.sqrt() as f32).collect())
    }

    fn all_floats(&self) -> Result<Vec<f32>> {
        self.floats(0..self.byte_len() / self.dtype().size())
    }

    /// Bytes from whole elements.
    fn bytes(&self, run: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; run.len()];
        self.read_block(run.start, &mut bytes).map(|()| bytes)
    }
}

impl Computed {
    pub(super) fn read(&self, start: usize, out: &mut [u8]) -> Result<()> {
        let (first, end) = (&self.sources[0], start + out.len());
        let (size, width) = (first.dtype().size(), first.width());
        match self.step {
            Step::Unpack { bits } => {
                let from = start * bits / 8 / size * size;
                let mut bytes =
                    first.bytes(from..(end * bits).div_ceil(8).next_multiple_of(size))?;
                bytes.push(0);
                for (code, bit) in out.iter_mut().zip((start * bits - 8 * from..).step_by(bits)) {
                    let pair = u16::from_le_bytes([bytes[bit / 8], bytes[bit / 8 + 1]]);
                    *code = (pair >> (bit % 8) & ((1 << bits) - 1)) as u8;
                }
            }
            Step::Lookup => {
                let mut table = self.sources[1].all_floats()?;
                table.resize(256, f32::NAN);
                store(
                    first.bytes(start / 4..end / 4)?.iter().map(|&it| table[usize::from(it)]),
                    out,
                );
            }
            Step::Product | Step::Sum => {
                let (own, run) = (start / 4..end / 4, width / self.sources[1].width());
                let others = self.sources[1].floats(own.start / run..own.end.div_ceil(run))?;
                let others = others.into_iter().flat_map(|it| std::iter::repeat_n(it, run));
                let pairs =
                    first.floats(own.clone())?.into_iter().zip(others.skip(own.start % run));
                store(pairs.map(|(a, b)| if self.step == Step::Sum { a + b } else { a * b }), out);
            }
            Step::AddToWords(term) => {
                first.read_block(start, out)?;
                for word in out.as_chunks_mut().0 {
                    *word = u32::from_le_bytes(*word).wrapping_add(term).to_le_bytes();
                }
            }
            Step::Columns => {
                let (order, row) = (self.sources[1].read()?.to_vec::<i32>()?, width * size);
                let (from, mut at) = (start / row * row, start % row / size);
                let rows = first.bytes(from..end.next_multiple_of(row))?;
                for element in out.chunks_mut(size) {
                    let place = (at - at % width + order[at % width] as usize) * size;
                    element.copy_from_slice(&rows[place..][..size]);
                    at += 1;
                }
            }
            Step::AddProduct => {
                let (up, down, rank) =
                    (&self.sources[1], &self.sources[2], self.sources[1].width());
                let (from, to) = (start / 4 / width, (end / 4).div_ceil(width));
                let mut sums = first.floats(from * width..to * width)?;
                matmul(
                    MatMut::from_row_major_slice_mut(&mut sums, to - from, width),
                    Accum::Add,
                    MatRef::from_row_major_slice(
                        &up.floats(from * rank..to * rank)?,
                        to - from,
                        rank,
                    ),
                    MatRef::from_row_major_slice(&down.all_floats()?, rank, width),
                    1.0,
                    Par::Seq,
                );
                store(sums.into_iter().skip(start / 4 % width), out);
            }
        }
        Ok(())
    }
}

fn store(values: impl Iterator<Item = f32>, out: &mut [u8]) {
    out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, it)| *out = it.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_block_is_a_part_of_the_whole() {
        let floats = |shape: &[usize], values: &[f32]| Weight::of_floats(shape, values).unwrap();
        let matrix = floats(&[2, 4], &[0., 1., 2., 3., 4., 5., 6., 7.]);
        let (up, down) = (floats(&[2, 1], &[1., -1.]), floats(&[1, 4], &[1., 0., 2., 0.]));
        let bytes = Weight::from_bytes(DType::U8, &[3], vec![0x88, 0xc6, 0xfa]);
        let cases = [
            (bytes.unwrap().unpack(3).unwrap().decode(f32::from), [0., 1., 2., 3., 4., 5., 6., 7.]),
            (matrix.times(&floats(&[2, 2], &[1., 2., 3., 0.])), [0., 1., 4., 6., 12., 15., 0., 0.]),
            (matrix.plus(&up), [1., 2., 3., 4., 3., 4., 5., 6.]),
            (matrix.columns(&[3, 0, 1, 2]), [3., 0., 1., 2., 7., 4., 5., 6.]),
            (matrix.plus_product(&up, &down), [1., 1., 4., 3., 3., 5., 4., 7.]),
        ];
        for (weight, expected) in cases {
            for run in [0..8, 1..2, 3..6, 5..8] {
                assert_eq!(weight.as_ref().unwrap().floats(run.clone()).unwrap(), expected[run]);
            }
        }
    }
}
