//! Resamples one axis of a uint8 image whose weights each call must find. float32 would round some
//! the other way than PyTorch's float64 does, so they are fractions of 64-bit integers.

use super::resample::{Filter, Resize};
use super::resample_bytes::{MAX_FRACTION_BITS, blend};
use crate::ops::prelude::*;

/// The greatest denominator tried for a scale factor.
const MAX_DENOMINATOR: i64 = 1024;
/// A sample's weights are multiplied by up to 2^17, and must then fit 63 bits.
const MAX_TOTAL: f64 = (1u64 << 46) as f64;

pub(super) fn resample(
    cx: &Cx,
    x: Tensor,
    resize: &Resize,
    filter: Filter,
    is_antialiased: bool,
) -> Result<Tensor> {
    // Lengths count in halves of the step's denominator.
    let (above, below) = step(resize)?;
    let radius = i64::from(filter.radius());
    let stretch = if is_antialiased { above.at_least(&below) } else { below.clone() };
    let reach = (&stretch * radius).ceil_div(&below);
    let width = 2.0 * stretch.upper_bound() as f64;
    let peak = if radius == 1 { width } else { 4.0 * width.powi(3) };
    let fits = cx.size(x, resize.axis).upper_bound() < i32::MAX.into() && peak <= MAX_TOTAL;
    ensure!(fits && !matches!(filter, Filter::Lanczos), refusal());
    // The weights of a sample add up to about the peak for each element that it is stretched over.
    let most = (MAX_TOTAL / peak).min(1e9) as i64;
    cx.check(stretch.ceil_div(&below).is_le(most), "a uint8 image is shrunk too far to be exact")?;

    let wide = |size: &Size| cx.cast(size, DType::I64);
    let (above, below, width) = (wide(&above)?, wide(&below)?, wide(&(stretch * 2))?);
    let samples = cx.mul(cx.unsqueeze(cx.iota(&resize.to, DType::I64)?, 1)?, 2)?;
    let first = if resize.align_corners && !is_antialiased { below } else { above };
    let centres = cx.add(cx.mul(samples, above)?, first)?;
    let nearest = cx.floor_divide(cx.sub(centres, below)?, cx.mul(below, 2)?)?;
    let places = cx.add(nearest, cx.sub(cx.iota(&reach * 2, DType::I64)?, &reach - 1)?)?;
    let distances = cx.abs(cx.sub(cx.mul(cx.add(cx.mul(places, 2)?, 1)?, below)?, centres)?)?;
    let distances = cx.minimum(distances, cx.mul(width, radius)?)?;
    let weights = match filter {
        Filter::Triangle => cx.sub(width, distances)?,
        _ => cubic(cx, distances, width, if is_antialiased { 2 } else { 3 })?,
    };
    let inside = cx.clamp(places, Some(0.into()), Some((&resize.from - 1).into()))?;
    let weights = match is_antialiased {
        true => cx.choose(cx.eq(places, inside)?, weights, 0)?,
        // Past an edge the last element repeats, and its weights add up before they are rounded.
        false => {
            let lands = cx.eq(cx.unsqueeze(places, 2)?, cx.unsqueeze(inside, 1)?)?;
            cx.sum(cx.choose(lands, cx.unsqueeze(weights, 1)?, 0)?, &[2], false)?
        }
    };
    // PyTorch leaves an axis alone that keeps its size.
    let keeps = cx.truth(resize.from.is_eq(&resize.to))?;
    let own = cx.unsqueeze(cx.iota(&resize.to, DType::I64)?, 1)?;
    let positions = cx.cast(cx.choose(keeps, own, inside)?, DType::I32)?;
    let weights = cx.choose(keeps, cx.eq(places, nearest)?, weights)?;
    let (weights, unit) = in_fixed_point(cx, weights)?;
    let levels = [unit, cx.floor_divide(unit, 2)?, cx.mul(unit, 255)?].map(Value::from);
    blend(cx, x, resize.axis, [positions, weights], levels)
}

fn refusal() -> crate::Error {
    unsupported!(
        "a uint8 image of these dynamic or vast sizes cannot be resized to PyTorch's levels; \
         convert it to float first"
    )
}

/// The distance between samples, as a fraction.
fn step(resize: &Resize) -> Result<(Size, Size)> {
    let Resize { from, to, .. } = resize;
    match resize.factor {
        Some(factor) => (1..=MAX_DENOMINATOR)
            .map(|above| (above, (factor * above as f64).round() as i64))
            .find(|&(above, below)| below as f64 / above as f64 == factor)
            .map(|(above, below)| (above.into(), below.into()))
            .ok_or_else(refusal),
        None if resize.align_corners => Ok(((from - 1) * to.is_ge(2), (to - 1).at_least(1))),
        None => Ok((from.clone(), to.clone())),
    }
}

/// Keys' kernel at `distances / width`, times `4 * width^3`. Its slope at 1 is `-quarters / 4`.
fn cubic(cx: &Cx, distances: Tensor, width: Tensor, quarters: i64) -> Result<Tensor> {
    let polynomial = |[leading, rest @ ..]: [i64; 4]| {
        let (mut sum, mut power) = (cx.cast(leading, DType::I64)?, cx.cast(1, DType::I64)?);
        for coefficient in rest {
            power = cx.mul(power, width)?;
            sum = cx.add(cx.mul(sum, distances)?, cx.mul(power, coefficient)?)?;
        }
        Ok::<_, crate::Error>(sum)
    };
    let near = polynomial([8 - quarters, quarters - 12, 0, 4])?;
    let far = polynomial([-1, 5, -8, 4].map(|coefficient| coefficient * quarters))?;
    cx.choose(cx.lt(distances, width)?, near, far)
}

/// Each weight's share of its sample's total, in the finest unit in which all fit 16 bits; and the
/// number of those units in 1.
fn in_fixed_point(cx: &Cx, weights: Tensor) -> Result<(Tensor, Tensor)> {
    let totals = cx.maximum(cx.sum(weights, &[1], true)?, 1)?;
    let units = Vec::from_iter((1..=MAX_FRACTION_BITS).map(|bits| 1i64 << bits));
    let units = cx.constant(&[units.len()], &units)?;
    let room = cx.sub(cx.mul(totals, 2 * i64::from(i16::MAX) + 1)?, 1)?;
    let fits = cx.le(cx.amax(weights, &[1], true)?, cx.floor_divide(room, cx.mul(units, 2)?)?)?;
    let unit = cx.amax(cx.choose(cx.all(fits, &[0], false)?, units, 1)?, &[0], false)?;
    let doubled = cx.add(cx.mul(cx.abs(weights)?, cx.mul(unit, 2)?)?, totals)?;
    let rounded = cx.mul(cx.floor_divide(doubled, cx.mul(totals, 2)?)?, cx.sign(weights)?)?;
    Ok((cx.cast(rounded, DType::I32)?, unit))
}
