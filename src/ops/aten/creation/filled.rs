//! Tensors of one value, and of zeros and ones in a pattern.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    // An empty tensor may hold anything, so it holds zeros.
    ops.aten("zeros empty empty_strided empty_permuted", |cx, args| sized(cx, args, 0.0.into()));
    ops.aten("ones", |cx, args| sized(cx, args, 1.0.into()));
    ops.aten("full", |cx, args| sized(cx, args, args.value("fill_value")?));
    ops.aten("zeros_like empty_like new_zeros new_empty new_empty_strided", |cx, args| {
        like(cx, args, 0.into())
    });
    ops.aten("ones_like new_ones", |cx, args| like(cx, args, 1.into()));
    ops.aten("full_like new_full", |cx, args| like(cx, args, args.value("fill_value")?));
    ops.aten("scalar_tensor", |cx, args| cx.cast(args.value("s")?, args.or("dtype", DType::F32)?));
    ops.aten("eye", eye);
    ops.aten("one_hot", one_hot);
}

fn sized(cx: &Cx, args: &Args, value: Value) -> Result<Tensor> {
    let dtype = args.or("dtype", cx.dtype_of(&value)?)?;
    fill(cx, args, &args.get::<Shape>("size")?, value, dtype)
}

/// What is not given is as in `self`.
fn like(cx: &Cx, args: &Args, value: Value) -> Result<Tensor> {
    let x = args.tensor("self")?;
    fill(cx, args, &args.or("size", cx.shape(x))?, value, args.or("dtype", cx.dtype(x))?)
}

fn fill(cx: &Cx, args: &Args, shape: &[Size], value: Value, dtype: DType) -> Result<Tensor> {
    args.ignore(&["stride", "physical_layout"]);
    ensure!(!shape.iter().any(|size| size.known_lt(0)), invalid!("{shape:?} has a negative size"));
    cx.full(shape, value, dtype)
}

fn eye(cx: &Cx, args: &Args) -> Result<Tensor> {
    let rows: Size = args.get("n")?;
    let columns = args.or("m", rows.clone())?;
    ensure!(!rows.known_lt(0) && !columns.known_lt(0), invalid!("a size is negative"));
    mark(cx, cx.iota(rows, DType::I32)?, columns, args.or("dtype", DType::F32)?)
}

fn one_hot(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, classes) = (args.tensor("self")?, args.or("num_classes", Size::from(-1))?);
    ensure!(cx.dtype(x).is_integer(), invalid!("expected integers, not {}", cx.dtype(x)));
    ensure!(classes != -1, unsupported!("its width depends on the data; pass num_classes"));
    ensure!(!classes.known_lt(1), invalid!("there are {classes} classes"));
    mark(cx, cx.forward_index(x, &classes, args.op())?, classes, DType::I64)
}

/// Adds a last axis that is 1 at each index and 0 elsewhere.
fn mark(cx: &Cx, indices: Tensor, width: Size, dtype: DType) -> Result<Tensor> {
    let positions = cx.iota(width, cx.dtype(indices).promote(DType::I32))?;
    cx.cast(cx.eq(cx.unsqueeze(indices, cx.rank(indices))?, positions)?, dtype)
}
