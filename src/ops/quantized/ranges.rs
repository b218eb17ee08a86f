//! Scales and zero points that a call chooses from its own values.

use super::affine::blocked;
use crate::ops::prelude::*;

const PT2E: &str = "quantized_decomposed";

pub(super) fn register(ops: &mut Registry) {
    ops.add(PT2E, "choose_qparams", |cx, args| per_tensor(cx, args, false));
    ops.add(PT2E, "choose_qparams_symmetric", |cx, args| per_tensor(cx, args, true));
    ops.add(PT2E, "choose_qparams_per_token", |cx, args| {
        let (x, last) = tokens(cx, args)?;
        let largest = cx.amax(cx.abs(x)?, &[last], true)?;
        let largest = if cx.dtype(x) == DType::F16 { cx.widen(largest)? } else { largest };
        let scale = cx.widen(cx.div(cx.maximum(largest, 1e-5)?, 127)?)?;
        Ok(vec![scale, cx.full_like(scale, 0, DType::I64)?])
    });
    ops.add(PT2E, "choose_qparams_per_token_asymmetric", asymmetric_per_token);
    ops.add("torchao", "choose_qparams_affine", per_block);
}

fn tokens(cx: &Cx, args: &Args) -> Result<(Tensor, usize)> {
    let (x, dtype): (_, DType) = (args.tensor("input")?, args.get("dtype")?);
    ensure!(dtype == DType::I8, unsupported!("tokens are rounded to int8, not to {dtype}"));
    Ok((x, cx.rank_at_least(x, 1)? - 1))
}

/// The least and the greatest value, with 0 between them.
fn extremes(cx: &Cx, x: Tensor, axes: &[usize], keep: bool) -> Result<[Tensor; 2]> {
    Ok([cx.minimum(cx.amin(x, axes, keep)?, 0)?, cx.maximum(cx.amax(x, axes, keep)?, 0)?])
}

fn asymmetric(
    cx: &Cx,
    [low, high]: [Tensor; 2],
    [least, most]: [i64; 2],
    eps: f64,
) -> Result<[Tensor; 2]> {
    let scale = cx.maximum(cx.div(cx.sub(high, low)?, (most - least) as f64)?, eps)?;
    let zero = cx.sub(least, cx.round(cx.div(low, scale)?)?)?;
    Ok([scale, cx.clamp(zero, Some(least.into()), Some(most.into()))?])
}

fn symmetric(
    cx: &Cx,
    [low, high]: [Tensor; 2],
    [least, most]: [i64; 2],
    eps: f64,
) -> Result<Tensor> {
    cx.maximum(cx.div(cx.maximum(cx.neg(low)?, high)?, (most - least) as f64 / 2.0)?, eps)
}

fn per_tensor(cx: &Cx, args: &Args, is_symmetric: bool) -> Result<Vec<Tensor>> {
    let ends = extremes(cx, cx.flatten(args.tensor("input")?)?, &[0], true)?;
    let (range, eps) = ([args.get("quant_min")?, args.get("quant_max")?], args.get("eps")?);
    let middle = if args.get::<DType>("dtype")? == DType::U8 { 128 } else { 0 };
    let [scale, zero] = match is_symmetric {
        true => [symmetric(cx, ends, range, eps)?, cx.full_like(ends[0], middle, DType::I64)?],
        false => asymmetric(cx, ends, range, eps)?,
    };
    Ok(vec![cx.widen(scale)?, cx.cast(zero, DType::I64)?])
}

fn asymmetric_per_token(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let (x, last) = tokens(cx, args)?;
    let [low, high] = extremes(cx, x, &[last], true)?;
    let scale = cx.maximum(cx.div(cx.sub(high, low)?, 255.0)?, f64::from(f32::EPSILON))?;
    let (low, high) = (cx.div(low, scale)?, cx.div(high, scale)?);
    let leans_up = cx.gt(cx.add(cx.add(low, -128)?, cx.add(high, 127)?)?, 0)?;
    let zero = cx.choose(leans_up, cx.sub(-128, low)?, cx.sub(127, high)?)?;
    let zero = cx.round(cx.clamp(zero, Some((-128).into()), Some(127.into()))?)?;
    Ok(vec![cx.widen(scale)?, cx.cast(zero, DType::I64)?])
}

fn per_block(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let (x, block): (_, Shape) = (args.tensor("input")?, args.get("block_size")?);
    let (least, most) = args.get::<DType>("target_dtype")?.integer_range();
    let range @ [least, most] = [args.or("quant_min", least)?, args.or("quant_max", most)?];
    let finest = match cx.float_dtype(x)? {
        DType::F16 => half::f16::MIN_POSITIVE.into(),
        DType::BF16 => half::bf16::MIN_POSITIVE.into(),
        _ => f32::MIN_POSITIVE.into(),
    };
    let ((split, counts), eps) = (blocked(&cx.shape(x), &block)?, args.or("eps", finest)?);
    let within = Vec::from_iter((0..split.len()).filter(|&axis| split[axis] != counts[axis]));
    let x = cx.reshape(x, &split)?;
    let ends @ [low, high] = match within.is_empty() {
        true => [cx.minimum(x, 0)?, cx.maximum(x, 0)?],
        false => extremes(cx, x, &within, true)?,
    };
    let middle = cx.full_like(low, (least + most + 1) / 2, cx.dtype(x))?;
    let [scale, zero] = match &*args.get::<String>("mapping_type")? {
        "ASYMMETRIC" => asymmetric(cx, ends, range, eps)?,
        "SYMMETRIC" => [symmetric(cx, ends, range, eps)?, middle],
        "SYMMETRIC_NO_CLIPPING_ERR" => [
            cx.maximum(cx.maximum(cx.div(low, least as f64)?, cx.div(high, most as f64)?)?, eps)?,
            middle,
        ],
        other => return Err(unsupported!("the mapping {other:?} is unknown")),
    };
    let keeps = args.or("keepdim", false)?;
    let sizes = cx.shape(args.tensor("input")?).into_iter().zip(block);
    let sizes = sizes.filter(|(size, len)| keeps || size != len || *len == 1);
    let shape: Shape = sizes.map(|(size, len)| size.floor_div(len)).collect();
    let scale = cx.cast(scale, args.or("scale_dtype", cx.dtype(x))?.on_device())?;
    let zero = cx.cast(zero, args.or("zero_point_dtype", DType::I32)?)?;
    Ok(vec![cx.reshape(scale, &shape)?, cx.reshape(zero, &shape)?])
}
