//! The patterns that the passes look for, as models spell them.

use aten_mlx::{Arg, DType, Result, Tensor};

use super::Sketch;

pub const ALL: &[fn(&mut Sketch) -> Result<Tensor>] =
    &[norm, activation, rope, attention, scaled_sdpa, scaled_layer];

macro_rules! step {
    ($s:ident, $op:expr $(, $name:tt: $value:expr)*) => {{
        let args = [$((stringify!($name), Arg::from($value))),*];
        $s.step($op, args)?
    }};
}

fn add(s: &mut Sketch, a: Tensor, b: impl Into<Arg>) -> Result<Tensor> {
    Ok(step!(s, "add.Tensor", self: a, other: b.into()))
}

fn mul(s: &mut Sketch, a: Tensor, b: impl Into<Arg>) -> Result<Tensor> {
    Ok(step!(s, "mul.Tensor", self: a, other: b.into()))
}

fn times(s: &mut Sketch, a: Tensor, usual: f64) -> Result<Tensor> {
    let factor = s.number(usual);
    mul(s, a, factor)
}

fn positions(s: &mut Sketch, start: i64) -> Result<Tensor> {
    s.builder.add(s.exact("arange", [("end", s.length.clone().into())])?, start)
}

fn norm(s: &mut Sketch) -> Result<Tensor> {
    let (input, centres) = (s.projected(0)?, s.random.coin());
    let mut x = s.builder.to(input, DType::F32)?;
    if centres {
        let mean = step!(s, "mean.dim", self: x, dim: [s.axis()], keepdim: true);
        x = step!(s, "sub.Tensor", self: x, other: mean);
    }
    let square = mul(s, x, x)?;
    let moment = step!(s, "mean.dim", self: square, dim: [s.axis()], keepdim: true);
    let spread = add(s, moment, 0.25)?;
    let scale = step!(s, "rsqrt", self: spread);
    let (plain, weight) = (mul(s, x, scale)?, s.parameter(&[s.width], DType::F32)?);
    let gain = s.random.pick(&[1.0, 1.0, 1e5]);
    let mut y = mul(s, plain, s.builder.mul(weight, gain)?)?;
    if s.random.coin() {
        let bias = s.parameter(&[s.width], DType::F32)?;
        y = add(s, y, bias)?;
    }
    s.builder.to(y, s.dtype)
}

fn activation(s: &mut Sketch) -> Result<Tensor> {
    let x = s.projected(0)?;
    let curve = match s.random.below(3) {
        0 => {
            let gate = step!(s, "sigmoid", self: x);
            return mul(s, x, gate);
        }
        1 => step!(s, "erf", self: times(s, x, std::f64::consts::FRAC_1_SQRT_2)?),
        _ => {
            let square = mul(s, x, x)?;
            let cube = mul(s, square, x)?;
            let term = times(s, cube, 0.044715)?;
            let sum = add(s, x, term)?;
            step!(s, "tanh", self: times(s, sum, (2.0 / std::f64::consts::PI).sqrt())?)
        }
    };
    let (one, half) = (s.number(1.0), times(s, x, 0.5)?);
    let gate = add(s, curve, one)?;
    mul(s, half, gate)
}

fn rope(s: &mut Sketch) -> Result<Tensor> {
    let (x, half, start) = (s.projected(0)?, s.width as i64 / 2, s.random.pick(&[0, 300]));
    let (at, stride) = (positions(s, start)?, s.number(1.0) as i64);
    let at = step!(s, "to.dtype", self: s.builder.mul(at, stride)?, dtype: DType::F32);
    let at = s.exact("unsqueeze", [("self", at.into()), ("dim", 1.into())])?;
    let pairs = s.exact("arange", [("end", half.into())])?;
    let rates = s.builder.exp(s.builder.mul(pairs, -0.3)?)?;
    let angles = mul(s, at, rates)?;
    let mut angles = step!(s, "cat", tensors: [angles, angles], dim: -1);
    if s.is_flawed() {
        angles = s.builder.to(angles, s.dtype)?;
    }
    let (cos, sin) = (step!(s, "cos", self: angles), step!(s, "sin", self: angles));
    let (cos, sin) = (times(s, cos, 1.0)?, times(s, sin, 1.0)?);
    let low = step!(s, "slice.Tensor", self: x, dim: -1, start: 0, end: half);
    let high = step!(s, "slice.Tensor", self: x, dim: -1, start: half, end: 2 * half);
    let negated = step!(s, "neg", self: high);
    let parts = if s.is_flawed() { [low, negated] } else { [negated, low] };
    let turned = step!(s, "cat", tensors: parts, dim: -1);
    let plain = mul(s, x, s.builder.to(cos, s.dtype)?)?;
    let turned = mul(s, turned, s.builder.to(sin, s.dtype)?)?;
    add(s, plain, turned)
}

/// Causal, perhaps shifted so that the first query sees nothing, and perhaps within a window.
fn seen(s: &mut Sketch) -> Result<Tensor> {
    let shift = s.random.pick(&[0, 0, -1, 1]);
    let (keys, queries) = (positions(s, 0)?, positions(s, shift)?);
    let queries = s.exact("unsqueeze", [("self", queries.into()), ("dim", 1.into())])?;
    let (causal, is_windowed) = (s.builder.le(keys, queries)?, s.is_flawed());
    let near = s.builder.gt(keys, s.builder.sub(queries, 2)?)?;
    if is_windowed { s.builder.bitwise_and(causal, near) } else { Ok(causal) }
}

fn attention(s: &mut Sketch) -> Result<Tensor> {
    let (q, k, v) = (s.projected(0)?, s.projected(1)?, s.projected(2)?);
    let inner = s.random.pick(&[DType::F32, DType::F32, s.dtype]);
    let (q, k) = (s.builder.to(q, inner)?, s.builder.to(k, inner)?);
    let product = step!(s, "matmul", self: q, other: s.exact("mT", [("self", k.into())])?);
    let mut scores = times(s, product, (s.width as f64).powf(-0.5))?;
    for _ in 0..s.random.below(3) {
        let least = if inner == DType::F32 { f32::MIN.into() } else { -6e4 };
        let (seen, fill) = (seen(s)?, s.random.pick(&[f64::NEG_INFINITY, least]));
        scores = match s.random.coin() {
            true => step!(s, "where.self", condition: seen, self: scores, other: fill),
            false => add(s, scores, s.builder.to(s.builder.choose(seen, 0.0, fill)?, inner)?)?,
        };
    }
    let weights = step!(s, "softmax.int", self: scores, dim: s.axis());
    s.builder.matmul(s.builder.to(weights, s.dtype)?, v)
}

fn scaled_sdpa(s: &mut Sketch) -> Result<Tensor> {
    let (q, k, v) = (s.projected(0)?, s.projected(1)?, s.projected(2)?);
    let factor = s.random.pick(&[1.0, 0.5, 512.0]);
    let (q, k) = (
        s.builder.relu(s.builder.mul(q, factor)?)?,
        mul(s, s.builder.div(k, 512.0 * factor)?, 512.0)?,
    );
    let mask = if s.random.coin() { Some(seen(s)?) } else { None };
    s.builder.scaled_dot_product_attention(q, k, v, mask, false)
}

fn scaled_layer(s: &mut Sketch) -> Result<Tensor> {
    let (weight, bias) = (s.parameter(&[4, s.width], s.dtype)?, s.parameter(&[4], s.dtype)?);
    let mut y = s.builder.linear(s.inputs[0], weight, Some(bias))?;
    for _ in 0..1 + s.random.below(3) {
        let channels = s.parameter(&[4], s.dtype)?;
        y = match s.random.below(4) {
            0 => mul(s, y, channels)?,
            1 => add(s, y, channels)?,
            2 => times(s, y, 0.5)?,
            _ => add(s, y, 1.5)?,
        };
    }
    if s.dtype != DType::F32 || s.random.coin() {
        return Ok(y);
    }
    let far = s.exact("arange.start", [("start", 900.0.into()), ("end", 904.0.into())])?;
    s.builder.sub(s.builder.add(y, far)?, 900.0)
}
