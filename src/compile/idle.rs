//! Tells of the options that changed nothing.

use crate::{Compiler, Report};

/// `has_exports` tells whether any method is an exported program.
pub(super) fn warnings(compiler: &Compiler, report: &Report, has_exports: bool) -> Vec<String> {
    let calls = |test: &dyn Fn(&str) -> bool| report.ops.keys().any(|op| test(op));
    let warned = |text| report.warnings.iter().any(|warning| warning.contains(text));
    let measuring = &compiler.measuring;
    let reads_text = (measuring.calibrates || compiler.passes.quantization.bits.is_some())
        && measuring.calls.is_empty();
    let kernels = compiler.fallback.kernels().unwrap_or_default();
    let only_exports = "it is for exported programs";
    let options = [
        ("--share-state", compiler.shares_state == Some(true) && !has_exports, only_exports),
        ("--state-inputs", !compiler.state_inputs.is_empty() && !has_exports, only_exports),
        (
            "--default-bound",
            // Whatever else takes the bound says so.
            compiler.read.default_bound.is_some()
                && !warned("--default-bound")
                && !calls(&|op| op.contains("while_loop")),
            "every size has a bound",
        ),
        (
            "--float-activations",
            compiler.has_float_activations
                && !calls(&|op| op.contains(".quantize") || op.contains("fake_quantize")),
            "no op rounds activations",
        ),
        (
            "--narrow-float64",
            compiler.fallback.narrows_float64 && !warned("--narrow-float64"),
            "nothing is computed in float64",
        ),
        (
            "--metal-kernels",
            compiler.has_metal_kernels && !report.nodes.contains_key("MetalKernel"),
            "no chain of nodes would gain by a kernel",
        ),
        (
            "--kernel",
            kernels.iter().any(|kernel| !report.fallbacks.iter().any(|it| kernel.is_for(&it.op))),
            "a kernel is declared for an op that does not run on the CPU",
        ),
        (
            "--calibration-text",
            measuring.text.is_some() && !reads_text,
            "the recorded calls take its place",
        ),
        (
            "--tokenizer",
            measuring.tokenizer.is_some() && !reads_text,
            "nothing is calibrated on a text",
        ),
    ];
    let idle = options.into_iter().filter(|(_, is_idle, _)| *is_idle);
    idle.map(|(flag, _, reason)| format!("{flag} does nothing: {reason}")).collect()
}
