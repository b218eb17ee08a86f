//! Runs a float32 model in a half type, behind the same interface.
//!
//! Half precision starts at the parameters and spreads forward through the nodes that bear it. Each
//! such node is redone in the half type and cast back, and the casts between two of them cancel.
//! So what no parameter feeds (positions, rotary angles, masks) stays float32, and so do
//! reductions, state, and whatever is combined with those, up to the next layer.

use foldhash::HashMap;

use super::rewrite::{Rewriter, rewrite};
use crate::error::{ensure, invalid};
use crate::ir::{Def, Tensor, kinds};
use crate::ops::Cx;
use crate::wire::OpNode::{self, *};
use crate::{DType, Result};

/// The magnitudes that are normal numbers in both half types.
const HALF_RANGE: std::ops::RangeInclusive<f64> = 6.2e-5..=65504.0;

pub(super) fn cast_model(cx: &Cx, dtype: DType) -> Result<()> {
    ensure!(dtype.is_half(), invalid!("a model can be cast to float16 or bfloat16, not {dtype}"));
    let mut cast = Cast { dtype, halves: HashMap::default(), rounded: HashMap::default() };
    rewrite(cx, &mut |cx, node, out| cast.redo(cx, node, out))?;
    if cast.halves.is_empty() {
        cx.warn(format!("the model has no float32 layer to cast to {dtype}"));
    }
    Ok(())
}

struct Cast {
    dtype: DType,
    /// The half value that each of these float32 values was widened from.
    halves: HashMap<Tensor, Tensor>,
    /// The casts made so far of other float32 values.
    rounded: HashMap<Tensor, Tensor>,
}

impl Cast {
    fn redo(&mut self, cx: &Rewriter, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
        if cx.dtype(out) != DType::F32 {
            return Ok(None);
        }
        // MLX's CPU back end has no half GatherMm, so only the stored experts change.
        if let GatherMm(n) = node
            && cx.weight(n.b).is_some()
            && self.is_half(cx, n.b)
        {
            let mut widened = n.clone();
            widened.b = cx.cast(self.half(cx, n.b)?, DType::F32)?;
            return cx.emit(GatherMm(widened)).map(Some);
        }
        let mut operands = Vec::new();
        node.for_each_input(&mut |x| operands.extend((cx.dtype(x) == DType::F32).then_some(x)));
        if !self.bears_half(cx, node, &operands) {
            return Ok(None);
        }
        let halves = operands.iter().map(|&x| Ok((x, self.half(cx, x)?)));
        let halves = halves.collect::<Result<HashMap<_, _>>>()?;
        let mut node = node.clone();
        node.for_each_input_mut(&mut |x| *x = *halves.get(x).unwrap_or(x));
        let half = cx.emit(node)?;
        let wide = cx.cast(half, DType::F32)?;
        self.halves.insert(wide, half);
        Ok(Some(wide))
    }

    fn bears_half(&self, cx: &Cx, node: &OpNode, operands: &[Tensor]) -> bool {
        let is_half = |x: Tensor| self.is_half(cx, x);
        let all_half = || {
            operands.iter().any(|&x| is_half(x))
                && operands.iter().all(|&x| is_half(x) || is_modest_scalar(cx, x))
        };
        match node {
            // A bias that is not a parameter may be a mask.
            Addmm(n) => is_half(n.mat2) && n.bias.is_none_or(is_half),
            Conv1D(_) | Conv2D(_) | Conv3D(_) | ConvTranspose1D(_) | ConvTranspose2D(_)
            | ConvTranspose3D(_) => is_half(operands[1]),
            RMSNorm(n) => is_half(n.x),
            LayerNorm(n) => is_half(n.x),
            Rope(n) => is_half(n.x) && operands.len() == 1,
            // Rounding a whole float32 cache on every call would cost more than it saves.
            Sdpa(n) => is_half(n.v) && n.mask.is_none_or(|mask| cx.dtype(mask) == DType::Bool),
            // A square is on its way to a variance, and may overflow.
            Multiply(n) if n.a == n.b => false,
            Add(_) | Subtract(_) | Multiply(_) | Neg(_) | Abs(_) | Maximum(_) | Minimum(_)
            | Clip(_) | Where(_) | Silu(_) | Gelu(_) | Sigmoid(_) | Tanh(_) | Take(_)
            | TakeAlongAxis(_) | Gather(_) | Concatenate(_) | Contiguous(_) | Tile(_)
            | Repeat(_) => all_half(),
            _ => kinds::is_view(node) && all_half(),
        }
    }

    /// Whether the value is a parameter, was computed in the half type, or is a part of such a one.
    fn is_half(&self, cx: &Cx, x: Tensor) -> bool {
        let is_whole = |x| match cx.program().def(x) {
            Def::Constant(constant) => cx.program().parameters.contains(&constant.name),
            _ => self.halves.contains_key(&x),
        };
        match cx.program().def(x) {
            Def::Node(node) if let Split(split) = &**node => is_whole(split.x),
            _ => is_whole(x),
        }
    }

    fn half(&mut self, cx: &Rewriter, x: Tensor) -> Result<Tensor> {
        let known = self.halves.get(&x).or(self.rounded.get(&x));
        if let Some(&half) = known.filter(|&&half| cx.is_visible(half)) {
            return Ok(half);
        }
        let def = cx.program().def(x).clone();
        let half = match &def {
            Def::Constant(constant) => cx
                .program_mut()
                .add_constant(constant.name.clone(), constant.data.cast(self.dtype)?),
            Def::Node(node)
                if let Split(split) = &**node
                    && self.is_half(cx, x) =>
            {
                let mut of_half = split.clone();
                of_half.x = self.half(cx, split.x)?;
                let parts = cx.emit_all(Split(of_half))?;
                self.rounded.extend(split.outs.iter().copied().zip(parts));
                self.rounded[&x]
            }
            _ => cx.cast(x, self.dtype)?,
        };
        self.rounded.insert(x, half);
        Ok(half)
    }
}

/// Whether it is a constant number that a half holds. An epsilon or `finfo.min` is not.
fn is_modest_scalar(cx: &Cx, x: Tensor) -> bool {
    let scalar = cx.weight(x).filter(|weight| weight.shape().is_empty());
    let value = scalar.and_then(|weight| weight.read().ok()?.to_f64().ok()?.pop());
    value.is_some_and(|value| value == 0.0 || HALF_RANGE.contains(&value.abs()))
}
