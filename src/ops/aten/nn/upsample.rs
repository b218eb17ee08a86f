//! The `upsample_*` ops: reads their sizes and scales, and resamples one axis after another.

use super::resample::{Filter, Resize};
use super::resample_bytes;
use crate::ops::prelude::*;

/// The greatest denominator tried for a scale factor of a dynamic size.
const MAX_DENOMINATOR: i64 = 1024;
/// The greatest dynamic size up to which a fraction is compared with its scale factor.
const MAX_COMPARED: i64 = 1 << 20;
/// Up to this height plus width of the result, PyTorch has another kernel for 2-D `nearest`.
const SMALL_IMAGE: i64 = 128;

#[derive(Clone, Copy)]
enum Mode {
    Nearest,
    NearestExact,
    Linear,
    Cubic,
    Antialiased(Filter),
}

pub(super) fn register(ops: &mut Registry) {
    for (name, spatial, mode) in [
        ("upsample_nearest1d", 1, Mode::Nearest),
        ("upsample_nearest2d", 2, Mode::Nearest),
        ("upsample_nearest3d", 3, Mode::Nearest),
        ("_upsample_nearest_exact1d", 1, Mode::NearestExact),
        ("_upsample_nearest_exact2d", 2, Mode::NearestExact),
        ("_upsample_nearest_exact3d", 3, Mode::NearestExact),
        ("upsample_linear1d", 1, Mode::Linear),
        ("upsample_bilinear2d", 2, Mode::Linear),
        ("upsample_trilinear3d", 3, Mode::Linear),
        ("upsample_bicubic2d", 2, Mode::Cubic),
        ("_upsample_bilinear2d_aa", 2, Mode::Antialiased(Filter::Triangle)),
        ("_upsample_bicubic2d_aa", 2, Mode::Antialiased(Filter::Cubic)),
        ("_upsample_lanczos2d_aa", 2, Mode::Antialiased(Filter::Lanczos)),
    ] {
        ops.aten(name, move |cx, args| upsample(cx, args, spatial, mode));
    }
}

fn upsample(cx: &Cx, args: &Args, spatial: usize, mode: Mode) -> Result<Tensor> {
    let input = args.tensor("self|input")?;
    let (shape, dtype) = (cx.shape(input), cx.dtype(input));
    ensure!(shape.len() == spatial + 2, invalid!("expected {} axes, not {shape:?}", spatial + 2));
    let copies = matches!(mode, Mode::Nearest | Mode::NearestExact);
    let is_bytes = !copies && dtype == DType::U8;
    ensure!(
        copies || is_bytes || dtype.is_float(),
        unsupported!("PyTorch does not interpolate {dtype}")
    );
    let resizes = resizes(cx, args, &shape[2..])?;
    let extent = resizes.iter().fold(Size::ZERO, |sum, resize| sum + &resize.to);
    let is_small = if spatial == 2 { extent.is_le(SMALL_IMAGE) } else { Size::ZERO };
    let in_floats = |x, resize: &Resize| {
        let x = if copies { x } else { cx.cast(x, DType::F32)? };
        match mode {
            Mode::Nearest => resize.nearest(cx, x, 0.0, &is_small),
            Mode::NearestExact => resize.nearest(cx, x, 0.5, &Size::ZERO),
            Mode::Linear => resize.linear(cx, x),
            Mode::Cubic => resize.cubic(cx, x),
            Mode::Antialiased(filter) => resize.antialiased(cx, x, filter),
        }
    };
    // PyTorch stores bytes again after each axis.
    let in_bytes = |x, resize: &Resize| {
        let (filter, is_antialiased) = match mode {
            Mode::Antialiased(filter) => (filter, true),
            Mode::Cubic => (Filter::Cubic, false),
            _ => (Filter::Triangle, false),
        };
        resample_bytes::resample(cx, x, resize, filter, is_antialiased)
    };
    let out = resizes.iter().rev().try_fold(input, |x, resize| {
        if is_bytes { in_bytes(x, resize) } else { in_floats(x, resize) }
    })?;
    cx.cast(out, dtype)
}

fn resizes(cx: &Cx, args: &Args, from: &[Size]) -> Result<Vec<Resize>> {
    let spatial = from.len();
    let sizes: Option<Vec<Size>> = args.per_axis("output_size", spatial)?;
    let factors: Option<Vec<f64>> = args.per_axis("scale_factors", spatial)?;
    let align_corners = args.or("align_corners", false)?;
    let names = &["scales_d", "scales_h", "scales_w|scales"][3 - spatial..];
    let resize = |at: usize| {
        let from = from[at].clone();
        let (to, factor) = match (&sizes, &factors) {
            (Some(sizes), None) => (sizes[at].clone(), args.opt(names[at])?),
            (None, Some(factors)) => (scaled(cx, &from, factors[at])?, Some(factors[at])),
            _ => return Err(invalid!("it needs either an output size or scale factors")),
        };
        ensure!(from != 0 && !to.known_lt(1), invalid!("cannot resize {from} elements to {to}"));
        let factor = factor.filter(|&factor: &f64| factor > 0.0 && !align_corners);
        Ok(Resize { axis: at + 2, from, to, factor, align_corners })
    };
    (0..spatial).map(resize).collect()
}

/// `floor(size * factor)`. The runtime has only integers, so a dynamic size needs a fraction that
/// rounds as the float does at every size, or else a table, for which the host waits.
fn scaled(cx: &Cx, size: &Size, factor: f64) -> Result<Size> {
    ensure!(factor > 0.0 && factor < f64::from(i32::MAX), invalid!("cannot scale by {factor}"));
    let exact = |size: i64| (size as f64 * factor) as i64;
    if let Some(size) = size.fixed() {
        return Ok(exact(size).into());
    }
    let (least, greatest) = (size.bounds().0.max(0), size.upper_bound());
    let fractions =
        (1..=MAX_DENOMINATOR).map(|below| ((factor * below as f64).round() as i64, below));
    let mut near =
        fractions.filter(|&(above, below)| (above as f64 / below as f64 - factor).abs() < 1e-9);
    let agrees = |&(above, below): &(i64, i64)| {
        below.count_ones() == 1 && above as f64 == factor * below as f64
            || greatest <= MAX_COMPARED
                && (least..=greatest).all(|size| size * above / below == exact(size))
    };
    if let Some((above, below)) = near.next().filter(agrees) {
        return Ok((size * above).floor_div(below));
    }
    ensure!(
        greatest <= MAX_COMPARED && exact(greatest) <= i32::MAX.into(),
        unsupported!("a size that is scaled by {factor} needs a bound of at most {MAX_COMPARED}")
    );
    let table = Vec::from_iter((least..=greatest).map(|size| exact(size) as i32));
    let entry = cx.select(cx.constant(&[table.len()], &table)?, 0, size - least)?;
    cx.read_int(entry, exact(least), exact(greatest))
}
