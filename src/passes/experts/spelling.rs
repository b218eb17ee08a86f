//! Recognises an op that takes many nodes, by lowering it again and comparing.

use crate::Result;
use crate::ir::Tensor;
use crate::ops::Cx;

/// Whether `x` is made by the very nodes that `build` emits. Those are taken back.
pub(super) fn is_built_by(cx: &Cx, x: Tensor, build: impl FnOnce() -> Result<Tensor>) -> bool {
    let (emitted, first_new) = (cx.program().body.len(), cx.program().value_count());
    let is_same = build().is_ok_and(|built| is_copy(cx, x, built, first_new));
    cx.program_mut().body.truncate(emitted);
    is_same
}

fn is_copy(cx: &Cx, x: Tensor, built: Tensor, first_new: usize) -> bool {
    if (built.0 as usize) < first_new {
        return x == built;
    }
    let (Some(old), Some(new)) = (cx.node(x), cx.node(built)) else { return false };
    let [bare_old, bare_new] = [&old, &new].map(|node| {
        let mut bare = node.with_inputs(|_| x);
        bare.for_each_output_mut(&mut |out| *out = x);
        bare
    });
    let mut operands = old.inputs().into_iter().zip(new.inputs());
    old.output_count() == 1
        && bare_old == bare_new
        && operands.all(|(x, built)| is_copy(cx, x, built, first_new))
}
