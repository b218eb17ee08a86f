//! What a random graph is made of. Each step is continuous in its operand, so that a change of
//! rounding stays small, and gives nothing if the operand's shape does not suit it.

use aten_mlx::{Arg, DType, Size, Tensor};

use super::{Graph, Value};

type Step = fn(&mut Graph, Value) -> Option<Value>;

pub const ALL: &[Step] = &[
    unary,
    binary,
    scale,
    scale,
    transpose,
    reshape,
    slice,
    cast,
    convolution,
    convolution,
    batch_norm,
    linears,
    linears,
    reduction,
    norm,
    masked,
    attention,
    attention,
];

/// `call!(g, "add.Tensor", self: x, other: 1.0)`.
macro_rules! call {
    ($graph:ident, $op:expr $(, $name:tt: $value:expr)*) => {{
        let (op, args) = ($op, [$((stringify!($name), Arg::from($value))),*]);
        $graph.call(op, args)
    }};
}

impl Value {
    fn fixed(&self, axis: usize) -> Option<usize> {
        self.shape[axis].fixed().map(|size| size as usize)
    }

    fn with(self, tensor: Tensor) -> Option<Value> {
        Some(Value { tensor, ..self })
    }

    fn resized(mut self, axis: usize, size: impl Into<Size>, tensor: Tensor) -> Option<Value> {
        self.shape[axis] = size.into();
        self.with(tensor)
    }
}

fn unary(g: &mut Graph, x: Value) -> Option<Value> {
    let op = g.random.pick(&["relu", "tanh", "sigmoid", "neg", "abs", "silu", "gelu", "clone"]);
    let mut y = call!(g, op, self: x.tensor);
    if op == "sigmoid" && g.random.coin() {
        y = call!(g, "mul.Tensor", self: g.value_like(&x), other: y);
    }
    x.with(y)
}

fn arithmetic(g: &mut Graph, a: Tensor, b: Tensor) -> Tensor {
    let (a, b) = if g.random.coin() { (a, b) } else { (b, a) };
    let op = g.random.pick(&["add.Tensor", "sub.Tensor", "mul.Tensor", "maximum"]);
    call!(g, op, self: a, other: b)
}

fn binary(g: &mut Graph, x: Value) -> Option<Value> {
    let other = g.value_like(&x);
    let y = arithmetic(g, x.tensor, other);
    x.with(y)
}

/// By a number, or by a constant along any one axis.
fn scale(g: &mut Graph, x: Value) -> Option<Value> {
    if g.random.below(3) == 0 {
        let op = g.random.pick(&["add.Tensor", "sub.Tensor", "mul.Tensor", "div.Tensor"]);
        let numbers = [1.0, -1.0, 0.5, 3.0, if op == "div.Tensor" { 2.0 } else { 0.0 }];
        let y = call!(g, op, self: x.tensor, other: g.random.pick(&numbers));
        return x.with(y);
    }
    let axis = g.random.pick(&[0, 1, 1, 2, 3, 3]);
    let mut shape = vec![1; 4 - axis];
    shape[0] = x.fixed(axis)?;
    let mut constant = g.constant(&shape, -1.5, 1.5);
    if g.random.coin() {
        constant = call!(g, "exp", self: constant);
    }
    let y = arithmetic(g, x.tensor, constant);
    x.with(y)
}

fn transpose(g: &mut Graph, x: Value) -> Option<Value> {
    let mut order = [0usize, 1, 2, 3];
    (1..4).for_each(|last| order.swap(last, g.random.below(last + 1)));
    let tensor = call!(g, "permute", self: x.tensor, dims: order);
    Some(Value { tensor, shape: order.map(|axis| x.shape[axis].clone()) })
}

/// Two axes become one, and then two again in the other order.
fn reshape(g: &mut Graph, mut x: Value) -> Option<Value> {
    let axis = g.random.below(3);
    let flat = call!(g, "flatten.using_ints", self: x.tensor, start_dim: axis, end_dim: axis + 1);
    x.shape.swap(axis, axis + 1);
    let y = call!(g, "reshape", self: flat, shape: x.shape.clone());
    x.with(y)
}

/// Cuts an axis in two, and keeps a part or joins them the other way round.
fn slice(g: &mut Graph, x: Value) -> Option<Value> {
    let axis = g.random.below(4);
    let size = x.fixed(axis).filter(|&size| size > 1)?;
    let cut = 1 + g.random.below(size - 1);
    let head = call!(g, "slice.Tensor", self: x.tensor, dim: axis, start: 0, end: cut);
    let tail = call!(g, "slice.Tensor", self: x.tensor, dim: axis, start: cut, end: size);
    if g.random.coin() {
        return x.resized(axis, size - cut, tail);
    }
    let y = call!(g, "cat", tensors: [tail, head], dim: axis);
    x.with(y)
}

/// Only an input is rounded, since only its values are the same bit for bit in both programs.
fn cast(g: &mut Graph, _: Value) -> Option<Value> {
    let x = g.random.pick(&g.values[..2]);
    let mut y = x.tensor;
    for _ in 0..1 + g.random.below(3) {
        let dtypes = [DType::F16, DType::BF16, DType::F32, DType::I32, DType::I64, DType::Bool];
        y = call!(g, "_to_copy", self: y, dtype: g.random.pick(&dtypes));
    }
    let y = call!(g, "_to_copy", self: y, dtype: DType::F32);
    x.with(y)
}

fn convolution(g: &mut Graph, x: Value) -> Option<Value> {
    let channels = x.fixed(1)?;
    let groups = g.random.pick(&[1, 1, channels]);
    let (outputs, kernel) = (groups * g.random.pick(&[1, 2]), g.random.pick(&[1usize, 3]));
    let outputs = if groups == 1 { outputs * 2 } else { outputs };
    let weight = g.constant(&[outputs, channels / groups, kernel, kernel], -0.4, 0.4);
    let bias = g.random.coin().then(|| g.constant(&[outputs], -1.0, 1.0));
    let y = call!(g, "conv2d", input: x.tensor, weight: weight, bias: bias,
        padding: [kernel / 2; 2], groups: groups);
    let y = x.resized(1, outputs, y)?;
    g.values.push(y.clone());
    g.random.pick(&[batch_norm as Step, scale, unary])(g, y)
}

fn batch_norm(g: &mut Graph, x: Value) -> Option<Value> {
    let channels = x.fixed(1)?;
    let [weight, bias, mean] = [(); 3].map(|()| g.constant(&[channels], -1.0, 1.0));
    let y = call!(g, "batch_norm", input: x.tensor, weight: weight, bias: bias, running_mean: mean,
        running_var: g.constant(&[channels], 0.5, 2.0), training: false, momentum: 0.1, eps: 1e-5,
        cudnn_enabled: false);
    x.with(y)
}

fn linears(g: &mut Graph, x: Value) -> Option<Value> {
    let (features, outputs) = (x.fixed(3)?, g.random.pick(&[2, 4]));
    let mut results = Vec::new();
    for _ in 0..1 + g.random.below(3) {
        let weight = g.constant(&[outputs, features], -0.7, 0.7);
        let bias = g.random.coin().then(|| g.constant(&[outputs], -1.0, 1.0));
        let y = call!(g, "linear", input: x.tensor, weight: weight, bias: bias);
        g.values.extend(x.clone().resized(3, outputs, y));
        results.push(y);
    }
    let y = results.into_iter().reduce(|a, b| arithmetic(g, a, b))?;
    x.resized(3, outputs, y)
}

fn reduction(g: &mut Graph, x: Value) -> Option<Value> {
    let (op, axis) = (g.random.pick(&["sum.dim_IntList", "mean.dim", "amax"]), g.random.below(4));
    let keep = g.random.coin();
    let mut y = call!(g, op, self: x.tensor, dim: [axis], keepdim: keep);
    if !keep {
        y = call!(g, "unsqueeze", self: y, dim: axis);
    }
    if g.random.coin() {
        return x.resized(axis, 1, y);
    }
    let y = arithmetic(g, x.tensor, y);
    x.with(y)
}

/// RMSNorm or LayerNorm spelled out, at times along an axis that no fused node has.
fn norm(g: &mut Graph, x: Value) -> Option<Value> {
    let (axis, mut y) = (g.random.pick(&[3, 3, 3, 1]), x.tensor);
    if g.random.coin() {
        let mean = call!(g, "mean.dim", self: y, dim: [axis], keepdim: true);
        y = call!(g, "sub.Tensor", self: y, other: mean);
    }
    let square = call!(g, "pow.Tensor_Scalar", self: y, exponent: 2);
    let variance = call!(g, "mean.dim", self: square, dim: [axis], keepdim: true);
    let factor = call!(g, "rsqrt", self: call!(g, "add.Tensor", self: variance, other: 0.05));
    y = call!(g, "mul.Tensor", self: y, other: factor);
    if let Some(features) = x.fixed(3) {
        y = call!(g, "mul.Tensor", self: g.constant(&[features], -1.5, 1.5), other: y);
    }
    x.with(y)
}

/// Compares ranges: a causal mask, or one that nearly is.
fn mask(g: &mut Graph, rows: &Size, columns: &Size) -> Tensor {
    let mut row = call!(g, "arange", end: rows);
    match g.random.below(4) {
        0 => row = call!(g, "add.Tensor", self: row, other: g.start),
        1 => row = call!(g, "add.Tensor", self: row, other: g.random.pick(&[-1, 1])),
        _ => {}
    }
    let row = call!(g, "unsqueeze", self: row, dim: 1);
    let op = g.random.pick(&["le.Tensor", "le.Tensor", "lt.Tensor", "ge.Tensor", "ne.Tensor"]);
    call!(g, op, self: call!(g, "arange", end: columns), other: row)
}

fn masked(g: &mut Graph, x: Value) -> Option<Value> {
    let mask = mask(g, &x.shape[2], &x.shape[3]);
    let y = call!(g, "where.self", condition: mask, self: x.tensor, other: g.value_like(&x));
    x.with(y)
}

/// As one op, or spelled out.
fn attention(g: &mut Graph, q: Value) -> Option<Value> {
    q.fixed(3)?;
    let (k, v) = (g.value_like(&q), g.value_like(&q));
    let mask = (g.random.below(4) > 0).then(|| mask(g, &q.shape[2], &q.shape[2]));
    if g.random.coin() {
        let op = "scaled_dot_product_attention";
        let y = call!(g, op, query: q.tensor, key: k, value: v, attn_mask: mask);
        return q.with(y);
    }
    let k = call!(g, "transpose.int", self: k, dim0: 2, dim1: 3);
    let scores = call!(g, "matmul", self: q.tensor, other: k);
    let mut scores = call!(g, "mul.Tensor", self: scores, other: 0.5);
    if let Some(mask) = mask {
        let hidden = call!(g, "logical_not", self: mask);
        let low = g.random.pick(&[f64::from(f32::MIN), -2.0]);
        scores = call!(g, "masked_fill.Scalar", self: scores, mask: hidden, value: low);
    }
    let weights = call!(g, "softmax.int", self: scores, dim: g.random.pick(&[3, 3, 3, 2]));
    let y = call!(g, "matmul", self: weights, other: v);
    q.with(y)
}
