//! Refuses state that looks shared between methods and is not, until the user says which it is.

use std::collections::BTreeMap;

use crate::Result;
use crate::base::error::{invalid, unsupported};
use crate::front::graph::Graph;
use crate::front::holding::{is_observed, used_values};
use crate::front::twins::{Lookalikes, lookalikes};
use crate::ops::Cx;

/// The methods that use a tensor of each name.
#[derive(Debug, Default)]
pub(super) struct Holders(BTreeMap<String, Vec<Holder>>);

#[derive(Clone, Debug)]
struct Holder {
    method: String,
    kind: Kind,
    writes: bool,
    /// Whether the tensor can affect anything but its own next value.
    observes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Exported,
    /// It uses a tensor that may be the buffer's twin.
    Lookalike,
    /// A builder's or a checkpoint's.
    Built,
}

impl Holders {
    pub fn add_graph(&mut self, method: &str, graph: &Graph) -> Result<()> {
        let used = used_values(graph);
        let holder = |id, kind| {
            let writes = graph.written_value(id).is_some();
            let observes = !writes || is_observed(graph, id);
            (writes || used.contains(&id)).then(|| Holder {
                method: method.into(),
                kind,
                writes,
                observes,
            })
        };
        for (id, name, _) in graph.held().filter(|it| it.2.byte_len() > 0) {
            self.add(name, holder(id, Kind::Exported));
        }
        for Lookalikes { loose, buffers } in lookalikes(graph)? {
            let users = loose.iter().filter_map(|it| holder(it.0, Kind::Lookalike));
            let user = users.max_by_key(|it| (it.writes, it.observes));
            buffers.iter().for_each(|(_, name)| self.add(name, user.clone()));
        }
        Ok(())
    }

    /// This comes before the passes, which drop a state that its own method never reads.
    pub fn add_built(&mut self, method: &str, cx: &Cx) {
        let holder =
            Holder { method: method.into(), kind: Kind::Built, writes: true, observes: true };
        cx.written_buffers().iter().for_each(|name| self.add(name, Some(holder.clone())));
    }

    fn add(&mut self, name: &str, holder: Option<Holder>) {
        self.0.entry(name.into()).or_default().extend(holder);
    }

    /// `shares` is what the user has said.
    pub fn check(&self, shares: Option<bool>) -> Result<()> {
        for (name, all) in self.0.iter().filter(|(_, all)| all.iter().any(|it| it.observes)) {
            for writer in all.iter().filter(|it| it.writes) {
                let mut others = all.iter().filter(|it| it.method != writer.method);
                others.try_for_each(|other| check_pair(name, writer, other, shares))?;
            }
        }
        Ok(())
    }
}

fn check_pair(name: &str, writer: &Holder, other: &Holder, shares: Option<bool>) -> Result<()> {
    let kinds = [writer.kind, other.kind];
    let (writer, other) = (&writer.method, &other.method);
    let doubt = format!("the method {writer:?} writes {name:?}, which {other:?} has too");
    let apart = "Compiler::share_state(false) to give each method its own";
    match (shares, kinds) {
        // Two lookalikes meet under their own names.
        (Some(false), _) | (_, [Kind::Lookalike, Kind::Lookalike]) => Ok(()),
        (_, [Kind::Built, _] | [_, Kind::Built]) => {
            Err(unsupported!("{doubt}, but only exported programs can share state; use {apart}"))
        }
        (None, _) => Err(invalid!(
            "{doubt}; use Compiler::share_state(true) to make it one state, or {apart}"
        )),
        (Some(true), [Kind::Exported, Kind::Exported]) => Ok(()),
        (Some(true), _) => Err(unsupported!(
            "{doubt}, but one of them reaches it through another object, where others look just \
             like it; reach each buffer only through its module"
        )),
    }
}
