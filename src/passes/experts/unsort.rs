//! Rows that are permuted, passed one by one through experts and put back need no permuting.

use super::spelling::is_built_by;
use crate::base::size::{Size, shape};
use crate::ir::Tensor;
use crate::ops::{Cx, Value};
use crate::passes::matching::Trail;
use crate::passes::rewrite::{Rewriter, rewrite};
use crate::passes::rowwise::Rowwise;
use crate::wire::IntOrVidOrTid;
use crate::wire::OpNode::{self, *};
use crate::{DType, Result};

/// How many of the latest sorts are tried. Inverting one takes another.
const RECENT_SORTS: usize = 3;

pub(super) fn run(cx: &Cx) -> Result<()> {
    let mut orders = Vec::new();
    rewrite(cx, &mut |cx, node, out| {
        if matches!(node, Argsort(_)) && cx.rank(out) == 1 {
            orders.push(out);
        }
        for &order in orders.iter().rev().take(RECENT_SORTS) {
            if let Some(rows) = put_back(cx, node, out, order)
                && let Some(unsorted) = unsorted(cx, rows, order)?
            {
                return Ok(Some(unsorted));
            }
        }
        Ok(None)
    })
}

/// The rows of a node that undoes the permutation.
fn put_back(cx: &Rewriter, node: &OpNode, out: Tensor, order: Tensor) -> Option<Tensor> {
    let count = cx.size(order, 0);
    (cx.size(out, 0) == count).then_some(())?;
    match node {
        Take(n) if n.axis == 0 && cx.size(n.x, 0) == count => {
            let IntOrVidOrTid::Tid(index) = n.index else { return None };
            let by_sorting = matches!(
                cx.node(uncast(cx, index)).as_deref(),
                Some(Argsort(inverse)) if uncast(cx, inverse.x) == order
            );
            let by_writing = || {
                let indices = Value::List(vec![cx.cast(order, DType::I64)?.into()]);
                let empty = cx.full(&shape![&count], 0, DType::I64)?.into();
                let values = cx.iota(&count, DType::I64)?.into();
                cx.call_tensor(
                    "aten.index_put",
                    [("self", empty), ("indices", indices), ("values", values)],
                )
            };
            (by_sorting || is_built_by(cx, index, by_writing)).then_some(n.x)
        }
        _ => None,
    }
}

/// The positions behind casts that keep them.
fn uncast(cx: &Cx, x: Tensor) -> Tensor {
    let keeps = |dtype: DType| dtype.is_integer() && dtype.size() >= 4;
    Trail::through(cx, x, |node| match node {
        AsType(n) => keeps(cx.dtype(n.x)) && keeps(cx.dtype(n.out)),
        node => matches!(node, Contiguous(_)),
    })
    .source
}

fn unsorted(cx: &Rewriter, rows: Tensor, order: Tensor) -> Result<Option<Tensor>> {
    let Some([tokens, k]) = choices(cx, order) else { return Ok(None) };
    let mut before_sorting = |x| {
        let (source, index) = match cx.node(x).as_deref() {
            Some(Take(n)) if let (0, IntOrVidOrTid::Tid(index)) = (n.axis, &n.index) => {
                (n.x, *index)
            }
            Some(TakeAlongAxis(n)) if cx.rank(x) == 1 => (n.x, n.indices),
            _ => return Ok(None),
        };
        if uncast(cx, index) == order && cx.size(source, 0) == cx.size(order, 0) {
            return cx.reshape_axes(source, 0..1, &shape![&tokens, &k]).map(Some);
        }
        let is_by_token = cx.size(source, 0) == tokens
            && (is_built_by(cx, index, || cx.floor_divide(cx.cast(order, DType::I64)?, &k))
                || is_built_by(cx, index, || {
                    cx.tokens_of_choices(cx.cast(order, DType::I32)?, &tokens, &k)
                }));
        is_by_token.then(|| cx.unsqueeze(source, 1)).transpose()
    };
    let mut rowwise = Rowwise::new(cx, 1, 2, &mut before_sorting);
    let Some(new) = rowwise.redo(rows)? else { return Ok(None) };
    let whole = cx.broadcast_to(new, &cx.resized(new, 1, k.clone()))?;
    cx.reshape(whole, &cx.shape(rows)).map(Some)
}

/// The tokens, and the choices of each, that were flattened to be sorted.
fn choices(cx: &Cx, order: Tensor) -> Option<[Size; 2]> {
    let Argsort(sort) = &*cx.node(order)? else { return None };
    let keys = Trail::through(cx, sort.x, |node| matches!(node, AsType(_) | Multiply(_))).source;
    let Reshape(flat) = &*cx.node(keys)? else { return None };
    cx.dims(flat.x).ok().filter(|_| cx.shape(keys) == cx.shape(order))
}
