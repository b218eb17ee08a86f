//! Shifts and common divisors, none of which the runtime has a node for.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("bitwise_left_shift __lshift__", shift_left);
    ops.aten("bitwise_right_shift __rshift__", shift_right);
    ops.aten("gcd", |cx, args| gcd(cx, integers(cx, args)?));
    ops.aten("lcm", |cx, args| {
        let [a, b] = integers(cx, args)?;
        let divisor = gcd(cx, [a, b])?;
        cx.abs(cx.mul(cx.floor_divide(a, cx.choose(cx.eq(divisor, 0)?, 1, divisor)?)?, b)?)
    });
}

/// Both operands, in their common dtype.
fn integers(cx: &Cx, args: &Args) -> Result<[Tensor; 2]> {
    let operands = [args.value("self")?, args.value("other")?];
    let dtype = cx.result_type(&operands.each_ref())?;
    ensure!(dtype.is_integer(), invalid!("expected integers, not {dtype}"));
    cx.cast_each(operands, dtype)
}

fn bits(dtype: DType) -> usize {
    dtype.size() * 8
}

/// The distance of a shift, if it is a fixed number below `limit`.
fn fixed_distance(args: &Args, limit: usize) -> Result<Option<u32>> {
    let distance = args.value("other")?.fixed();
    Ok(distance.filter(|distance| (0.0..limit as f64).contains(distance)).map(|x| x as u32))
}

/// Which distances lie in `0..limit`, and two to the power of those that do.
fn power_of_two(cx: &Cx, distance: Tensor, limit: usize) -> Result<(Tensor, Tensor)> {
    let clamped = cx.clamp(distance, Some(0.into()), Some((limit - 1).into()))?;
    let power = cx.emit(node!(PowerNode { a: cx.cast(2, cx.dtype(distance))?, b: clamped }))?;
    Ok((cx.eq(clamped, distance)?, power))
}

/// A distance that is negative or too long shifts every bit out.
fn shift_left(cx: &Cx, args: &Args) -> Result<Tensor> {
    let [x, distance] = integers(cx, args)?;
    let limit = bits(cx.dtype(x));
    if let Some(distance) = fixed_distance(args, limit)? {
        return cx.mul(x, 1i64 << distance);
    }
    let (in_range, power) = power_of_two(cx, distance, limit)?;
    cx.mul(x, cx.choose(in_range, power, 0)?)
}

/// A distance that is negative or too long leaves only the sign.
fn shift_right(cx: &Cx, args: &Args) -> Result<Tensor> {
    let [x, distance] = integers(cx, args)?;
    let dtype = cx.dtype(x);
    let limit = bits(dtype) - usize::from(!dtype.is_unsigned());
    if let Some(distance) = fixed_distance(args, limit)? {
        return cx.floor_divide(x, 1i64 << distance);
    }
    let (in_range, power) = power_of_two(cx, distance, limit)?;
    cx.choose(in_range, cx.floor_divide(x, power)?, cx.minimum(cx.sign(x)?, 0)?)
}

/// Euclid's algorithm, unrolled for its worst case: under one and a half steps per bit.
fn gcd(cx: &Cx, [a, b]: [Tensor; 2]) -> Result<Tensor> {
    let (mut a, mut b) = (cx.abs(a)?, cx.abs(b)?);
    for _ in 0..=bits(cx.dtype(a)) * 3 / 2 {
        let done = cx.eq(b, 0)?;
        let divisor = cx.choose(done, 1, b)?;
        (a, b) = (cx.choose(done, a, b)?, cx.emit(node!(RemainderNode { a, b: divisor }))?);
    }
    cx.abs(a)
}
