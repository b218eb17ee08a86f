//! Gives several graphs one state, though the runtime keeps state for each delegate.

use indexmap::IndexMap;

use super::pipeline::Pipeline;
use super::sources::admit;
use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::base::text::bytes;
use crate::front::graph::{Graph, Input, ValueId};
use crate::front::holding::{is_made_up, is_observed};
use crate::models::FORWARD;
use crate::ops::{Cx, Together, lower, lower_together};
use crate::weights::Weight;
use crate::{Result, Stage};

const ALIGNMENT: u64 = 16;

impl Pipeline {
    /// The methods that the graphs become.
    pub fn lower_sharing(&self, graphs: Vec<(String, Graph)>) -> Result<Vec<(String, Cx)>> {
        check_made_up_names(&graphs)?;
        let shared = shared_buffers(&graphs)?;
        let warn = |message| self.report().warnings.push(message);
        shared.keys().try_for_each(|name| check_first_uses(&graphs, name))?;
        if shared.is_empty() {
            if graphs.iter().all(|(_, graph)| graph.twins.is_empty()) {
                warn(
                    "Compiler::share_state(true) does nothing: no method writes a buffer that \
                     another has"
                        .into(),
                );
            }
        } else if let Some(together) = Together::of(&graphs) {
            warn(format!(
                "the methods become one, {FORWARD:?}, which runs the first of {:?} that takes the \
                 sizes of its inputs",
                together.names()
            ));
            let cx = self.compiler.method_context();
            admit(&cx, graphs.iter().map(|(_, graph)| graph), &self.compiler.request())?;
            self.stage(Stage::Lower, || lower_together(&cx, &together, &self.compiler.fallback))?;
            return Ok(vec![(FORWARD.into(), cx)]);
        }
        let (mut offsets, mut len) = (IndexMap::new(), 0);
        for (name, data) in &shared {
            ensure!(
                data.is_all_zero()?,
                unsupported!(
                    "methods of different signatures can share only a buffer that starts as zeros, which {name:?} does not"
                )
            );
            offsets.insert(name.as_str(), len);
            len += (data.byte_len() as u64).next_multiple_of(ALIGNMENT);
        }
        if len > 0 {
            warn(format!(
                "the methods differ in signature, so their {} of state lie in host memory, and a call \
                 copies back each buffer that it writes; the host must give all methods the same \
                 memory, as Module does with share_memory_arenas",
                bytes(len)
            ));
        }
        let lower_one = |(name, mut graph): (String, Graph)| {
            let taken: Vec<(ValueId, u64)> =
                graph.held().filter_map(|it| Some((it.0, *offsets.get(it.1)?))).collect();
            graph.inputs.retain(|input| !matches!(input, Input::Held { name, .. } if offsets.contains_key(name.as_str())));
            graph.inputs.extend(taken.iter().map(|it| Input::User(it.0)));
            let cx = self.compiler.method_context();
            admit(&cx, [&graph], &self.compiler.request())?;
            self.stage(Stage::Lower, || lower(&cx, &graph, &self.compiler.fallback))
                .within(|| format!("method {name:?}"))?;
            cx.program_mut().boundary.shared_inputs = (taken.iter().map(|it| it.1).collect(), len);
            Ok((name, cx))
        };
        graphs.into_iter().map(lower_one).collect()
    }
}

/// Export numbers such tensors as it meets them, so one number may stand for two of them.
fn check_made_up_names(graphs: &[(String, Graph)]) -> Result<()> {
    let mut lists = graphs.iter().filter_map(|(method, graph)| {
        let is_state = |id| graph.written_value(id).is_some() && is_observed(graph, id);
        let written = graph.held().filter(|it| is_made_up(it.1) && is_state(it.0));
        Some((method, Vec::from_iter(written.map(|it| it.1)))).filter(|it| !it.1.is_empty())
    });
    let Some((first, names)) = lists.next() else { return Ok(()) };
    match lists.find(|it| it.1 != names) {
        Some((other, _)) => Err(unsupported!(
            "{first:?} and {other:?} write tensors that no module holds, such as {:?}, under other \
             names; register them as buffers",
            names[0]
        )),
        None => Ok(()),
    }
}

/// A tensor that no module holds is known only by its turn among its like. The same turn is the
/// same tensor if one line of one module is the first to use it in every method.
fn check_first_uses(graphs: &[(String, Graph)], name: &str) -> Result<()> {
    let (mut places, mut is_guessed) = (Vec::new(), false);
    for (method, graph) in graphs {
        let Some((id, _, data)) = graph.held().find(|it| it.1 == name) else { continue };
        let is_alike = |&(other, name, theirs): &(ValueId, &str, &Weight)| {
            other != id
                && is_made_up(name)
                && (data.dtype(), data.shape()) == (theirs.dtype(), theirs.shape())
                && graph.written_value(other).is_some()
        };
        is_guessed |= graph.twins.get(&id) == Some(&false)
            || is_made_up(name) && graph.held().any(|it| is_alike(&it));
        let first = graph.nodes.iter().find(|node| node.args.iter().any(|it| it.1.names(id)));
        places.extend(first.map(|node| (method, node.source.place())));
    }
    match places.windows(2).find(|pair| is_guessed && pair[0].1 != pair[1].1) {
        Some(pair) => Err(unsupported!(
            "{:?} and {:?} first use {name:?} on different lines, and nothing else tells it from \
             the tensors like it; register them as buffers, and reach them through their module",
            pair[0].0,
            pair[1].0
        )),
        None => Ok(()),
    }
}

/// The buffers that one graph writes and another has too.
fn shared_buffers(graphs: &[(String, Graph)]) -> Result<IndexMap<String, Weight>> {
    let mut holders = IndexMap::<_, Vec<_>>::new();
    for (method, graph) in graphs {
        for (id, name, data) in graph.held().filter(|it| it.2.byte_len() > 0) {
            holders.entry(name).or_default().push((
                method,
                data,
                graph.written_value(id).is_some(),
                (graph, id),
            ));
        }
    }
    holders.retain(|_, all| all.len() > 1 && all.iter().any(|it| it.2));
    // Export itself advances a cache object's counter, which is harmless if nothing reads it.
    holders.retain(|_, all| all.iter().any(|&(.., (graph, id))| is_observed(graph, id)));
    for (name, all) in &holders {
        let (first, data, ..) = all[0];
        for (other, theirs, ..) in &all[1..] {
            let differs = |what| {
                invalid!(
                    "the buffer {name:?} has one {what} in {first:?}, and another in {other:?}"
                )
            };
            ensure!(
                (data.dtype(), data.shape()) == (theirs.dtype(), theirs.shape()),
                differs("type")
            );
            ensure!(
                data.same_bytes(theirs)?,
                invalid!("{}; reset it before each export", differs("first value"))
            );
        }
    }
    Ok(holders.into_iter().map(|(name, all)| (name.into(), all[0].1.clone())).collect())
}
