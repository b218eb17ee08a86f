//! Batch and instance norms, which may keep running statistics.

use super::norm::{group_norm, moments, per_channel};
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("batch_norm", |cx, args| in_place(cx, args, 1));
    ops.aten(
        "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training",
        |cx, args| in_place(cx, args, 3),
    );
    ops.aten("_batch_norm_no_update", |cx, args| {
        let [out, mean, scale] = without_update(cx, args)?;
        Ok([out, mean, scale, reserve(cx)?])
    });
    ops.aten("_native_batch_norm_legit_functional", |cx, args| {
        with_update(cx, args, args.get("training")?)
    });
    ops.aten("_batch_norm_with_update_functional", |cx, args| {
        let [out, mean, scale, running_mean, running_var] = with_update(cx, args, true)?;
        Ok([out, mean, scale, reserve(cx)?, running_mean, running_var])
    });
    ops.aten("instance_norm", instance_norm);
}

/// The workspace of other back ends.
fn reserve(cx: &Cx) -> Result<Tensor> {
    cx.full(&[Size::ZERO], 0, DType::U8)
}

/// Whether `functionalize` asks for the new running statistics after the op's `own` results.
fn asks_for_update(args: &Args, own: usize) -> bool {
    args.result_count().is_some_and(|count| count > own)
}

fn in_place(cx: &Cx, args: &Args, own: usize) -> Result<Vec<Tensor>> {
    if !asks_for_update(args, own) {
        return Ok(without_update(cx, args)?[..own].to_vec());
    }
    let results = with_update(cx, args, args.get("training")?)?;
    Ok([&results[..own], &results[3..]].concat())
}

/// A call from outside a graph has nowhere to keep running statistics.
fn refuse_update(args: &Args, training: bool) -> Result<()> {
    let tracks = args.opt::<Tensor>("running_mean")?.or(args.opt("running_var")?).is_some();
    let moves = args.or("momentum", 0.0)? != 0.0;
    ensure!(
        !(training && tracks && moves),
        unsupported!("it updates its running statistics; use the functional form")
    );
    Ok(())
}

fn without_update(cx: &Cx, args: &Args) -> Result<[Tensor; 3]> {
    let training = args.or("training", false)?;
    refuse_update(args, training)?;
    Ok(normalize(cx, args, training)?.0)
}

/// The results of [`normalize`], then the new running mean and variance.
fn with_update(cx: &Cx, args: &Args, training: bool) -> Result<[Tensor; 5]> {
    let ([out, saved_mean, saved_scale], [mean, variance]) = normalize(cx, args, training)?;
    let [mean, variance] = match training {
        true => {
            cx.warn(
                "batch norm is in training mode, so it uses each batch's own statistics; \
                 call eval() before exporting",
            );
            moved(cx, args, mean, variance, &product(&cx.resized(args.tensor("input")?, 1, 1)))?
        }
        false => {
            args.ignore(&["momentum"]);
            [args.tensor("running_mean")?, args.tensor("running_var")?]
        }
    };
    Ok([out, saved_mean, saved_scale, mean, variance])
}

/// The running mean and variance, moved towards those of `count` elements.
fn moved(
    cx: &Cx,
    args: &Args,
    mean: Tensor,
    variance: Tensor,
    count: &Size,
) -> Result<[Tensor; 2]> {
    let momentum = args.get::<f64>("momentum")?;
    let unbiased = cx.div(cx.mul(variance, count)?, count - 1)?;
    let updated = |name, batch| {
        let running = args.tensor(name)?;
        let step = cx.mul(cx.reshape(batch, &cx.shape(running))?, momentum)?;
        cx.in_float32(running, |running| cx.add(cx.mul(running, 1.0 - momentum)?, step))
    };
    Ok([updated("running_mean", mean)?, updated("running_var", unbiased)?])
}

/// The result with the mean and scale saved for training, and the mean and variance that it used.
fn normalize(cx: &Cx, args: &Args, training: bool) -> Result<([Tensor; 3], [Tensor; 2])> {
    args.ignore(&["cudnn_enabled"]);
    let input = args.tensor("input")?;
    let (rank, dtype) = (cx.rank_at_least(input, 2)?, cx.float_dtype(input)?);
    let x = cx.widen(input)?;
    let parameter = |name| per_channel(cx, args, name, x);
    let running =
        |name| parameter(name)?.ok_or_else(|| invalid!("it needs {name:?} in evaluation"));
    let [mean, variance] = match training {
        true => moments(cx, x, &(0..rank).filter(|&axis| axis != 1).collect::<Vec<_>>())?,
        false => [running("running_mean")?, running("running_var")?],
    };
    let unit_scale = cx.rsqrt(cx.add(variance, args.get::<f64>("eps")?)?)?;
    let scale = parameter("weight")?.map_or(Ok(unit_scale), |weight| cx.mul(unit_scale, weight))?;
    let bias = parameter("bias")?.map_or(Value::from(0), Value::from);
    // In evaluation, one scale and one shift per channel depend on constants alone.
    let out = match training {
        true => cx.add(cx.mul(cx.sub(x, mean)?, scale)?, bias)?,
        false => cx.add(cx.mul(x, scale)?, cx.sub(bias, cx.mul(mean, scale)?)?)?,
    };
    let saved = |statistic| match training {
        true => cx.cast(cx.flatten(statistic)?, dtype),
        false => cx.full(&[Size::ZERO], 0, dtype),
    };
    Ok(([cx.cast(out, dtype)?, saved(mean)?, saved(unit_scale)?], [mean, variance]))
}

fn instance_norm(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let (input, own_statistics) = (args.tensor("input")?, args.get("use_input_stats")?);
    let out = match own_statistics {
        true => group_norm(cx, args, &cx.size(input, 1))?,
        false => normalize(cx, args, false)?.0[0],
    };
    if !asks_for_update(args, 1) {
        return refuse_update(args, own_statistics).map(|()| vec![out]);
    }
    let spatial: Vec<usize> = (2..cx.rank_at_least(input, 3)?).collect();
    let [mean, variance] = moments(cx, cx.widen(input)?, &spatial)?;
    let (mean, variance) = (cx.mean(mean, &[0], true)?, cx.mean(variance, &[0], true)?);
    let [mean, variance] = moved(cx, args, mean, variance, &product(&cx.shape(input)[2..]))?;
    Ok(vec![out, mean, variance])
}
