//! Views that keep every element.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("reshape view.default", |cx, args| {
        let x = args.tensor("self")?;
        cx.reshape(x, &complete(args.get("shape|size")?, &cx.numel(x))?)
    });
    ops.aten("flatten", flatten);
    ops.aten("unsqueeze", |cx, args| {
        let x = args.tensor("self")?;
        cx.unsqueeze(x, args.axis("dim", cx.rank(x) + 1)?)
    });
    ops.aten("expand", expand);
    ops.aten("permute", |cx, args| {
        let x = args.tensor("self")?;
        cx.permute(x, &args.axes("dims", cx.rank(x))?.unwrap_or_default())
    });
    ops.aten("transpose", |cx, args| {
        let x = args.tensor("self")?;
        cx.swap_axes(x, args.axis("dim0", cx.rank(x))?, args.axis("dim1", cx.rank(x))?)
    });
    ops.aten("t", |cx, args| {
        let x = args.tensor("self")?;
        if cx.rank(x) < 2 { Ok(x) } else { cx.permute(x, &[1, 0]) }
    });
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
    let x = cx.with_rank(args.tensor("self")?, 1)?;
    let first = args.axis_or("start_dim", cx.rank(x), 0)?;
    cx.merge_axes(x, first..args.axis_or("end_dim", cx.rank(x), -1)? + 1)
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
