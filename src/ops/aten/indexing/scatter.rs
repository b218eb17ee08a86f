//! Writes along one axis that overwrite or reduce.

use super::gather::index_vector;
use crate::ops::prelude::*;

#[derive(Clone, Copy, PartialEq)]
enum Combine {
    Overwrite,
    Sum,
    Mean,
    Product,
    Greatest,
    Least,
}

pub(super) fn register(ops: &mut Registry) {
    ops.aten("scatter scatter_reduce", |cx, args| scatter(cx, args, named(args)?));
    ops.aten("scatter_add", |cx, args| scatter(cx, args, Combine::Sum));
    ops.aten("index_reduce", |cx, args| write_slices(cx, args, named(args)?));
    ops.aten("index_add", |cx, args| write_slices(cx, args, Combine::Sum));
    ops.aten("index_fill", index_fill);
}

fn named(args: &Args) -> Result<Combine> {
    Ok(match args.opt::<String>("reduce")?.as_deref() {
        None => Combine::Overwrite,
        Some("sum" | "add") => Combine::Sum,
        Some("mean") => Combine::Mean,
        Some("prod" | "multiply") => Combine::Product,
        Some("amax" | "max") => Combine::Greatest,
        Some("amin" | "min") => Combine::Least,
        Some(other) => return Err(invalid!("there is no reduction {other:?}")),
    })
}

fn scatter(cx: &Cx, args: &Args, how: Combine) -> Result<Tensor> {
    let (whole, index) = (args.tensor("self")?, cx.with_rank(args.tensor("index")?, 1)?);
    let (x, include_self) = (cx.with_rank(whole, 1)?, args.or("include_self", true)?);
    let (rank, source) = (cx.rank(x), args.value("src|value")?);
    let axis = args.axis("dim", rank)?;
    if cx.is_empty(index) {
        return Ok(whole);
    }
    let index = cx.forward_index(index, &cx.size(x, axis), args.op())?;
    let mut updates = cx.with_rank(cx.cast(&source, cx.dtype(x))?, rank)?;
    ensure!(
        cx.rank(index) == rank && cx.rank(updates) == rank,
        invalid!("the index and the source must have the {rank} axes of the target")
    );
    // The index may be smaller than the source, and than the target beside the axis.
    let mut windows = vec![x];
    for other in 0..rank {
        let size = cx.size(index, other);
        if source.as_tensor().is_some() {
            updates = cx.slice(updates, other, 0, &size)?;
        }
        let outer = windows[other];
        windows.push(if other == axis { outer } else { cx.slice(outer, other, 0, size)? });
    }
    let mut written = combine(cx, windows[rank], axis, index, updates, how, include_self)?;
    for other in (0..rank).rev().filter(|&other| other != axis) {
        let stop = cx.size(index, other);
        written = cx.set_slice(windows[other], other, &Size::ZERO, &stop, 1, written)?;
    }
    cx.reshape(written, &cx.shape(whole))
}

fn write_slices(cx: &Cx, args: &Args, how: Combine) -> Result<Tensor> {
    let (whole, index) = (args.tensor("self")?, index_vector(cx, args)?);
    let x = cx.with_rank(whole, 1)?;
    let (axis, dtype) = (args.axis("dim", cx.rank(x))?, cx.dtype(x));
    let mut updates = cx.cast(args.tensor("source")?, dtype)?;
    if let Some(alpha) = args.opt::<Value>("alpha")? {
        updates = cx.mul(updates, cx.cast(alpha, dtype)?)?;
    }
    let updates = cx.broadcast_to(updates, &cx.resized(x, axis, cx.numel(index)))?;
    let index = cx.forward_index(index, &cx.size(x, axis), args.op())?;
    let index = cx.on_axis(index, axis, cx.rank(x))?;
    let written = combine(cx, x, axis, index, updates, how, args.or("include_self", true)?)?;
    cx.reshape(written, &cx.shape(whole))
}

fn index_fill(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, index) = (args.tensor("self")?, index_vector(cx, args)?);
    let axis = args.axis("dim", cx.rank(x))?;
    let index = cx.wrapping_index(index, &cx.size(x, axis), args.op())?;
    let hit = cx.on_axis(cx.count_hits(&cx.size(x, axis), 0, index)?, axis, cx.rank(x))?;
    cx.choose(hit, cx.reshape(cx.cast(args.value("value")?, cx.dtype(x))?, &[])?, x)
}

/// A position that no index names keeps its value, with or without `include_self`.
fn combine(
    cx: &Cx,
    x: Tensor,
    axis: usize,
    index: Tensor,
    updates: Tensor,
    how: Combine,
    include_self: bool,
) -> Result<Tensor> {
    let hits = || cx.count_hits(&cx.size(x, axis), axis, index);
    let result = match how {
        Combine::Overwrite => cx.scatter(x, axis, index, updates)?,
        Combine::Sum | Combine::Mean => {
            let wide = cx.widen(x)?;
            let start = if include_self { wide } else { cx.choose(hits()?, false, wide)? };
            let sums = cx.scatter_add(start, axis, index, updates)?;
            match (how, include_self) {
                (Combine::Sum, _) => sums,
                (_, true) => average(cx, sums, cx.add(hits()?, 1)?)?,
                (_, false) => average(cx, sums, cx.maximum(hits()?, 1)?)?,
            }
        }
        Combine::Product => {
            let wide = cx.widen(x)?;
            let base = if include_self { cx.full_like(x, 1, cx.dtype(wide))? } else { wide };
            let products = cx.scatter_product(base, axis, index, updates)?;
            if include_self { cx.mul(wide, products)? } else { products }
        }
        Combine::Greatest | Combine::Least => {
            let extremes = cx.scatter_extreme(x, axis, index, updates, how == Combine::Greatest)?;
            match (how, include_self) {
                (_, false) => extremes,
                (Combine::Greatest, _) => cx.maximum(x, extremes)?,
                _ => cx.minimum(x, extremes)?,
            }
        }
    };
    cx.cast(result, cx.dtype(x))
}

/// The mean of integers is rounded down.
fn average(cx: &Cx, sums: Tensor, counts: Tensor) -> Result<Tensor> {
    if cx.dtype(sums).is_float() { cx.div(sums, counts) } else { cx.floor_divide(sums, counts) }
}
