//! Views of part of an axis.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("slice", slice);
    ops.aten("select", select);
    ops.aten("split", split);
}

/// Counts a position from the end if it is negative.
fn from_end(position: &Size, size: &Size) -> Size {
    position + size * position.is_le(-1)
}

/// The `start`, `end` and `step` arguments, clamped to the axis as in Python.
fn bounds(args: &Args, size: &Size) -> Result<(Size, Size, i32)> {
    let clamped = |position: Size| match position.fixed() {
        Some(far) if far > i32::MAX.into() => size.clone(),
        Some(far) if far < i32::MIN.into() => Size::ZERO,
        _ => from_end(&position, size).at_least(0).at_most(size),
    };
    let start = args.opt("start")?.map_or(Size::ZERO, clamped);
    let stop = args.opt("end")?.map_or(size.clone(), clamped).at_least(&start);
    let step = args.or("step", 1i64)?;
    ensure!(step >= 1, invalid!("the step of a slice must be positive"));
    Ok((start, stop, step.min(size.upper_bound().max(1)).try_into().unwrap_or(i32::MAX)))
}

fn slice(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis_or("dim", cx.rank_at_least(x, 1)?, 0)?;
    let (start, stop, step) = bounds(args, &cx.size(x, axis))?;
    cx.slice_by(x, axis, &start, &stop, step)
}

fn select(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", cx.rank_at_least(x, 1)?)?;
    let (size, index): (_, Size) = (cx.size(x, axis), args.get("index")?);
    let position = from_end(&index, &size);
    let within = position.is_ge(0) * position.is_le(&size - 1);
    cx.check(within, format_args!("that index {index} lies in an axis of {size}"))?;
    cx.select(x, axis, position)
}

fn split(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("self")?;
    let axis = args.axis_or("dim", cx.rank_at_least(x, 1)?, 0)?;
    if args.overload() == "sizes" {
        return cx.split(x, axis, &args.get::<Shape>("split_size")?);
    }
    let (size, len): (_, Size) = (cx.size(x, axis), args.get("split_size")?);
    let count = size.ceil_div(len.at_least(1)).at_least(1).fixed();
    let count =
        count.ok_or_else(|| unsupported!("the number of pieces changes from call to call"))?;
    let sizes: Shape = (0..count).map(|piece| len.at_most(&size - &len * piece)).collect();
    cx.split(x, axis, &sizes)
}
