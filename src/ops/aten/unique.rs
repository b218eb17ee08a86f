//! Distinct elements or slices. Counting them stalls the GPU.

use crate::ops::args::wrap_axis;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("_unique", |cx, args| Ok(unique(cx, args, true)?[..2].to_vec()));
    ops.aten("_unique2 unique_dim", |cx, args| unique(cx, args, true));
    ops.aten("unique_consecutive", |cx, args| unique(cx, args, false));
}

/// The distinct values, where each input went, and how many went to each.
fn unique(cx: &Cx, args: &Args, sort: bool) -> Result<[Option<Tensor>; 3]> {
    // PyTorch sorts whatever it is told.
    args.ignore(&["sorted", "return_inverse", "return_counts"]);
    let given = args.tensor("self")?;
    let dim = args.opt::<i64>("dim")?;
    ensure!(
        sort || dim != Some(-1),
        unsupported!("torch.export records a wrong shape for dim=-1; count the axis from zero")
    );
    let (x, axis) = match dim {
        Some(dim) => (given, wrap_axis(dim, cx.rank_at_least(given, 1)?)?),
        None => (cx.flatten(given)?, 0),
    };
    let len = cx.size(x, axis);
    let rows = cx.merge_axes(cx.unsqueeze(cx.move_axis(x, axis, 0)?, 1)?, 1..cx.rank(x) + 1)?;
    let positions = cx.iota(&len, DType::I32)?;
    let order = if sort { lexical_order(cx, rows, positions)? } else { positions };
    let before = cx.take(order, 0, cx.maximum(cx.sub(positions, 1)?, 0)?)?;
    let differs = cx.ne(cx.take(rows, 0, order)?, cx.take(rows, 0, before)?)?;
    let is_first = cx.or(cx.any(differs, &[1], false)?, cx.eq(positions, 0)?)?;
    let firsts = cx.true_positions(is_first)?;
    let groups = cx.sub(cx.cumsum(is_first, 0)?, 1)?;
    let inverse = || {
        let inverse =
            if sort { cx.take(groups, 0, cx.ascending_order(order, 0)?)? } else { groups };
        if dim.is_some() { Ok(inverse) } else { cx.reshape(inverse, &cx.shape(given)) }
    };
    let counts = || cx.cast(cx.count_hits(&cx.size(firsts, 0), 0, groups)?, DType::I64);
    Ok([
        Some(cx.take(x, axis, cx.take(order, 0, firsts)?)?),
        args.is_used(1).then(inverse).transpose()?,
        args.is_used(2).then(counts).transpose()?,
    ])
}

/// Orders the rows of a matrix by one stable sort for each column, from the last.
fn lexical_order(cx: &Cx, rows: Tensor, positions: Tensor) -> Result<Tensor> {
    if cx.is_empty(rows) {
        return Ok(positions);
    }
    if cx.size(rows, 1) == 1 {
        return cx.cast(cx.ascending_order(cx.squeeze(rows, 1)?, 0)?, DType::I32);
    }
    let (order, _) = cx.scan(1, &[positions], &[cx.flip(rows, &[1])?], |order, column| {
        let refined = cx.ascending_order(cx.take(column[0], 0, order[0])?, 0)?;
        Ok((vec![cx.take(order[0], 0, refined)?], Vec::new()))
    })?;
    Ok(order[0])
}
