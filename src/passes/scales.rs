//! Folds the constant factors and terms that follow a convolution or a linear layer, such as a
//! batch norm's, into the layer's weight and one bias.

use std::sync::Arc;

use super::Options;
use super::cast::is_modest_number;
use super::matching::{Step, Trail, add, any, constant, mul, whole_axis};
use super::rewrite::{Rewriter, rewrite};
use super::stored::Stored;
use crate::ir::{Role, Tensor, kinds};
use crate::ops::Cx;
use crate::weights::Weight;
use crate::wire::OpNode::{self, *};
use crate::{Array, DType, Result};

/// A weight with more pending transforms is left alone, so that later passes can add theirs.
const MAX_WEIGHT_DEPTH: usize = 12;
/// Greater factors and terms are masks or tricks of rounding, and may not suit a half type.
const GREATEST: f64 = 4096.0;
/// A sum rounds to the last place of its greatest term. With terms up to these, in a half type and
/// in float32, the model cannot be relying on that.
const GREATEST_MERGED: [f64; 2] = [4.0, 256.0];
/// Smaller factors would push ordinary float16 weights far among the subnormal numbers.
const LEAST_HALF_FACTOR: f64 = 1.0 / 1024.0;

pub(super) fn run(cx: &Cx, options: &Options) -> Result<()> {
    if options.shared_codes.is_some() {
        return Ok(());
    }
    rewrite(cx, &mut |cx, node, out| {
        let chain = matches!(node, Multiply(_) | Add(_) | AsType(_)).then(|| Chain::to(cx, out));
        let Some(chain) = chain.flatten() else { return Ok(None) };
        // The cast would round, inside the layer, what it leaves in float32 outside it.
        if options.dtype.is_some() && cx.dtype(out) == DType::F32 && !chain.is_trained(cx) {
            return Ok(None);
        }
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

/// For each channel, what the bare layer's result is multiplied by, and what is then added.
#[derive(Default)]
struct Affine {
    factors: Option<Vec<f64>>,
    terms: Option<Vec<f64>>,
}

impl Chain {
    fn to(cx: &Rewriter, last: Tensor) -> Option<Self> {
        let dtype = cx.dtype(last);
        (dtype.is_half() || dtype == DType::F32).then_some(())?;
        let Trail { source, steps } = Trail::follow(cx, last, |node, out| {
            let x = match node {
                AsType(n) if [dtype, DType::F32].contains(&cx.dtype(n.x)) => n.x,
                Reshape(n) => n.x,
                Transpose(n) => n.x,
                _ => with_constant(cx, out)?.0,
            };
            (cx.uses(x) == 1 && cx.block_of(x) == cx.block_of(last)).then_some(x)
        });
        let layer = cx.node(source).filter(|_| cx.dtype(source) == dtype && !steps.is_empty())?;
        let (weight, axis) = match &*layer {
            Addmm(n) => Stored::of_linear(cx, n)?,
            other => (Stored::of(cx, kinds::convolution_weight(other)?)?, 0),
        };
        Some(Self { layer, weight, axis, steps })
    }

    fn own_bias(&self) -> Option<Tensor> {
        if let Addmm(n) = &*self.layer { n.bias } else { None }
    }

    /// Whether every factor and term is a parameter or a modest number.
    fn is_trained(&self, cx: &Rewriter) -> bool {
        let is_parameter = |x| Stored::of(cx, x).is_some_and(|x| x.role == Role::Parameter);
        self.own_bias().is_none_or(is_parameter)
            && self.steps.iter().all(|step| {
                with_constant(cx, step.out)
                    .is_none_or(|(_, x)| is_parameter(x) || is_modest_number(cx, &step.node, x))
            })
    }

    /// What the steps compute, if they treat all of a channel alike.
    fn affine(&self, cx: &Rewriter) -> Result<Option<Affine>> {
        let (channels, result) = (self.weight.data.shape()[self.axis], self.steps[0].x);
        let (mut affine, mut axis) = (Affine::default(), Some(cx.rank(result) - 1));
        if let Some(bias) = self.own_bias() {
            let Some(terms) = per_channel(cx, bias, result, axis, channels)? else {
                return Ok(None);
            };
            affine.terms = Some(terms);
        }
        for step in &self.steps {
            axis = axis.and_then(|axis| moved(cx, step, axis));
            let Some((_, constant)) = with_constant(cx, step.out) else { continue };
            let Some(values) = per_channel(cx, constant, step.x, axis, channels)? else {
                return Ok(None);
            };
            let limit = GREATEST_MERGED[usize::from(cx.dtype(step.out) == DType::F32)];
            let is_large = |terms: &[f64]| terms.iter().any(|term| term.abs() > limit);
            let is_sum = matches!(*step.node, Add(_));
            if affine
                .terms
                .as_ref()
                .is_some_and(|terms| is_large(terms) || is_sum && is_large(&values))
            {
                return Ok(None);
            }
            if is_sum {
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
        let constants = self.steps.iter().filter_map(|step| with_constant(cx, step.out)).count();
        // A convolution keeps its one Add.
        constants > usize::from(affine.factors.is_none() && !matches!(*self.layer, Addmm(_)))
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
                    *convolution =
                        convolution.with_inputs(|x| if Some(x) == old { new } else { x });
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
            result = cx.emit(step.node.with_inputs(|_| result))?;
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
        if !self.weight.has_one_use() || data.depth() > MAX_WEIGHT_DEPTH || underflows || !is_modest
        {
            return Ok(None);
        }
        let factors: Vec<f32> = factors.iter().map(|&factor| factor as f32).collect();
        let scaled = data.scale(self.axis, &factors)?;
        let may_overflow = is_narrow && factors.iter().any(|factor| factor.abs() > 1.0);
        Ok((!may_overflow || scaled.is_finite()?).then_some(scaled))
    }

    fn bias(&self, cx: &Rewriter, terms: &[f64]) -> Result<Tensor> {
        let data = Weight::from_array(Array::from_slice(&[terms.len()], terms)?);
        let layer = self.weight.name.strip_suffix(".weight").unwrap_or(&self.weight.name);
        let name: Arc<str> = format!("{layer}.bias").into();
        let role = if self.is_trained(cx) { Role::Parameter } else { Role::Mixed };
        Ok(cx.program_mut().add_constant_as(name, data.cast(self.weight.data.dtype())?, role))
    }
}

/// The operands of a product or a sum with a constant, that one last.
fn with_constant(cx: &Rewriter, x: Tensor) -> Option<(Tensor, Tensor)> {
    cx.find(x, mul(any, constant)).or_else(|| cx.find(x, add(any, constant)))
}

/// Where an axis of a step's operand lies in its result, if it stays whole.
fn moved(cx: &Cx, step: &Step, axis: usize) -> Option<usize> {
    match &*step.node {
        Transpose(n) => n.perm.iter().position(|&from| from as usize == axis),
        Reshape(_) => whole_axis(&cx.shape(step.x), axis, &cx.shape(step.out)),
        _ => Some(axis),
    }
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
