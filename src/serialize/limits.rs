//! Refuses at compile time what the runtime would refuse, or misread, on the device.

use super::{Method, Port};
use crate::error::{Within, ensure, internal, over_limit};
use crate::wire::delegate::{SlotType, SlotVariant, TensorMeta};
use crate::{DType, Result};

/// The runtime's cap on the tables of a FlatBuffer, on tensor slots and on integer slots.
const MAX_COUNT: u64 = 1_000_000;
const MAX_RANK: usize = 16;
const MAX_STATE_BYTES: u64 = 4 << 30;

pub(super) fn check_count(count: u64, what: &str) -> Result<()> {
    ensure!(
        count <= MAX_COUNT,
        over_limit!("the program needs {count} {what}; the runtime accepts {MAX_COUNT}")
    );
    Ok(())
}

pub(super) fn check_rank(rank: usize) -> Result<()> {
    ensure!(
        rank <= MAX_RANK,
        over_limit!("a tensor has {rank} dimensions; the runtime accepts {MAX_RANK}")
    );
    Ok(())
}

/// Checks a method whose `named_slots` are filled.
pub(super) fn check_method(method: &Method) -> Result<()> {
    let graph = &method.graph;
    let tensors = [
        graph.num_constant_tensors,
        graph.num_input_tensors,
        graph.num_output_tensors,
        graph.num_mutable_buffer_tensors,
        graph.num_temp_tensors,
    ];
    check_count(tensors.into_iter().map(u64::from).sum(), "tensor slots")?;
    check_count(graph.num_values.into(), "integer slots")?;
    check_count(graph.table_count() as u64, "FlatBuffer tables")?;
    graph.tensor_meta.iter().try_for_each(|meta| check_rank(meta.shape.len()))?;
    check_ports(&method.inputs, &graph.input_map).within(|| "inputs")?;
    check_ports(&method.outputs, &graph.output_map).within(|| "outputs")?;

    ensure!(
        method.constants.len() == graph.num_constant_tensors as usize,
        internal!(
            "{} weights for {} constants",
            method.constants.len(),
            graph.num_constant_tensors
        )
    );
    for (tid, (name, weight)) in method.constants.iter().enumerate() {
        ensure!(
            weight.shape().iter().all(|&dim| i32::try_from(dim).is_ok()),
            over_limit!("constant {name:?} of shape {:?} has a size past int32", weight.shape())
        );
        // The runtime does not compare the two, and would read out of bounds.
        ensure!(
            graph.tensor_meta.get(tid).and_then(byte_len) == Some(weight.byte_len() as u64),
            internal!("the metadata of constant {name:?} does not match its data")
        );
    }
    for slot in &graph.mutable_buffer_map {
        let meta = graph.tensor_meta.get(slot.idx as usize);
        let meta = meta.ok_or_else(|| internal!("state t{} has no metadata", slot.idx))?;
        ensure!(
            byte_len(meta).is_some_and(|len| (1..=MAX_STATE_BYTES).contains(&len)),
            over_limit!(
                "a mutable buffer has shape {:?}; the runtime accepts 1 byte to 4 GiB",
                meta.shape.iter().map(|dim| dim.value).collect::<Vec<_>>()
            )
        );
    }
    Ok(())
}

fn check_ports(ports: &[Port], slots: &[SlotVariant]) -> Result<()> {
    let kinds = ports.iter().filter_map(|port| match port {
        Port::Tensor { .. } => Some(SlotType::TensorSlot),
        Port::Int => Some(SlotType::IntValueSlot),
        Port::Fixed(_) => None,
    });
    ensure!(
        kinds.eq(slots.iter().map(|slot| slot.slot_type)),
        internal!("the signature does not match the graph")
    );
    Ok(())
}

/// The size of a tensor with a static shape.
fn byte_len(meta: &TensorMeta) -> Option<u64> {
    let size = DType::from_code(meta.scalar_type).ok()?.size() as u64;
    meta.shape.iter().try_fold(size, |size, dim| size.checked_mul(dim.value.try_into().ok()?))
}
