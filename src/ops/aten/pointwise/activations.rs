//! Activation functions.

use crate::ops::prelude::*;

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("relu", |cx, args| cx.maximum(args.tensor("self")?, 0));
    ops.aten("relu6", |cx, args| cx.clamp(args.tensor("self")?, Some(0.into()), Some(6.into())));
    ops.aten("hardtanh", hardtanh);
    ops.aten("threshold", threshold);
    ops.aten("gelu", gelu);
    ops.aten("silu", |cx, args| cx.emit(node!(SiluNode { x: floats(cx, args)? })));
    ops.aten("glu", glu);
    ops.aten("leaky_relu", |cx, args| {
        leaky(cx, floats(cx, args)?, args.or("negative_slope", 0.01.into())?)
    });
    ops.aten("prelu", prelu);
    ops.aten("_prelu_kernel", |cx, args| leaky(cx, floats(cx, args)?, args.value("weight")?));
    ops.aten("rrelu rrelu_with_noise", rrelu);
    ops.aten("rrelu_with_noise_functional", |cx, args| {
        Ok([rrelu(cx, args)?, args.tensor("noise")?])
    });
    ops.aten("elu", |cx, args| {
        elu(cx, args, args.or("alpha", 1.0)?, args.or("scale", 1.0)?, args.or("input_scale", 1.0)?)
    });
    ops.aten("selu", |cx, args| elu(cx, args, SELU_ALPHA, SELU_SCALE, 1.0));
    ops.aten("celu", |cx, args| {
        let alpha = args.or("alpha", 1.0)?;
        ensure!(alpha != 0.0, invalid!("alpha is zero"));
        elu(cx, args, alpha, 1.0, 1.0 / alpha)
    });
    ops.aten("hardsigmoid", |cx, args| cx.in_float32(floats(cx, args)?, |x| hardsigmoid(cx, x)));
    ops.aten("hardswish", |cx, args| {
        cx.in_float32(floats(cx, args)?, |x| cx.mul(x, hardsigmoid(cx, x)?))
    });
    ops.aten("softplus", softplus);
    ops.aten("mish", |cx, args| {
        cx.in_float32(floats(cx, args)?, |x| cx.mul(x, cx.tanh(log1p_exp(cx, x)?)?))
    });
    ops.aten("log_sigmoid", log_sigmoid);
    ops.aten("log_sigmoid_forward", |cx, args| {
        let buffer = || cx.exp(cx.neg(cx.abs(args.tensor("self")?)?)?);
        Ok([Some(log_sigmoid(cx, args)?), args.is_used(1).then(buffer).transpose()?])
    });
    ops.aten("hardshrink", |cx, args| {
        let x = floats(cx, args)?;
        cx.choose(cx.le(cx.abs(x)?, args.or("lambd", 0.5)?)?, 0, x)
    });
    ops.aten("softshrink", |cx, args| {
        let (x, width) = (floats(cx, args)?, args.or("lambd", 0.5)?);
        ensure!(width >= 0.0, invalid!("lambd is negative"));
        cx.sub(x, cx.clamp(x, Some((-width).into()), Some(width.into()))?)
    });
}

fn floats(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    cx.float_dtype(x).map(|_| x)
}

/// Unlike those of `clamp`, the bounds take the tensor's dtype.
fn hardtanh(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let bounds = [args.or("min_val", Value::from(-1))?, args.or("max_val", Value::from(1))?];
    // A bound beyond the range of an integer dtype must not wrap.
    let (least, greatest) = cx.dtype(x).integer_range();
    let bounds = bounds.map(|bound| match (&bound, cx.dtype(x).is_integer()) {
        (Value::Int(size), true) => size.at_least(least).at_most(greatest).into(),
        (Value::Float(number), true) => (*number as i64).clamp(least, greatest).into(),
        _ => bound,
    });
    let [min, max] = cx.cast_each(bounds, cx.dtype(x))?;
    cx.clamp(x, Some(min.into()), Some(max.into()))
}

fn threshold(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let limit = cx.cast(args.value("threshold")?, cx.dtype(x).widened())?;
    cx.choose(cx.le(cx.widen(x)?, limit)?, cx.cast(args.value("value")?, cx.dtype(x))?, x)
}

fn gelu(cx: &Cx, args: &Args) -> Result<Tensor> {
    let approximate = args.or("approximate", String::from("none"))?;
    ensure!(matches!(&*approximate, "none" | "tanh"), invalid!("no approximation {approximate:?}"));
    cx.emit(node!(GeluNode { x: floats(cx, args)?, approximate }))
}

fn glu(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = floats(cx, args)?;
    let axis = args.axis_or("dim", cx.rank_at_least(x, 1)?, -1)?;
    let size = cx.size(x, axis);
    ensure!(!size.modulo(2).known_ne(0), invalid!("an axis of size {size} has no halves"));
    let half = size.floor_div(2);
    cx.mul(cx.slice(x, axis, 0, &half)?, cx.sigmoid(cx.slice(x, axis, &half, &half * 2)?)?)
}

fn leaky(cx: &Cx, x: Tensor, slope: Value) -> Result<Tensor> {
    match slope.fixed() {
        Some(slope) if slope > 0.0 && slope <= 1.0 => cx.maximum(x, cx.mul(x, slope)?),
        _ => cx.choose(cx.gt(x, 0)?, x, cx.mul(x, slope)?),
    }
}

/// One slope, or one for each position of axis 1.
fn prelu(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, weight) = (floats(cx, args)?, args.tensor("weight")?);
    let slopes = match cx.numel(weight) == 1 {
        true => cx.reshape(weight, &[])?,
        false => cx.on_axis(cx.flatten(weight)?, 1, cx.rank_at_least(x, 2)?)?,
    };
    leaky(cx, x, slopes.into())
}

fn rrelu(cx: &Cx, args: &Args) -> Result<Tensor> {
    ensure!(
        !args.or("training", false)?,
        unsupported!("it draws random slopes; call eval() before exporting")
    );
    args.ignore(&["noise"]);
    let slope = f64::midpoint(args.or("lower", 1.0 / 8.0)?, args.or("upper", 1.0 / 3.0)?);
    leaky(cx, floats(cx, args)?, slope.into())
}

fn elu(cx: &Cx, args: &Args, alpha: f64, scale: f64, input_scale: f64) -> Result<Tensor> {
    cx.in_float32(floats(cx, args)?, |x| {
        let below = cx.mul(cx.expm1(cx.mul(x, input_scale)?)?, alpha * scale)?;
        cx.choose(cx.lt(x, 0)?, below, cx.mul(x, scale)?)
    })
}

fn hardsigmoid(cx: &Cx, x: Tensor) -> Result<Tensor> {
    cx.div(cx.clamp(cx.add(x, 3)?, Some(0.into()), Some(6.into()))?, 6)
}

/// `log(1 + exp(x))`, without overflow.
fn log1p_exp(cx: &Cx, x: Tensor) -> Result<Tensor> {
    cx.log_add_exp(x, cx.cast(0, cx.dtype(x))?)
}

fn softplus(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (beta, threshold) = (args.or("beta", 1.0)?, args.or("threshold", 20.0)?);
    cx.in_float32(floats(cx, args)?, |x| {
        let scaled = cx.mul(x, beta)?;
        let smooth = cx.div(log1p_exp(cx, scaled)?, beta)?;
        // From 17 on, the curve is the line to the last bit of a float32.
        if threshold >= 17.0 { Ok(smooth) } else { cx.choose(cx.gt(scaled, threshold)?, x, smooth) }
    })
}

fn log_sigmoid(cx: &Cx, args: &Args) -> Result<Tensor> {
    cx.in_float32(floats(cx, args)?, |x| cx.neg(log1p_exp(cx, cx.neg(x)?)?))
}
