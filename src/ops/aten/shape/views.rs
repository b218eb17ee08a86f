//! Views that keep the elements in their order.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("reshape view view_copy _unsafe_view _reshape_alias _reshape_copy", reshape);
    ops.aten("reshape_as view_as", |cx, args| {
        cx.reshape(args.tensor("self")?, &cx.shape(args.tensor("other")?))
    });
    ops.aten("flatten ravel", flatten);
    ops.aten("unflatten", unflatten);
    ops.aten("squeeze squeeze_copy", squeeze);
    ops.aten("unsqueeze unsqueeze_copy", |cx, args| {
        let x = args.tensor("self")?;
        cx.unsqueeze(x, args.axis("dim", cx.rank(x) + 1)?)
    });
    for rank in 1..=3 {
        ops.aten(&format!("atleast_{rank}d"), move |cx, args| {
            let tensors = args.get::<Vec<Tensor>>("self|tensors")?.into_iter();
            tensors.map(|x| at_least(cx, x, rank)).collect::<Result<Vec<_>>>()
        });
    }
    ops.aten("expand expand_copy broadcast_to", expand);
    ops.aten("expand_as", |cx, args| {
        cx.broadcast_to(args.tensor("self")?, &cx.shape(args.tensor("other")?))
    });
    ops.aten("broadcast_tensors", |cx, args| broadcast(cx, &args.get::<Vec<_>>("tensors")?));
}

fn reshape(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    if let Some(dtype) = args.opt("dtype")? {
        return reinterpret(cx, x, dtype);
    }
    args.ignore(&["stride"]);
    cx.reshape(x, &complete(args.get("shape|size")?, &cx.numel(x))?)
}

/// The runtime has no bit cast, but a cast between integers of one width keeps the bits.
fn reinterpret(cx: &Cx, x: Tensor, dtype: DType) -> Result<Tensor> {
    let from = cx.dtype(x);
    ensure!(
        from == dtype || from.size() == dtype.size() && !from.is_float() && !dtype.is_float(),
        unsupported!("the MLX delegate cannot read the bits of {from} as {dtype}")
    );
    cx.cast(x, dtype)
}

/// Replaces a -1 with the size that makes the shape hold `count` elements.
fn complete(mut shape: Shape, count: &Size) -> Result<Shape> {
    if let Some(open) = shape.iter().position(|size| *size == -1) {
        let others = -product(&shape);
        ensure!(others != 0, invalid!("the -1 in {shape:?} could be any size"));
        shape[open] = count.floor_div(others);
    }
    Ok(shape)
}

fn flatten(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let first = args.axis_or("start_dim", cx.rank(x), 0)?;
    let last = args.axis_or("end_dim", cx.rank(x), -1)?;
    ensure!(first <= last, invalid!("axis {first} comes after axis {last}"));
    cx.merge_axes(cx.with_rank(x, 1)?, first..last + 1)
}

fn unflatten(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", cx.rank_at_least(x, 1)?)?;
    cx.reshape_axes(x, axis..axis + 1, &complete(args.get("sizes")?, &cx.size(x, axis))?)
}

/// Export has fixed the result's rank, so a call fails where PyTorch would drop a dynamic axis.
fn squeeze(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let named = args.axes("dim", cx.rank(x))?;
    let is_named = |axis| named.as_ref().is_none_or(|axes| axes.contains(&axis));
    let mut kept = Shape::new();
    for (axis, size) in cx.shape(x).into_iter().enumerate() {
        if is_named(axis) {
            if size == 1 {
                continue;
            }
            let what = format_args!("squeeze: axis {axis} is 1, but export assumed that it stays");
            cx.check(size.is_eq(1).negated(), what)?;
        }
        kept.push(size);
    }
    cx.reshape(x, &kept)
}

/// As `torch.atleast_1d` to `atleast_3d`; the third axis goes last.
pub(super) fn at_least(cx: &Cx, x: Tensor, rank: usize) -> Result<Tensor> {
    let mut shape = cx.shape(x);
    while shape.len() < rank {
        shape.insert(if shape.len() == 2 { 2 } else { 0 }, Size::ONE);
    }
    cx.reshape(x, &shape)
}

fn expand(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, mut shape): (_, Shape) = (args.tensor("self")?, args.get("size")?);
    args.ignore(&["implicit"]);
    for (size, own) in shape.iter_mut().rev().zip(cx.shape(x).into_iter().rev()) {
        if *size == -1 {
            *size = own;
        }
    }
    cx.broadcast_to(x, &shape)
}

fn broadcast(cx: &Cx, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    let shape = cx.common_shape(tensors)?;
    tensors.iter().map(|&x| cx.broadcast_to(x, &shape)).collect()
}
