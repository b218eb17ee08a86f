//! Where the groups of a grouped product end at the running counts of sorted ids, each row's group
//! is its id.

use super::spelling::is_built_by;
use crate::ir::Tensor;
use crate::ops::Cx;
use crate::passes::matching::{any, cast, number};
use crate::passes::rewrite::{Rewriter, rewrite};
use crate::wire::OpNode::*;
use crate::{DType, Result};

/// Up to these, `histc` finds each id's bin and counts exactly in float32.
const MAX_EXPERTS: i64 = 2048;
const MAX_ROWS: i64 = 1 << 24;

pub(super) fn run(cx: &Cx) -> Result<()> {
    let mut latest_sorted = None;
    rewrite(cx, &mut |cx, node, out| {
        let is_below = |ids, limit, more| {
            number(cx, limit).is_some_and(|limit| cx.are_positions_below(ids, limit as i64 + more))
        };
        Ok(match node {
            TakeAlongAxis(n) if cx.rank(out) == 1 => {
                if is_built_by(cx, n.indices, || cx.ascending_order(n.x, 0)) && n.axis == 0 {
                    latest_sorted = Some(out);
                }
                None
            }
            Sum(n) => latest_sorted.filter(|&ids| are_groups(cx, ids, n.x, out).is_some()),
            // The guards for rows past the last group.
            Minimum(n) if cx.rank(n.b) == 0 && is_below(n.a, n.b, 1) => Some(n.a),
            Where(n) if cx.shape(n.x) == cx.shape(out) => {
                let test = match cx.node(n.condition).as_deref() {
                    Some(Reshape(column)) => cx.node(column.x),
                    _ => None,
                };
                matches!(test.as_deref(), Some(Less(test)) if is_below(test.a, test.b, 0))
                    .then_some(n.x)
            }
            _ => None,
        })
    })
}

fn are_groups(cx: &Rewriter, ids: Tensor, summed: Tensor, groups: Tensor) -> Option<()> {
    let GreaterEqual(passed) = &*cx.node(cx.find(summed, cast(any))?)? else { return None };
    let (rows, experts) = (cx.size(ids, 0), cx.size(passed.b, 0).fixed()?);
    let ends = |counted: DType| {
        let (x, last) = (cx.cast(ids, counted)?.into(), (experts - 1).into());
        let counts =
            cx.call_tensor("aten.histc", [("self", x), ("bins", experts.into()), ("max", last)])?;
        let args = [("self", counts.into()), ("dim", 0.into()), ("dtype", DType::I32.into())];
        cx.call_tensor("aten.cumsum", args)
    };
    let is_proven = (2..=MAX_EXPERTS).contains(&experts)
        && rows.known_le(MAX_ROWS)
        && cx.is_visible(ids)
        && cx.dtype(ids) == cx.dtype(groups)
        && cx.are_positions_below(ids, experts)
        && [DType::F32, DType::I32]
            .into_iter()
            .any(|counted| is_built_by(cx, groups, || cx.groups_of_rows(&rows, ends(counted)?)));
    is_proven.then_some(())
}
