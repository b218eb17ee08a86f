//! Swaps the float weights of linear layers, experts and embeddings for packed ones.
//!
//! Each use gets a Dequantize node, which a later pass folds into the node that reads it.

mod inputs;
mod uses;

use std::collections::HashMap;
use std::sync::{Arc, PoisonError};

use indexmap::{IndexMap, IndexSet};

use self::uses::{Use, parameter, weight_use, with_rows};
use super::Options;
use super::rewrite::{rewrite, survey};
use crate::base::quantization::{Layer, Policy};
use crate::base::text::{bytes, counted};
use crate::ir::{Inst, Tensor};
use crate::ops::{Cx, Packed};
use crate::weights::{Factor, Inputs, Quantized, Weight};
use crate::wire::OpNode;
use crate::{Quantization, Result};

/// What running the model has settled, by each weight as it is stored: its format, and its codes
/// if they are calibrated.
pub(crate) type Tuned = HashMap<Weight, (Quantization, Option<Quantized>)>;

/// A weight that can be quantised.
pub(crate) struct Candidate {
    pub rows: Weight,
    pub layer: Layer,
    pub inputs: Vec<Factor>,
}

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
    if options.quantization.is_off() {
        return Ok(());
    }
    let chosen = choose(cx, options)?;
    let (mut packed, mut filters) = (IndexSet::new(), IndexSet::new());
    let mut has_embedding = false;
    survey(cx, |cx, node, _| match node {
        OpNode::Dequantize(n) => packed.extend(cx.weight(n.w)),
        _ if node.name().starts_with("Conv") => {
            filters.extend(parameter(cx, node.inputs()[1]).map(|(_, data)| data));
        }
        _ => has_embedding |= weight_use(cx, node).is_some_and(|used| used.is_lookup),
    })?;
    let left: usize = filters.iter().map(Weight::byte_len).sum();
    if left > chosen.keys().map(Weight::byte_len).sum() {
        cx.warn(format!(
            "convolutions are not quantised, and their {} are most of the weights; \
             Compiler::dtype(F16) halves float32 ones",
            bytes(left as u64)
        ));
    }
    if options.quantization.embeddings.flatten().is_some() && !has_embedding {
        cx.warn("Compiler::quantize_embeddings does nothing: there is no float embedding");
    }
    if !packed.is_empty() {
        let [kept, new] = [packed.len(), chosen.len()].map(|count| counted(count, "weight"));
        cx.warn(format!("only float layers are quantised: {new}, beside {kept} quantised already"));
    } else if chosen.is_empty() {
        cx.warn("no weight was quantised");
    }
    rewrite(cx, &mut |cx, node, out| {
        let Some(used) = weight_use(cx, node) else { return Ok(None) };
        Ok(quantized(cx, &chosen, used, node, out)?.map(|used| used.rounded))
    })
}

/// Adds a quantised form of each layer outside a branch or loop, and replaces nothing. Also counts the
/// weights that get none.
pub(crate) fn quantize_beside(cx: &Cx, options: &Options) -> Result<(Vec<QuantizedUse>, usize)> {
    let (chosen, mut uses) = (choose(cx, options)?, Vec::new());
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

/// Makes each weight that may be quantised one constant of rows, which its uses read directly.
pub(crate) fn isolate(cx: &Cx, options: &Options) -> Result<Vec<(Tensor, Candidate)>> {
    let mut tables = IndexMap::new();
    for mut candidate in candidates(cx)? {
        if candidate.choose(&options.quantization, None).is_ok_and(|format| format.is_some()) {
            let (name, rows) = (candidate.layer.names[0].as_str().into(), candidate.rows.clone());
            let table = cx.program_mut().add_constant(name, rows.clone());
            tables.insert(rows, (table, candidate));
        }
    }
    rewrite(cx, &mut |cx, node, _| {
        let table = weight_use(cx, node).and_then(|used| tables.get(&used.rows));
        table.map(|&(table, _)| with_rows(cx, node, table)).transpose()
    })?;
    super::quantized::run(cx, options)?;
    cx.program_mut().remove_dead_code();
    Ok(tables.into_values().collect())
}

impl Candidate {
    pub fn width(&self) -> usize {
        self.layer.shape[self.layer.shape.len() - 1]
    }

    /// Its format, or the group size that does not fit it.
    pub fn choose(
        &mut self,
        policy: &Policy,
        measured: Option<Quantization>,
    ) -> Result<Option<Quantization>, usize> {
        let usual = Quantization::affine(4, if self.width().is_multiple_of(64) { 64 } else { 32 });
        policy.choose(&mut self.layer, measured.unwrap_or(usual));
        match self.layer.quantization.map(Quantization::group_size) {
            Some(group) if !self.width().is_multiple_of(group) => Err(group),
            _ => Ok(self.layer.quantization),
        }
    }

    /// Quantises it with no data.
    pub fn quantize(&self, format: Quantization) -> Result<Quantized> {
        let inputs =
            Inputs { factors: self.inputs.clone(), ignores_own_size: self.layer.is_embedding };
        self.rows.quantize(&self.layer.names[0], format, inputs)
    }
}

fn choose(cx: &Cx, options: &Options) -> Result<Chosen> {
    let mut chosen = Chosen::new();
    for mut candidate in candidates(cx)? {
        let tuned = options.tuned.get(candidate.rows.uncast());
        let choice = candidate.choose(&options.quantization, tuned.map(|(format, _)| *format));
        let Candidate { rows, layer, .. } = &candidate;
        match choice {
            Ok(None) => {}
            Ok(Some(format)) => {
                let calibrated = tuned.filter(|it| it.0 == format).and_then(|it| it.1.clone());
                let parts = calibrated.map_or_else(|| plain(&candidate, format, options), Ok)?;
                chosen.insert(rows.clone(), (pack(cx, &layer.names[0], parts, format), format));
            }
            Err(group) => cx.warn(format!(
                "{} stays {}: its rows of {} do not divide into groups of {group}",
                layer.names[0],
                rows.dtype(),
                candidate.width()
            )),
        }
    }
    Ok(chosen)
}

/// Its rounding follows the layers around it, which an adapter changes. So a base's codes are kept.
fn plain(candidate: &Candidate, format: Quantization, options: &Options) -> Result<Quantized> {
    let own = candidate.quantize(format)?;
    let Some(shared) = &options.shared_codes else { return Ok(own) };
    let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(shared.entry((candidate.rows.clone(), format)).or_insert(own).clone())
}

fn quantized(
    cx: &Cx,
    chosen: &Chosen,
    used: Use,
    node: &OpNode,
    exact: Tensor,
) -> Result<Option<QuantizedUse>> {
    let Some(&(constants, format)) = chosen.get(&used.rows) else { return Ok(None) };
    let rounded = with_rows(cx, node, cx.dequantize(constants, used.rows.dtype())?)?;
    Ok(Some(QuantizedUse { name: used.name, format, exact, rounded }))
}

/// Each distinct weight that can be quantised, in order of first use.
fn candidates(cx: &Cx) -> Result<Vec<Candidate>> {
    let mut found = IndexMap::new();
    survey(cx, |cx, node, _| {
        let Some(Use { name, rows, is_lookup }) = weight_use(cx, node) else { return };
        let shape = rows.shape().to_vec();
        let layer = Layer { names: Vec::new(), shape, is_embedding: false, quantization: None };
        let Candidate { layer, inputs, .. } =
            found.entry(rows.clone()).or_insert(Candidate { rows, layer, inputs: Vec::new() });
        layer.is_embedding |= is_lookup && layer.shape.len() == 2;
        if !layer.names.iter().any(|known| **known == *name) {
            layer.names.push(name.to_string());
        }
        if inputs.is_empty() && !is_lookup {
            *inputs = inputs::factors(cx, node.inputs()[0]);
        }
    })?;
    Ok(found.into_values().collect())
}

/// Adds the constants of a quantised weight.
fn pack(cx: &Cx, name: &str, parts: Quantized, format: Quantization) -> Packed<'static> {
    let add = |suffix, data| cx.program_mut().add_constant(format!("{name}{suffix}").into(), data);
    Packed {
        codes: add("", parts.codes),
        scales: add(".scales", parts.scales),
        biases: parts.biases.map(|biases| add(".biases", biases)),
        mode: format.mode(),
        bits: format.codes.bits() as i32,
        group_size: format.group_size() as i32,
    }
}
