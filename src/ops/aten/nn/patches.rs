//! Ops that list every element of every window: `unfold`, `fold` and fractional pooling.

use super::conv_nodes::Axis;
use super::{first_spatial_axis, if_used, setting};
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("im2col", |cx, args| {
        let x = args.tensor("self")?;
        let first = first_spatial_axis(cx, x, 2)?;
        cx.merge_axes(patches(cx, args, x, first)?, first - 1..first + 1)
    });
    ops.aten("col2im", col2im);
    ops.aten("fractional_max_pool2d", |cx, args| fractional_max_pool(cx, args, 2));
    ops.aten("fractional_max_pool3d", |cx, args| fractional_max_pool(cx, args, 3));
}

/// Turns the last two axes into one of taps and one of windows. Padding reads as zero.
fn patches(cx: &Cx, args: &Args, mut x: Tensor, first: usize) -> Result<Tensor> {
    let (taps, stride) = (setting(args, "kernel_size", 2, 1)?, setting(args, "stride", 2, 1)?);
    let (padding, dilation) = (setting(args, "padding", 2, 0)?, setting(args, "dilation", 2, 1)?);
    for at in [1, 0] {
        let (stride, padding, dilation) = (stride[at], padding[at], dilation[at]);
        let axis = Axis { stride, padding, dilation, output_padding: 0 };
        x = axis.windows(cx, x, first + at, &taps[at].into(), false)?;
    }
    let order: Vec<usize> = (0..first).chain([1, 3, 0, 2].map(|at| first + at)).collect();
    let x = cx.merge_axes(cx.permute(x, &order)?, first + 2..first + 4)?;
    cx.merge_axes(x, first..first + 2)
}

fn col2im(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let last = first_spatial_axis(cx, x, 1)?;
    let size: Vec<Size> =
        args.per_axis("output_size", 2)?.ok_or_else(|| invalid!("it needs an output size"))?;
    // Pixels count from 1, so that what falls on the padding collects at 0.
    let end = product(&size) + 1;
    let pixels = cx.reshape(cx.arange(&Size::ONE, &end, &Size::ONE, DType::I32)?, &size)?;
    let targets = patches(cx, args, pixels, 0)?;
    let ([taps, windows], rows) = (cx.dims(targets)?, cx.size(x, last - 1));
    let fits = cx.size(x, last).is_eq(&windows) * rows.modulo(&taps).is_eq(0);
    cx.check(fits, "fold: the input does not hold each tap of each window")?;
    let x = cx.reshape_axes(x, last - 1..last + 1, &[rows.floor_div(&taps), taps * windows])?;
    let zeros = cx.full(&cx.resized(x, last, &end), 0, cx.dtype(x))?;
    let sums = cx.scatter_add(zeros, last, cx.with_rank(cx.flatten(targets)?, last + 1)?, x)?;
    cx.reshape_axes(cx.slice(sums, last, 1, end)?, last..last + 1, &size)
}

fn fractional_max_pool(cx: &Cx, args: &Args, spatial: usize) -> Result<[Value; 2]> {
    let (input, samples) = (args.tensor("self")?, args.tensor("random_samples")?);
    let (first, dtype) = (first_spatial_axis(cx, input, spatial)?, cx.float_dtype(samples)?);
    let (taps, counts) =
        (setting(args, "kernel_size", spatial, 1)?, setting(args, "output_size", spatial, 1)?);
    let x = cx.with_rank(input, spatial + 2)?;
    let (shape, [batch, channels, draws]) = (cx.shape(x), cx.dims(samples)?);
    let fits = batch.is_ge(&shape[0]) * channels.is_eq(&shape[1]) * draws.is_eq(spatial);
    cx.check(fits, "fractional pooling lacks a sample for some plane or axis")?;
    let samples = cx.merge_axes(cx.slice(samples, 0, 0, &shape[0])?, 0..2)?;

    // The flat positions read, as `[planes, windows, taps]`.
    let mut read = cx.full(&[Size::ONE; 3], 0, DType::I32)?;
    for (at, len) in shape[2..].iter().enumerate() {
        let (room, count) = (len - taps[at], counts[at]);
        cx.check(room.is_ge(count - 1), "the windows of fractional pooling do not fit the input")?;
        let draw = if spatial == 2 { 1 - at } else { at };
        let shift = cx.slice(samples, 1, draw, draw + 1)?;
        let step = cx.div(cx.cast(&room, dtype)?, (count - 1).max(1))?;
        let whole = |x| cx.cast(cx.mul(x, step)?, DType::I32);
        let starts = cx.sub(whole(cx.add(cx.iota(count, dtype)?, shift)?)?, whole(shift)?)?;
        let starts = cx.choose(cx.eq(cx.iota(count, DType::I32)?, count - 1)?, &room, starts)?;
        let starts = cx.clamp(starts, Some(0.into()), Some(room.into()))?;
        let along = cx.add(cx.unsqueeze(starts, 2)?, cx.iota(taps[at], DType::I32)?)?;
        let before = cx.unsqueeze(cx.unsqueeze(cx.mul(read, len)?, 3)?, 2)?;
        let both = cx.add(before, cx.unsqueeze(cx.unsqueeze(along, 2)?, 1)?)?;
        read = cx.merge_axes(cx.merge_axes(both, 3..5)?, 1..3)?;
    }
    let planes = cx.reshape(x, &[product(&shape[..2]), Size::ONE, product(&shape[2..])])?;
    let values = cx.take_along(planes, 2, read)?;
    let greatest = cx.amax(values, &[2], true)?;
    let pooled: Shape = cx.shape(input)[..first]
        .iter()
        .cloned()
        .chain(counts.into_iter().map(Size::from))
        .collect();
    let positions = if_used(args, 1, || {
        // The last NaN wins, or else the first of the greatest values.
        let last_nan = cx.amax(cx.choose(cx.is_nan(values)?, read, -1)?, &[2], true)?;
        let first = cx.take_along(read, 2, cx.position_of(values, greatest, 2, true)?)?;
        cx.reshape(cx.cast(cx.maximum(last_nan, first)?, DType::I64)?, &pooled)
    })?;
    Ok([cx.reshape(greatest, &pooled)?.into(), positions])
}
