//! The true elements of masks: where they are, and what they select.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("nonzero argwhere", |cx, args| {
        let x = args.tensor("self")?;
        coordinate_rows(cx, x, cx.true_positions(x)?)
    });
    ops.aten("nonzero_numpy where.default", |cx, args| {
        let x = cx.with_rank(args.tensor("self|condition")?, 1)?;
        cx.coordinates(x, cx.true_positions(x)?)
    });
    ops.aten("nonzero_static", nonzero_static);
    ops.aten("masked_select", |cx, args| {
        let (x, mask) = broadcast_with_mask(cx, args)?;
        cx.take(cx.flatten(x)?, 0, cx.true_positions(mask)?)
    });
    ops.aten("masked_scatter", |cx, args| {
        let (x, mask) = broadcast_with_mask(cx, args)?;
        let source = cx.flatten(cx.cast(args.tensor("source")?, cx.dtype(x))?)?;
        let wanted = cx.sum(cx.flatten(cx.truth(mask)?)?, &[0], false)?;
        if !cx.numel(source).known_ge(cx.numel(mask)) {
            cx.require(
                cx.le(wanted, cx.numel(source))?,
                "masked_scatter: the source is too short",
            )?;
        }
        cx.choose(mask, spread(cx, source, 0, mask)?, x)
    });
}

fn broadcast_with_mask(cx: &Cx, args: &Args) -> Result<(Tensor, Tensor)> {
    let (x, mask) = (args.tensor("self")?, args.tensor("mask")?);
    let shape = cx.common_shape(&[x, mask])?;
    Ok((cx.broadcast_to(x, &shape)?, cx.broadcast_to(mask, &shape)?))
}

/// Replaces an axis with the mask's axes, so that its entries lie in order at the true elements.
pub(super) fn spread(cx: &Cx, values: Tensor, axis: usize, mask: Tensor) -> Result<Tensor> {
    let seen = cx.cumsum(cx.flatten(cx.truth(mask)?)?, 0)?;
    // The limit also repeats a single entry, which a dynamic size may turn out to be.
    let entry = cx.sub(cx.minimum(seen, cx.size(values, axis))?, 1)?;
    cx.take(cx.never_empty(values, axis)?, axis, cx.reshape(entry, &cx.shape(mask))?)
}

/// One row of coordinates for each flat position.
fn coordinate_rows(cx: &Cx, x: Tensor, flat: Tensor) -> Result<Tensor> {
    if cx.rank(x) == 0 || cx.is_empty(x) {
        return cx.full(&[cx.numel(flat), cx.rank(x).into()], 0, DType::I64);
    }
    cx.stack(&cx.coordinates(x, flat)?, 1)
}

fn nonzero_static(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, size) = (args.tensor("self")?, args.get::<Size>("size")?);
    let fill = args.or("fill_value", -1i64)?;
    ensure!(!size.known_lt(0), invalid!("the size {size} is negative"));
    let (mask, listed) = (cx.flatten(cx.truth(x)?)?, size.at_most(cx.numel(x)));
    let flat = cx.slice(cx.true_first(mask)?, 0, 0, &listed)?;
    let found = cx.unsqueeze(cx.take(mask, 0, flat)?, 1)?;
    let rows = cx.choose(found, coordinate_rows(cx, x, flat)?, fill)?;
    cx.pad(rows, &[(0, Size::ZERO, size - listed)], fill)
}
