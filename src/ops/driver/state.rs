//! Turns the held tensors that a graph writes into the program's states.

use std::collections::{HashMap, HashSet};

use super::Driver;
use crate::base::error::Within;
use crate::front::graph::{self, Arg, ValueId};
use crate::ops::prelude::*;

/// The position of a state in the program, and the value that it has after the call.
pub(super) type Update = (usize, ValueId);

impl Driver<'_> {
    /// Rebinds each written tensor, so far a constant, to a state that starts with its values.
    pub(super) fn bind_states(&self) -> Result<Vec<Update>> {
        let written = self.graph.outputs.iter().filter_map(|output| match *output {
            graph::Output::Update { target, value } if target != value => Some((target, value)),
            _ => None,
        });
        let written: HashMap<ValueId, ValueId> = written.collect();
        if written.is_empty() {
            return Ok(Vec::new());
        }
        self.refuse_shared_memory(&written.keys().copied().collect())?;
        let (mut updates, mut started) = (Vec::new(), None);
        for input in &self.graph.inputs {
            match input {
                graph::Input::User(value) if written.contains_key(value) => {
                    return Err(unsupported!(
                        "the program writes its input {:?}, which the MLX delegate cannot hand \
                         back; write to a clone and return that",
                        self.graph.value(*value).name
                    ));
                }
                graph::Input::Subclass { value, name, class } if written.contains_key(value) => {
                    return Err(unsupported!("the program writes {name:?}, a {}", class.class));
                }
                graph::Input::Held { value, name, .. }
                    if written.contains_key(value) && self.liveness.is_read(*value) =>
                {
                    let state = self.bind_state(*value, name, &mut started);
                    let state = state.within(|| format!("the written tensor {name:?}"))?;
                    updates.extend(state.map(|state| (state, written[value])));
                }
                _ => {}
            }
        }
        Ok(updates)
    }

    fn bind_state(
        &self,
        value: ValueId,
        name: &str,
        started: &mut Option<Tensor>,
    ) -> Result<Option<usize>> {
        let initial = self.argument(&Arg::Value(value))?.as_tensor();
        let initial = initial.ok_or_else(|| unsupported!("state cannot be complex"))?;
        if self.cx.is_empty(initial) {
            return Ok(None);
        }
        let (state, current) = self.cx.add_state_from(name, initial, started)?;
        self.set(value, current.into());
        Ok(Some(state))
    }

    pub(super) fn update_states(&self, updates: &[Update]) -> Result<()> {
        for &(state, value) in updates {
            self.cx.update_state(state, self.argument(&Arg::Value(value))?)?;
        }
        Ok(())
    }

    /// Each state has memory of its own, so no other tensor could see a write to it.
    fn refuse_shared_memory(&self, written: &HashSet<ValueId>) -> Result<()> {
        let mut by_storage = HashMap::<_, Vec<_>>::new();
        for input in &self.graph.inputs {
            if let graph::Input::Held { value, name, data } = input
                && (self.liveness.is_read(*value) || written.contains(value))
                && let Some((storage, bytes)) = data.extent()
            {
                by_storage.entry(storage).or_default().push((bytes, name, written.contains(value)));
            }
        }
        let clashes = by_storage.values().flat_map(|tensors| {
            tensors.iter().filter(|(.., is_written)| *is_written).filter_map(|(ours, name, _)| {
                let mut others = tensors.iter().filter(|(_, other, _)| other != name);
                let found =
                    others.find(|(bytes, ..)| bytes.start < ours.end && ours.start < bytes.end);
                found.map(|(_, other, _)| (*name, *other))
            })
        });
        clashes.min().map_or(Ok(()), |(name, other)| {
            Err(unsupported!(
                "the program writes {name:?}, which shares memory with {other:?}; \
                 hold one tensor and take the views in `forward`"
            ))
        })
    }
}
