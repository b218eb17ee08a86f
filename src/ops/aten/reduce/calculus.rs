//! Integrals and derivatives of sampled functions.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("trapezoid trapz", |cx, args| {
        integrate(cx, args, |x, axis| cx.sum(x, &[axis], false))
    });
    ops.aten("cumulative_trapezoid", |cx, args| integrate(cx, args, |x, axis| cx.cumsum(x, axis)));
    ops.aten("gradient", gradient);
}

/// Every element but the last, and every element but the first.
fn neighbours(cx: &Cx, x: Tensor, axis: usize) -> Result<(Tensor, Tensor)> {
    let size = cx.size(x, axis);
    let len = (&size - 1).at_least(0);
    Ok((cx.slice(x, axis, 0, &len)?, cx.slice(x, axis, &size - &len, size)?))
}

fn steps(cx: &Cx, x: Tensor, axis: usize) -> Result<Tensor> {
    let (earlier, later) = neighbours(cx, x, axis)?;
    cx.sub(later, earlier)
}

fn integrate(
    cx: &Cx,
    args: &Args,
    total: impl Fn(Tensor, usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let y = args.tensor("y")?;
    let rank = cx.rank_at_least(y, 1)?;
    let axis = args.axis_or("dim", rank, -1)?;
    let widths = match args.opt("x")? {
        Some(x) if cx.rank(x) == 1 => steps(cx, cx.on_axis(x, axis, rank)?, axis)?.into(),
        Some(x) => steps(cx, cx.with_rank(x, rank.max(cx.rank(x)))?, axis)?.into(),
        None => args.or("dx", Value::from(1))?,
    };
    let (left, right) = neighbours(cx, y, axis)?;
    cx.div(total(cx.mul(cx.add(left, right)?, widths)?, axis)?, 2)
}

fn gradient(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let y = args.tensor("self")?;
    let rank = cx.rank(y);
    let axes = args.axes("dim", rank)?.unwrap_or_else(|| (0..rank).collect());
    let spacings =
        args.per_axis("spacing", axes.len())?.unwrap_or(vec![Value::from(1); axes.len()]);
    let order = args.or("edge_order", 1i64)?;
    ensure!(matches!(order, 1 | 2), invalid!("the edge order is 1 or 2, not {order}"));
    let along = |(&axis, spacing): (&usize, Value)| {
        ensure!(!cx.size(y, axis).known_le(order), invalid!("axis {axis} has too few samples"));
        let coordinates = spacing.as_tensor().filter(|&x| cx.rank(x) > 0);
        cx.in_float32_all([y.into(), spacing], |[y, spacing]| {
            let widths = match coordinates {
                Some(_) => steps(cx, spacing, 0)?,
                None => cx.broadcast_to(spacing, &[cx.size(y, axis) - 1])?,
            };
            derivative(cx, y, cx.on_axis(widths, axis, rank)?, axis, order == 2)
        })
    };
    axes.iter().zip(spacings).map(along).collect()
}

/// The slope of the parabola through each sample and its neighbours. The two ends take the slope
/// of the nearest parabola if `curved_ends`, and else that of the nearest chord.
fn derivative(
    cx: &Cx,
    y: Tensor,
    widths: Tensor,
    axis: usize,
    curved_ends: bool,
) -> Result<Tensor> {
    let first = |x| cx.slice(x, axis, 0, 1);
    let last = |x| cx.slice(x, axis, cx.size(x, axis) - 1, cx.size(x, axis));
    let chords = cx.div(steps(cx, y, axis)?, widths)?;
    let ((before, after), (left, right)) =
        (neighbours(cx, chords, axis)?, neighbours(cx, widths, axis)?);
    let span = cx.add(left, right)?;
    let inner = cx.div(cx.add(cx.mul(before, right)?, cx.mul(after, left)?)?, span)?;
    let (mut start, mut end) = (first(chords)?, last(chords)?);
    if curved_ends {
        // A chord's slope is the mean of the parabola's slopes at its two ends.
        start = cx.sub(cx.mul(start, 2)?, first(inner)?)?;
        end = cx.sub(cx.mul(end, 2)?, last(inner)?)?;
    }
    cx.reshape(cx.concat(&[start, inner, end], axis)?, &cx.shape(y))
}
