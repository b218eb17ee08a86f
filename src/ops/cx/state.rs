//! Tensors that last from call to call.

use std::sync::Arc;

use crate::base::error::Within;
use crate::base::size::shape;
use crate::ir::{Def, State, Type};
use crate::ops::prelude::*;

/// The state that tells the first call from later ones.
const STARTED: &str = "started";

impl Cx {
    /// The names of the states that stand for tensors of the model.
    pub fn written_buffers(&self) -> Vec<Arc<str>> {
        let program = self.program();
        let is_ours =
            |state: &State| &*state.name == STARTED && program.number(state.after) == Some(1.0);
        let buffers = program.states.iter().filter(|state| !is_ours(state));
        buffers.map(|state| state.name.clone()).collect()
    }

    /// Adds a state that starts as zeros. Gives its position, and its value when a call begins.
    pub fn add_state(&self, name: &str, ty: Type, after: Option<Tensor>) -> (usize, Tensor) {
        let mut program = self.program_mut();
        let before = program.add_value(ty, Def::State);
        program.states.push(State {
            name: name.into(),
            before,
            after: after.unwrap_or(before),
            is_threaded: false,
        });
        (program.states.len() - 1, before)
    }

    /// The runtime starts every state as zeros. Other values are chosen on the first call, which
    /// one more state, `started`, tells from the later ones.
    pub fn add_state_from(
        &self,
        name: &str,
        initial: Tensor,
        started: &mut Option<Tensor>,
    ) -> Result<(usize, Tensor)> {
        let is_zero = self.weight(initial).map_or(Ok(false), |data| data.is_all_zero())?;
        let ty = self.program().ty(initial).clone();
        let (state, before) = self.add_state(name, ty, None);
        if is_zero {
            return Ok((state, before));
        }
        let yes = self.cast(true, DType::Bool)?;
        let flag = Type::new(DType::Bool, Shape::new());
        let started = started.get_or_insert_with(|| self.add_state(STARTED, flag, Some(yes)).1);
        Ok((state, self.choose(*started, before, initial)?))
    }

    /// Adds a state that is an integer from 0 to `max`. It is kept as the length of a view, which the
    /// host reads without waiting, and which nothing ever computes.
    pub fn add_counter(&self, name: &str, max: i64) -> Result<(usize, Size)> {
        let value = Size::from(self.new_symbol(0, max));
        let (state, before) = self.add_state(name, Type::new(DType::U8, shape![&value + 1]), None);
        self.measure(before, 0, &value + 1).map(|()| (state, value))
    }

    pub fn set_counter(&self, state: usize, value: &Size) -> Result<()> {
        self.program_mut().states[state].after = self.marker(value)?;
        Ok(())
    }

    /// Sets what the next call finds in a state.
    pub fn update_state(&self, state: usize, value: Value) -> Result<()> {
        let State { name, before, .. } = self.program().states[state].clone();
        let after = self.cast(value, self.dtype(before));
        let after = after.and_then(|x| self.broadcast_to(x, &self.shape(before)));
        self.program_mut().states[state].after =
            after.within(|| format!("the new value of {name:?}"))?;
        Ok(())
    }
}
