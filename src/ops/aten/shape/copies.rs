//! Copies and conversions. Values never change in place here, so a copy is the value itself.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("alias clone contiguous detach", |_, args| args.tensor("self"));
    ops.aten("to _to_copy", to);
}

fn to(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    args.ignore(&["copy"]);
    let like = args.opt("other")?.unwrap_or(x);
    cx.cast(x, args.or("dtype", cx.dtype(like))?)
}
