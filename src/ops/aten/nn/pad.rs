//! Padding. Negative widths crop.

use crate::ops::prelude::*;

/// An axis, and the widths before and after it.
type Widths = (usize, Size, Size);
type PadAxis = fn(&Cx, Tensor, &Widths) -> Result<Tensor>;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("pad", pad);
    ops.aten("constant_pad_nd", constant);
    for (names, pad_axis) in [
        ("reflection_pad1d reflection_pad2d reflection_pad3d", reflect as PadAxis),
        ("replication_pad1d replication_pad2d replication_pad3d", replicate),
    ] {
        ops.aten(names, move |cx, args| each_axis(cx, args, pad_axis));
    }
}

fn pad(cx: &Cx, args: &Args) -> Result<Tensor> {
    let pad_axis = match args.or("mode", String::from("constant"))?.as_str() {
        "constant" => return constant(cx, args),
        "reflect" => reflect,
        "replicate" => replicate,
        "circular" => wrap,
        other => return Err(invalid!("there is no padding called {other:?}")),
    };
    ensure!(args.or("value", 0.0)? == 0.0, invalid!("only constant padding takes a value"));
    each_axis(cx, args, pad_axis)
}

/// PyTorch lists the last axis first.
fn widths(cx: &Cx, args: &Args, x: Tensor) -> Result<Vec<Widths>> {
    let (listed, rank) = (args.get::<Shape>("pad|padding")?, cx.rank(x));
    ensure!(
        listed.len() % 2 == 0 && listed.len() <= 2 * rank,
        invalid!("{listed:?} is not two widths for each of at most {rank} axes")
    );
    let mut widths = Vec::new();
    for (axis, pair) in (0..rank).rev().zip(listed.chunks(2)) {
        let len = cx.size(x, axis) + &pair[0] + &pair[1];
        ensure!(!len.known_lt(0), invalid!("it crops more than the whole of axis {axis}"));
        if pair.iter().any(|width| *width != 0) {
            widths.push((axis, pair[0].clone(), pair[1].clone()));
        }
    }
    Ok(widths)
}

fn constant(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let value = match args.or("value", Value::from(0))? {
        Value::Float(value) if cx.dtype(x).is_integer() => Value::from(value as i64),
        value => value,
    };
    cx.pad(x, &widths(cx, args, x)?, value)
}

fn each_axis(cx: &Cx, args: &Args, pad_axis: PadAxis) -> Result<Tensor> {
    let x = args.tensor("self")?;
    widths(cx, args, x)?.iter().try_fold(x, |x, widths| {
        ensure!(cx.size(x, widths.0) != 0, invalid!("an empty axis has nothing to pad with"));
        pad_axis(cx, x, widths)
    })
}

/// The position in `x` of each element of the result, which lies outside it in the padding.
fn positions(cx: &Cx, x: Tensor, (axis, before, after): &Widths) -> Result<Tensor> {
    cx.sub(cx.iota(cx.size(x, *axis) + before + after, DType::I32)?, before)
}

fn reflect(cx: &Cx, x: Tensor, widths @ (axis, before, after): &Widths) -> Result<Tensor> {
    let last = cx.size(x, *axis) - 1;
    cx.check(last.is_ge(before.at_least(after)), "reflected padding is not shorter than its axis")?;
    let from_last = cx.abs(cx.sub(&last, cx.abs(positions(cx, x, widths)?)?)?)?;
    cx.take(x, *axis, cx.sub(last, from_last)?)
}

fn replicate(cx: &Cx, x: Tensor, widths: &Widths) -> Result<Tensor> {
    let last = cx.size(x, widths.0) - 1;
    cx.take(x, widths.0, cx.clamp(positions(cx, x, widths)?, Some(0.into()), Some(last.into()))?)
}

/// Wraps around what is left after cropping.
fn wrap(cx: &Cx, x: Tensor, (axis, before, after): &Widths) -> Result<Tensor> {
    let x = cx.pad(x, &[(*axis, before.at_most(0), after.at_most(0))], 0)?;
    let (len, before, after) = (cx.size(x, *axis), before.at_least(0), after.at_least(0));
    cx.check(len.is_ge(before.at_least(&after)), "circular padding is longer than its axis")?;
    cx.concat(&[cx.slice(x, *axis, &len - before, &len)?, x, cx.slice(x, *axis, 0, after)?], *axis)
}
