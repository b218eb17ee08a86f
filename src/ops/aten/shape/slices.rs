//! Views of part of an axis, and the ops that replace such a part.

use super::scatter;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("slice slice_copy", slice);
    ops.aten("select select_copy", select);
    ops.aten("narrow narrow_copy", narrow);
    ops.aten("slice_scatter", scatter(slice));
    ops.aten("select_scatter", scatter(select));
}

/// Counts a position from the end if it is negative.
fn from_end(position: &Size, size: &Size) -> Size {
    position + size * position.is_le(-1)
}

/// A bound of a slice, as a position on an axis of this size by Python's rules.
pub(super) fn clamped(position: &Size, size: &Size) -> Size {
    match position.fixed() {
        Some(far) if far >= i32::MAX.into() => size.clone(),
        Some(far) if far <= i32::MIN.into() => Size::ZERO,
        _ => from_end(position, size).at_least(0).at_most(size),
    }
}

fn slice(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis_or("dim", cx.rank_at_least(x, 1)?, 0)?;
    let size = cx.size(x, axis);
    let start = args.opt("start")?.map_or(Size::ZERO, |start| clamped(&start, &size));
    let stop = args.opt("end")?.map_or(size.clone(), |end| clamped(&end, &size)).at_least(&start);
    let step = args.or("step", Size::ONE)?;
    cx.check(step.is_ge(1), "the step of a slice is under 1")?;
    cx.slice_by_size(x, axis, &start, &stop, &step)
}

fn select(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", cx.rank_at_least(x, 1)?)?;
    let (size, index): (_, Size) = (cx.size(x, axis), args.get("index")?);
    let position = from_end(&index, &size);
    let within = position.is_ge(0) * position.is_le(&size - 1);
    cx.check(
        within,
        format_args!("select: the index is outside an axis of {}", cx.in_terms_of_inputs(&size)),
    )?;
    cx.select(x, axis, position)
}

fn narrow(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", cx.rank_at_least(x, 1)?)?;
    let (size, length): (_, Size) = (cx.size(x, axis), args.get("length")?);
    let start = match args.value("start")? {
        Value::Tensor(start) => position_in(cx, start)?,
        _ => args.get("start")?,
    };
    let start = from_end(&start, &size);
    let stop = &start + &length;
    for within in [start.is_ge(0), length.is_ge(0), stop.is_le(&size)] {
        cx.check(
            within,
            format_args!(
                "narrow: the range is outside an axis of {}",
                cx.in_terms_of_inputs(&size)
            ),
        )?;
    }
    cx.slice(x, axis, start, stop)
}

/// The one integer that a tensor holds.
pub(super) fn position_in(cx: &Cx, x: Tensor) -> Result<Size> {
    ensure!(
        cx.dtype(x).is_integer() && cx.numel(x) == 1,
        invalid!("expected one integer, not {}{:?}", cx.dtype(x), cx.shape(x))
    );
    cx.item(x, i64::MIN, i64::MAX)
}
