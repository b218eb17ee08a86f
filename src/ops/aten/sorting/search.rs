//! Finds values among others.

use crate::ops::prelude::*;

/// Comparing every pair takes fewer kernels than a binary search, and is used up to these sizes.
const MAX_PAIRS: i64 = 1 << 18;
const MAX_CANDIDATES: i64 = 4;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("searchsorted bucketize", searchsorted);
    ops.aten("isin", isin);
}

fn compares_all_pairs(candidates: &Size, values: &Size) -> bool {
    let candidates = candidates.upper_bound();
    candidates <= MAX_CANDIDATES || candidates.saturating_mul(values.upper_bound()) <= MAX_PAIRS
}

fn promoted(cx: &Cx, a: Value, b: Value) -> Result<(Tensor, Tensor)> {
    let dtype = cx.result_type(&[&a, &b])?;
    Ok((cx.cast(a, dtype)?, cx.cast(b, dtype)?))
}

fn searchsorted(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (mut sorted, values) =
        promoted(cx, args.tensor("sorted_sequence|boundaries")?.into(), args.value("self")?)?;
    let axis = cx.rank_at_least(sorted, 1)? - 1;
    let right = match (args.opt::<String>("side")?.as_deref(), args.or("right", false)?) {
        (Some("right"), _) | (None, true) => true,
        (Some("left") | None, false) => false,
        (Some(side), _) => return Err(invalid!("the side {side:?} is unknown or contradicted")),
    };
    if let Some(sorter) = args.opt("sorter")? {
        sorted = cx.take_along(
            sorted,
            axis,
            cx.forward_index(sorter, &cx.size(sorted, axis), args.op())?,
        )?;
    }
    let lanes = if axis == 0 { cx.flatten(values)? } else { values };
    ensure!(cx.rank(lanes) == axis + 1, invalid!("the values need {} axes", axis + 1));
    let mut places = count_before(cx, sorted, lanes, right)?;
    if cx.dtype(lanes).is_float() {
        places = cx.choose(cx.is_nan(lanes)?, cx.size(sorted, axis), places)?;
    }
    let dtype = if args.or("out_int32", false)? { DType::I32 } else { DType::I64 };
    cx.reshape(cx.cast(places, dtype)?, &cx.shape(values))
}

/// How many entries on the last axis of `sorted` are below each value, or also equal to it.
fn count_before(cx: &Cx, sorted: Tensor, values: Tensor, or_equal: bool) -> Result<Tensor> {
    let axis = cx.rank(sorted) - 1;
    let size = cx.size(sorted, axis);
    let precedes = |entry, value| if or_equal { cx.le(entry, value) } else { cx.lt(entry, value) };
    if compares_all_pairs(&size, &cx.numel(values)) {
        let pairs = precedes(cx.unsqueeze(sorted, axis)?, cx.unsqueeze(values, axis + 1)?)?;
        return cx.sum(pairs, &[axis + 1], false);
    }
    // The last entry that precedes the value is approached in steps that halve.
    let (sorted, mut last) = (cx.never_empty(sorted, axis)?, cx.full_like(values, -1, DType::I32)?);
    for bit in (0..=size.upper_bound().ilog2().min(30)).rev() {
        let probe = cx.minimum(cx.add(last, 1i64 << bit)?, &size - 1)?;
        last = cx.choose(precedes(cx.take_along(sorted, axis, probe)?, values)?, probe, last)?;
    }
    cx.add(last, 1)
}

fn isin(cx: &Cx, args: &Args) -> Result<Tensor> {
    args.ignore(&["assume_unique"]);
    let (x, set) =
        promoted(cx, args.value("elements|element")?, args.value("test_elements|test_element")?)?;
    let (values, set) = (cx.flatten(x)?, cx.flatten(set)?);
    let size = cx.numel(set);
    let found = if compares_all_pairs(&size, &cx.numel(x)) {
        cx.any(cx.eq(cx.unsqueeze(values, 1)?, set)?, &[1], false)?
    } else {
        let sorted = cx.sort(set, 0)?;
        let before = count_before(cx, sorted, values, true)?;
        let nearest = cx.take(cx.never_empty(sorted, 0)?, 0, cx.sub(before, 1)?)?;
        cx.and(before, cx.eq(nearest, values)?)?
    };
    cx.reshape(if args.or("invert", false)? { cx.not(found)? } else { found }, &cx.shape(x))
}
