//! Sorts, whole or in part. They are always stable.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("sort", sort);
    ops.aten("argsort", |cx, args| Ok(sort(cx, args)?[1]));
    ops.aten("msort", |cx, args| cx.sort(args.tensor("self")?, 0));
    ops.aten("topk", topk);
}

fn sort(cx: &Cx, args: &Args) -> Result<[Tensor; 2]> {
    args.ignore(&["stable"]);
    let x = args.tensor("self")?;
    let (axis, descending) = (args.axis_or("dim", cx.rank(x), -1)?, args.or("descending", false)?);
    let [values, positions] = leading(cx, x, axis, &cx.size(x, axis), descending)?;
    Ok([if descending || args.is_used(1) { values } else { cx.sort(x, axis)? }, positions])
}

/// Metal partitions by sorting, so one sort is the least that `k` above 1 can cost.
fn topk(cx: &Cx, args: &Args) -> Result<[Tensor; 2]> {
    args.ignore(&["sorted"]);
    let (x, k) = (args.tensor("self")?, args.get::<Size>("k")?);
    let (axis, largest) = (args.axis_or("dim", cx.rank(x), -1)?, args.or("largest", true)?);
    cx.check(k.is_ge(0) * k.is_le(cx.size(x, axis)), "topk: k is outside the axis")?;
    if k == 1 && largest && cx.rank(x) > 0 && cx.numel(x).known_ge(1) {
        let position = cx.argmax(x, axis, true)?;
        return Ok([cx.take_along(x, axis, position)?, position]);
    }
    leading(cx, x, axis, &k, largest)
}

/// The first values of a sorted axis, and where they were.
fn leading(cx: &Cx, x: Tensor, axis: usize, count: &Size, descending: bool) -> Result<[Tensor; 2]> {
    if cx.rank(x) == 0 {
        return Ok([x, cx.cast(0, DType::I64)?]);
    }
    let [values, positions] = cx.leading(x, axis, count, descending)?;
    Ok([values, cx.cast(positions, DType::I64)?])
}
