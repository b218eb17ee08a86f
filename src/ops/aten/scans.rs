//! Running totals and differences.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("cumsum", cumsum);
    ops.aten("diff", diff);
}

fn cumsum(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", cx.rank(x))?;
    match args.opt("dtype")? {
        Some(dtype) => cx.cast(cx.cumsum(cx.cast(x, dtype)?, axis)?, dtype),
        None => cx.cumsum(x, axis),
    }
}

fn diff(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis_or("dim", cx.rank_at_least(x, 1)?, -1)?;
    let (before, after, order) = (args.opt("prepend")?, args.opt("append")?, args.or("n", 1i64)?);
    if order == 0 {
        return Ok(x);
    }
    let mut x =
        cx.concat(&[before, Some(x), after].into_iter().flatten().collect::<Vec<_>>(), axis)?;
    for _ in 0..order.min(cx.size(x, axis).upper_bound()) {
        let size = cx.size(x, axis);
        let len = (&size - 1).at_least(0);
        let (later, earlier) = (cx.slice(x, axis, &size - &len, size)?, cx.slice(x, axis, 0, len)?);
        x = if cx.dtype(x) == DType::Bool {
            cx.ne(later, earlier)?
        } else {
            cx.sub(later, earlier)?
        };
    }
    Ok(x)
}
