//! Sums, means and maxima over bags of embeddings.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("embedding_bag", |cx, args| {
        let rows = cx.size(args.tensor("weight")?, 0);
        let from_start = |row: i64| if row < 0 { rows + row } else { row.into() };
        bags(cx, args, args.opt("padding_idx")?.map(from_start))
    });
    ops.aten("_embedding_bag _embedding_bag_forward_only", |cx, args| {
        bags(cx, args, args.opt::<i64>("padding_idx")?.filter(|&row| row >= 0).map(Size::from))
    });
}

fn bags(cx: &Cx, args: &Args, padding: Option<Size>) -> Result<[Option<Tensor>; 4]> {
    args.ignore(&["scale_grad_by_freq", "sparse"]);
    ensure!(
        !(1..4).any(|result| args.is_used(result)),
        unsupported!("it does not give the results that serve the backward pass")
    );
    let (table, indices) = (args.tensor("weight")?, cx.flatten(args.tensor("indices")?)?);
    let (offsets, dtype) = (args.tensor("offsets")?, cx.float_dtype(table)?);
    let ([_, width], [starts], len) = (cx.dims(table)?, cx.dims(offsets)?, cx.size(indices, 0));
    let count = starts - i64::from(args.or("include_last_offset", false)?);
    cx.check(count.is_ge(0), "embedding_bag: there is no last offset")?;
    let indices = cx.forward_index(indices, &cx.size(table, 0), args.op())?;
    let offsets = checked_offsets(cx, offsets, &len)?;

    // An index belongs to the last bag that has started. Padding goes to one more bag.
    let started = cx.cumsum(cx.count_hits(&(&len + 1), 0, offsets)?, 0)?;
    let mut bag = cx.maximum(cx.sub(cx.slice(started, 0, 0, len)?, 1)?, 0)?;
    if let Some(padding) = padding {
        bag = cx.choose(cx.eq(indices, padding)?, &count, bag)?;
    }
    let (bag, mut rows) = (cx.unsqueeze(bag, 1)?, cx.widen(cx.take(table, 0, indices)?)?);
    if let Some(weights) = args.opt("per_sample_weights")? {
        rows = cx.mul(rows, cx.unsqueeze(cx.flatten(weights)?, 1)?)?;
    }
    let zeros = cx.full(&[&count + 1, width], 0, DType::F32)?;
    let all = match args.or::<i64>("mode", 0)? {
        0 => cx.scatter_add(zeros, 0, bag, rows)?,
        1 => {
            let sizes = cx.maximum(cx.count_hits(&(&count + 1), 0, bag)?, 1)?;
            cx.div(cx.scatter_add(zeros, 0, bag, rows)?, sizes)?
        }
        2 => cx.scatter_extreme(zeros, 0, bag, rows, true)?,
        other => return Err(invalid!("there is no mode {other}")),
    };
    Ok([Some(cx.cast(cx.slice(all, 0, 0, count)?, dtype)?), None, None, None])
}

fn checked_offsets(cx: &Cx, offsets: Tensor, len: &Size) -> Result<Tensor> {
    let offsets = cx.forward_index(offsets, &(len + 1), "embedding_bag's offsets")?;
    let count = cx.numel(offsets);
    let part = |from: Size, to: Size| cx.slice(offsets, 0, from, to);
    let (first, rest) = (count.at_most(1), (&count - 1).at_least(0));
    let rises = cx.le(part(Size::ZERO, rest)?, part(first.clone(), count)?)?;
    let starts_at_zero = cx.eq(part(Size::ZERO, first)?, 0)?;
    cx.require(
        cx.concat(&[starts_at_zero, rises], 0)?,
        "embedding_bag: the offsets do not rise from 0",
    )?;
    Ok(offsets)
}
