//! Settles which of a graph's inputs are one tensor, and which the program holds itself.

use std::collections::HashSet;

use indexmap::IndexMap;
use wildmatch::WildMatch;

use super::graph::{Arg, Graph, Input, Output, ValueId};
use crate::Result;
use crate::base::error::unsupported;
use crate::weights::Weight;

/// Whether export made the name up, for a tensor that no module holds, such as one in a cache object.
pub(crate) fn is_made_up(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|last| last.starts_with("lifted_tensor"))
}

/// The values that a node or the caller is given.
pub(crate) fn used_values(graph: &Graph) -> HashSet<ValueId> {
    let args = graph.nodes.iter().flat_map(|node| &node.args).map(|(_, arg)| arg);
    let updates = graph.outputs.iter().filter_map(|output| match *output {
        Output::Update { value, .. } => Some(value),
        Output::User(_) => None,
    });
    args.chain(graph.returned()).flat_map(Arg::values).chain(updates).collect()
}

/// Whether a held tensor can affect anything but its own next value.
pub(crate) fn is_observed(graph: &Graph, held: ValueId) -> bool {
    let mut reached = HashSet::from([held]);
    let is_reached = |reached: &HashSet<_>, arg: &Arg| arg.any_value(&|id| reached.contains(&id));
    for node in graph.nodes.iter().filter(|node| !node.op.contains("_assert_tensor_metadata")) {
        if node.args.iter().any(|(_, arg)| is_reached(&reached, arg)) {
            if node.results.iter().all(Option::is_none) {
                return true;
            }
            reached.extend(node.results.iter().flatten());
        }
    }
    graph.outputs.iter().any(|output| match output {
        Output::User(arg) => is_reached(&reached, arg),
        Output::Update { target, value } => *target != held && reached.contains(value),
    })
}

/// Joins the buffers and constants that are the same view of the same memory.
pub(crate) fn join_aliases(graph: &mut Graph) {
    let mut views = IndexMap::<_, Vec<_>>::new();
    for (id, name, data) in graph.held().filter(|it| !graph.parameters.contains(&it.0)) {
        if let Some(extent) = data.extent() {
            views.entry((extent, data.clone())).or_default().push((is_made_up(name), id));
        }
    }
    for mut same in views.into_values() {
        same.sort();
        // A graph that PyTorch made functional has treated them as two already.
        if same.iter().all(|it| graph.written_value(it.1).is_none()) {
            same[1..].iter().for_each(|other| join(graph, other.1, same[0].1));
        }
    }
}

pub(super) fn join(graph: &mut Graph, old: ValueId, new: ValueId) {
    graph
        .nodes
        .iter_mut()
        .flat_map(|node| &mut node.args)
        .for_each(|(_, arg)| arg.rename(old, new));
    for output in &mut graph.outputs {
        match output {
            Output::User(arg) => arg.rename(old, new),
            Output::Update { target, .. } if *target == old => *target = new,
            Output::Update { .. } => {}
        }
    }
    graph.inputs.retain(|input| !matches!(input, Input::Held { value, .. } if *value == old));
}

/// Makes state, which starts as zeros, of each written input whose name matches. An output that
/// only hands such an input back is dropped. Tells whether any matched.
pub(crate) fn hold_inputs(graph: &mut Graph, pattern: &WildMatch) -> Result<bool> {
    let (mut position, before) = (0, graph.former_inputs.len());
    for index in 0..graph.inputs.len() {
        while graph.former_inputs[..before].contains(&position) {
            position += 1;
        }
        let id = match graph.inputs[index] {
            Input::User(id) => Some(id),
            Input::Frozen(_) => None,
            _ => continue,
        };
        position += 1;
        let matching = id.filter(|&id| pattern.matches(&graph.value(id).name));
        let Some((id, new)) = matching.and_then(|id| Some((id, graph.written_value(id)?))) else {
            continue;
        };
        let name = graph.value(id).name.to_string();
        let Some(record) = graph.record(id) else { continue };
        let shape: Option<Vec<_>> =
            record.shape.iter().map(|size| Some(size.as_ref()?.fixed()? as usize)).collect();
        let shape = shape.ok_or_else(|| {
            unsupported!("the input {name:?} needs a fixed shape to become state")
        })?;
        let count = shape.iter().fold(1, |count, &size| size.saturating_mul(count));
        let data = Weight::zeros(record.dtype, count)?.reshape(&shape)?;
        graph.inputs[index] = Input::Held { value: id, name, data };
        graph
            .outputs
            .retain(|output| !matches!(output, Output::User(Arg::Value(own)) if *own == new));
        graph.former_inputs.push(position - 1);
    }
    Ok(graph.former_inputs.len() > before)
}
