//! Bounds a walk that enters a chain wherever it is run, so that its time follows the file's size.

use crate::serialize::limits::MAX_NESTING;
use crate::wire::{Instruction, MLXGraph};

const MAX_VISITS: u8 = 4;

pub(super) struct Visits<'a> {
    graph: &'a MLXGraph,
    counts: Vec<u8>,
}

impl<'a> Visits<'a> {
    pub fn new(graph: &'a MLXGraph) -> Self {
        Self { graph, counts: vec![0; graph.instruction_chains.len()] }
    }

    /// `None` if there is no such chain, or it lies too deep or was entered too often.
    pub fn enter(&mut self, chain: i64, depth: usize) -> Option<&'a [Instruction]> {
        let index = usize::try_from(chain).ok()?;
        let instructions = &self.graph.instruction_chains.get(index)?.instructions;
        (depth < MAX_NESTING && self.counts[index] < MAX_VISITS).then_some(())?;
        self.counts[index] += u8::from(!instructions.is_empty());
        Some(instructions)
    }
}
