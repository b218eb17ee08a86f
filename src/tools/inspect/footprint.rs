//! The memory that a file's methods hold between calls, once all are loaded.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::summary::{Delegate, Method, Summary};
use super::text::{list, row};
use crate::DType;
use crate::base::text::{bytes, plain};
use crate::wire::{MLXGraph, ShapeDim, SlotType};

/// Each pair is of the start, and of when every cache has grown to its end.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Footprint {
    pub state_bytes: [u64; 2],
    /// Weights, state and what the host reserves.
    pub memory_bytes: [u64; 2],
}

impl Footprint {
    pub fn of(weights: u64, methods: &[Method], delegates: &[Delegate]) -> Self {
        let sum =
            |each: &dyn Fn(&Method) -> u64| methods.iter().map(each).fold(0, u64::saturating_add);
        let sizes: [fn(&ShapeDim) -> i32; 2] =
            [|dim| dim.value, |dim| dim.value.max(dim.max_value)];
        let state_bytes = sizes.map(|size| {
            sum(&|method| {
                let graphs = method.delegates.iter().flat_map(|&index| &delegates[index].mlx);
                graphs.map(|mlx| state_bytes(&mlx.graph, size)).fold(0, u64::saturating_add)
            })
        });
        let fixed = weights.saturating_add(sum(&|method| method.planned_bytes));
        Self { state_bytes, memory_bytes: state_bytes.map(|state| state.saturating_add(fixed)) }
    }
}

fn state_bytes(graph: &MLXGraph, size: fn(&ShapeDim) -> i32) -> u64 {
    let slots =
        graph.mutable_buffer_map.iter().filter(|slot| slot.slot_type == SlotType::TensorSlot);
    let each = slots.filter_map(|slot| {
        let meta = graph.tensor_meta.get(slot.idx as usize)?;
        let element = DType::from_code(meta.scalar_type).ok()?.size() as u64;
        Some(
            meta.shape
                .iter()
                .fold(element, |bytes, dim| bytes.saturating_mul(size(dim).max(0) as u64)),
        )
    });
    each.fold(0, u64::saturating_add)
}

impl Display for Footprint {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let range = |pair: [u64; 2]| {
            let [start, full] =
                pair.map(|bytes| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)));
            if start == full {
                start
            } else {
                format!("{start} at the start, {full} at a full context")
            }
        };
        row(f, "state", range(self.state_bytes))?;
        row(f, "memory", range(self.memory_bytes) + ", and a call's activations")
    }
}

/// The few lines that say what a file costs an app.
pub(super) struct Costs<'a>(pub &'a Summary);

impl Display for Costs<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Summary { file_bytes, external_weights, methods, footprint, .. } = self.0;
        let external = external_weights
            .iter()
            .map(|weights| format!(", and {} in the .ptd", bytes(weights.bytes)));
        row(f, "file", bytes(*file_bytes) + &external.collect::<String>())?;
        let computing =
            methods.iter().filter(|it| !it.inputs.is_empty() || !it.delegates.is_empty());
        list(f, "methods", computing.map(|method| plain(&method.name).to_string()))?;
        footprint.fmt(f)
    }
}
