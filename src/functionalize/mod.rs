//! Turns writes into values.

use std::collections::{HashMap, HashSet};

use crate::Result;
use crate::error::{ensure, unsupported};
use crate::graph::{Arg, Graph, Node, Output, Recorded, ValueId, ValueInfo, split_overload};

/// The ops whose results may share memory with their first argument.
const VIEWS: &str = "alias contiguous detach dropout expand flatten permute reshape select slice \
                     split t to transpose unsqueeze view";

/// Rewrites in-place ops on values that nothing aliases, and refuses other writes.
pub(crate) fn functionalize(graph: &mut Graph) -> Result<()> {
    let mut unshared = HashSet::<ValueId>::new();
    let mut latest = HashMap::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        node.args.iter_mut().for_each(|(_, arg)| rename(arg, &latest));
        let first = match node.args.first() {
            Some((_, Arg::Value(first))) => Some(*first),
            _ => None,
        };
        let name = split_overload(&node.op).0.strip_prefix("aten.").unwrap_or_default();
        if VIEWS.split_whitespace().any(|view| view == name) {
            first.inspect(|viewed| _ = unshared.remove(viewed));
        } else {
            unshared.extend(node.results.iter().flatten());
        }
        if let (Some(op), Some(target), &[Some(result)]) =
            (out_of_place(&node.op), first, &*node.results)
        {
            ensure!(
                unshared.contains(&target),
                unsupported!("{} at {} writes a view, an input or a weight", node.op, node.source)
            );
            latest.insert(target, result);
            let Recorded::Tensor(record) = &graph.value(result).recorded else { continue };
            let dtype = Arg::DType(record.dtype);
            let promoted = graph.add_value(ValueInfo {
                name: node.source.name.clone(),
                recorded: Recorded::Unknown,
            });
            graph.nodes.push(Node { op: op.into(), results: vec![Some(promoted)], ..node.clone() });
            node.op = "aten._to_copy.default".into();
            node.args = vec![("self".into(), Arg::Value(promoted)), ("dtype".into(), dtype)];
        }
        graph.nodes.push(node);
    }
    for output in &mut graph.outputs {
        if let Output::User(arg) = output {
            rename(arg, &latest);
        }
    }
    Ok(())
}

/// `aten.add.Tensor` for `aten.add_.Tensor`, and `aten.__or__.Tensor` for `aten.__ior__.Tensor`.
fn out_of_place(op: &str) -> Option<String> {
    let (name, overload) = split_overload(op);
    match name.strip_prefix("aten.__i") {
        Some(operator) => Some(format!("aten.__{operator}.{overload}")),
        None if name.ends_with("__") => None,
        None => name
            .strip_suffix('_')
            .filter(|name| name.starts_with("aten."))
            .map(|name| format!("{name}.{overload}")),
    }
}

fn rename(arg: &mut Arg, latest: &HashMap<ValueId, ValueId>) {
    match arg {
        Arg::Value(value) => {
            while let Some(&newer) = latest.get(value) {
                *value = newer;
            }
        }
        Arg::List(items) => items.iter_mut().for_each(|item| rename(item, latest)),
        _ => {}
    }
}
