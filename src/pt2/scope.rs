//! The names of one graph or subgraph, and the values that they stand for.

use std::sync::Arc;

use foldhash::HashMap;

use super::schema;
use super::types::Type;
use crate::error::{Result, ensure, invalid};
use crate::graph::ValueId;

pub(super) struct Scope<'p> {
    pub source: &'p schema::Graph<'p>,
    /// By the positions of their types.
    typed: Vec<Option<ValueId>>,
    untyped: HashMap<Box<str>, Option<ValueId>>,
    /// The position after that of the last definition. Export lists the types in that order.
    next: usize,
}

impl<'p> Scope<'p> {
    pub fn new(source: &'p schema::Graph<'p>) -> Self {
        let typed = vec![None; source.tensor_values.len()];
        Self { source, typed, untyped: HashMap::default(), next: 0 }
    }

    pub fn get(&self, name: &str) -> Result<ValueId> {
        let just_defined = self.next.saturating_sub(2)..self.next;
        let found = match self.source.tensor_values.position(name, just_defined.rev()) {
            Some(position) => self.typed[position],
            None => self.untyped.get(name).copied().flatten(),
        };
        found.ok_or_else(|| invalid!("{name:?} is used but not defined before"))
    }

    /// The type of a tensor that is about to be defined, and a shared copy of its name.
    pub fn type_of(&self, name: &str) -> Option<(&'p Arc<str>, &'p Type)> {
        let types = &self.source.tensor_values;
        types.at(types.position(name, [self.next])?)
    }

    pub fn define(&mut self, name: &str, value: ValueId) -> Result<()> {
        let place = match self.source.tensor_values.position(name, [self.next]) {
            Some(position) => {
                self.next = position + 1;
                &mut self.typed[position]
            }
            None => self.untyped.entry(name.into()).or_default(),
        };
        ensure!(place.replace(value).is_none(), invalid!("{name:?} is defined twice"));
        Ok(())
    }
}
