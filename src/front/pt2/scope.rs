//! The names of one graph or subgraph, and the values that they stand for.

use std::sync::Arc;

use foldhash::HashMap;

use super::schema;
use crate::base::error::{Result, ensure, invalid};
use crate::front::graph::ValueId;

pub(super) struct Scope<'p> {
    pub source: &'p schema::Graph<'p>,
    values: HashMap<Arc<str>, ValueId>,
}

impl<'p> Scope<'p> {
    pub fn new(source: &'p schema::Graph<'p>) -> Self {
        Self { source, values: HashMap::default() }
    }

    pub fn get(&self, name: &str) -> Result<ValueId> {
        self.values
            .get(name)
            .copied()
            .ok_or_else(|| invalid!("{name:?} is used but not defined before"))
    }

    pub fn define(&mut self, name: &Arc<str>, value: ValueId) -> Result<()> {
        let is_new = self.values.insert(name.clone(), value).is_none();
        ensure!(is_new, invalid!("{name:?} is defined twice"));
        Ok(())
    }
}
