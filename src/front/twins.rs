//! A `.pt2` file stores a tensor twice if it is a buffer and also inside another object, and records
//! no link. Only the user can tell such twins from two tensors that happen to start alike.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::graph::{Graph, ValueId};
use super::holding::{is_made_up, join, used_values};
use crate::Result;
use crate::base::error::{invalid, unsupported};
use crate::weights::Weight;

/// Tensors that are equal in type and values, with some on either side.
#[derive(Default)]
pub(crate) struct Lookalikes {
    /// Those that no module holds.
    pub loose: Vec<(ValueId, String)>,
    pub buffers: Vec<(ValueId, String)>,
}

pub(crate) fn lookalikes(graph: &Graph) -> Result<Vec<Lookalikes>> {
    let lifts = graph.nodes.iter().filter(|node| node.op.contains("lift_fresh"));
    let literals: HashSet<ValueId> =
        lifts.filter_map(|node| node.args.first()?.1.as_value()).collect();
    let held = graph.held().filter(|it| !graph.parameters.contains(&it.0));
    let (loose, buffers): (Vec<_>, Vec<_>) = held.partition(|it| is_made_up(it.1));
    let mut kinds = IndexMap::<_, Vec<(&Weight, Lookalikes)>>::new();
    for (id, name, data) in loose.into_iter().filter(|it| !literals.contains(&it.0)).chain(buffers)
    {
        let groups = kinds.entry((data.dtype(), data.shape())).or_default();
        let mut found = None;
        for (at, (first, _)) in groups.iter().enumerate() {
            if first.same_bytes(data)? {
                found = Some(at);
                break;
            }
        }
        match (found, is_made_up(name)) {
            (Some(at), true) => groups[at].1.loose.push((id, name.into())),
            (Some(at), false) => groups[at].1.buffers.push((id, name.into())),
            (None, true) => {
                let loose = vec![(id, name.into())];
                groups.push((data, Lookalikes { loose, ..Default::default() }));
            }
            (None, false) => {}
        }
    }
    let groups = kinds.into_values().flatten().map(|(_, group)| group);
    Ok(groups.filter(|group| !group.buffers.is_empty()).collect())
}

/// Takes twins for one tensor, under the buffer's name. Several pairs that look alike are joined in
/// order, but only where a wrong order could not change this graph's results.
pub(crate) fn join_twins(graph: &mut Graph) -> Result<()> {
    let used = used_values(graph);
    for Lookalikes { loose, buffers } in lookalikes(graph)? {
        let is_sure = loose.len() == 1;
        if loose.len() == buffers.len()
            && (is_sure || !buffers.iter().any(|it| used.contains(&it.0)))
        {
            for ((old, _), (new, _)) in loose.into_iter().zip(buffers) {
                join(graph, old, new);
                graph.twins.insert(new, is_sure);
            }
        }
    }
    Ok(())
}

/// Fails if a write to one tensor of a functional graph might be meant to show in another.
pub(crate) fn refuse_twins(graph: &Graph, were_joined: bool) -> Result<()> {
    let is_written = |it: &&(ValueId, String)| graph.written_value(it.0).is_some();
    if !graph.held().any(|it| graph.written_value(it.0).is_some()) {
        return Ok(());
    }
    let used = used_values(graph);
    let in_use = |it: &&(ValueId, String)| used.contains(&it.0) || is_written(it);
    for Lookalikes { loose, buffers } in lookalikes(graph)? {
        let pair = loose.iter().find(is_written).zip(buffers.iter().find(in_use));
        let pair = pair.or_else(|| loose.iter().find(in_use).zip(buffers.iter().find(is_written)));
        let Some(((_, loose), (_, buffer))) = pair else { continue };
        let doubt = format!("{loose:?} and {buffer:?} may be one tensor that export stored twice");
        return Err(match were_joined {
            true => unsupported!(
                "{doubt}, but others look just like them; reach each buffer only through its module"
            ),
            false => invalid!(
                "{doubt}; use Compiler::share_state(true) if they are one, or \
                 Compiler::share_state(false) if they are two"
            ),
        });
    }
    Ok(())
}
