//! Has the delegate write the new value of an input where that input lies.
//!
//! Such an input is left out of the planned memory, so the runtime uses the caller's own tensor.

use super::fallback::plan_method;
use crate::base::error::{ensure, unsupported};
use crate::ir::{Def, Input, Output, Program, kinds, node};
use crate::serialize::{Plan, Step};
use crate::wire::OpNode;
use crate::{Result, Target};

/// Gives a warning for each write that cannot reach the caller.
pub(super) fn plan(
    name: &str,
    mut program: Program,
    target: Target,
) -> Result<(Plan, Vec<String>)> {
    let (mut written, mut warnings) = (std::mem::take(&mut program.written_inputs), Vec::new());
    let (offsets, shared_len) = program.shared_inputs.clone();
    if program.calls_kernels() {
        ensure!(
            offsets.is_empty(),
            unsupported!("a method that shares state cannot run ops on the CPU")
        );
        for (input, output) in written.drain(..).rev() {
            program.outputs.remove(output);
            let Input::Tensor(x) = program.inputs[input] else { continue };
            warnings.push(format!(
                "the program writes its input {:?}, but in a method that runs ops on the CPU the \
                 caller's tensor stays as it was; the outputs follow the write",
                program.input_names[&x]
            ));
        }
    }
    // The delegate writes one after another, so none may be a view of an input.
    for &(_, output) in written.iter().filter(|_| written.len() > 1) {
        let Output::Tensor(x) = program.outputs[output] else { continue };
        let may_be_view = |node: &OpNode| {
            kinds::is_view(node) || matches!(node, OpNode::Contiguous(_) | OpNode::AsType(_))
        };
        if !matches!(program.def(x), Def::Node(node) if !may_be_view(node)) {
            program.outputs[output] =
                Output::Tensor(program.push(node!(MaximumNode { a: x, b: x }))?[0]);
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
    Ok((plan, warnings))
}
