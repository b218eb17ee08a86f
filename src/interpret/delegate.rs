//! One loaded delegate: its constants, its state, and the rules at the boundary of a call.

use super::chain::Runner;
use super::kernels::{create, scalar};
use super::layout::{element_count, shape_of};
use super::slots::Slots;
use super::tensor::Tensor;
use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::serialize::{Ranges, described_ports, tensor_names};
use crate::wire::{MLXGraph, SlotType, SlotVariant, TensorMeta, Tid, Vid};
use crate::{Array, DType, Result, Work};

/// What passes between a method and a delegate.
#[derive(Clone, Debug)]
pub enum Argument {
    Tensor(Tensor),
    Int(i64),
}

pub struct Delegate {
    graph: MLXGraph,
    ranges: Ranges,
    /// Between calls, the constants and the mutable buffers.
    slots: Slots,
}

fn meta(graph: &MLXGraph, tid: Tid) -> Result<&TensorMeta> {
    graph.tensor_meta.get(tid.0 as usize).ok_or_else(|| invalid!("{tid} has no type"))
}

fn static_type(meta: &TensorMeta) -> Result<(DType, Vec<usize>)> {
    let sizes: Vec<_> = meta.shape.iter().map(|dim| dim.value).collect();
    Ok((DType::from_code(meta.scalar_type)?, shape_of(&sizes)?))
}

/// Reads a tensor from the start of its stored bytes.
fn stored_tensor(dtype: DType, shape: &[usize], mut bytes: Vec<u8>) -> Result<Tensor> {
    bytes.truncate(element_count(shape)?.saturating_mul(dtype.size()));
    Tensor::from_array(&Array::new(dtype, shape, bytes)?)
}

impl Delegate {
    /// Loads the constants, zeroes the buffers and runs the init chain.
    pub fn load(graph: MLXGraph, named_data: &dyn Fn(&str) -> Result<Vec<u8>>) -> Result<Self> {
        let ranges = Ranges::of(&graph)?;
        let mut slots = Slots::default();
        let keys = tensor_names(&graph);
        for tid in ranges.constants.clone().map(Tid) {
            let key = keys.get(&tid.0).ok_or_else(|| invalid!("the constant {tid} has no name"))?;
            let place = || format!("constant {key:?}");
            let (dtype, shape) = meta(&graph, tid).and_then(static_type).within(place)?;
            slots
                .tensors
                .insert(tid, stored_tensor(dtype, &shape, named_data(key)?).within(place)?);
        }
        for slot in &graph.mutable_buffer_map {
            let tid = Tid(slot.idx);
            ensure!(
                slot.slot_type == SlotType::TensorSlot && ranges.buffers.contains(&tid.0),
                invalid!("{tid} is not among the slots of mutable buffers")
            );
            let place = || format!("buffer {tid}");
            let (dtype, shape) = meta(&graph, tid).and_then(static_type).within(place)?;
            create::check_allocation(&shape, dtype).within(place)?;
            slots.tensors.insert(tid, Tensor::filled(dtype, &shape, 0.0)?);
        }
        let mut delegate = Self { graph, ranges, slots };
        if delegate.graph.init_chain_idx >= 0 {
            delegate.run(delegate.graph.init_chain_idx.into(), true)?;
            delegate.clear();
            delegate.take_work();
        }
        Ok(delegate)
    }

    pub fn has_computed_in(&self, half: DType) -> bool {
        self.slots.halves.contains(&half)
    }

    /// Since it was last taken.
    pub fn take_work(&mut self) -> Work {
        let states =
            self.ranges.buffers.clone().filter_map(|tid| self.slots.tensors.get(&Tid(tid)));
        let state_bytes = states.map(|state| (state.len() * state.dtype.size()) as u64).sum();
        Work { state_bytes, ..std::mem::take(&mut self.slots.work) }
    }

    /// The name and type of an input, if the blob has them.
    pub fn described_input(&self, position: usize) -> Option<(&str, &TensorMeta)> {
        *described_ports(&self.graph).get(position)?
    }

    pub fn input_count(&self) -> usize {
        self.graph.input_map.len()
    }

    pub fn output_count(&self) -> usize {
        self.graph.output_map.len()
    }

    /// Runs the main chain. A failed call does not roll the state back.
    pub fn call(&mut self, inputs: &[Argument]) -> Result<Vec<Argument>> {
        let outputs = self.bind_and_run(inputs);
        self.clear();
        outputs
    }

    fn bind_and_run(&mut self, inputs: &[Argument]) -> Result<Vec<Argument>> {
        for (i, input) in inputs.iter().enumerate() {
            self.bind(i, input).within(|| format!("delegate input {i}"))?;
        }
        self.run(self.graph.main_chain_idx.into(), false)?;
        self.check_state_is_owned()?;
        self.graph.output_map.iter().map(|slot| self.output(slot)).collect()
    }

    fn bind(&mut self, position: usize, input: &Argument) -> Result<()> {
        let slot = self.graph.input_map.get(position).ok_or_else(|| invalid!("has no slot"))?;
        match (slot.slot_type, input) {
            (SlotType::TensorSlot, Argument::Tensor(tensor)) => {
                let tid = Tid(slot.idx);
                ensure!(!self.ranges.constants.contains(&tid.0), invalid!("{tid} is a constant"));
                let dtype = DType::from_code(meta(&self.graph, tid)?.scalar_type)?;
                ensure!(tensor.dtype == dtype, invalid!("is {}, not {dtype}", tensor.dtype));
                ensure!(tensor.len() > 0, invalid!("is empty, which the runtime may reject"));
                self.slots.tensors.insert(tid, tensor.contiguous());
            }
            (SlotType::IntValueSlot, &Argument::Int(value)) => {
                self.slots.values.insert(Vid(slot.idx), scalar::to_int32(value)?);
            }
            (kind, _) => return Err(invalid!("does not fit a slot of kind {kind:?}")),
        }
        Ok(())
    }

    fn output(&self, slot: &SlotVariant) -> Result<Argument> {
        match slot.slot_type {
            SlotType::TensorSlot => {
                let tensor = self.slots.tensor(Tid(slot.idx))?;
                ensure!(tensor.has_memory(), unsupported!("Metal cannot return an empty tensor"));
                Ok(Argument::Tensor(tensor.clone()))
            }
            SlotType::IntValueSlot => Ok(Argument::Int(self.slots.value(Vid(slot.idx))?.into())),
            kind => Err(unsupported!("the runtime cannot return a slot of kind {kind:?}")),
        }
    }

    /// Metal wraps inputs in place, so state that is a view of one changes with the host's memory.
    fn check_state_is_owned(&self) -> Result<()> {
        let get = |idx| self.slots.tensors.get(&Tid(idx)).map(|tensor| (Tid(idx), tensor));
        for (buffer, state) in self.ranges.buffers.clone().filter_map(get) {
            for (input, given) in self.ranges.inputs.clone().filter_map(get) {
                ensure!(
                    !state.aliases(given),
                    invalid!("the buffer {buffer} is left as a view of the input {input}")
                );
            }
        }
        Ok(())
    }

    fn run(&mut self, chain: i64, is_init: bool) -> Result<()> {
        let Self { graph, ranges, slots } = self;
        Runner { graph, ranges, slots, is_init }.run(chain, 0)
    }

    fn clear(&mut self) {
        let Ranges { constants, buffers, .. } = &self.ranges;
        self.slots.tensors.retain(|tid, _| constants.contains(&tid.0) || buffers.contains(&tid.0));
        self.slots.values.clear();
    }
}
