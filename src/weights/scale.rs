//! Multiplies each position of one axis by its own factor.

use super::{Source, Weight, cast};
use crate::base::error::{ensure, internal};
use crate::{DType, Result};

/// Elements multiplied at a time, so that their widened form stays in the nearest cache.
const LANES: usize = 1024;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Scaled {
    pub source: Weight,
    pub axis: usize,
    /// The bits of float32 numbers, which can be compared and hashed.
    pub factors: Vec<u32>,
}

impl Weight {
    /// Multiplies position `i` of `axis` by `factors[i]`.
    pub(crate) fn scale(&self, axis: usize, factors: &[f32]) -> Result<Self> {
        let (dtype, shape) = (self.dtype(), self.shape());
        ensure!(
            (dtype.is_half() || dtype == DType::F32) && shape.get(axis) == Some(&factors.len()),
            internal!("{} factors do not fit axis {axis} of {dtype}{shape:?}", factors.len())
        );
        let factors = factors.iter().map(|factor| factor.to_bits()).collect();
        Self::new(dtype, shape, Source::Scaled(Scaled { source: self.clone(), axis, factors }))
    }

    /// Whether every element of a floating weight is finite. This reads them all.
    pub(crate) fn is_finite(&self) -> Result<bool> {
        let (mut bytes, mut values, mut is_finite) = (Vec::new(), Vec::new(), true);
        for (start, len) in self.blocks() {
            bytes.resize(len, 0);
            self.read_block(start, &mut bytes)?;
            for part in bytes.chunks(LANES * self.dtype().size()) {
                cast::load_floats(self.dtype(), part, &mut values);
                is_finite &= values.iter().all(|value| value.is_finite());
            }
        }
        self.finish().map(|()| is_finite)
    }
}

impl Scaled {
    /// Permutes the source, where the change joins the strides that are already there.
    pub(super) fn permute(&self, order: &[usize]) -> Result<Weight> {
        let axis = order.iter().take_while(|&&axis| axis != self.axis).count();
        let factors: Vec<f32> = self.factors.iter().copied().map(f32::from_bits).collect();
        self.source.permute(order)?.scale(axis, &factors)
    }

    pub(super) fn read(&self, start: usize, out: &mut [u8]) -> Result<()> {
        self.source.read_block(start, out)?;
        let (dtype, mut values) = (self.source.dtype(), Vec::new());
        let run: usize = self.source.shape()[self.axis + 1..].iter().product();
        let mut position = start / dtype.size();
        for part in out.chunks_mut(LANES * dtype.size()) {
            cast::load_floats(dtype, part, &mut values);
            let mut rest = &mut values[..];
            while !rest.is_empty() {
                let factor = f32::from_bits(self.factors[position / run % self.factors.len()]);
                let (alike, later) = rest.split_at_mut(rest.len().min(run - position % run));
                alike.iter_mut().for_each(|value| *value *= f64::from(factor));
                (position, rest) = (position + alike.len(), later);
            }
            cast::store_floats(&values, dtype, part);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Array;

    #[test]
    fn any_block_has_its_positions_factors() {
        let values: Vec<f32> = (0..12).map(|value| value as f32).collect();
        let weight = Weight::from_array(Array::from_slice(&[2, 3, 2], &values).unwrap());
        let scaled = weight.scale(1, &[1.0, -1.0, 0.5]).unwrap();
        let mut bytes = vec![0; 20];
        scaled.read_block(12, &mut bytes).unwrap();
        let block = Array::new(DType::F32, &[5], bytes).unwrap();
        assert_eq!(block.to_vec::<f32>().unwrap(), [-3.0, 2.0, 2.5, 6.0, 7.0]);
        let permuted = scaled.permute(&[1, 2, 0]).unwrap().read().unwrap();
        assert_eq!(permuted.to_vec::<f32>().unwrap()[3..9], [7.0, -2.0, -8.0, -3.0, -9.0, 2.0]);
    }
}
