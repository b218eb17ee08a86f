//! Layers whose state sums up the past.

use super::{Call, Layer, TIME, Weights, split, split_heads};
use crate::base::error::{ensure, invalid, unsupported};
use crate::base::size::{Shape, shape};
use crate::front::checkpoint::Parameter;
use crate::ir::Role;
use crate::{DType, Ops, Result, Tensor};

/// Under the root of the sum of squares by which queries and keys are divided.
const EPSILON: f32 = 1e-6;

/// Depthwise, over the tokens so far.
pub(crate) struct CausalConvolution {
    /// `[features, taps, 1]`.
    weight: Parameter,
    bias: Option<Parameter>,
}

/// The gated delta rule. A head's state decays by `exp(-exp(log_decay) * softplus(time + time_bias))`.
pub(crate) struct DeltaRule {
    pub key_heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    pub time_bias: Parameter,
    pub log_decay: Parameter,
}

impl Weights {
    /// The weight may have its axis of 1 anywhere, or not at all.
    pub(crate) fn causal_convolution(
        &self,
        at: &str,
        [width, taps]: [usize; 2],
        has_bias: bool,
    ) -> Result<CausalConvolution> {
        let (name, layouts) = (format!("{at}.weight"), [vec![width, taps, 1], vec![width, taps]]);
        let shape = self.shape(&name).filter(|shape| layouts.contains(shape));
        let weight = self.tensor(&name, &shape.unwrap_or(vec![width, 1, taps]))?;
        ensure!(weight.packing.is_none(), invalid!("the convolution {name:?} is quantised"));
        let weight = Parameter { data: weight.data.reshape(&layouts[0])?, ..weight };
        Ok(CausalConvolution { weight, bias: self.bias(at, &[width], has_bias)? })
    }
}

/// Runs `step` from what the tokens so far have left under a name, and keeps what it gives second.
pub(super) fn recur(
    b: &Ops,
    call: &Call,
    name: String,
    dtype: DType,
    shape: Shape,
    step: impl FnOnce(Tensor) -> Result<[Tensor; 2]>,
) -> Result<Tensor> {
    match call.state {
        Some(state) => state.recur(b, &name, dtype, shape, step),
        None if call.mask.is_some() => {
            Err(unsupported!("a recurrent layer would take padding for text, so it can only chat"))
        }
        None => Ok(step(b.full(&shape, 0, dtype)?)?[0]),
    }
}

impl Layer for CausalConvolution {
    fn forward(&self, b: &Ops, mut x: Tensor, call: &Call) -> Result<Tensor> {
        let ([width, taps], length) =
            ([0, 1].map(|axis| self.weight.data.shape()[axis]), b.size(x, TIME)?);
        if taps > 1 {
            let name = format!("{}.history", self.weight.name);
            x = recur(b, call, name, call.dtype, b.resized(x, TIME, taps - 1)?, |history| {
                let all = b.cat(&[history, x], TIME as i64)?;
                Ok([all, b.narrow(all, TIME, &length, b.size(all, TIME)?)?])
            })?;
        }
        let weight = |it| b.weight(it, Role::Parameter, call.dtype);
        let y = b.convolve(x, weight(&self.weight)?, 1, 0, width as i32)?;
        self.bias.iter().try_fold(y, |y, bias| b.add(y, weight(bias)?))
    }
}

impl DeltaRule {
    /// `inputs` are queries, keys and values side by side, and `rate` is how fast each head learns.
    /// It gives heads.
    pub fn forward(
        &self,
        b: &Ops,
        [inputs, rate, time]: [Tensor; 3],
        call: &Call,
    ) -> Result<Tensor> {
        let (width, keys, heads) =
            (self.key_width, self.key_heads * self.key_width, self.log_decay.shape()[0]);
        let [q, k, v] =
            split(b, b.to(inputs, DType::F32)?, [keys, keys, heads * self.value_width])?;
        // A unit vector is an RMSNorm over the root of its width.
        let unit = |x, factor: f32| {
            let weight = b.table(&[width], &vec![factor / (width as f32).sqrt(); width])?;
            b.rms_norm(
                split_heads(b, x, width)?,
                &[width],
                Some(weight),
                (EPSILON / width as f32).into(),
            )
        };
        let (q, k) = (unit(q, (width as f32).sqrt().recip())?, unit(k, 1.0)?);
        let v = split_heads(b, v, self.value_width)?;
        let wide = |parameter| b.weight(parameter, Role::Table, DType::F32);
        let time = b.softplus(b.add(time, wide(&self.time_bias)?)?)?;
        let decay = b.exp(b.mul(time, b.neg(b.exp(wide(&self.log_decay)?)?)?)?)?;
        let (name, shape) = (
            format!("{}.state", self.log_decay.name),
            shape![b.size(v, 0)?, heads, self.value_width, width],
        );
        let step = |state| b.delta_rule([q, k, v, decay, rate, state]);
        b.to(recur(b, call, name, DType::F32, shape, step)?, call.dtype)
    }
}
