//! Normalisation layers.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("layer_norm", layer_norm);
    ops.aten("batch_norm", batch_norm);
}

fn layer_norm(cx: &Cx, args: &Args) -> Result<Tensor> {
    args.ignore(&["cudnn_enable"]);
    let (input, count) = (args.tensor("input")?, args.get::<Shape>("normalized_shape")?.len());
    let (rank, dtype) = (cx.rank_at_least(input, count)?, cx.float_dtype(input)?);
    let (weight, bias): (Option<Tensor>, Option<Tensor>) = (args.opt("weight")?, args.opt("bias")?);
    let inner = weight.iter().chain(&bias).fold(dtype, |inner, &x| inner.promote(cx.dtype(x)));
    let flat = |x: Option<Tensor>| x.map(|x| cx.flatten(cx.cast(x, inner)?)).transpose();
    let out = cx.emit(node!(LayerNormNode {
        x: cx.merge_axes(cx.cast(input, inner)?, rank - count..rank)?,
        weight: flat(weight)?,
        bias: flat(bias)?,
        eps: args.or("eps", 1e-5)? as f32,
    }))?;
    cx.cast(cx.reshape(out, &cx.shape(input))?, dtype)
}

/// One scale and one shift per channel, which depend on constants alone.
fn batch_norm(cx: &Cx, args: &Args) -> Result<Tensor> {
    args.ignore(&["momentum", "cudnn_enabled"]);
    ensure!(!args.or("training", false)?, unsupported!("it trains; call eval() before exporting"));
    let input = args.tensor("input")?;
    let rank = cx.rank_at_least(input, 2)?;
    let parameter = |name, default: f64| cx.cast(args.or(name, Value::from(default))?, DType::F32);
    let variance = cx.add(cx.widen(args.tensor("running_var")?)?, args.get::<f64>("eps")?)?;
    let scale = cx.mul(cx.rsqrt(variance)?, parameter("weight", 1.0)?)?;
    let shift = cx.sub(parameter("bias", 0.0)?, cx.mul(args.tensor("running_mean")?, scale)?)?;
    cx.in_float32(input, |x| {
        cx.add(cx.mul(x, cx.on_axis(scale, 1, rank)?)?, cx.on_axis(shift, 1, rank)?)
    })
}
