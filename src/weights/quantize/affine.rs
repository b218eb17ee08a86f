//! Integer codes, with the scale and bias that give a group the least weighted squared error.

use std::array::from_fn;

use super::kernel::{Recipe, TILE, map, range};

/// Adding this to a small number leaves the nearest integer in the low bits of the sum.
const ROUNDER: f32 = (3 << 22) as f32;
/// The grids that are tried, one in each lane: by how many steps the lowest and the highest level
/// lie inside the group's range.
const LOW_INSETS: Lanes = [0.0, 0.4, 0.45, -0.15, 0.95, 0.15, 0.8, -0.3];
const HIGH_INSETS: Lanes = [0.0, 0.4, -0.15, 0.45, 0.15, 0.95, 0.8, -0.3];

type Lanes = [f32; 8];

/// How much an error counts in each column, and which column comes next.
pub(super) struct Columns<'a> {
    pub importance: &'a [f32],
    pub next: usize,
}

impl<'a> Columns<'a> {
    #[inline(always)]
    fn take(&mut self, count: usize) -> &'a [f32] {
        let start = if self.next == self.importance.len() { 0 } else { self.next };
        self.next = start + count;
        &self.importance[start..self.next]
    }
}

/// Codes are chosen for the scale and bias as they are stored, after rounding.
#[inline(always)]
pub(super) fn affine<const GROUP: usize>(
    recipe: Recipe,
    values: &[f32],
    columns: &mut Columns,
    codes: &mut [u8],
    [scales, biases]: [&mut Vec<u8>; 2],
) -> Option<()> {
    let top = ((1 << recipe.codes.bits()) - 1) as f32;
    let groups = values.as_chunks::<GROUP>().0;
    // Loops of their own let the CPU overlap the work on successive groups.
    let mut grids = [(0.0, 0.0); TILE / 32];
    for (grid, group) in grids.iter_mut().zip(groups) {
        *grid = range(group)?;
    }
    for (grid, group) in grids.iter_mut().zip(groups) {
        *grid = search(group, columns.take(GROUP).try_into().ok()?, *grid, top);
    }
    let outputs = codes.as_chunks_mut::<GROUP>().0;
    for ((group, codes), &(scale, bias)) in groups.iter().zip(outputs).zip(&grids) {
        let (scale, bias) = (recipe.output.store(scale, scales), recipe.output.store(bias, biases));
        if !(scale.is_finite() && bias.is_finite()) {
            return None;
        }
        let inverse = if scale.is_normal() { 1.0 / scale } else { 0.0 };
        map(group, codes, |value| nearest((value - bias) * inverse, top).0);
    }
    Some(())
}

/// The nearest code from 0 to `top`, as a byte and as a number.
#[inline(always)]
pub(super) fn nearest(level: f32, top: f32) -> (u8, f32) {
    let sum = clamp(level, 0.0, top) + ROUNDER;
    (sum.to_bits() as u8, sum - ROUNDER)
}

#[inline(always)]
fn clamp(value: f32, least: f32, greatest: f32) -> f32 {
    let value = if value > least { value } else { least };
    if value < greatest { value } else { greatest }
}

#[inline(always)]
fn sum<const GROUP: usize>(values: &[f32; GROUP]) -> f32 {
    let mut lanes = [0.0; 8];
    for eight in values.as_chunks::<8>().0 {
        lanes = from_fn(|lane| lanes[lane] + eight[lane]);
    }
    let fours: [f32; 4] = from_fn(|lane| lanes[lane] + lanes[lane + 4]);
    (fours[0] + fours[2]) + (fours[1] + fours[3])
}

/// Rounds the group to each trial grid, fits a line to those codes, and gives the scale and bias of
/// the best. Values and codes are centred, so that the sums do not cancel.
#[inline(always)]
fn search<const GROUP: usize>(
    group: &[f32; GROUP],
    importance: &[f32; GROUP],
    (low, high): (f32, f32),
    top: f32,
) -> (f32, f32) {
    let (span, middle) = (high - low, (top + 1.0) / 2.0);
    if !span.is_normal() {
        return (span / top, low);
    }
    let (mut shares, mut weighted, inverse) = ([0.0; GROUP], [0.0; GROUP], 1.0 / span);
    map(group, &mut shares, |value| (value - low) * inverse - 0.5);
    for i in 0..GROUP {
        weighted[i] = importance[i] * shares[i];
    }
    let per_total = 1.0 / sum(importance);
    let mean = sum(&weighted) * per_total;

    let rates: Lanes = from_fn(|lane| top * top / (top - LOW_INSETS[lane] - HIGH_INSETS[lane]));
    let starts: Lanes = from_fn(|lane| (0.5 - LOW_INSETS[lane] / top) * rates[lane] - middle);
    let [mut codes, mut squares, mut products] = [[0.0; 8]; 3];
    for i in 0..GROUP {
        let (share, weight) = (shares[i], importance[i]);
        for lane in 0..8 {
            let level = clamp(share * rates[lane] + starts[lane], -middle, top - middle);
            let code = (level + ROUNDER) - ROUNDER;
            let counted = weight * code;
            codes[lane] += counted;
            squares[lane] += counted * code;
            products[lane] += counted * share;
        }
    }
    // Without this the loop is vectorised four lanes at a time, and takes over twice as long.
    let [codes, squares, products] = std::hint::black_box([codes, squares, products]);
    let covariances: Lanes = from_fn(|lane| products[lane] - mean * codes[lane]);
    let slopes: Lanes =
        from_fn(|lane| covariances[lane] / (squares[lane] - codes[lane] * codes[lane] * per_total));
    // What a line explains is positive, so its bits are ordered, and their lowest can name the lane.
    let ranks: [i32; 8] = from_fn(|lane| {
        (slopes[lane] * covariances[lane]).to_bits() as i32 & !7 | (7 - lane as i32)
    });
    let best = 7 - (ranks.into_iter().fold(0, i32::max) & 7) as usize;
    let first = mean + 0.5 - slopes[best] * (codes[best] * per_total + middle);
    (slopes[best] * span, low + first * span)
}
