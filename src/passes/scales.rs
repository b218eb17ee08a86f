//! Folds the constant factors and terms that follow a convolution or a linear layer, such as a
//! batch norm's, into the layer's weight and one bias.

use std::sync::Arc;

use super::rewrite::{Rewriter, rewrite_if_any};
use super::stored::Stored;
use crate::ir::{Tensor, kinds};
use crate::ops::Cx;
use crate::size::product;
use crate::weights::Weight;
use crate::wire::OpNode::{self, *};
use crate::{Array, DType, Result};

/// How many nodes may lie between a layer and the last one that is folded.
const MAX_STEPS: usize = 12;
/// A weight with more pending transforms is left alone, so that later passes can add theirs.
const MAX_WEIGHT_DEPTH: usize = 12;
/// Greater factors and terms are masks or tricks of rounding, and may not suit a half type.
const GREATEST: f64 = 4096.0;
/// Smaller factors would push ordinary float16 weights far among the subnormal numbers.
const LEAST_HALF_FACTOR: f64 = 1.0 / 1024.0;

pub(super) fn fold_scales(cx: &Cx) -> Result<()> {
    let is_layer =
        |node: &OpNode| matches!(node, Addmm(_)) || kinds::convolution_weight(node).is_some();
    rewrite_if_any(cx, is_layer, &mut |cx, node, out| {
        let chain = matches!(node, Multiply(_) | Add(_) | AsType(_)).then(|| Chain::to(cx, out));
        let Some(chain) = chain.flatten() else { return Ok(None) };
        match chain.affine(cx)? {
            Some(affine) if chain.gains(cx, &affine) => chain.rebuild(cx, &affine),
            _ => Ok(None),
        }
    })
}

/// A layer, and the nodes after it of which each is the only reader of the one before.
struct Chain {
    layer: Arc<OpNode>,
    weight: Stored,
    /// The weight's axis of output channels.
    axis: usize,
    steps: Vec<Step>,
}

struct Step {
    node: Arc<OpNode>,
    x: Tensor,
    /// The other operand of a Multiply or an Add.
    constant: Option<Tensor>,
    out: Tensor,
}

/// For each channel, what the bare layer's result is multiplied by, and what is then added.
#[derive(Default)]
struct Affine {
    factors: Option<Vec<f64>>,
    terms: Option<Vec<f64>>,
}

impl Chain {
    fn to(cx: &Rewriter, last: Tensor) -> Option<Self> {
        let (dtype, mut out, mut steps) = (cx.dtype(last), last, Vec::new());
        (dtype.is_half() || dtype == DType::F32).then_some(())?;
        let operands = |a, b| match cx.weight(b) {
            Some(_) => Some((a, Some(b))),
            None => cx.weight(a).map(|_| (b, Some(a))),
        };
        while steps.len() < MAX_STEPS {
            let node = cx.node(out)?;
            let (x, constant) = match &*node {
                Multiply(n) => operands(n.a, n.b)?,
                Add(n) => operands(n.a, n.b)?,
                AsType(n) if [dtype, DType::F32].contains(&cx.dtype(n.x)) => (n.x, None),
                Reshape(n) => (n.x, None),
                Transpose(n) => (n.x, None),
                other => {
                    let (weight, axis) = match other {
                        Addmm(n) => Stored::of_linear(cx, n)?,
                        _ => (Stored::of(cx, kinds::convolution_weight(other)?)?, 0),
                    };
                    steps.reverse();
                    let chain = Self { layer: node, weight, axis, steps };
                    return (cx.dtype(out) == dtype).then_some(chain);
                }
            };
            (cx.uses(x) == 1 && cx.block_of(x) == cx.block_of(last)).then_some(())?;
            steps.push(Step { node, x, constant, out });
            out = x;
        }
        None
    }

    /// What the steps compute, if they treat all of a channel alike.
    fn affine(&self, cx: &Cx) -> Result<Option<Affine>> {
        let (channels, result) = (self.weight.data.shape()[self.axis], self.steps[0].x);
        let (mut affine, mut axis) = (Affine::default(), Some(cx.rank(result) - 1));
        if let Addmm(n) = &*self.layer
            && let Some(bias) = n.bias
        {
            let Some(terms) = per_channel(cx, bias, result, axis, channels)? else {
                return Ok(None);
            };
            affine.terms = Some(terms);
        }
        for step in &self.steps {
            axis = axis.and_then(|axis| step.moved(cx, axis));
            let Some(constant) = step.constant else { continue };
            let Some(values) = per_channel(cx, constant, step.x, axis, channels)? else {
                return Ok(None);
            };
            if let Add(_) = *step.node {
                let terms = affine.terms.get_or_insert_with(|| vec![0.0; channels]);
                terms.iter_mut().zip(&values).for_each(|(term, value)| *term += value);
            } else {
                let factors = affine.factors.get_or_insert_with(|| vec![1.0; channels]);
                for list in [factors].into_iter().chain(&mut affine.terms) {
                    list.iter_mut().zip(&values).for_each(|(entry, value)| *entry *= value);
                }
            }
        }
        Ok(Some(affine))
    }

    /// Whether the layer would be any simpler for it.
    fn gains(&self, cx: &Rewriter, affine: &Affine) -> bool {
        let constants: Vec<Tensor> = self.steps.iter().filter_map(|step| step.constant).collect();
        match *constants {
            [] => false,
            // A convolution keeps its one Add. That must count as trained for the model to be cast.
            [term] if affine.factors.is_none() && !matches!(*self.layer, Addmm(_)) => {
                is_parameter(cx, &self.weight)
                    && Stored::of(cx, term).is_some_and(|term| !is_parameter(cx, &term))
            }
            _ => true,
        }
    }

    fn rebuild(&self, cx: &Rewriter, affine: &Affine) -> Result<Option<Tensor>> {
        if !affine.terms.iter().flatten().all(|term| term.abs() <= GREATEST) {
            return Ok(None);
        }
        let mut layer = OpNode::clone(&self.layer);
        if let Some(factors) = &affine.factors {
            let Some(scaled) = self.scaled(factors)? else { return Ok(None) };
            let new = self.weight.with_data(cx, scaled);
            match &mut layer {
                Addmm(n) => n.mat2 = if self.axis == 0 { cx.transposed(new)? } else { new },
                convolution => {
                    let old = kinds::convolution_weight(convolution);
                    convolution
                        .for_each_input_mut(&mut |x| *x = if Some(*x) == old { new } else { *x });
                }
            }
        }
        let mut bias = affine.terms.as_ref().map(|terms| self.bias(cx, terms)).transpose()?;
        if let Addmm(n) = &mut layer {
            n.bias = bias.take();
        }
        let bare = cx.emit(layer)?;
        let mut result = bias.map_or(Ok(bare), |bias| cx.add(bare, bias))?;
        for step in self.steps.iter().filter(|step| kinds::is_view(&step.node)) {
            let mut view = OpNode::clone(&step.node);
            view.for_each_input_mut(&mut |x| *x = result);
            result = cx.emit(view)?;
        }
        Ok(Some(result))
    }

    /// The weight times the factors, if that is safe.
    fn scaled(&self, factors: &[f64]) -> Result<Option<Weight>> {
        let data = &self.weight.data;
        let is_narrow = data.dtype() == DType::F16;
        // One tiny factor for all is kept apart in any type, since the model may yet be cast.
        let is_tiny = |factor: &f64| factor.abs() < LEAST_HALF_FACTOR;
        let underflows = factors.iter().all(is_tiny) && factors.iter().any(|&factor| factor != 0.0)
            || is_narrow && factors.iter().any(|factor| *factor != 0.0 && is_tiny(factor));
        let is_modest = factors.iter().all(|factor| factor.abs() <= GREATEST);
        if !self.weight.has_one_use || data.depth() > MAX_WEIGHT_DEPTH || underflows || !is_modest {
            return Ok(None);
        }
        let factors: Vec<f32> = factors.iter().map(|&factor| factor as f32).collect();
        let scaled = data.scale(self.axis, &factors)?;
        let may_overflow = is_narrow && factors.iter().any(|factor| factor.abs() > 1.0);
        Ok((!may_overflow || scaled.is_finite()?).then_some(scaled))
    }

    fn bias(&self, cx: &Cx, terms: &[f64]) -> Result<Tensor> {
        let data = Weight::from_array(Array::from_slice(&[terms.len()], terms)?);
        let layer = self.weight.name.strip_suffix(".weight").unwrap_or(&self.weight.name);
        let name: Arc<str> = format!("{layer}.bias").into();
        if is_parameter(cx, &self.weight) {
            cx.program_mut().parameters.insert(name.clone());
        }
        Ok(cx.program_mut().add_constant(name, data.cast(self.weight.data.dtype())?))
    }
}

impl Step {
    /// Where an axis of the operand lies in the result, if it stays whole.
    fn moved(&self, cx: &Cx, axis: usize) -> Option<usize> {
        match &*self.node {
            Transpose(n) => n.perm.iter().position(|&from| from as usize == axis),
            Reshape(_) => {
                let (from, to) = (cx.shape(self.x), cx.shape(self.out));
                let stride = product(&from[axis + 1..]);
                (0..to.len()).find(|&at| to[at] == from[axis] && product(&to[at + 1..]) == stride)
            }
            _ => Some(axis),
        }
    }
}

fn is_parameter(cx: &Cx, constant: &Stored) -> bool {
    cx.program().parameters.contains(&constant.name)
}

/// A constant's value for each channel of `x`, if it varies along no other axis.
fn per_channel(
    cx: &Cx,
    constant: Tensor,
    x: Tensor,
    axis: Option<usize>,
    channels: usize,
) -> Result<Option<Vec<f64>>> {
    let (Some(data), Some(skipped)) =
        (cx.weight(constant), cx.rank(x).checked_sub(cx.rank(constant)))
    else {
        return Ok(None);
    };
    let mut sizes = (skipped..).zip(data.shape());
    if !sizes.all(|(at, &size)| size == 1 || (Some(at) == axis && size == channels)) {
        return Ok(None);
    }
    let values = data.read()?.to_f64()?;
    let is_modest = values.iter().all(|value| value.abs() <= GREATEST);
    Ok(is_modest.then(|| values.into_iter().cycle().take(channels).collect()))
}
