//! Diagonals and triangles of matrices.

use super::scatter;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("diagonal diagonal_copy", diagonal);
    ops.aten("diagonal_scatter", scatter(diagonal));
    ops.aten("linalg_diagonal", |cx, args| {
        let x = args.tensor("A")?;
        let axes = plane(args, cx.rank(x), [-2, -1])?;
        cx.diagonal(x, args.or("offset", 0)?, axes)
    });
    ops.aten("fill_diagonal", fill_diagonal);
    ops.aten("tril", |cx, args| triangle(cx, args, true));
    ops.aten("triu", |cx, args| triangle(cx, args, false));
}

fn plane(args: &Args, rank: usize, defaults: [i64; 2]) -> Result<[usize; 2]> {
    Ok([args.axis_or("dim1", rank, defaults[0])?, args.axis_or("dim2", rank, defaults[1])?])
}

fn diagonal(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    cx.diagonal(x, args.or("offset", 0)?, plane(args, cx.rank(x), [0, 1])?)
}

fn fill_diagonal(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let (rank, wraps) = (cx.rank_at_least(x, 2)?, args.or("wrap", false)?);
    let mut rows = cx.positions(x, 0, DType::I32)?;
    if wraps && rank == 2 {
        // A tall matrix starts its diagonal again after one row without it.
        let period = cx.cast(cx.size(x, 1) + 1, DType::I32)?;
        rows = cx.emit(node!(RemainderNode { a: rows, b: period }))?;
    }
    let matches = |axis| cx.eq(rows, cx.positions(x, axis, DType::I32)?);
    let mask = (2..rank).try_fold(matches(1)?, |mask, axis| cx.and(mask, matches(axis)?))?;
    cx.choose(mask, cx.cast(args.value("fill_value")?, cx.dtype(x))?, x)
}

fn triangle(cx: &Cx, args: &Args, lower: bool) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let rank = cx.rank_at_least(x, 2)?;
    let (rows, columns) = (cx.size(x, rank - 2), cx.size(x, rank - 1));
    let offset = args.or("diagonal", Size::ZERO)?;
    if let Some(k) = offset.fixed().filter(|_| rows.known_ge(1) && columns.known_ge(1)) {
        let limit = rows.at_least(columns).upper_bound().min(1 << 30);
        let k = k.clamp(-limit, limit) as i32;
        return cx.emit(if lower { node!(TrilNode { x, k }) } else { node!(TriuNode { x, k }) });
    }
    let edge = cx.add(cx.positions(x, rank - 2, DType::I64)?, offset)?;
    let columns = cx.positions(x, rank - 1, DType::I64)?;
    let kept = if lower { cx.le(columns, edge)? } else { cx.ge(columns, edge)? };
    cx.choose(kept, x, cx.cast(0, cx.dtype(x))?)
}
