//! Finds the oldest release that runs a delegate rightly on Metal.
//!
//! A release must know every node, and its MLX must not have a bug that a node could meet. Where
//! the shapes that decide this cannot be followed, the bug counts as met.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Formatter};

use super::result_types::result_types;
use crate::base::size::{Shape, Size};
use crate::base::target::MlxBug;
use crate::ir::kinds::is_view;
use crate::ir::{Def, Program, Tensor, Type};
use crate::wire::{IntOrVid, MLXGraph, OpNode, TensorMeta, Tid, VidOrTid};
use crate::{DType, Target};

const MAX_RANK: usize = 64;

/// An instruction that the oldest release cannot run.
pub(crate) struct Need<'a> {
    pub chain: usize,
    pub index: usize,
    pub node: &'a OpNode,
    pub release: Target,
    bug: Option<MlxBug>,
}

impl Display for Need<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "it needs ExecuTorch {}", self.release)?;
        let Some(bug) = self.bug else { return Ok(()) };
        let case = match bug {
            MlxBug::BatchedRope => "a batch of single tokens",
            MlxBug::NarrowProduct => "fewer than 8 outputs",
            MlxBug::ReversedView => "a reversed view",
            MlxBug::SortedGather => "sorted indices",
            MlxBug::NegativeZero => "-0.0",
        };
        write!(f, ", as an older MLX can be wrong for {case}")
    }
}

pub(crate) fn oldest_release(graph: &MLXGraph) -> Target {
    needs(graph).iter().map(|need| need.release).fold(Target::V1_3, Target::max)
}

pub(crate) fn needs(graph: &MLXGraph) -> Vec<Need<'_>> {
    let chains = graph.instruction_chains.iter().map(|chain| &chain.instructions);
    let reads_types = chains.clone().flatten().any(|each| depends_on_types(&each.op));
    let (mut needs, mut slots) = (Vec::new(), Slots::new(graph));
    for (chain, instructions) in chains.enumerate() {
        slots.forget();
        for (index, node) in instructions.iter().map(|each| &each.op).enumerate() {
            let known_since = node.oldest_release();
            let bug = slots.bug(node).filter(|bug| bug.fixed_in() > known_since);
            let release = bug.map_or(known_since, MlxBug::fixed_in);
            if release > Target::V1_3 {
                needs.push(Need { chain, index, node, release, bug });
            }
            slots.follow_reversal(node);
            if reads_types {
                slots.follow_types(node);
            }
        }
    }
    needs
}

fn depends_on_types(node: &OpNode) -> bool {
    match node {
        OpNode::Rope(_) | OpNode::Any(_) | OpNode::All(_) => true,
        OpNode::QuantizedMatmul(n) => n.biases.is_none(),
        OpNode::GatherQmm(n) => n.biases.is_none(),
        _ => false,
    }
}

/// What is known of the slots at a point of a chain.
struct Slots<'a> {
    /// Of the constants, inputs, outputs and states.
    metas: &'a [TensorMeta],
    /// Holds the types, for inference. A dynamic size is a symbol that equals no other.
    program: Program,
    /// The slots that this chain has written, with their types where those are known.
    written: HashMap<Tid, Option<Tensor>>,
    reversed: HashSet<Tid>,
}

impl<'a> Slots<'a> {
    fn new(graph: &'a MLXGraph) -> Self {
        let (program, written, reversed) = Default::default();
        Self { metas: &graph.tensor_meta, program, written, reversed }
    }

    fn forget(&mut self) {
        self.written = HashMap::new();
    }

    fn bug(&mut self, node: &OpNode) -> Option<MlxBug> {
        use OpNode::*;
        let is_reversed = |slots: &Self| node.inputs().iter().any(|x| slots.reversed.contains(x));
        let (bug, is_met) = match node {
            Rope(n) => (MlxBug::BatchedRope, !self.is_safe_to_rotate(n.x, &n.offset)),
            GatherMm(n) => (MlxBug::SortedGather, n.sorted_indices),
            GatherQmm(n) if n.sorted_indices => (MlxBug::SortedGather, true),
            GatherQmm(n) if n.biases.is_none() => (MlxBug::NarrowProduct, self.is_narrow(n.w)),
            QuantizedMatmul(n) if n.biases.is_none() => {
                (MlxBug::NarrowProduct, self.is_narrow(n.w))
            }
            Any(n) if self.is_float(n.x) => (MlxBug::NegativeZero, true),
            All(n) if self.is_float(n.x) => (MlxBug::NegativeZero, true),
            Sort(_) | Argsort(_) | Partition(_) | ArgPartition(_) | Median(_) | Sum(_)
            | Prod(_) | Mean(_) | Var(_) | Std(_) | Max(_) | Min(_) | Any(_) | All(_)
            | LogSumExp(_) => (MlxBug::ReversedView, is_reversed(self)),
            _ => return None,
        };
        is_met.then_some(bug)
    }

    fn is_safe_to_rotate(&mut self, x: Tid, offset: &VidOrTid) -> bool {
        let has_offsets = matches!(*offset, VidOrTid::Tid(offset)
            if self.shape(offset).iter().any(|size| size.known_ge(2)));
        let [batch, .., length, _] = &*self.shape(x) else { return has_offsets };
        has_offsets || *batch == 1 || length.known_ge(2)
    }

    fn is_narrow(&mut self, codes: Tid) -> bool {
        !matches!(&*self.shape(codes), [.., outputs, _] if outputs.known_ge(MlxBug::LEAST_OUTPUTS))
    }

    fn is_float(&mut self, slot: Tid) -> bool {
        self.value(slot).is_some_and(|x| self.program.ty(x).dtype.is_float())
    }

    /// No axes, if it is not known.
    fn shape(&mut self, slot: Tid) -> Shape {
        self.value(slot).map_or_else(Shape::new, |x| self.program.ty(x).shape.clone())
    }

    fn value(&mut self, slot: Tid) -> Option<Tensor> {
        if let Some(&value) = self.written.get(&slot) {
            return value;
        }
        let meta = self.metas.get(slot.0 as usize).filter(|meta| meta.shape.len() <= MAX_RANK)?;
        let sizes = meta.shape.iter().map(|dim| match dim.value {
            0.. => dim.value.into(),
            _ => self.any_size(),
        });
        let shape: Shape = sizes.collect();
        let ty = Type::new(DType::from_code(meta.scalar_type).ok()?, shape);
        Some(self.program.add_value(ty, Def::Region))
    }

    fn any_size(&mut self) -> Size {
        self.program.new_symbol(0, i32::MAX.into()).into()
    }

    fn follow_reversal(&mut self, node: &OpNode) {
        let mut is_reversed = matches!(node, OpNode::Slice(n) if n.step < 0);
        if !is_reversed && self.reversed.is_empty() {
            return;
        }
        node.for_each_input(&mut |x| is_reversed |= is_view(node) && self.reversed.contains(&x));
        node.for_each_output(&mut |out| {
            _ = if is_reversed { self.reversed.insert(out) } else { self.reversed.remove(&out) };
        });
    }

    fn follow_types(&mut self, node: &OpNode) {
        if matches!(node, OpNode::If(_) | OpNode::Scan(_)) {
            return self.forget();
        }
        if node.output_count() == 0 {
            return;
        }
        let mut types = self.infer(node).unwrap_or_default().into_iter();
        node.for_each_output(&mut |out| {
            let ty = types.next().filter(|ty| ty.shape.len() <= MAX_RANK);
            self.written.insert(out, ty.map(|ty| self.program.add_value(ty, Def::Region)));
        });
    }

    fn infer(&mut self, node: &OpNode) -> Option<Vec<Type>> {
        // A reshape states its sizes, whatever is known of its operand.
        if let OpNode::Reshape(n) = node {
            let dtype = self.value(n.x).map_or(DType::Bool, |x| self.program.ty(x).dtype);
            let sizes = n.shape.iter().map(|size| match *size {
                IntOrVid::Literal(size @ 0..) => size.into(),
                _ => self.any_size(),
            });
            return Some(vec![Type::new(dtype, sizes.collect::<Shape>())]);
        }
        let (mut typed, mut is_known) = (node.clone(), true);
        typed.for_each_input_mut(&mut |slot| match self.value(*slot) {
            Some(value) => *slot = value,
            None => is_known = false,
        });
        is_known.then_some(())?;
        typed.for_each_vid_input_mut(&mut |slot| {
            let size = self.any_size();
            *slot = self.program.intern(size);
        });
        let mut types = result_types(&self.program, typed)?.into_vec();
        // Only fixed sizes matter, and others would grow from node to node.
        for size in types.iter_mut().flat_map(|ty| &mut ty.shape) {
            if size.fixed().is_none() {
                *size = self.any_size();
            }
        }
        Some(types)
    }
}
