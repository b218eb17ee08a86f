//! Repeats each element a number of times.

use crate::ops::MAX_INT;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("repeat_interleave", repeat_interleave);
    ops.aten("repeat_interleave.Tensor", |cx, args| sources(cx, args, args.tensor("repeats")?));
}

fn repeat_interleave(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let (x, axis) = match args.opt::<i64>("dim")? {
        Some(_) => (x, args.axis("dim", cx.rank_at_least(x, 1)?)?),
        None => (cx.flatten(x)?, 0),
    };
    if let Value::Tensor(counts) = args.value("repeats")? {
        let counts = cx.broadcast_to(counts, &[cx.size(x, axis)])?;
        return cx.take(x, axis, sources(cx, args, counts)?);
    }
    let count: Size = args.get("repeats")?;
    cx.check(count.is_ge(0), "repeat_interleave: the count is negative")?;
    if let Some(total) = args.opt::<Size>("output_size")? {
        cx.check(
            total.is_eq(&count * cx.size(x, axis)),
            "repeat_interleave: output_size is not the result's size",
        )?;
    }
    let single = cx.unsqueeze(x, axis + 1)?;
    cx.merge_axes(cx.broadcast_to(single, &cx.resized(single, axis + 1, count))?, axis..axis + 2)
}

/// Each position of `counts`, as many times as it says.
fn sources(cx: &Cx, args: &Args, counts: Tensor) -> Result<Tensor> {
    let (dtype, [len]) = (cx.dtype(counts), cx.dims(counts)?);
    ensure!(dtype.is_integer(), invalid!("counts must be integers, not {dtype}"));
    let counts = cx.in_range(counts, &Size::ZERO, &(MAX_INT + 1).into(), args.op())?;
    let total = match args.opt::<Size>("output_size")? {
        Some(total) => {
            let adds_up = cx.eq(cx.sum(counts, &[0], false)?, &total)?;
            cx.require(adds_up, "repeat_interleave: output_size is not the result's size")?;
            total
        }
        None if len == 0 => Size::ZERO,
        None => cx.read_length(cx.sum(counts, &[0], false)?, &Size::ZERO, args.op())?,
    };
    // An element comes from the position that counts the runs that have ended before it.
    let ends = cx.clamp(cx.cumsum(counts, 0)?, Some(0.into()), Some((&total).into()))?;
    let ended = cx.slice(cx.count_hits(&(&total + 1), 0, ends)?, 0, 0, total)?;
    cx.cast(cx.minimum(cx.cumsum(ended, 0)?, len - 1)?, dtype)
}
