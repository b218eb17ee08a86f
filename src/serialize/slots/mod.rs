//! Turns a program's values into slots, and its regions into chains.

mod allocate;
mod checks;
mod copies;
mod scalars;
mod threads;

use self::allocate::Slots;
use self::scalars::Scalars;
use super::{Method, Port};
use crate::base::error::{Within, ensure, internal, over_limit, try_map, unsupported};
use crate::base::size::Size;
use crate::ir::{Block, Def, Input, Inst, Output, Program, Scan, Tensor, Type, node};
use crate::wire::{
    IfNode, Instruction, InstructionChain, MLXGraph, NamedSlot, OpNode, ScanNode, ShapeDim,
    SlotType, SlotVariant, TensorMeta, Tid,
};
use crate::{Result, Target};

/// Lays a program out as a method of one delegate.
pub(crate) fn lay_out(name: &str, mut program: Program, target: Target) -> Result<Method> {
    program.remove_dead_code();
    copies::insert(&mut program)?;
    program.verify(target)?;
    let slots = Slots::allocate(&program);
    let mut emitter = Emitter {
        program: &program,
        slots: &slots,
        scalars: Scalars::default(),
        chains: Vec::with_capacity(1),
        check_chains: checks::Chains::default(),
        target,
    };

    // Lists have just the room that they need, since a method can have thousands of delegates.
    let mut inputs = Vec::with_capacity(program.inputs.len());
    let mut input_map = Vec::with_capacity(program.inputs.len());
    let mut named_slots = Vec::with_capacity(program.boundary.input_names.len());
    for input in &program.inputs {
        inputs.push(match input {
            Input::Tensor(tensor) => {
                let slot = || tensor_slot(slots.of(*tensor));
                let name = program.boundary.input_names.get(tensor).map(|name| name.to_string());
                named_slots.extend(name.map(|name| NamedSlot { name, slot: slot() }));
                input_map.push(slot());
                port(program.ty(*tensor)).within(|| format!("input {}", inputs.len()))?
            }
            Input::Fixed(literal) => Port::Fixed(literal.clone()),
        });
    }

    let mut main = Vec::with_capacity(program.body.len() + program.states.len());
    emitter.insts(&program.body, &mut main)?;
    for state in &program.states {
        emitter.copy(state.after, state.before, &mut main);
    }

    let mut outputs = Vec::with_capacity(program.outputs.len());
    let mut output_map = Vec::with_capacity(program.outputs.len());
    for output in &program.outputs {
        outputs.push(match output {
            Output::Tensor(tensor) => {
                output_map.push(tensor_slot(slots.of(*tensor)));
                port(program.ty(*tensor)).within(|| format!("output {}", outputs.len()))?
            }
            Output::Int(size) => {
                let idx = emitter.scalars.in_slot(size, &mut main)?.0;
                output_map.push(SlotVariant { idx, slot_type: SlotType::IntValueSlot });
                Port::Int
            }
            Output::Fixed(literal) => Port::Fixed(literal.clone()),
        });
    }

    let names = program.boundary.output_names.iter().zip(&output_map);
    named_slots
        .extend(names.map(|(name, slot)| NamedSlot { name: name.to_string(), slot: slot.clone() }));

    let main_chain_idx = emitter.add_chain(main);
    let buffers = program.states.iter().map(|state| tensor_slot(slots.of(state.before)));
    let graph = MLXGraph {
        version: Some("1".into()),
        num_constant_tensors: slots.constant_count,
        num_input_tensors: slots.input_count,
        num_output_tensors: slots.output_count,
        num_mutable_buffer_tensors: program.states.len() as u32,
        num_temp_tensors: slots.temporary_count + emitter.check_chains.temporary_count(),
        num_values: emitter.scalars.count(),
        instruction_chains: emitter.chains,
        main_chain_idx,
        input_map,
        output_map,
        named_slots,
        mutable_buffer_map: buffers.collect(),
        tensor_meta: try_map(&slots.owners, |&x| {
            meta(program.ty(x), matches!(program.def(x), Def::State))
        })?,
        ..MLXGraph::default()
    };
    let constants = try_map(&slots.owners[..slots.constant_count as usize], |&x| {
        let constant = program.constant(x).ok_or_else(|| internal!("{x} is not a constant"))?;
        Ok((constant.name.to_string(), constant.data.clone()))
    })?;
    Ok(Method { name: name.into(), inputs, outputs, graph, constants })
}

fn tensor_slot(slot: Tid) -> SlotVariant {
    SlotVariant { idx: slot.0, slot_type: SlotType::TensorSlot }
}

fn port(ty: &Type) -> Result<Port> {
    ensure!(!ty.is_empty(), unsupported!("the runtime cannot pass {ty}, which has no element"));
    tensor_port(ty)
}

/// Whether a call can return a value of this type, provided that it has elements.
pub(crate) fn can_be_output(ty: &Type) -> bool {
    let is_sized = !ty.is_empty() && upper_bound(&crate::base::size::product(&ty.shape)).is_ok();
    is_sized && ty.dtype.code().is_ok() && super::limits::check_rank(ty.shape.len()).is_ok()
}

pub(crate) fn tensor_port(ty: &Type) -> Result<Port> {
    Ok(Port::Tensor {
        dtype: ty.dtype,
        sizes: try_map(&ty.shape, |size| upper_bound(size).map(i64::from))?,
        dynamic: ty.shape.iter().any(|size| size.fixed().is_none()),
    })
}

fn upper_bound(size: &Size) -> Result<i32> {
    let bound = size.upper_bound().max(0);
    i32::try_from(bound)
        .map_err(|_| over_limit!("a size can reach {bound}, past the runtime's 32-bit integers"))
}

/// A state whose shape varies starts at its smallest.
fn meta(ty: &Type, is_state: bool) -> Result<TensorMeta> {
    let dim = |size: &Size| {
        let max_value = upper_bound(size)?;
        Ok(match size.fixed() {
            Some(_) => ShapeDim { value: max_value, ..ShapeDim::default() },
            None => {
                let min_value = size.bounds().0.clamp(0, max_value.into()) as i32;
                ShapeDim { value: if is_state { min_value } else { -1 }, min_value, max_value }
            }
        })
    };
    let shape = try_map(&ty.shape, dim)?;
    Ok(TensorMeta { shape, scalar_type: ty.dtype.code()?, ..TensorMeta::default() })
}

struct Emitter<'a> {
    program: &'a Program,
    slots: &'a Slots,
    scalars: Scalars,
    chains: Vec<InstructionChain>,
    check_chains: checks::Chains,
    target: Target,
}

impl Emitter<'_> {
    fn add_chain(&mut self, nodes: Vec<OpNode>) -> u32 {
        let instructions = nodes.into_iter().map(|op| Instruction { op }).collect();
        self.chains.push(InstructionChain { instructions });
        self.chains.len() as u32 - 1
    }

    fn copy(&self, from: Tensor, to: Tensor, chain: &mut Vec<OpNode>) {
        let (x, out) = (self.slots.of(from), self.slots.of(to));
        if x != out {
            chain.push(crate::wire::IdCopyNode { x, out }.into());
        }
    }

    fn insts(&mut self, insts: &[Inst], chain: &mut Vec<OpNode>) -> Result<()> {
        for run in insts.chunk_by(|a, b| checks::is_in_run(a) && checks::is_in_run(b)) {
            run.iter().try_for_each(|inst| self.inst(inst, chain))?;
            self.checks(run, chain)?;
        }
        Ok(())
    }

    /// Leaves checks to [`Emitter::checks`].
    fn inst(&mut self, inst: &Inst, chain: &mut Vec<OpNode>) -> Result<()> {
        let node = match inst {
            // Each read makes the host wait, so a tensor is read once.
            Inst::Node(node) if let OpNode::ItemInt(read) = &**node => {
                let size = self.program.size(read.out);
                let Some(out) = self.scalars.define_as_read(read.x, size)? else { return Ok(()) };
                node!(ItemIntNode { x: self.slots.of(read.x), out })
            }
            Inst::Node(node) => self.node(OpNode::clone(node), chain)?,
            Inst::Check(..) => return Ok(()),
            Inst::If(choice) => IfNode {
                cond: self.scalars.operand(&choice.condition, chain)?,
                then_chain_idx: self.block(&choice.branches[0], &choice.results)?,
                else_chain_idx: self.block(&choice.branches[1], &choice.results)?,
            }
            .into(),
            Inst::Scan(scan) => self.scan(scan, chain)?,
            Inst::Kernel(kernel) => return Err(internal!("{} is in a delegate", kernel.name)),
        };
        chain.push(node);
        Ok(())
    }

    fn node(&mut self, mut node: OpNode, chain: &mut Vec<OpNode>) -> Result<OpNode> {
        node.for_each_input_mut(&mut |input| *input = self.slots.of(*input));
        node.for_each_output_mut(&mut |output| *output = self.slots.of(*output));
        let mut failure = None;
        node.for_each_vid_input_mut(&mut |vid| match self
            .scalars
            .in_slot(self.program.size(*vid), chain)
        {
            Ok(slot) => *vid = slot,
            Err(error) => failure = Some(error),
        });
        if let Some(out) = node.vid_output_mut() {
            *out = self.scalars.define(self.program.size(*out))?;
        }
        failure.map_or(Ok(node), Err)
    }

    /// A chain that runs the block and leaves its results in the slots of `destinations`.
    fn block(&mut self, block: &Block, destinations: &[Tensor]) -> Result<u32> {
        ensure!(block.results.len() == destinations.len(), internal!("a block lacks results"));
        let (mut chain, scope) = (Vec::new(), self.scalars.enter());
        self.insts(&block.insts, &mut chain)?;
        for (&result, &destination) in block.results.iter().zip(destinations) {
            self.copy(result, destination, &mut chain);
        }
        self.scalars.leave(scope);
        Ok(self.add_chain(chain))
    }

    /// A carried value's parameter and result share one slot.
    fn scan(&mut self, scan: &Scan, chain: &mut Vec<OpNode>) -> Result<OpNode> {
        for (&initial, &result) in scan.initial.iter().zip(&scan.results) {
            self.copy(initial, result, chain);
        }
        let body_chain_idx = self.block(&scan.body, &scan.results)? as i32;
        let slots = |values: &[Tensor]| values.iter().map(|&value| self.slots.of(value)).collect();
        let carried = scan.initial.len();
        Ok(ScanNode {
            originals: slots(&scan.sequences),
            sliced: slots(&scan.params[carried..]),
            outputs: slots(&scan.results[carried..]),
            carry: slots(&scan.results[..carried]),
            body_chain_idx,
            scan_axis: scan.axis as i32,
        }
        .into())
    }
}
