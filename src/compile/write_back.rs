//! Has the delegate write the new value of an input where that input lies.
//!
//! Such an input is left out of the planned memory, so the runtime uses the caller's own tensor.

use super::fallback::plan_method;
use crate::base::error::{ensure, unsupported};
use crate::ir::{Def, Output, Program, Tensor, kinds, node};
use crate::serialize::{Plan, Step};
use crate::wire::OpNode;
use crate::{Result, Target};

pub(super) fn plan(name: &str, mut program: Program, target: Target) -> Result<Plan> {
    let (written, is_cut) = (program.boundary.written_inputs.clone(), program.calls_kernels());
    let (offsets, shared_len) = program.boundary.shared_inputs.clone();
    ensure!(
        !is_cut || offsets.is_empty(),
        unsupported!("a method that shares state cannot run ops on the CPU")
    );
    // No delegate would copy an output that is an input, so it would follow the write.
    for position in (0..program.outputs.len()).filter(|_| is_cut && !written.is_empty()) {
        if let Output::Tensor(x) = program.outputs[position]
            && matches!(program.def(x), Def::Input)
        {
            program.outputs[position] = copy(&mut program, x)?;
        }
    }
    // The delegate writes one after another, so none may be a view of an input.
    for &(_, output) in written.iter().filter(|_| written.len() > 1) {
        let Output::Tensor(x) = program.outputs[output] else { continue };
        let may_be_view = |node: &OpNode| {
            kinds::is_view(node) || matches!(node, OpNode::Contiguous(_) | OpNode::AsType(_))
        };
        if !matches!(program.def(x), Def::Node(node) if !may_be_view(node)) {
            program.outputs[output] = copy(&mut program, x)?;
        }
    }
    let mut plan = plan_method(name, program, target)?;
    for (input, output) in written.into_iter().rev() {
        let (input, output) = (plan.inputs[input], plan.outputs.remove(output));
        for step in &mut plan.steps {
            let (Step::Delegate { args, .. } | Step::Kernel { args, .. }) = step;
            args.iter_mut().filter(|arg| **arg == output).for_each(|arg| *arg = input);
        }
        plan.unplanned.extend([input, output]);
    }
    let shared = plan.inputs.split_off(plan.inputs.len() - offsets.len());
    plan.unplanned.extend(&shared);
    plan.shared = (shared.into_iter().zip(offsets).collect(), shared_len);
    Ok(plan)
}

fn copy(program: &mut Program, x: Tensor) -> Result<Output> {
    Ok(Output::Tensor(program.push(node!(MaximumNode { a: x, b: x }))?[0]))
}
