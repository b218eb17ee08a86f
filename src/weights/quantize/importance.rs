//! Guesses, from weights alone, how much an error counts in each column of a layer.

use crate::weights::Weight;
use crate::{DType, Result};

/// How many rows or columns stand for a matrix, so that a compile stays one pass over its source.
const SAMPLE: usize = 128;
/// No column counts for less than this share of the mean.
const FLOOR: f32 = 0.02;

/// What is known of a weight's inputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Inputs {
    pub factors: Vec<Factor>,
    /// Whether the size of its own columns says nothing, as in a table that is looked up.
    pub ignores_own_size: bool,
}

impl Inputs {
    pub fn unweighted() -> Self {
        Self { factors: Vec::new(), ignores_own_size: true }
    }
}

/// One of the things whose product is a layer's input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Factor {
    /// A row for each feature: a norm's weight as a column, or an earlier layer's matrix.
    pub rows: Weight,
    /// The weight of the norm before that earlier layer.
    pub norm: Option<Weight>,
    /// Attention repeats each run of so many features so many times.
    pub heads: Option<[usize; 2]>,
}

/// One positive number for each column of `weight`.
pub(super) fn estimate(weight: &Weight, inputs: &Inputs) -> Result<Vec<f32>> {
    // Training leaves small weights where inputs are large.
    let mut importance = match inputs.ignores_own_size {
        true => vec![1.0; weight.shape()[weight.shape().len() - 1]],
        false => relative(column_energy(weight)?, 0.05).into_iter().map(f32::recip).collect(),
    };
    for factor in &inputs.factors {
        let energy = relative(factor.energy()?, 0.0);
        importance.iter_mut().zip(energy).for_each(|(so_far, energy)| *so_far *= energy);
    }
    Ok(relative(importance, FLOOR))
}

/// As shares of their mean, plus `floor`. Values that say nothing become ones.
pub(super) fn relative(mut values: Vec<f32>, floor: f32) -> Vec<f32> {
    let mean = values.iter().sum::<f32>() / values.len() as f32;
    let share = |value: f32| if mean.is_normal() { value / mean + floor } else { 1.0 };
    values.iter_mut().for_each(|value| *value = share(*value));
    values
}

fn column_energy(weight: &Weight) -> Result<Vec<f32>> {
    let width = weight.shape()[weight.shape().len() - 1];
    let count = weight.byte_len() / weight.dtype().size() / width;
    // A row of a transposed matrix is spread over all of it, so those are read as one block.
    let (taken, mut energy) = (count.min(SAMPLE), vec![0.0; width]);
    let run = if weight.is_scattered() { taken } else { 1 };
    for index in (0..taken).step_by(run) {
        let start = index * (count / taken) * width;
        for row in weight.floats(start..start + run * width)?.chunks(width) {
            energy.iter_mut().zip(row).for_each(|(sum, value)| *sum += value * value);
        }
    }
    Ok(energy)
}

impl Factor {
    fn energy(&self) -> Result<Vec<f32>> {
        let width = self.rows.shape()[1].min(SAMPLE);
        let sample = |weight: &Weight, axis| -> Result<Vec<f32>> {
            weight.slice(axis, 0, width)?.cast(DType::F32)?.read()?.to_vec()
        };
        let norm = self.norm.as_ref().map_or(Ok(vec![1.0; width]), |norm| sample(norm, 0))?;
        let of_row = |row: &[f32]| row.iter().zip(&norm).map(|(a, b)| (a * b) * (a * b)).sum();
        let energy = Vec::from_iter(sample(&self.rows, 1)?.chunks(width).map(of_row));
        let Some([head, times]) = self.heads else { return Ok(energy) };
        Ok(energy.chunks(head).flat_map(|head| head.repeat(times)).collect())
    }
}
