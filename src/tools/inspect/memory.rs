//! Estimates the memory that a call's activations take, by walking its chains with types alone.
//!
//! A result takes memory from its node to the last read of it or of a view of it, and to the end
//! of the call if a slot still holds it then. Weights, inputs and states take none.

use std::collections::HashMap;

use super::visits::Visits;
use crate::DType;
use crate::base::size::Size;
use crate::ir::kinds::is_view;
use crate::ir::{Def, Program, Tensor, Type, check_complexity, peak_of};
use crate::serialize::check_message;
use crate::serialize::result_types::{axis_of, result_types};
use crate::wire::{IntOrVid, MLXGraph, OpNode, ScanNode, SlotType, TensorMeta, Tid, Vid};

const MAX_RANK: usize = 64;
/// The bound of an integer that comes from data. A size that can come near it is unknown.
const ANY_INTEGER: i64 = i32::MAX as i64;

/// `None` if a size depends on data without a bound, or a node's result cannot be inferred.
pub(super) fn peak_bytes(graph: &MLXGraph) -> Option<u64> {
    let mut walk = Walk {
        graph,
        visits: Visits::new(graph),
        program: Program::default(),
        tensors: HashMap::new(),
        integers: HashMap::new(),
        buffers: Vec::new(),
        now: 0,
    };
    for (slot, meta) in (0..).zip(&graph.tensor_meta) {
        if let Some(ty) = largest_type(meta) {
            walk.bind(Tid(slot), ty, None);
        }
    }
    for input in graph.input_map.iter().filter(|slot| slot.slot_type != SlotType::TensorSlot) {
        let size = walk.any_integer();
        walk.integers.insert(Vid(input.idx), size);
    }
    if graph.init_chain_idx >= 0 {
        walk.chain(graph.init_chain_idx.into(), 0)?;
        walk.buffers.clear();
        walk.tensors.values_mut().for_each(|held| held.buffer = None);
    }
    walk.chain(graph.main_chain_idx.into(), 0)?;
    Some(walk.peak())
}

fn largest_type(meta: &TensorMeta) -> Option<Type> {
    (meta.shape.len() <= MAX_RANK).then_some(())?;
    let sizes = meta.shape.iter().map(|dim| if dim.value < 0 { dim.max_value } else { dim.value });
    let shape = sizes.map(|size| (size >= 0).then(|| Size::from(size))).collect::<Option<_>>()?;
    Some(Type { dtype: DType::from_code(meta.scalar_type).ok()?, shape })
}

fn largest_bytes(ty: &Type) -> Option<u64> {
    ty.shape.iter().try_fold(ty.dtype.size() as u64, |bytes, size| {
        let bound = size.upper_bound();
        (size.fixed().is_some() || bound < ANY_INTEGER >> 8).then_some(())?;
        bytes.checked_mul(bound.try_into().ok()?)
    })
}

struct Walk<'a> {
    graph: &'a MLXGraph,
    visits: Visits<'a>,
    /// Holds the types and sizes, for inference.
    program: Program,
    tensors: HashMap<Tid, Held>,
    integers: HashMap<Vid, Size>,
    buffers: Vec<Buffer>,
    now: usize,
}

/// What a slot holds.
#[derive(Clone, Copy)]
struct Held {
    value: Tensor,
    buffer: Option<usize>,
}

struct Buffer {
    bytes: u64,
    start: usize,
    end: usize,
}

impl Walk<'_> {
    fn bind(&mut self, slot: Tid, ty: Type, buffer: Option<usize>) {
        let value = self.program.add_value(ty, Def::Region);
        self.tensors.insert(slot, Held { value, buffer });
    }

    fn allocate(&mut self, slot: Tid, ty: Type) -> Option<()> {
        self.buffers.push(Buffer { bytes: largest_bytes(&ty)?, start: self.now, end: self.now });
        self.bind(slot, ty, Some(self.buffers.len() - 1));
        Some(())
    }

    fn read(&mut self, slot: Tid) -> Option<Held> {
        let held = *self.tensors.get(&slot)?;
        held.buffer.into_iter().for_each(|buffer| self.buffers[buffer].end = self.now);
        Some(held)
    }

    fn ty(&self, slot: Tid) -> Option<&Type> {
        Some(self.program.ty(self.tensors.get(&slot)?.value))
    }

    fn any_integer(&mut self) -> Size {
        self.program.new_symbol(0, ANY_INTEGER).into()
    }

    fn integer(&self, operand: IntOrVid) -> Option<Size> {
        match operand {
            IntOrVid::Literal(value) => Some(value.into()),
            IntOrVid::Vid(slot) => self.integers.get(&slot).cloned(),
        }
    }

    fn chain(&mut self, index: i64, depth: usize) -> Option<()> {
        for instruction in self.visits.enter(index, depth)? {
            self.now += 1;
            match &instruction.op {
                OpNode::Noop(_) => {}
                OpNode::If(n) if check_message(self.graph, n).is_some() => {
                    self.chain(n.then_chain_idx.into(), depth + 1)?;
                }
                OpNode::If(n) => {
                    let is_taken = self.integer(n.cond)?.fixed()? != 0;
                    let branch = if is_taken { n.then_chain_idx } else { n.else_chain_idx };
                    self.chain(branch.into(), depth + 1)?;
                }
                OpNode::Scan(scan) => self.scan(scan, depth)?,
                node => match node.vid_output() {
                    Some(slot) => {
                        let size = self.computed_integer(node)?;
                        check_complexity(&size).ok()?;
                        self.integers.insert(slot, size);
                    }
                    None => self.node(node)?,
                },
            }
        }
        Some(())
    }

    fn computed_integer(&mut self, node: &OpNode) -> Option<Size> {
        let int = |operand| self.integer(operand);
        let divisor = |operand| int(operand).filter(|size| *size != 0);
        Some(match node {
            OpNode::AddInt(n) => int(n.a)? + int(n.b)?,
            OpNode::SubtractInt(n) => int(n.a)? - int(n.b)?,
            OpNode::MultiplyInt(n) => int(n.a)? * int(n.b)?,
            OpNode::FloorDivideInt(n) => int(n.a)?.floor_div(divisor(n.b)?),
            OpNode::ModInt(n) => int(n.a)?.modulo(divisor(n.b)?),
            OpNode::SymSize(n) => {
                let shape = &self.ty(n.a)?.shape;
                shape[axis_of(n.dim, shape.len())?].clone()
            }
            _ => self.any_integer(),
        })
    }

    fn node(&mut self, node: &OpNode) -> Option<()> {
        let (mut typed, mut operands, mut is_known) = (node.clone(), Vec::new(), true);
        typed.for_each_input_mut(&mut |slot| match self.read(*slot) {
            Some(held) => {
                *slot = held.value;
                operands.push(held);
            }
            None => is_known = false,
        });
        typed.for_each_vid_input_mut(&mut |slot| match self.integers.get(slot) {
            Some(size) => *slot = self.program.intern(size.clone()),
            None => is_known = false,
        });
        is_known.then_some(())?;
        let types = result_types(&self.program, typed)?;
        let is_in_place = match node {
            OpNode::SliceUpdate(n) => n.dst == n.out,
            OpNode::IndexCopy(n) => n.dst == n.out,
            _ => false,
        };
        let mut slots = Vec::new();
        node.for_each_output(&mut |slot| slots.push(slot));
        for (slot, ty) in slots.into_iter().zip(types) {
            let is_simple = ty.shape.iter().all(|size| check_complexity(size).is_ok());
            (is_simple && ty.shape.len() <= MAX_RANK).then_some(())?;
            match is_view(node) || is_in_place {
                true => self.bind(slot, ty, operands.first()?.buffer),
                false => self.allocate(slot, ty)?,
            }
        }
        Some(())
    }

    /// One step stands for all, and the outputs' steps take as much again as their stacks.
    fn scan(&mut self, scan: &ScanNode, depth: usize) -> Option<()> {
        let mut steps = None;
        for (&original, &sliced) in scan.originals.iter().zip(&scan.sliced) {
            let mut ty = self.ty(original)?.clone();
            steps = Some(ty.shape.remove(axis_of(scan.scan_axis, ty.shape.len())?));
            let buffer = self.read(original)?.buffer;
            self.bind(sliced, ty, buffer);
        }
        self.chain(scan.body_chain_idx.into(), depth + 1)?;
        self.now += 1;
        for &output in &scan.outputs {
            let mut ty = self.ty(output)?.clone();
            let axis = axis_of(scan.scan_axis, ty.shape.len() + 1)?;
            ty.shape.insert(axis, steps.clone()?);
            self.allocate(output, ty.clone())?;
            self.allocate(output, ty)?;
        }
        Some(())
    }

    fn peak(mut self) -> u64 {
        for buffer in self.tensors.values().filter_map(|held| held.buffer) {
            self.buffers[buffer].end = self.now;
        }
        let lives = self.buffers.iter().map(|buffer| (buffer.start, buffer.end + 1, buffer.bytes));
        peak_of(lives, self.now + 1)
    }
}
