//! Which of a delegate's slots hold what, and which the runtime lets a node write.

use std::collections::HashMap;
use std::ops::Range;

use super::limits::check_count;
use crate::Result;
use crate::base::error::{ensure, invalid};
use crate::wire::{MLXGraph, OpNode, SlotType, SlotVariant, TensorMeta, Tid};

pub(crate) struct Ranges {
    pub constants: Range<u32>,
    pub inputs: Range<u32>,
    pub buffers: Range<u32>,
    /// The number of tensor slots.
    pub end: u32,
}

impl Ranges {
    /// Fails if the graph has more slots than the runtime accepts.
    pub(crate) fn of(graph: &MLXGraph) -> Result<Self> {
        let counts = [
            graph.num_constant_tensors,
            graph.num_input_tensors,
            graph.num_output_tensors,
            graph.num_mutable_buffer_tensors,
            graph.num_temp_tensors,
        ];
        let total = counts.into_iter().map(u64::from).sum();
        check_count(total, "tensor slots")?;
        check_count(graph.num_values.into(), "integer slots")?;
        let range = |i: usize| counts[..i].iter().sum()..counts[..=i].iter().sum();
        Ok(Self { constants: range(0), inputs: range(1), buffers: range(3), end: total as u32 })
    }

    pub(crate) fn check_write(&self, tid: Tid, is_init: bool) -> Result<()> {
        ensure!(tid.0 < self.end, invalid!("there is no slot {tid}"));
        ensure!(
            is_init || !self.constants.contains(&tid.0),
            invalid!("only the init chain may write the constant {tid}")
        );
        ensure!(
            !self.inputs.contains(&tid.0),
            invalid!("rebinding the input {tid} lets Metal write into the host's memory")
        );
        Ok(())
    }

    pub(crate) fn check_update(&self, node: &OpNode) -> Result<()> {
        ensure!(
            node.updated().is_none_or(|dst| !self.constants.contains(&dst.0)),
            invalid!("the runtime cannot update a constant; it needs IdCopy first")
        );
        Ok(())
    }
}

/// The name of each tensor slot that has one. The last entry wins, as in the runtime.
pub(crate) fn tensor_names(graph: &MLXGraph) -> HashMap<u32, &str> {
    let named = graph.named_slots.iter().filter(|n| n.slot.slot_type == SlotType::TensorSlot);
    named.map(|named| (named.slot.idx, named.name.as_str())).collect()
}

/// The name and type of each of a delegate's inputs and then outputs, if it is a tensor and has both.
pub(crate) fn described_ports(graph: &MLXGraph) -> Vec<Option<(&str, &TensorMeta)>> {
    let names = tensor_names(graph);
    let describe = |slot: &SlotVariant| {
        (slot.slot_type == SlotType::TensorSlot).then_some(())?;
        Some((*names.get(&slot.idx)?, graph.tensor_meta.get(slot.idx as usize)?))
    };
    graph.input_map.iter().chain(&graph.output_map).map(describe).collect()
}
