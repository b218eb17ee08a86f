//! Copies and conversions. Values never change in place here, so a copy is the value itself.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("alias alias_copy clone contiguous detach detach_copy lift_fresh_copy", |_, args| {
        args.tensor("self")
    });
    ops.aten("to _to_copy type_as", to);
    ops.aten("copy", copy);
    ops.aten("fill", |cx, args| {
        let (x, value) = (args.tensor("self")?, args.value("value")?);
        let is_number = value.as_tensor().is_none_or(|value| cx.rank(value) == 0);
        ensure!(is_number, invalid!("the value must be a number or a 0-d tensor"));
        cx.full_like(x, value, cx.dtype(x))
    });
    ops.aten("zero", |cx, args| {
        let x = args.tensor("self")?;
        cx.full_like(x, 0, cx.dtype(x))
    });
}

fn to(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    args.ignore(&["copy"]);
    let like = args.opt("other")?.unwrap_or(x);
    convert(cx, x.into(), args.or("dtype", cx.dtype(like))?)
}

fn copy(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    cx.broadcast_to(convert(cx, args.value("src")?, cx.dtype(x))?, &cx.shape(x))
}

fn convert(cx: &Cx, value: Value, dtype: DType) -> Result<Tensor> {
    if dtype == DType::Bool { cx.truth(value) } else { cx.cast(value, dtype) }
}
