//! Distances and similarities between vectors.

use super::matrices::marked;
use crate::base::error::over_limit;
use crate::ops::prelude::*;

/// The most elements that a table of all pairs may have.
const MAX_PAIRED: i64 = 1 << 28;
/// With more rows than this, PyTorch finds Euclidean distances by a matrix product.
const FEW_ROWS: i64 = 25;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("pairwise_distance", |cx, args| {
        let [a, b] = widened(cx, args, ["x1", "x2"])?;
        let dtype = cx.result_type(&operands(args)?.each_ref())?.or_float();
        cx.cast(distance(cx, args, a, b)?, dtype)
    });
    ops.aten("cosine_similarity", |cx, args| {
        cx.in_float32_all(operands(args)?, |[a, b]| cosine(cx, args, a, b))
    });
    ops.aten("cdist _cdist_forward", |cx, args| {
        cx.in_float32_all(operands(args)?, |[a, b]| between_rows(cx, args, a, b))
    });
    ops.aten("_euclidean_dist", |cx, args| {
        cx.in_float32_all(operands(args)?, |[a, b]| euclidean(cx, a, b))
    });
    ops.aten("pdist _pdist_forward", |cx, args| {
        cx.in_float32(args.tensor("self")?, |x| among_rows(cx, x, order(args)?))
    });
}

pub(super) fn limit_pairs(elements: &Size) -> Result<()> {
    let most = elements.upper_bound();
    ensure!(
        most <= MAX_PAIRED,
        over_limit!("it needs a table of {most} elements, and the limit is {MAX_PAIRED}")
    );
    Ok(())
}

/// As `pairwise_distance`, with that op's settings.
pub(super) fn distance(cx: &Cx, args: &Args, a: Tensor, b: Tensor) -> Result<Tensor> {
    let difference = cx.add(cx.cast(cx.sub(a, b)?, DType::F32)?, args.or("eps", 1e-6)?)?;
    length(cx, difference, args.or("p", 2.0)?, -1, args.or("keepdim", false)?)
}

/// Halves as float32. Integers stay, because their differences and products wrap in PyTorch.
pub(super) fn widened<const N: usize>(
    cx: &Cx,
    args: &Args,
    names: [&str; N],
) -> Result<[Tensor; N]> {
    try_each(names, |name| cx.widen(args.tensor(name)?))
}

fn operands(args: &Args) -> Result<[Value; 2]> {
    Ok([args.tensor("x1")?.into(), args.tensor("x2")?.into()])
}

fn order(args: &Args) -> Result<f64> {
    let order = args.or("p", 2.0)?;
    ensure!(order >= 0.0, invalid!("p is negative"));
    Ok(order)
}

fn length(cx: &Cx, x: Tensor, order: f64, dim: i64, keep: bool) -> Result<Tensor> {
    let settings =
        [("self", x.into()), ("ord", order.into()), ("dim", dim.into()), ("keepdim", keep.into())];
    cx.call_tensor("aten.linalg_vector_norm.default", settings)
}

fn cosine(cx: &Cx, args: &Args, a: Tensor, b: Tensor) -> Result<Tensor> {
    let (shape, eps) = (cx.common_shape(&[a, b])?, args.or("eps", 1e-8)?);
    // PyTorch rounds eps to the operands' dtype, and in float16 the default becomes zero.
    let eps = cx.widen(cx.cast(eps, cx.result_type(&operands(args)?.each_ref())?.or_float())?)?;
    let axis = args.axis_or("dim", shape.len(), 1)?;
    if shape.is_empty() {
        let unit = |x| cx.div(x, cx.maximum(cx.abs(x)?, eps)?);
        return cx.mul(unit(a)?, unit(b)?);
    }
    let unit = |x| {
        let x = cx.with_rank(x, shape.len())?;
        let x = cx.broadcast_to(x, &cx.resized(x, axis, &shape[axis]))?;
        let x = cx.div(x, cx.maximum(length(cx, x, 2.0, axis as i64, true)?, eps)?)?;
        cx.move_axis(x, axis, shape.len() - 1)
    };
    // A matrix product spares the broadcast operands.
    let (a, b) = (cx.unsqueeze(unit(a)?, shape.len() - 1)?, cx.unsqueeze(unit(b)?, shape.len())?);
    let mut reduced = shape.clone();
    reduced.remove(axis);
    cx.reshape(cx.matmul(a, b)?, &reduced)
}

fn between_rows(cx: &Cx, args: &Args, a: Tensor, b: Tensor) -> Result<Tensor> {
    let (a_rank, b_rank, order) = (cx.rank_at_least(a, 2)?, cx.rank_at_least(b, 2)?, order(args)?);
    let widths = [cx.size(a, a_rank - 1), cx.size(b, b_rank - 1)];
    ensure!(!widths[0].known_ne(&widths[1]), invalid!("the rows have the lengths {widths:?}"));
    let (left, right) = (cx.unsqueeze(a, a_rank - 1)?, cx.unsqueeze(b, b_rank - 2)?);
    let paired = product(&cx.common_shape(&[left, right])?);
    let rows = cx.size(a, a_rank - 2).at_least(cx.size(b, b_rank - 2));
    let by_product = match args.or::<i64>("compute_mode", 0)? {
        0 => rows.known_ge(FEW_ROWS + 1) || paired.upper_bound() > MAX_PAIRED,
        mode => mode == 1,
    };
    if order == 2.0 && by_product {
        return euclidean(cx, a, b);
    }
    limit_pairs(&paired)?;
    row_lengths(cx, cx.sub(left, right)?, order)
}

/// Rows without elements have length 0 in every norm.
fn row_lengths(cx: &Cx, x: Tensor, order: f64) -> Result<Tensor> {
    length(cx, cx.never_empty(x, cx.rank(x) - 1)?, order, -1, false)
}

fn euclidean(cx: &Cx, a: Tensor, b: Tensor) -> Result<Tensor> {
    let squares = |x| cx.sum(cx.square(x)?, &[cx.rank_at_least(x, 2)? - 1], true);
    let both = cx.add(squares(a)?, cx.transposed(squares(b)?)?)?;
    cx.sqrt(cx.maximum(cx.matmul_add(cx.mul(a, -2)?, cx.transposed(b)?, Some(both))?, 0)?)
}

fn among_rows(cx: &Cx, x: Tensor, order: f64) -> Result<Tensor> {
    let [rows, width] = cx.dims(x)?;
    let count = (&rows * (&rows - 1)).floor_div(2).at_least(0);
    limit_pairs(&(&count * width.at_least(2)))?;
    let positions = cx.iota(rows, DType::I32)?;
    let pairs = marked(cx, cx.lt(cx.unsqueeze(positions, 1)?, positions)?, count)?;
    row_lengths(cx, cx.sub(cx.take(x, 0, pairs[0])?, cx.take(x, 0, pairs[1])?)?, order)
}
