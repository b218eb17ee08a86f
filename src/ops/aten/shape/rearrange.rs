//! Ops that put the same elements in another order.

use crate::ops::args::wrap_axis;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("flip", |cx, args| {
        let x = args.tensor("self")?;
        cx.flip(x, &args.axes("dims", cx.rank(x))?.unwrap_or_default())
    });
    for (name, axis) in [("flipud", 0), ("fliplr", 1)] {
        ops.aten(name, move |cx, args| {
            let x = args.tensor("self")?;
            cx.rank_at_least(x, axis + 1)?;
            cx.flip(x, &[axis])
        });
    }
    ops.aten("rot90", rot90);
    ops.aten("roll", roll);
    ops.aten("pixel_shuffle", pixel_shuffle);
    ops.aten("pixel_unshuffle", pixel_unshuffle);
    ops.aten("channel_shuffle native_channel_shuffle", channel_shuffle);
}

fn rot90(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axes = args.axes("dims", cx.rank_at_least(x, 2)?)?.unwrap_or(vec![0, 1]);
    let [a, b] = *axes else { return Err(invalid!("a rotation needs two axes")) };
    match args.or("k", 1i64)?.rem_euclid(4) {
        0 => Ok(x),
        1 => cx.flip(cx.swap_axes(x, a, b)?, &[a]),
        2 => cx.flip(x, &[a, b]),
        _ => cx.flip(cx.swap_axes(x, a, b)?, &[b]),
    }
}

fn roll(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, shifts): (_, Shape) = (args.tensor("self")?, args.get("shifts")?);
    let dims: Vec<i64> = args.or("dims", Vec::new())?;
    ensure!(shifts.len() == dims.len().max(1), invalid!("it needs a shift for each axis"));
    if dims.is_empty() {
        return cx.reshape(roll_axis(cx, cx.flatten(x)?, 0, &shifts[0])?, &cx.shape(x));
    }
    let mut moves = dims.into_iter().zip(&shifts);
    moves.try_fold(x, |x, (dim, shift)| roll_axis(cx, x, wrap_axis(dim, cx.rank(x))?, shift))
}

fn roll_axis(cx: &Cx, x: Tensor, axis: usize, shift: &Size) -> Result<Tensor> {
    let size = cx.size(x, axis);
    let shift = shift.modulo(size.at_least(1));
    if shift == 0 {
        return Ok(x);
    }
    if size.known_ge(1) {
        return cx.emit(node!(RollNode {
            x,
            shift: cx.operands(&[shift])?,
            axes: vec![axis as i32]
        }));
    }
    // Roll divides by the size of the axis.
    let cut = &size - shift;
    cx.concat(&[cx.slice(x, axis, &cut, size)?, cx.slice(x, axis, 0, cut)?], axis)
}

/// Splits the axes from `first` on into `parts`, reorders those, and merges them into `merged`.
fn regroup(
    cx: &Cx,
    x: Tensor,
    first: usize,
    parts: &[Size],
    order: &[usize],
    merged: &[Size],
) -> Result<Tensor> {
    let split = cx.reshape_axes(x, first..cx.rank(x), parts)?;
    let order: Vec<usize> = (0..first).chain(order.iter().map(|axis| first + axis)).collect();
    cx.reshape_axes(cx.permute(split, &order)?, first..order.len(), merged)
}

fn factor(args: &Args, name: &str) -> Result<Size> {
    let factor: i32 = args.get(name)?;
    ensure!(factor >= 1, invalid!("{name:?} must be positive"));
    Ok(factor.into())
}

fn divided(cx: &Cx, size: &Size, divisor: &Size) -> Result<Size> {
    cx.check(
        size.modulo(divisor).is_eq(0),
        format_args!(
            "an axis to regroup is not a multiple of {}",
            cx.in_terms_of_inputs(&divisor.into())
        ),
    )?;
    Ok(size.floor_div(divisor))
}

fn pixel_shuffle(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, r) = (args.tensor("self")?, factor(args, "upscale_factor")?);
    let first = cx.rank_at_least(x, 3)? - 3;
    let [c, h, w] = [0, 1, 2].map(|axis| cx.size(x, first + axis));
    let c = divided(cx, &c, &(&r * &r))?;
    let merged = [c.clone(), &h * &r, &w * &r];
    regroup(cx, x, first, &[c, r.clone(), r, h, w], &[0, 3, 1, 4, 2], &merged)
}

fn pixel_unshuffle(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, r) = (args.tensor("self")?, factor(args, "downscale_factor")?);
    let first = cx.rank_at_least(x, 3)? - 3;
    let [c, h, w] = [0, 1, 2].map(|axis| cx.size(x, first + axis));
    let (h, w) = (divided(cx, &h, &r)?, divided(cx, &w, &r)?);
    let merged = [&c * &r * &r, h.clone(), w.clone()];
    regroup(cx, x, first, &[c, h, r.clone(), w, r], &[0, 2, 4, 1, 3], &merged)
}

fn channel_shuffle(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, groups) = (args.tensor("self")?, factor(args, "groups")?);
    cx.rank_at_least(x, 3)?;
    let (shape, members) = (cx.shape(x), divided(cx, &cx.size(x, 1), &groups)?);
    regroup(cx, x, 1, &[groups, members, product(&shape[2..])], &[1, 0, 2], &shape[1..])
}
