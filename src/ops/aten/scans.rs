//! Running totals and differences.

use super::reduce::in_dtype;
use crate::ops::prelude::*;

/// Each order of a difference costs three nodes.
const MAX_ORDER: i64 = 1024;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("cumsum", |cx, args| total(cx, args, |x, axis| cx.cumsum(x, axis)));
    ops.aten("cumprod", |cx, args| total(cx, args, |x, axis| cumprod(cx, x, axis)));
    ops.aten("logcumsumexp _logcumsumexp", |cx, args| {
        total(cx, args, |x, axis| {
            cx.in_float32(x, |x| cx.running(x, axis, |a, b| cx.log_add_exp(a, b)))
        })
    });
    ops.aten("cummax", |cx, args| extremes(cx, args, Cx::cummax));
    ops.aten("cummin", |cx, args| extremes(cx, args, Cx::cummin));
    ops.aten("diff", diff);
}

fn total(cx: &Cx, args: &Args, scan: impl Fn(Tensor, usize) -> Result<Tensor>) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", cx.rank(x))?;
    in_dtype(cx, args, x, |x| scan(x, axis))
}

/// A stretch of factors can overflow where no product from the start does. So each factor is scaled
/// by the power of two that keeps those products near 1, and the powers are put back at the end.
fn cumprod(cx: &Cx, x: Tensor, axis: usize) -> Result<Tensor> {
    let (dtype, len) = (cx.dtype(x), cx.size(x, axis));
    let products = |x| cx.running(x, axis, |a, b| cx.mul(a, b));
    if !dtype.is_float() || len.known_le(2) {
        return cx.accumulate(x, products);
    }
    let scaled = |x: Tensor, exponent: Tensor| {
        let operands = [("self", x.into()), ("other", cx.cast(exponent, DType::I32)?.into())];
        cx.call_tensor("aten.ldexp.Tensor", operands)
    };
    // PyTorch multiplies in the next wider type. Once past its range, a product never comes back.
    let (least, greatest) = if dtype.is_half() { (-150, 128) } else { (-1075, 1024) };
    cx.in_float32(x, |x| {
        let logs = cx.mul(cx.log(cx.abs(x)?)?, std::f64::consts::LOG2_E)?;
        let sums = cx.cumsum(logs, axis)?;
        let is_outside = cx.not(cx.and(cx.gt(sums, least)?, cx.lt(sums, greatest)?)?)?;
        let exits = cx.cumsum(is_outside, axis)?;
        let is_past = cx.gt(exits, 0)?;
        let exponents = cx.choose(is_past, 0, cx.round(sums)?)?;
        let earlier = cx.pad(exponents, &[(axis, Size::ONE, Size::ZERO)], 0)?;
        let near_one = scaled(x, cx.sub(cx.slice(earlier, axis, 0, &len)?, exponents)?)?;
        let limit = cx.mul(x, cx.choose(cx.gt(sums, 0)?, f64::INFINITY, 0.0)?)?;
        let signs = cx.choose(cx.lt(cx.abs(logs)?, f64::INFINITY)?, cx.sign(x)?, x)?;
        let past = cx.choose(cx.and(is_outside, cx.eq(exits, 1)?)?, limit, signs)?;
        scaled(products(cx.choose(is_past, past, near_one)?)?, exponents)
    })
}

/// The running extreme, and the latest position that attains it.
fn extremes(
    cx: &Cx,
    args: &Args,
    scan: fn(&Cx, Tensor, usize) -> Result<Tensor>,
) -> Result<[Option<Tensor>; 2]> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", cx.rank(x))?;
    let values = scan(cx, x, axis)?;
    let indices = || {
        if cx.size(x, axis).known_le(1) {
            return cx.full_like(x, 0, DType::I64);
        }
        let records = cx.choose(cx.attains(x, values)?, cx.positions(x, axis, DType::I32)?, 0)?;
        cx.cast(cx.cummax(records, axis)?, DType::I64)
    };
    Ok([Some(values), args.is_used(1).then(indices).transpose()?])
}

fn diff(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis_or("dim", cx.rank_at_least(x, 1)?, -1)?;
    let (before, after, order) = (args.opt("prepend")?, args.opt("append")?, args.or("n", 1i64)?);
    ensure!(order >= 0, invalid!("the order {order} is negative"));
    ensure!(order <= MAX_ORDER, unsupported!("the order {order} is above {MAX_ORDER}"));
    if order == 0 {
        return Ok(x);
    }
    let mut x =
        cx.concat(&[before, Some(x), after].into_iter().flatten().collect::<Vec<_>>(), axis)?;
    for _ in 0..order.min(cx.size(x, axis).upper_bound()) {
        let size = cx.size(x, axis);
        let len = (&size - 1).at_least(0);
        let (later, earlier) = (cx.slice(x, axis, &size - &len, size)?, cx.slice(x, axis, 0, len)?);
        x = if cx.dtype(x) == DType::Bool {
            cx.ne(later, earlier)?
        } else {
            cx.sub(later, earlier)?
        };
    }
    Ok(x)
}
