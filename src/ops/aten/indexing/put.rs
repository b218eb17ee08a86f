//! Writes through NumPy-style indices.

use super::advanced::{Selection, clamped_indices, lone_mask};
use super::gather::index_vector;
use super::masks::spread;
use crate::ops::prelude::*;

/// IndexCopy costs a kernel for each run of consecutive indices. That suits a key-value cache,
/// which has three axes or more, but not many scattered rows of a table.
const MAX_COPIED_ROWS: i64 = 256;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("index_put _unsafe_index_put _index_put_impl", |cx, args| {
        args.ignore(&["unsafe"]);
        let (x, indices) = (args.tensor("self")?, args.get::<Vec<_>>("indices")?);
        write(cx, x, &indices, args.tensor("values")?, args.or("accumulate", false)?)
    });
    ops.aten("_unsafe_masked_index_put_accumulate", masked_accumulate);
    ops.aten("index_copy", index_copy);
    ops.aten("put", put);
}

fn write(
    cx: &Cx,
    x: Tensor,
    given: &[Option<Tensor>],
    values: Tensor,
    accumulate: bool,
) -> Result<Tensor> {
    let values = cx.cast(values, cx.dtype(x))?;
    if let Some((axis, mask)) = lone_mask(cx, x, given)? {
        return write_masked(cx, x, axis, mask, values, accumulate);
    }
    let selection = Selection::new(cx, x, given)?;
    let (axis, outer) = (selection.place(), cx.common_shape(&selection.indices)?);
    let merged = selection.merged(cx, x)?;
    let (rank, mut selected) = (cx.rank(merged), cx.shape(merged));
    selected.remove(axis);
    selected.insert_many(axis, outer.iter().cloned());
    let values = aligned(cx, values, selected.len())?;
    let (places, full) = (axis..axis + outer.len(), cx.broadcast_to(values, &selected)?);
    let is_uniform = places.clone().all(|axis| cx.size(values, axis) == 1);
    if let [index] = *selection.indices
        && !accumulate
        && cx.rank(index) == 1
        && cx.numel(values) != 1
    {
        return copy_slices(cx, x, axis, index, full, |size| {
            cx.wrapping_index(index, size, "index_put")
        });
    }
    let selection = selection.checked(cx, x, "index_put")?;
    let updates = cx.merge_axes(if is_uniform { values } else { full }, places)?;
    let index = cx.on_axis(selection.flat_index(cx, x)?, axis, rank)?;
    let written = match accumulate {
        true => cx.scatter_add(merged, axis, index, updates)?,
        false => cx.scatter(merged, axis, index, updates)?,
    };
    let order = selection.order(cx.rank(x));
    let shape: Shape = order.iter().map(|&axis| cx.size(x, axis)).collect();
    cx.permute(cx.reshape(written, &shape)?, &inverse_order(&order))
}

/// Gives values this rank by adding or dropping leading axes of size 1.
fn aligned(cx: &Cx, values: Tensor, rank: usize) -> Result<Tensor> {
    cx.with_rank(cx.reshape_axes(values, 0..cx.rank(values).saturating_sub(rank), &[])?, rank)
}

/// Selects between the old and the new, so the host never waits to count the mask.
fn write_masked(
    cx: &Cx,
    x: Tensor,
    axis: usize,
    mask: Tensor,
    values: Tensor,
    accumulate: bool,
) -> Result<Tensor> {
    let (shape, covered) = (cx.shape(x), cx.rank(mask));
    let mut values = aligned(cx, values, shape.len() + 1 - covered)?;
    values = if cx.size(values, axis) == 1 {
        cx.reshape_axes(values, axis..axis + 1, &vec![Size::ONE; covered])?
    } else {
        let (given, wanted) =
            (cx.size(values, axis), cx.sum(cx.flatten(cx.truth(mask)?)?, &[0], false)?);
        let fits = cx.or(cx.eq(wanted, &given)?, Value::Bool(given.is_eq(1)))?;
        cx.require(
            fits,
            "index_put: the mask does not select as many elements as there are values",
        )?;
        spread(cx, values, axis, mask)?
    };
    let trailing = vec![Size::ONE; shape.len() - axis - covered];
    let mask = cx.reshape_axes(mask, covered..covered, &trailing)?;
    let new = if accumulate { cx.add(x, values)? } else { values };
    cx.broadcast_to(cx.choose(mask, new, x)?, &shape)
}

/// Replaces the slices of an axis that a vector names. The last of several writes wins.
/// `checked` gives the vector for an axis of some size, where the runtime does not check it.
fn copy_slices(
    cx: &Cx,
    x: Tensor,
    axis: usize,
    index: Tensor,
    update: Tensor,
    checked: impl FnOnce(&Size) -> Result<Tensor>,
) -> Result<Tensor> {
    let (index, count) = (cx.cast(index, DType::I64)?, cx.numel(index));
    let update = cx.broadcast_to(cx.cast(update, cx.dtype(x))?, &cx.resized(x, axis, &count))?;
    if count == 0 {
        return Ok(x);
    }
    if let Some(order) = cx.as_permutation(index).filter(|_| count == cx.size(x, axis)) {
        return cx.take(update, axis, cx.ascending_order(order, 0)?);
    }
    if cx.rank(x) < 3 && count.upper_bound() > MAX_COPIED_ROWS {
        let size = cx.size(x, axis);
        let index = cx.wrap_indices(cx.cast(checked(&size)?, DType::I64)?, &size)?;
        return cx.scatter(x, axis, cx.on_axis(index, axis, cx.rank(x))?, update);
    }
    // The runtime reads the indices as dense memory.
    cx.emit(node!(IndexCopyNode {
        dst: x,
        update,
        indices: cx.contiguous(index)?,
        axis: axis as i32
    }))
}

fn index_copy(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let (axis, index) = (args.axis("dim", cx.rank(x))?, index_vector(cx, args)?);
    let checked = |size: &Size| cx.forward_index(index, size, args.op());
    let copied =
        copy_slices(cx, cx.with_rank(x, 1)?, axis, index, args.tensor("source")?, checked)?;
    cx.notes_mut().forward_writes.insert(copied);
    cx.reshape(copied, &cx.shape(x))
}

fn put(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, index) = (args.tensor("self")?, cx.flatten(args.tensor("index")?)?);
    ensure!(cx.dtype(index) == DType::I64, invalid!("the index must be int64"));
    let source = cx.reshape(args.tensor("source")?, &cx.shape(index))?;
    let written = write(cx, cx.flatten(x)?, &[Some(index)], source, args.or("accumulate", false)?)?;
    cx.reshape(written, &cx.shape(x))
}

fn masked_accumulate(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, values) = (args.tensor("self")?, args.tensor("values")?);
    let values = cx.choose(args.tensor("mask")?, values, false)?;
    write(cx, x, &clamped_indices(cx, x, args)?, values, true)
}
