//! Proves that it makes no difference where a prompt is cut into calls.

use foldhash::HashMap;

use super::Call;
use crate::base::size::Size;
use crate::ir::kinds::is_pointwise;
use crate::ir::{Inst, Tensor};
use crate::ops::Cx;
use crate::passes::matching::whole_axis;
use crate::wire::OpNode::{self, *};

/// How a value is the same wherever the call began.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Fixed,
    /// Its one dynamic axis has a row for each token, which depends on no later token.
    Rows,
    /// A cache that has such rows written to it.
    Written,
    /// The rows of every token so far.
    Past,
    /// It depends on the conversation up to the call's end.
    Last,
}

struct Proof<'a> {
    cx: &'a Cx,
    call: &'a Call,
    length: Size,
    kinds: HashMap<Tensor, Kind>,
}

pub(super) fn is_causal(cx: &Cx, call: &Call, logits: Tensor) -> bool {
    let kinds = HashMap::from_iter([(call.tokens, Kind::Rows)]);
    let (mut proof, program) =
        (Proof { cx, call, length: cx.size(call.tokens, 1), kinds }, cx.program());
    for inst in &program.body {
        for out in inst.results() {
            if let Inst::Node(node) = inst
                && let Some(kind) = proof.derive(node, out)
            {
                proof.kinds.insert(out, kind);
            }
        }
    }
    proof.kind(logits) == Some(Kind::Last)
        && program.states.iter().all(|state| proof.kind(state.after) == Some(Kind::Written))
}

impl Proof<'_> {
    fn kind(&self, x: Tensor) -> Option<Kind> {
        self.kinds.get(&x).copied().or(self.cx.program().constant(x).map(|_| Kind::Fixed))
    }

    /// The one dynamic axis, if it is as long as the call.
    fn token_axis(&self, x: Tensor) -> Option<usize> {
        let shape = self.cx.shape(x);
        let axis = shape.iter().position(|size| *size == self.length)?;
        (shape.iter().filter(|size| size.fixed().is_none()).count() == 1).then_some(axis)
    }

    fn derive(&self, node: &OpNode, out: Tensor) -> Option<Kind> {
        let (cx, Call { start, end, .. }) = (self.cx, self.call);
        let size = |operand| cx.program().resolve(operand);
        let is = |x, kind| self.kind(x) == Some(kind);
        let all_are = |kind| node.inputs().into_iter().all(|x| is(x, kind) || is(x, Kind::Fixed));
        let mut sizes = Vec::new();
        node.for_each_vid_input(&mut |vid| sizes.push(cx.program().size(vid).clone()));
        let is_static = sizes.iter().all(|size| size.fixed().is_some());
        match node {
            _ if !node.is_repeatable() => None,
            _ if is_static && all_are(Kind::Fixed) => Some(Kind::Fixed),
            _ if is_static && all_are(Kind::Last) => Some(Kind::Last),
            SliceUpdate(n) => {
                let is_cache = cx.program().states.iter().any(|state| state.after == out);
                let is_aligned = size(&n.axis) == self.token_axis(n.update)? as i64
                    && cx.rank(n.update) == cx.rank(out);
                (is_cache && is_aligned && is(n.update, Kind::Rows)).then_some(Kind::Written)
            }
            Slice(n) if !is_static && n.step == 1 => {
                let (from, to) = (size(&n.start), size(&n.stop));
                match self.kind(n.x)? {
                    Kind::Written => (from == 0 && to == *end).then_some(Kind::Past),
                    Kind::Fixed => (from == *start && to == *end).then_some(Kind::Rows),
                    Kind::Rows if size(&n.axis) == self.token_axis(n.x)? as i64 => {
                        (from == &self.length - 1 && to == self.length).then_some(Kind::Last)
                    }
                    _ => None,
                }
            }
            ARange(n) => (size(&n.start) == *start && size(&n.stop) == *end && size(&n.step) == 1)
                .then_some(Kind::Rows),
            AsType(n) if is(n.x, Kind::Past) => Some(Kind::Past),
            Sdpa(n) => {
                let is_past = |x| is(x, Kind::Past) && cx.size(x, 2) == *end;
                (is_past(n.k) && is_past(n.v) && n.mask.is_none()).then_some(())?;
                match self.kind(n.q)? {
                    Kind::Rows => (n.causal && self.token_axis(n.q)? == 2).then_some(Kind::Rows),
                    Kind::Last => Some(Kind::Last),
                    _ => None,
                }
            }
            _ => {
                let axis = self.token_axis(out).filter(|_| all_are(Kind::Rows))?;
                // A node that sums over the tokens, or joins them, loses their axis.
                let keeps_rows = match node {
                    Reshape(n) => whole_axis(&cx.shape(out), axis, &cx.shape(n.x)).is_some(),
                    Rope(_) => axis + 2 == cx.rank(out) && sizes == [start.clone()],
                    BroadcastTo(_) => true,
                    _ if !is_static => false,
                    Take(n) => is(n.x, Kind::Fixed),
                    Slice(n) => n.step == 1,
                    RMSNorm(_) | LayerNorm(_) => axis + 1 < cx.rank(out),
                    Addmm(_) | QuantizedMatmul(_) | Dequantize(_) | Mean(_) | Sum(_) => true,
                    Transpose(_) | Concatenate(_) | Contiguous(_) => true,
                    _ => is_pointwise(node),
                };
                keeps_rows.then_some(Kind::Rows)
            }
        }
    }
}
