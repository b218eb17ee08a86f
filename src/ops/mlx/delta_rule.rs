//! The gated delta rule, as ExecuTorch's custom op.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.add("mlx", "gated_delta_rule", gated_delta_rule);
}

/// Gives the outputs and the new state.
fn gated_delta_rule(cx: &Cx, args: &Args) -> Result<[Tensor; 2]> {
    args.ignore(&["use_custom_kernel"]);
    let qkv = [args.tensor("q")?, args.tensor("k")?, args.tensor("v")?];
    cx.gated_delta_rule(qkv, args.tensor("g")?, args.tensor("beta")?, args.tensor("state")?)
}
