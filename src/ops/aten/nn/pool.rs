//! Pooling over sliding windows, one axis after another.

use super::window::{Window, flat_positions};
use super::{first_spatial_axis, if_used};
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    for spatial in 1..=3 {
        ops.aten(&format!("max_pool{spatial}d"), move |cx, args| max_pool(cx, args, spatial));
        ops.aten(&format!("max_pool{spatial}d_with_indices"), move |cx, args| {
            let values = max_pool(cx, args, spatial)?;
            Ok([values.into(), if_used(args, 1, || max_positions(cx, args, spatial))?])
        });
        ops.aten(&format!("avg_pool{spatial}d"), move |cx, args| avg_pool(cx, args, spatial));
    }
    ops.aten("max_unpool2d", |cx, args| max_unpool(cx, args, 2));
    ops.aten("max_unpool3d", |cx, args| max_unpool(cx, args, 3));
}

/// The input of a max pool, padded with a value that never wins, and its windows.
fn padded_for_max(cx: &Cx, args: &Args, spatial: usize) -> Result<(Tensor, Vec<Window>)> {
    let x = args.tensor("self")?;
    let windows = Window::of_pool(cx, args, x, spatial)?;
    let least: Value = match cx.dtype(x) {
        dtype if dtype.is_float() => f64::NEG_INFINITY.into(),
        dtype => dtype.integer_range().0.into(),
    };
    Ok((Window::pad(cx, x, &windows, least)?, windows))
}

fn max_pool(cx: &Cx, args: &Args, spatial: usize) -> Result<Tensor> {
    let (x, windows) = padded_for_max(cx, args, spatial)?;
    windows.iter().try_fold(x, |x, window| {
        window.reduce(cx, x, |a, b| cx.maximum(a, b), |x, axes| cx.amax(x, axes, false))
    })
}

/// Where each window has its last NaN, or else the first of its greatest values.
fn max_positions(cx: &Cx, args: &Args, spatial: usize) -> Result<Tensor> {
    let (x, windows) = padded_for_max(cx, args, spatial)?;
    let positions = flat_positions(cx, args.tensor("self")?, windows[0].axis)?;
    let mut best = [x, cx.broadcast_to(Window::pad(cx, positions, &windows, -1)?, &cx.shape(x))?];
    for window in windows.iter().rev() {
        best = window.fold(cx, best, |[a, a_at], [b, b_at]| {
            let later_wins = cx.or(cx.or(cx.gt(b, a)?, cx.is_nan(b)?)?, cx.lt(a_at, 0)?)?;
            Ok([cx.maximum(a, b)?, cx.choose(later_wins, b_at, a_at)?])
        })?;
    }
    cx.cast(best[1], DType::I64)
}

fn avg_pool(cx: &Cx, args: &Args, spatial: usize) -> Result<Tensor> {
    let input = args.tensor("self")?;
    let windows = Window::of_pool(cx, args, input, spatial)?;
    let dtype = cx.dtype(input);
    let x = cx.cast(input, if dtype.is_float() { DType::F32 } else { DType::I64 })?;
    let sums = windows.iter().try_fold(Window::pad(cx, x, &windows, 0)?, |x, window| {
        window.reduce(cx, x, |a, b| cx.add(a, b), |x, axes| cx.sum(x, axes, false))
    })?;
    let with_padding = args.or("count_include_pad", true)?;
    let divisor: Value = match args.opt::<i64>("divisor_override")? {
        Some(0) => return Err(invalid!("the divisor is zero")),
        Some(divisor) => divisor.into(),
        None => counted_taps(cx, &windows, with_padding, cx.rank(x))?,
    };
    if dtype.is_float() {
        return cx.cast(cx.div(sums, divisor)?, dtype);
    }
    cx.cast(cx.trunc_divide(sums, divisor)?, dtype)
}

/// How many elements each window averages. What `ceil_mode` adds past the padding never counts.
fn counted_taps(cx: &Cx, windows: &[Window], with_padding: bool, rank: usize) -> Result<Value> {
    let (mut whole, mut clipped) = (Size::ONE, None);
    for window in windows {
        let margin = if with_padding { window.padding } else { 0 };
        if window.padding == margin && window.overhang <= margin.into() {
            whole = whole * window.taps;
            continue;
        }
        let starts = cx.mul(cx.iota(&window.count, DType::I32)?, window.stride)?;
        let starts = cx.sub(starts, window.padding)?;
        let stops = cx.minimum(cx.add(starts, window.taps)?, &window.len + margin)?;
        let counts = cx.on_axis(cx.sub(stops, cx.maximum(starts, -margin)?)?, window.axis, rank)?;
        clipped = Some(clipped.map_or(Ok(counts), |so_far: Tensor| cx.mul(so_far, counts))?);
    }
    Ok(match clipped {
        Some(counts) => cx.mul(counts, whole)?.into(),
        None => whole.into(),
    })
}

fn max_unpool(cx: &Cx, args: &Args, spatial: usize) -> Result<Tensor> {
    args.ignore(&["stride", "padding"]);
    let (x, indices, sizes) =
        (args.tensor("self")?, args.tensor("indices")?, args.get::<Shape>("output_size")?);
    let first = first_spatial_axis(cx, x, spatial)?;
    ensure!(sizes.len() == spatial, invalid!("the output size needs {spatial} entries"));
    let flat = |x| cx.merge_axes(x, first..first + spatial);
    let zeros = cx.full(&cx.resized(flat(x)?, first, product(&sizes)), 0, cx.dtype(x))?;
    let operands = [
        ("self", zeros.into()),
        ("dim", first.into()),
        ("index", flat(indices)?.into()),
        ("src", flat(x)?.into()),
    ];
    cx.reshape_axes(cx.call_tensor("aten.scatter.src", operands)?, first..first + 1, &sizes)
}
