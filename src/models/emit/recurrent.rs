//! Layers whose state sums up the past, and so cannot go back.

use super::{Emitter, TIME, constant, heads};
use crate::base::size::{Shape, Size, shape};
use crate::ir::{Role, Tensor, Type, node};
use crate::models::description::{Convolution, DeltaRule};
use crate::ops::{Cx, Value};
use crate::{DType, Result};

/// Under the root of the sum of squares by which queries and keys are divided.
const EPSILON: f32 = 1e-6;

/// The first position of a call, which fails unless it starts anew, goes on from the last call, or
/// goes back while no layer has forgotten a token.
pub(super) fn resumed_position(cx: &Cx, positions: Tensor, memory: usize) -> Result<Size> {
    let (state, next) = cx.add_state("next_position", Type::new(DType::I64, shape![1]), None);
    let is_allowed = |first| {
        let resumes = cx.or(cx.eq(first, 0)?, cx.eq(first, next)?)?;
        match memory {
            0 => Ok(resumes),
            _ => cx.or(resumes, cx.and(cx.lt(first, next)?, cx.le(next, memory as i64)?)?),
        }
    };
    let refusal = "a recurrent or sliding layer cannot rewind or skip: go on from the last call, or start at 0";
    let start = cx.bind_positions(positions, true, Some((&is_allowed, refusal)))?;
    cx.update_state(state, Value::Int(&start + cx.size(positions, 0)))?;
    Ok(start)
}

impl Emitter<'_> {
    /// Adds a state, and gives what the conversation so far has left in it.
    fn memory(&self, name: &str, dtype: DType, shape: Shape) -> Result<(usize, Tensor)> {
        let cx = self.cx;
        let (state, before) = cx.add_state(name, Type::new(dtype, shape.clone()), None);
        let zeros = || Ok(vec![cx.full(&shape, 0, dtype)?]);
        Ok((state, cx.branch(Value::Bool(self.start.is_le(0)), zeros, || Ok(vec![before]))?[0]))
    }

    pub(super) fn convolution(
        &mut self,
        Convolution { weight, bias }: &Convolution,
        mut x: Tensor,
    ) -> Result<Tensor> {
        let (cx, [width, taps]) = (self.cx, [0, 1].map(|axis| weight.data.shape()[axis]));
        if taps > 1 {
            let (name, length) = (format!("{}.history", weight.name), cx.size(x, TIME));
            let (state, history) = self.memory(&name, self.dtype, shape![1, taps - 1, width])?;
            x = cx.concat(&[history, x], TIME)?;
            cx.update_state(state, cx.slice(x, TIME, length, cx.size(x, TIME))?.into())?;
        }
        let w = self.constant(weight, Role::Parameter)?;
        let y = cx.emit(node!(Conv1DNode { x, w, groups: width as i32 }))?;
        bias.as_ref().map_or(Ok(y), |bias| cx.add(y, self.constant(bias, Role::Parameter)?))
    }

    pub(super) fn delta_rule(&mut self, rule: &DeltaRule, x: Tensor) -> Result<Tensor> {
        let (cx, width) = (self.cx, rule.key_width);
        let (inputs, keys) = (cx.widen(self.run(&rule.inputs, x)?)?, rule.key_heads * width);
        let part = |from: usize, to: Size, width| heads(cx, cx.slice(inputs, 2, from, to)?, width);
        // A unit vector is an RMSNorm over the root of its width.
        let unit = |from: usize, factor: f32| {
            let weight = Some(cx.constant(&[width], &vec![factor / (width as f32).sqrt(); width])?);
            let x = part(from, (from + keys).into(), width)?;
            cx.emit(node!(RMSNormNode { x, weight, eps: EPSILON / width as f32 }))
        };
        let (q, k) = (unit(0, (width as f32).sqrt().recip())?, unit(keys, 1.0)?);
        let v = part(2 * keys, cx.size(inputs, 2), rule.value_width)?;
        let (rate, time) = (self.run(&rule.rate, x)?, cx.widen(self.run(&rule.time, x)?)?);
        let wide = |parameter| constant(cx, parameter, Role::Table, DType::F32);
        let time =
            cx.log_add_exp(cx.add(time, wide(&rule.time_bias)?)?, cx.cast(0.0, DType::F32)?)?;
        let decay = cx.exp(cx.mul(time, cx.neg(cx.exp(wide(&rule.log_decay)?)?)?)?)?;
        let shape = shape![1, cx.size(v, 2), rule.value_width, width];
        let (state, before) =
            self.memory(&format!("{}.state", rule.log_decay.name), DType::F32, shape)?;
        let [outputs, after] = cx.gated_delta_rule([q, k, v], decay, rate, before)?;
        cx.update_state(state, after.into())?;
        cx.cast(outputs, self.dtype)
    }
}
