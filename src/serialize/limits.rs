//! The runtime's limits, and the refusal at compile time of what it would refuse or misread.

use std::fmt::Display;

use super::{Method, Port, Ranges};
use crate::base::error::{Within, ensure, internal, invalid, over_limit};
use crate::ir::MAX_ALLOCATION;
use crate::wire::delegate::{ShapeDim, SlotType, SlotVariant, TensorMeta};
use crate::{DType, Result};

/// The runtime's cap on the tables of a FlatBuffer, on tensor slots and on integer slots.
const MAX_COUNT: u64 = 1_000_000;
const MAX_RANK: usize = 16;
/// The runtime has no such guard, and overflows its stack on a chain that runs itself.
pub(crate) const MAX_NESTING: usize = 64;

pub(crate) fn check_count(count: u64, what: &str) -> Result<()> {
    ensure!(
        count <= MAX_COUNT,
        over_limit!("the program needs {count} {what}; the runtime accepts {MAX_COUNT}")
    );
    Ok(())
}

pub(crate) fn check_rank(rank: usize) -> Result<()> {
    ensure!(
        rank <= MAX_RANK,
        over_limit!("a tensor has {rank} dimensions; the runtime accepts {MAX_RANK}")
    );
    Ok(())
}

/// `depth` counts the chains that are running around one.
pub(crate) fn check_nesting(depth: usize) -> Result<()> {
    ensure!(depth < MAX_NESTING, over_limit!("chains nest more than {MAX_NESTING} deep"));
    Ok(())
}

pub(crate) fn check_allocation(len: u64, what: impl Display) -> Result<()> {
    ensure!(
        (1..=MAX_ALLOCATION).contains(&len),
        over_limit!("{what} takes {len} bytes; the runtime accepts 1 byte to 4 GiB")
    );
    Ok(())
}

pub(crate) fn check_state(meta: &TensorMeta) -> Result<()> {
    let shape: Vec<_> = meta.shape.iter().map(|dim| dim.value).collect();
    check_allocation(byte_len(meta)?, format_args!("a mutable buffer of shape {shape:?}"))
}

/// Checks a method whose `named_slots` are filled.
pub(super) fn check_method(method: &Method) -> Result<()> {
    let graph = &method.graph;
    Ranges::of(graph)?;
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
            graph.tensor_meta.get(tid).and_then(|meta| byte_len(meta).ok())
                == Some(weight.byte_len() as u64),
            internal!("the metadata of constant {name:?} does not match its data")
        );
    }
    for slot in &graph.mutable_buffer_map {
        let meta = graph.tensor_meta.get(slot.idx as usize);
        check_state(meta.ok_or_else(|| internal!("state t{} has no metadata", slot.idx))?)?;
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

/// The size of a constant or a state. It saturates.
pub(crate) fn byte_len(meta: &TensorMeta) -> Result<u64> {
    let size = DType::from_code(meta.scalar_type)?.size() as u64;
    let times = |len: u64, dim: &ShapeDim| Some(len.saturating_mul(dim.value.try_into().ok()?));
    meta.shape.iter().try_fold(size, times).ok_or_else(|| invalid!("its shape is not static"))
}
