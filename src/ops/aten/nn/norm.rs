//! Normalisation within each sample, and of weights.

use super::if_used;
use crate::ops::args::wrap_axis;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("layer_norm", layer_norm);
    ops.aten("native_layer_norm", |cx, args| {
        let input = args.tensor("input")?;
        let axes: Vec<usize> = normalized_axes(cx, args, input)?.collect();
        with_statistics(cx, args, layer_norm(cx, args)?, input, &axes, true)
    });
    ops.aten("rms_norm", rms_norm);
    ops.aten("_fused_rms_norm", |cx, args| {
        let input = args.tensor("input")?;
        let out = rms_norm(cx, args)?;
        let scale = if_used(args, 1, || {
            let (x, axes) = (cx.widen(input)?, Vec::from_iter(normalized_axes(cx, args, input)?));
            cx.rsqrt(cx.add(cx.mean(cx.mul(x, x)?, &axes, true)?, rms_epsilon(args)?)?)
        })?;
        Ok([out.into(), scale])
    });
    ops.aten("group_norm", |cx, args| group_norm(cx, args, &args.get("num_groups")?));
    ops.aten("native_group_norm", |cx, args| {
        args.ignore(&["N", "C", "HxW"]);
        let groups = args.get("group")?;
        let out = group_norm(cx, args, &groups)?;
        with_statistics(cx, args, out, grouped(cx, args.tensor("input")?, &groups)?, &[2], false)
    });
    ops.aten("_weight_norm", |cx, args| Ok(weight_norm(cx, args)?[0]));
    ops.aten("_weight_norm_interface", weight_norm);
}

fn normalized_axes(cx: &Cx, args: &Args, input: Tensor) -> Result<std::ops::Range<usize>> {
    let (wanted, shape) = (args.get::<Shape>("normalized_shape")?, cx.shape(input));
    let differs = shape.iter().rev().zip(wanted.iter().rev()).any(|(a, b)| a.known_ne(b));
    ensure!(
        !differs && (1..=shape.len()).contains(&wanted.len()),
        invalid!("the shape {shape:?} does not end with {wanted:?}")
    );
    Ok(shape.len() - wanted.len()..shape.len())
}

/// Runs a norm that takes one axis, and a weight and a bias of the input's dtype.
fn over_last_axes(
    cx: &Cx,
    args: &Args,
    norm: impl FnOnce(Tensor, [Option<Tensor>; 2]) -> Result<Tensor>,
) -> Result<Tensor> {
    let input = args.tensor("input")?;
    let (axes, dtype) = (normalized_axes(cx, args, input)?, cx.float_dtype(input)?);
    let affine: [Option<Tensor>; 2] = [args.opt("weight")?, args.opt("bias")?];
    let inner = affine.iter().flatten().fold(dtype, |inner, &x| inner.promote(cx.dtype(x)));
    let [weight, bias] = affine.map(|x| x.map(|x| cx.flatten(cx.cast(x, inner)?)).transpose());
    let out = norm(cx.merge_axes(cx.cast(input, inner)?, axes)?, [weight?, bias?])?;
    cx.cast(cx.reshape(out, &cx.shape(input))?, dtype)
}

fn layer_norm(cx: &Cx, args: &Args) -> Result<Tensor> {
    args.ignore(&["cudnn_enable"]);
    let eps = args.or("eps", 1e-5)? as f32;
    over_last_axes(cx, args, |x, [weight, bias]| {
        cx.emit(node!(LayerNormNode { x, weight, bias, eps }))
    })
}

/// The default is that of float32 for halves too, since they are computed in it.
fn rms_epsilon(args: &Args) -> Result<f64> {
    args.or("eps", DType::F32.epsilon())
}

fn rms_norm(cx: &Cx, args: &Args) -> Result<Tensor> {
    let eps = rms_epsilon(args)? as f32;
    over_last_axes(cx, args, |x, [weight, _]| cx.emit(node!(RMSNormNode { x, weight, eps })))
}

/// The mean and the biased variance in float32, with the axes kept.
pub(super) fn moments(cx: &Cx, x: Tensor, axes: &[usize]) -> Result<[Tensor; 2]> {
    let x = cx.widen(x)?;
    let mean = cx.mean(x, axes, true)?;
    let centred = cx.sub(x, mean)?;
    Ok([mean, cx.mean(cx.mul(centred, centred)?, axes, true)?])
}

/// A norm's result, then the mean and the reciprocal standard deviation of `x`.
fn with_statistics(
    cx: &Cx,
    args: &Args,
    out: Tensor,
    x: Tensor,
    axes: &[usize],
    keep: bool,
) -> Result<[Value; 3]> {
    if !args.is_used(1) && !args.is_used(2) {
        return Ok([out.into(), Value::None, Value::None]);
    }
    let [mut mean, variance] = moments(cx, x, axes)?;
    if axes.iter().any(|&axis| cx.size(x, axis) == 0) {
        mean = cx.full_like(mean, 0, DType::F32)?;
    }
    let [mean, scale] = [mean, cx.rsqrt(cx.add(variance, args.get::<f64>("eps")?)?)?].map(|each| {
        let each = if keep { each } else { cx.squeeze(each, cx.rank(each) - 1)? };
        cx.cast(each, cx.dtype(x))
    });
    Ok([out, mean?, scale?].map(Value::from))
}

/// As `[batch, groups, members]`.
fn grouped(cx: &Cx, input: Tensor, groups: &Size) -> Result<Tensor> {
    let (rank, channels) = (cx.rank_at_least(input, 2)?, cx.size(input, 1));
    ensure!(
        !groups.known_lt(1) && !channels.modulo(groups).known_ne(0),
        invalid!("{channels} channels do not fill {groups} groups")
    );
    let each = if channels == *groups { Size::ONE } else { channels.floor_div(groups) };
    cx.reshape_axes(input, 1..rank, &[groups.clone(), each * product(&cx.shape(input)[2..])])
}

pub(super) fn group_norm(cx: &Cx, args: &Args, groups: &Size) -> Result<Tensor> {
    args.ignore(&["cudnn_enabled"]);
    let (input, eps) = (args.tensor("input")?, args.or("eps", 1e-5)? as f32);
    cx.float_dtype(input)?;
    cx.in_float32(input, |x| {
        let normalized = cx.emit(node!(LayerNormNode { x: grouped(cx, x, groups)?, eps }))?;
        let mut out = cx.reshape(normalized, &cx.shape(x))?;
        if let Some(weight) = per_channel(cx, args, "weight", x)? {
            out = cx.mul(out, weight)?;
        }
        per_channel(cx, args, "bias", x)?.map_or(Ok(out), |bias| cx.add(out, bias))
    })
}

/// An optional argument with one value per channel, in float32 and shaped to broadcast with `x`.
/// Running statistics count as parameters.
pub(super) fn per_channel(cx: &Cx, args: &Args, name: &str, x: Tensor) -> Result<Option<Tensor>> {
    let Some(values) = args.opt::<Tensor>(name)? else { return Ok(None) };
    let (count, channels) = (cx.numel(values), cx.size(x, 1));
    ensure!(
        !count.known_ne(&channels),
        invalid!("{name:?} has {count} values for {channels} channels")
    );
    cx.on_axis(cx.cast(cx.as_parameter(values), DType::F32)?, 1, cx.rank(x)).map(Some)
}

/// `g * v / norm`, and the norm, which is over every axis but `dim`, or over all if that is -1.
fn weight_norm(cx: &Cx, args: &Args) -> Result<[Tensor; 2]> {
    let (direction, magnitude) = (args.tensor("v")?, args.tensor("g")?);
    let (dtype, rank) = (cx.float_dtype(direction)?, cx.rank(direction));
    let kept = match args.or("dim", 0i64)? {
        -1 => None,
        dim => Some(wrap_axis(dim, rank)?),
    };
    let axes: Vec<usize> = (0..rank).filter(|&axis| Some(axis) != kept).collect();
    let v = cx.widen(direction)?;
    let norm = cx.sqrt(cx.sum(cx.mul(v, v)?, &axes, true)?)?;
    Ok([cx.cast(cx.mul(v, cx.div(cx.widen(magnitude)?, norm)?)?, dtype)?, norm])
}
