//! Makes states safe on a runtime that is lazy and does not copy its inputs.
//!
//! On Metal an input is the caller's own memory, and only outputs are evaluated. A state that is a
//! view of an input, or is still waiting to be computed from one, would see what the caller puts
//! there next. This must follow every pass that simplifies, which would undo what it adds.

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::Options;
use crate::base::size::Size;
use crate::ir::kinds::is_view;
use crate::ir::{Def, Inst, Output, Program, Tensor, node};
use crate::ops::Cx;
use crate::wire::{IntOrVid, OpNode};
use crate::{DType, Result};

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    anchor_states(&mut cx.program_mut())
}

pub(crate) fn anchor_states(program: &mut Program) -> Result<()> {
    // Each delegate of a program that calls kernels is anchored once it is cut out.
    if program.states.is_empty() || program.calls_kernels() {
        return Ok(());
    }
    drop_unread_states(program);
    let borrowed = may_be_input_memory(program);
    for index in 0..program.states.len() {
        let x = program.states[index].after;
        if borrowed[x.0 as usize] && !program.states[index].is_threaded {
            program.states[index].after = push(program, node!(MaximumNode { a: x, b: x }))?;
        }
    }
    let evaluated = always_evaluated(program);
    let loose = program.states.iter().filter(|state| !state.is_threaded);
    let mut pending: Vec<Tensor> = loose.map(|state| state.after).collect();
    pending.retain(|&x| is_pending(program, &evaluated, x));
    if pending.is_empty() {
        return Ok(());
    }
    let witness = witness(program, &pending)?;
    attach(program, witness)
}

fn push(program: &mut Program, node: OpNode) -> Result<Tensor> {
    Ok(program.push(node)?[0])
}

fn output_tensors(program: &Program) -> impl Iterator<Item = (usize, Tensor)> {
    program.outputs.iter().enumerate().filter_map(|(position, output)| match output {
        Output::Tensor(x) => Some((position, *x)),
        _ => None,
    })
}

/// The caller cannot see a state, so one that never reaches an output or a check has no use.
fn drop_unread_states(program: &mut Program) {
    let mut work: Vec<Tensor> = output_tensors(program).map(|(_, x)| x).collect();
    let mut makers = HashMap::default();
    for (index, inst) in program.body.iter().enumerate() {
        makers.extend(inst.results().into_iter().map(|result| (result, index)));
        if inst.has_effect() || inst.results().is_empty() {
            inst.for_each_read(&mut |x| work.push(x));
        }
    }
    let mut unread: HashMap<_, _> =
        program.states.iter().map(|state| (state.before, state.after)).collect();
    while let Some(x) = work.pop() {
        work.extend(unread.remove(&x));
        if let Some(index) = makers.remove(&x) {
            program.body[index].for_each_read(&mut |x| work.push(x));
        }
    }
    program.states.retain(|state| !unread.contains_key(&state.before));
    if !unread.is_empty() {
        // What computed their updates still reads them.
        program.remove_dead_code();
    }
}

/// For each value, whether MLX may give it the memory of an input on some call.
fn may_be_input_memory(program: &Program) -> Vec<bool> {
    let is_input = |id| matches!(program.def(crate::wire::Tid(id as u32)), Def::Input);
    let mut borrowed: Vec<bool> = (0..program.value_count()).map(is_input).collect();
    for inst in &program.body {
        let mut passed = Vec::new();
        match inst {
            Inst::Node(node) => passed_through(program, node, &mut passed),
            region => region.for_each_read(&mut |x| passed.push(x)),
        }
        let is_borrowed = passed.iter().any(|x| borrowed[x.0 as usize]);
        inst.results().iter().for_each(|result| borrowed[result.0 as usize] = is_borrowed);
    }
    borrowed
}

/// The operands that the node may return as they are, at least for some dynamic sizes.
fn passed_through(program: &Program, node: &OpNode, passed: &mut Vec<Tensor>) {
    use OpNode::*;
    let mut update = |dst: Tensor, update: Tensor, axis: usize, len: Size| {
        passed.push(dst);
        passed.extend((!len.known_lt(&program.ty(dst).shape[axis])).then_some(update));
    };
    match node {
        SliceUpdate(n) => {
            let axis = program.resolve(&n.axis).fixed().unwrap_or(0) as usize;
            update(n.dst, n.update, axis, program.resolve(&n.stop) - program.resolve(&n.start));
        }
        IndexCopy(n) => {
            update(n.dst, n.update, n.axis as usize, program.ty(n.indices).shape[0].clone());
        }
        Take(n) => passed.push(n.x),
        Contiguous(_) | Tile(_) | Repeat(_) | Roll(_) | Sum(_) | Prod(_) | Max(_) | Min(_)
        | Any(_) | All(_) | Cumsum(_) => node.for_each_input(&mut |x| passed.push(x)),
        _ if is_view(node) => node.for_each_input(&mut |x| passed.push(x)),
        _ => {}
    }
}

/// For each value, whether evaluating the outputs evaluates it.
fn always_evaluated(program: &Program) -> HashSet<Tensor> {
    let mut evaluated = output_tensors(program).map(|(_, x)| x).collect();
    add_evaluated(&program.body, &mut evaluated);
    evaluated
}

/// Adds what the values need. A loop may skip what it reads, and so may one branch of an If.
fn add_evaluated(insts: &[Inst], evaluated: &mut HashSet<Tensor>) {
    for inst in insts.iter().rev() {
        match inst {
            Inst::Node(node) if inst.results().iter().any(|x| evaluated.contains(x)) => {
                evaluated.extend(node.inputs());
            }
            Inst::If(choice) => {
                let [yes, no] = choice.branches.each_ref().map(|branch| {
                    let pairs = choice.results.iter().zip(&branch.results);
                    let needed = pairs.filter(|(result, _)| evaluated.contains(result));
                    let mut inside = needed.map(|(_, x)| *x).collect();
                    add_evaluated(&branch.insts, &mut inside);
                    inside
                });
                evaluated.extend(yes.intersection(&no));
            }
            _ => {}
        }
    }
}

/// Whether a kernel is still to run for the value when the call ends.
fn is_pending(program: &Program, evaluated: &HashSet<Tensor>, mut x: Tensor) -> bool {
    while !evaluated.contains(&x) {
        match program.def(x) {
            Def::Node(node) if is_view(node) => node.for_each_input(&mut |operand| x = operand),
            Def::Node(_) | Def::Region => return true,
            _ => break,
        }
    }
    false
}

/// A 0-d bool that cannot be evaluated without the pending values.
fn witness(program: &mut Program, pending: &[Tensor]) -> Result<Tensor> {
    let mut by_dtype = IndexMap::<DType, Vec<Tensor>>::new();
    for &x in pending {
        by_dtype.entry(program.ty(x).dtype).or_default().push(first_element(program, x)?);
    }
    let mut truths = Vec::new();
    for elements in by_dtype.into_values() {
        let x = joined(program, elements)?;
        truths.push(cast(program, x, DType::Bool)?);
    }
    let all = joined(program, truths)?;
    let x = first_element(program, all)?;
    push(program, node!(ReshapeNode { x }))
}

/// A vector of one element, made by views alone.
fn first_element(program: &mut Program, mut x: Tensor) -> Result<Tensor> {
    let [start, stop] = [0, 1].map(IntOrVid::Literal);
    let shape = program.ty(x).shape.clone();
    for axis in (0..shape.len()).filter(|&axis| shape[axis] != 1) {
        let axis = IntOrVid::Literal(axis as i64);
        x = push(program, node!(SliceNode { x, axis, start, stop, step: 1 }))?;
    }
    if shape.len() == 1 {
        Ok(x)
    } else {
        push(program, node!(ReshapeNode { x, shape: vec![stop] }))
    }
}

fn joined(program: &mut Program, tensors: Vec<Tensor>) -> Result<Tensor> {
    match *tensors {
        [only] => Ok(only),
        _ => push(program, node!(ConcatenateNode { tensors, axis: 0 })),
    }
}

fn cast(program: &mut Program, x: Tensor, dtype: DType) -> Result<Tensor> {
    if program.ty(x).dtype == dtype {
        return Ok(x);
    }
    push(program, node!(AsTypeNode { x, scalar_type: dtype.code()? }))
}

/// Makes the smallest output depend on the witness, or waits for it if no output is a tensor.
fn attach(program: &mut Program, witness: Tensor) -> Result<()> {
    let count = |&(_, x): &(usize, Tensor)| crate::base::size::product(&program.ty(x).shape);
    let filled = output_tensors(program).filter(|output| count(output).known_ge(1));
    if let Some((position, x)) = filled.min_by_key(|output| count(output).upper_bound()) {
        let same = push(program, node!(WhereNode { condition: witness, x, y: x }))?;
        program.outputs[position] = Output::Tensor(same);
        return Ok(());
    }
    let (x, read) = (cast(program, witness, DType::I32)?, Size::from(program.new_symbol(0, 1)));
    let out = program.intern(read.clone());
    program.push(node!(ItemIntNode { x, out }))?;
    // This check always passes, and keeps the read from being dropped.
    program.body.push(Inst::Check(read + 1, Default::default()));
    Ok(())
}
