//! The greatest probabilities of a softmax, divided by their sum, are the softmax of the greatest
//! logits.

use foldhash::{HashMap, HashSet};

use super::spelling::is_built_by;
use crate::ir::Tensor;
use crate::ops::Cx;
use crate::passes::matching::{any, cast};
use crate::passes::rewrite::{Rewriter, rewrite, survey};
use crate::wire::OpNode::{self, *};
use crate::{DType, Result};

struct Router {
    logits: Tensor,
    ids: Tensor,
}

pub(super) fn run(cx: &Cx) -> Result<()> {
    let (mut by_weights, mut logits_of_ids) = (HashMap::default(), HashMap::default());
    survey(cx, |cx, node, out| {
        if let Some(router) = Router::of(cx, node) {
            logits_of_ids.insert(router.ids, router.logits);
            by_weights.insert(out, router);
        }
    })?;
    let mut softmaxes = HashSet::default();
    rewrite(cx, &mut |cx, node, out| {
        if let Some(&logits) = logits_of_ids.get(&out) {
            let k = cx.size(out, cx.rank(out) - 1);
            return Ok(Some(cx.top_k(cx.current(logits), k)?[1]));
        }
        let axis = cx.rank(out).saturating_sub(1);
        if let Some(router) = by_weights.get(&out) {
            let greatest =
                cx.take_along(cx.current(router.logits), axis, cx.current(router.ids))?;
            let weights = cx.softmax(cx.cast(greatest, DType::F32)?, axis)?;
            softmaxes.insert(weights);
            return Ok(Some(weights));
        }
        // A half softmax works in float32 by itself.
        if let AsType(n) = node
            && softmaxes.contains(&n.x)
            && let Some(Softmax(wide)) = cx.node(n.x).as_deref()
            && let Some(half) = cx.find(wide.x, cast(any)).filter(|&x| cx.dtype(x) == cx.dtype(out))
        {
            return cx.softmax(half, axis).map(Some);
        }
        Ok(None)
    })
}

impl Router {
    fn of(cx: &Rewriter, node: &OpNode) -> Option<Self> {
        let Divide(shares) = node else { return None };
        let TakeAlongAxis(top) = &*cx.node(shares.a)? else { return None };
        let Softmax(all) = &*cx.node(top.x)? else { return None };
        let axis = cx.rank(top.x) - 1;
        let k = cx.size(shares.a, axis);
        // With all of them it could be a stable sort, whose ties are promised.
        let is_router = all.axis as usize == axis
            && cx.dtype(top.x) == DType::F32
            && k.known_lt(cx.size(top.x, axis))
            && is_built_by(cx, shares.a, || Ok(cx.top_k(top.x, &k)?[0]))
            && is_built_by(cx, shares.b, || cx.sum(shares.a, &[axis], true));
        let half = cx.find(all.x, cast(any)).filter(|&x| cx.dtype(x).is_half());
        is_router.then_some(Self { logits: half.unwrap_or(all.x), ids: top.indices })
    }
}
