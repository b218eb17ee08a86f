//! Indexing with several tensors, as in NumPy.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("index", index);
}

fn index(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let given: Vec<Option<Tensor>> = args.get("indices")?;
    let rank = cx.rank_at_least(x, given.len())?;
    let (axes, indices): (Vec<usize>, Vec<Tensor>) =
        given.into_iter().enumerate().filter_map(|(axis, index)| Some((axis, index?))).unzip();
    let is_mask = |&index: &Tensor| matches!(cx.dtype(index), DType::Bool | DType::U8);
    ensure!(!indices.iter().any(is_mask), unsupported!("it does not take masks"));
    let Some(&first) = axes.first() else { return Ok(x) };
    if let [only] = *indices {
        return cx.take(x, first, only);
    }
    // The new axes replace the indexed ones if those are adjacent, and otherwise come first.
    let adjacent = axes.windows(2).all(|pair| pair[1] == pair[0] + 1);
    let place = if adjacent { first } else { 0 };
    let mut order: Vec<usize> = (0..rank).filter(|axis| !axes.contains(axis)).collect();
    order.splice(place..place, axes.iter().copied());
    let merged = cx.merge_axes(cx.permute(x, &order)?, place..place + axes.len())?;
    let mut flat = Value::from(0);
    for (&axis, &index) in axes.iter().zip(&indices) {
        let size = cx.size(x, axis);
        let index = cx.wrap_indices(cx.cast(index, DType::I64)?, &size)?;
        flat = if axis == first { index } else { cx.add(cx.mul(flat, size)?, index)? }.into();
    }
    cx.take(merged, place, cx.to_tensor(flat)?)
}
