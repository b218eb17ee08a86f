//! Tells of the options that changed nothing.

use crate::base::error::Setting;
use crate::{Compiler, Report};

/// `has_exports` tells whether any method is an exported program, and `takes_ends` whether the
/// tokenizer gave the end tokens.
pub(super) fn warnings(
    compiler: &Compiler,
    report: &Report,
    has_exports: bool,
    takes_ends: bool,
) -> Vec<String> {
    let calls = |test: &dyn Fn(&str) -> bool| report.ops.keys().any(|op| test(op));
    let took = |setting| report.taken.contains(&setting);
    let measuring = &compiler.measuring;
    let reads_text = (measuring.calibrates || compiler.passes.quantization.bits.is_some())
        && measuring.calls.is_empty()
        && measuring.audio.is_empty();
    let kernels = compiler.fallback.kernels().unwrap_or_default();
    let only_exports = "it is for exported programs";
    let only_checkpoints = "it is for checkpoints";
    let options = [
        ("share_state(true)", compiler.shares_state == Some(true) && !has_exports, only_exports),
        ("state_inputs", !compiler.state_inputs.is_empty() && !has_exports, only_exports),
        ("task", compiler.purpose.task.is_some() && has_exports, only_checkpoints),
        ("swappable", compiler.is_swappable && has_exports, only_checkpoints),
        ("decoder", compiler.purpose.decoder.is_some() && has_exports, only_checkpoints),
        ("vision", compiler.purpose.has_vision && has_exports, only_checkpoints),
        ("image_size", compiler.purpose.image_size.is_some() && has_exports, only_checkpoints),
        (
            "default_bound",
            // Whatever else takes the bound says so.
            compiler.read.default_bound.is_some()
                && !took(Setting::DefaultBound)
                && !calls(&|op| op.contains("while_loop")),
            "every size has a bound",
        ),
        (
            "float_activations",
            compiler.has_float_activations
                && !calls(&|op| op.contains(".quantize") || op.contains("fake_quantize")),
            "no op rounds activations",
        ),
        (
            "narrow_float64",
            compiler.fallback.narrows_float64 && !took(Setting::NarrowFloat64),
            "nothing is computed in float64",
        ),
        (
            "metal_kernels",
            compiler.has_metal_kernels && !report.nodes.contains_key("MetalKernel"),
            "no chain of nodes would gain by a kernel",
        ),
        (
            "kernel",
            kernels.iter().any(|kernel| !report.fallbacks.iter().any(|it| kernel.is_for(&it.op))),
            "a kernel is declared for an op that does not run on the CPU",
        ),
        (
            "calibration_text",
            measuring.text.is_some() && !reads_text,
            "the recorded calls take its place",
        ),
        (
            "tokenizer",
            measuring.tokenizer.is_some() && !reads_text && !takes_ends,
            "nothing is calibrated on a text",
        ),
    ];
    let idle = options.into_iter().filter(|(_, is_idle, _)| *is_idle);
    idle.map(|(name, _, reason)| format!("Compiler::{name} does nothing: {reason}")).collect()
}
