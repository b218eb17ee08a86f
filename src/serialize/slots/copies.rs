//! Inserts the IdCopy nodes without which slots could not be assigned. They cost no kernel.

use std::collections::HashSet;
use std::sync::Arc;

use crate::Result;
use crate::ir::{Def, Inst, Output, Program, Tensor, node};

use crate::wire::OpNode;

pub(super) fn insert(program: &mut Program) -> Result<()> {
    let body = std::mem::take(&mut program.body);
    append(program, body)?;
    // A state's slot is rebound at the end, so its old value must leave through another.
    for index in 0..program.outputs.len() {
        if let Output::Tensor(x) = program.outputs[index]
            && matches!(program.def(x), Def::State)
        {
            program.outputs[index] = Output::Tensor(copy(program, x)?);
        }
    }
    for index in 0..program.states.len() {
        let (before, after) = (program.states[index].before, program.states[index].after);
        if after != before && matches!(program.def(after), Def::State) {
            program.states[index].after = copy(program, after)?;
        }
    }
    Ok(())
}

fn copy(program: &mut Program, x: Tensor) -> Result<Tensor> {
    Ok(program.push(node!(IdCopyNode { x }))?[0])
}

fn append(program: &mut Program, insts: Vec<Inst>) -> Result<()> {
    for mut inst in insts {
        if let Inst::Node(node) = inst {
            append_node(program, node)?;
            continue;
        }
        let params: HashSet<Tensor> = inst.params().iter().copied().collect();
        for block in inst.blocks_mut() {
            let outer = std::mem::take(&mut program.body);
            append(program, std::mem::take(&mut block.insts))?;
            // Carried values are rebound one after another, so none may be read in between.
            for result in block.results.iter_mut().filter(|result| params.contains(result)) {
                *result = copy(program, *result)?;
            }
            block.insts = std::mem::replace(&mut program.body, outer);
        }
        program.body.push(inst);
    }
    Ok(())
}

/// The runtime throws when the destination of an update is a constant's slot.
fn append_node(program: &mut Program, mut node: Arc<OpNode>) -> Result<()> {
    let is_constant = |&x: &Tensor| matches!(program.def(x), Def::Constant(_));
    if let Some(constant) = node.updated().filter(is_constant) {
        let copied = copy(program, constant)?;
        node = node.with_inputs(|x| if x == constant { copied } else { x }).into();
    }
    program.push_existing(node);
    Ok(())
}
