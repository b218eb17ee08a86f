//! Turns the held tensors that a graph writes into the program's states, and the inputs that it
//! writes into outputs.

use std::collections::{HashMap, HashSet};

use super::Driver;
use crate::base::error::Within;
use crate::front::graph::{self, Arg, ValueId};
use crate::ir::Output;
use crate::ops::FromValue;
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

    /// Adds the new value of each input that the graph writes as a further output.
    pub(super) fn return_written_inputs(&self) -> Result<()> {
        for (position, input) in self.graph.passed().enumerate() {
            let &graph::Input::User(id) = input else { continue };
            let Some(new) = self.graph.written_value(id) else { continue };
            let before = Tensor::from_value(&self.argument(&Arg::Value(id))?)?;
            let new = self.argument(&Arg::Value(new))?;
            let after = self.cx.full_like(before, new, self.cx.dtype(before))?;
            let (is_empty, mut program) = (self.cx.is_empty(after), self.cx.program_mut());
            if !is_empty {
                let output = program.outputs.len();
                program.boundary.written_inputs.push((position, output));
                program.outputs.push(Output::Tensor(after));
            }
        }
        Ok(())
    }

    /// Each state has memory of its own, so no other tensor could see a write to it.
    pub(super) fn refuse_shared_memory(&self, written: &HashSet<ValueId>) -> Result<()> {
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
