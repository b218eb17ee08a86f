//! Resamples one axis of a uint8 image. PyTorch does so with 16-bit weights that it rounds from
//! float64, so its very levels take a table that is made while compiling, or exact fractions.

use std::f64::consts::PI;

use super::resample::{Filter, Resize};
use super::resample_fractions;
use crate::ops::prelude::*;

const MAX_TABLE: f64 = (1 << 24) as f64;
pub(super) const MAX_FRACTION_BITS: u32 = 22;

/// The neighbouring elements that make one sample.
struct Window {
    start: i64,
    weights: Vec<f64>,
}

pub(super) fn resample(
    cx: &Cx,
    x: Tensor,
    resize: &Resize,
    filter: Filter,
    is_antialiased: bool,
) -> Result<Tensor> {
    if resize.from == resize.to {
        return Ok(x);
    }
    let in_call = || resample_fractions::resample(cx, x, resize, filter, is_antialiased);
    let Some((from, to)) = resize.from.fixed().zip(resize.to.fixed()) else { return in_call() };
    let step = match resize.factor {
        Some(factor) => factor.recip(),
        None if resize.align_corners && to == 1 => 0.0,
        None if resize.align_corners => (from - 1) as f64 / (to - 1) as f64,
        None => from as f64 / to as f64,
    };
    if to as f64 * step.max(1.0) * f64::from(2 * filter.radius() + 1) > MAX_TABLE {
        return in_call();
    }
    let window = |sample: i64| match (is_antialiased, resize.align_corners) {
        (true, _) => stretched(filter, step * (sample as f64 + 0.5), step.max(1.0), from),
        (false, true) => plain(filter, step * sample as f64, from),
        (false, false) => plain(filter, step * (sample as f64 + 0.5) - 0.5, from),
    };
    weigh(cx, x, resize.axis, &Vec::from_iter((0..to).map(window)), from - 1)
}

/// Past an edge the last element repeats, and its weights add up before they are rounded.
fn plain(filter: Filter, centre: f64, len: i64) -> Window {
    let radius = i64::from(filter.radius());
    let centre = if matches!(filter, Filter::Triangle) { centre.max(0.0) } else { centre };
    let below = (centre.floor() as i64).min(len - 1);
    let fraction = (centre - below as f64).clamp(0.0, 1.0);
    let start = (below + 1 - radius).max(0);
    let mut weights = vec![0.0; 2 * radius as usize];
    for offset in 1 - radius..=radius {
        weights[((below + offset).clamp(0, len - 1) - start) as usize] +=
            weight(filter, (offset as f64 - fraction).abs(), -0.75);
    }
    Window { start, weights }
}

fn stretched(filter: Filter, centre: f64, stretch: f64, len: i64) -> Window {
    let support = stretch * f64::from(filter.radius());
    let start = ((centre - support + 0.5) as i64).max(0);
    let stop = ((centre + support + 0.5) as i64).min(len);
    let distance = |at: i64| ((at as f64 - centre + 0.5) * stretch.recip()).abs();
    let mut weights = Vec::from_iter((start..stop).map(|at| weight(filter, distance(at), -0.5)));
    let total: f64 = weights.iter().sum();
    if total != 0.0 {
        weights.iter_mut().for_each(|weight| *weight /= total);
    }
    Window { start, weights }
}

/// `slope` is the cubic's, at a distance of 1.
fn weight(filter: Filter, distance: f64, slope: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    let polynomial = |terms: [f64; 4]| terms.into_iter().fold(0.0, |sum, it| sum * distance + it);
    match filter {
        _ if distance >= f64::from(filter.radius()) => 0.0,
        Filter::Triangle => 1.0 - distance,
        Filter::Cubic if distance < 1.0 => polynomial([slope + 2.0, -slope - 3.0, 0.0, 1.0]),
        Filter::Cubic => polynomial([1.0, -5.0, 8.0, -4.0].map(|term| term * slope)),
        Filter::Lanczos => sinc(distance) * sinc(distance / 3.0),
    }
}

fn weigh(cx: &Cx, x: Tensor, axis: usize, windows: &[Window], last: i64) -> Result<Tensor> {
    let greatest = windows.iter().flat_map(|it| &it.weights).copied().fold(0.0, f64::max);
    let fits = |&unit: &i32| (greatest * f64::from(unit)).round() <= f64::from(i16::MAX);
    let unit = (1..=MAX_FRACTION_BITS).map(|bits| 1 << bits).take_while(fits).last().unwrap_or(1);
    let taps = windows.iter().map(|it| it.weights.len()).fold(1, usize::max);
    let (mut positions, mut weights) = (Vec::new(), Vec::new());
    for window in windows {
        for tap in 0..taps {
            positions.push((window.start + tap as i64).min(last) as i32);
            weights
                .push((window.weights.get(tap).unwrap_or(&0.0) * f64::from(unit)).round() as i32);
        }
    }
    let shape = [windows.len(), taps];
    let (positions, weights) = (cx.constant(&shape, &positions)?, cx.constant(&shape, &weights)?);
    blend(cx, x, axis, [positions, weights], [unit.into(), (unit / 2).into(), (255 * unit).into()])
}

/// Sums the elements at `[samples, taps]` positions by their weights, which count in `unit`ths.
pub(super) fn blend(
    cx: &Cx,
    x: Tensor,
    axis: usize,
    [positions, weights]: [Tensor; 2],
    [unit, half, white]: [Value; 3],
) -> Result<Tensor> {
    let members = cx.take(cx.cast(x, DType::I32)?, axis, positions)?;
    let weights = cx.reshape_axes(weights, 2..2, &vec![Size::ONE; cx.rank(x) - axis - 1])?;
    let sums = cx.sum(cx.mul(members, weights)?, &[axis + 1], false)?;
    cx.floor_divide(cx.clamp(cx.add(sums, half)?, Some(0.into()), Some(white))?, unit)
}
