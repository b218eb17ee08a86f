//! Swaps the float weights of linear layers, experts and embeddings for packed ones.
//!
//! Each use gets a Dequantize node, which a later pass folds into the node that reads it.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::Options;
use super::matching::{Step, Trail};
use super::rewrite::{rewrite, survey};
use crate::base::quantization::{Layer, Policy};
use crate::ir::{Inst, Tensor};
use crate::ops::{Cx, Packed};
use crate::weights::Weight;
use crate::wire::{IntOrVid, IntOrVidOrTid, OpNode};
use crate::{Quantization, Result};

/// The constants and the format of each weight that is quantised.
type Chosen = IndexMap<Weight, (Packed<'static>, Quantization)>;

/// The result of one use of a weight, as it is and with the weight quantised.
pub(crate) struct QuantizedUse {
    pub name: Arc<str>,
    pub format: Quantization,
    pub exact: Tensor,
    pub rounded: Tensor,
}

pub(super) fn run(cx: &Cx, options: &Options) -> Result<()> {
    let policy = &options.quantization;
    if policy.is_off() {
        return Ok(());
    }
    let chosen = choose(cx, policy)?;
    if chosen.is_empty() {
        cx.warn("no weight was quantised");
    }
    rewrite(cx, &mut |cx, node, out| {
        let Some(used) = weight_use(cx, node) else { return Ok(None) };
        Ok(quantized(cx, &chosen, used, node, out)?.map(|used| used.rounded))
    })
}

/// Adds a quantised form of each layer outside a branch or loop, and replaces nothing. Also counts the
/// weights that get none.
pub(crate) fn quantize_beside(cx: &Cx, policy: &Policy) -> Result<(Vec<QuantizedUse>, usize)> {
    let (chosen, mut uses) = (choose(cx, policy)?, Vec::new());
    let mut left: IndexSet<_> = chosen.keys().collect();
    let body = cx.program().body.clone();
    for inst in &body {
        if let (Inst::Node(node), &[out]) = (inst, &*inst.results())
            && let Some(used) = weight_use(cx, node)
        {
            left.swap_remove(&used.rows);
            uses.extend(quantized(cx, &chosen, used, node, out)?);
        }
    }
    Ok((uses, left.len()))
}

fn choose(cx: &Cx, policy: &Policy) -> Result<Chosen> {
    let mut chosen = Chosen::new();
    for (weight, mut layer) in layers(cx)? {
        policy.choose(&mut layer);
        let Some(format) = layer.quantization else { continue };
        let (name, width) = (&layer.names[0], layer.shape[layer.shape.len() - 1]);
        if width.is_multiple_of(format.group_size()) {
            chosen.insert(weight.clone(), (pack(cx, name, &weight, format)?, format));
        } else {
            cx.warn(format!(
                "{name} stays {}: its rows of {width} do not divide into groups of {}",
                weight.dtype(),
                format.group_size()
            ));
        }
    }
    Ok(chosen)
}

fn quantized(
    cx: &Cx,
    chosen: &Chosen,
    used: Use,
    node: &OpNode,
    exact: Tensor,
) -> Result<Option<QuantizedUse>> {
    let Some(&(constants, format)) = chosen.get(&used.rows) else { return Ok(None) };
    let rows = cx.dequantize(constants, used.rows.dtype())?;
    let mut node = node.clone();
    match &mut node {
        OpNode::Addmm(n) => n.mat2 = cx.transposed(rows)?,
        OpNode::GatherMm(n) => n.b = cx.transposed(rows)?,
        OpNode::Take(n) => n.x = rows,
        _ => return Ok(None),
    }
    Ok(Some(QuantizedUse { name: used.name, format, exact, rounded: cx.emit(node)? }))
}

/// Each distinct weight that can be quantised, in order of first use.
fn layers(cx: &Cx) -> Result<IndexMap<Weight, Layer>> {
    let mut layers = IndexMap::new();
    survey(cx, |cx, node, _| {
        let Some(Use { name, rows, is_lookup }) = weight_use(cx, node) else { return };
        let shape = rows.shape().to_vec();
        let new = Layer { names: Vec::new(), shape, is_embedding: false, quantization: None };
        let layer = layers.entry(rows).or_insert(new);
        layer.is_embedding |= is_lookup && layer.shape.len() == 2;
        if !layer.names.iter().any(|known| **known == *name) {
            layer.names.push(name.to_string());
        }
    })?;
    Ok(layers)
}

/// Adds the constants of a quantised weight.
fn pack(cx: &Cx, name: &str, weight: &Weight, format: Quantization) -> Result<Packed<'static>> {
    let parts = weight.quantize(name, format)?;
    let add = |suffix, data| cx.program_mut().add_constant(format!("{name}{suffix}").into(), data);
    Ok(Packed {
        codes: add("", parts.codes),
        scales: add(".scales", parts.scales),
        biases: parts.biases.map(|biases| add(".biases", biases)),
        mode: format.mode(),
        bits: format.codes.bits() as i32,
        group_size: format.group_size() as i32,
    })
}

struct Use {
    name: Arc<str>,
    /// The operand, with the axis that a product sums over last.
    rows: Weight,
    is_lookup: bool,
}

fn weight_use(cx: &Cx, node: &OpNode) -> Option<Use> {
    let (operand, is_lookup) = match node {
        OpNode::Addmm(n) => (n.mat2, false),
        OpNode::GatherMm(n) => (n.b, false),
        OpNode::Take(n) if n.axis == 0 && matches!(n.index, IntOrVidOrTid::Tid(_)) => (n.x, true),
        _ => return None,
    };
    let (name, weight) = parameter(cx, operand)?;
    let rank = weight.shape().len();
    if rank < 2 || !weight.dtype().is_float() || weight.byte_len() == 0 {
        return None;
    }
    let order: Vec<_> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    let rows = if is_lookup { weight } else { weight.permute(&order).ok()? };
    Some(Use { name, rows, is_lookup })
}

/// The name and the data of a value that is a parameter, or a view or a cast of one.
fn parameter(cx: &Cx, x: Tensor) -> Option<(Arc<str>, Weight)> {
    let Trail { source, steps } = Trail::through(cx, x, |node| node.inputs().len() == 1);
    let program = cx.program();
    let stored = program.constant(source).filter(|stored| stored.role.is_trained())?;
    let data = steps.iter().try_fold(stored.data.clone(), |data, step| viewed(cx, data, step))?;
    Some((stored.name.clone(), data))
}

/// What a step makes of a weight, if it can be done as the weight is written.
fn viewed(cx: &Cx, source: Weight, step: &Step) -> Option<Weight> {
    let x = step.out;
    let size = |x, axis| usize::try_from(cx.size(x, axis).fixed()?).ok();
    let view = match &*step.node {
        OpNode::Transpose(n) => {
            source.permute(&n.perm.iter().map(|&axis| axis as usize).collect::<Vec<_>>())
        }
        OpNode::Reshape(_) | OpNode::ExpandDims(_) | OpNode::Squeeze(_) => {
            source.reshape(&(0..cx.rank(x)).map(|axis| size(x, axis)).collect::<Option<Vec<_>>>()?)
        }
        OpNode::Slice(n) if n.step == 1 => {
            let literal =
                |operand: &IntOrVid| usize::try_from(cx.program().resolve(operand).fixed()?).ok();
            let axis = literal(&n.axis)?;
            source.slice(axis, literal(&n.start)?, size(x, axis)?)
        }
        OpNode::Split(n) => {
            let (axis, earlier) = (n.axis as usize, n.outs.iter().take_while(|&&out| out != x));
            let start = earlier.map(|&out| size(out, axis)).sum::<Option<usize>>()?;
            source.slice(axis, start, size(x, axis)?)
        }
        OpNode::AsType(_) if source.dtype().is_float() => source.cast(cx.dtype(x)),
        OpNode::Contiguous(_) | OpNode::IdCopy(_) => Ok(source),
        _ => return None,
    };
    view.ok()
}
