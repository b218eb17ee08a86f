//! Connectionist temporal classification, as a scan over time.

use super::{Reduction, labels};
use crate::ops::prelude::*;

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("ctc_loss", |cx, args| {
        cx.in_float32(args.tensor("log_probs")?, |logs| {
            let batched = cx.rank_at_least(logs, 2)? > 2;
            let logs = if batched { logs } else { cx.unsqueeze(logs, 1)? };
            let [mut losses, lengths] = losses_and_lengths(cx, args, logs)?;
            if args.or("zero_infinity", false)? {
                losses = cx.choose(cx.eq(losses, f64::INFINITY)?, 0, losses)?;
            }
            match Reduction::read(args)? {
                Reduction::Mean => cx.mean(cx.div(losses, cx.maximum(lengths, 1)?)?, &[0], false),
                Reduction::None if batched => Ok(losses),
                _ => cx.sum(losses, &[0], false),
            }
        })
    });
    ops.aten("_ctc_loss", |cx, args| {
        args.ignore(&["zero_infinity"]);
        ensure!(!args.is_used(1), unsupported!("it gives only the loss"));
        let losses = |logs| Ok(losses_and_lengths(cx, args, logs)?[0]);
        Ok([Some(cx.in_float32(args.tensor("log_probs")?, losses)?), None])
    });
}

/// One length per sample as a column, and the greatest if they were given as numbers.
fn lengths(cx: &Cx, args: &Args, name: &str, batch: &Size) -> Result<(Tensor, Option<Size>)> {
    let (all, longest) = match args.value(name)? {
        Value::Tensor(all) => (labels(cx, all)?, None),
        _ => {
            let sizes: Vec<Size> = args.get(name)?;
            let each = sizes.iter().map(|size| cx.cast(size, DType::I64));
            let longest = sizes.iter().fold(Size::ZERO, |most, size| most.at_least(size));
            (cx.stack(&each.collect::<Result<Vec<_>>>()?, 0)?, Some(longest))
        }
    };
    Ok((cx.reshape(all, &[batch.clone(), Size::ONE])?, longest))
}

fn losses_and_lengths(cx: &Cx, args: &Args, logs: Tensor) -> Result<[Tensor; 2]> {
    let ([steps, batch, classes], blank) = (cx.dims(logs)?, args.or::<i64>("blank", 0)?);
    cx.check(
        classes.is_ge(blank.saturating_add(1)) * i64::from(blank >= 0),
        "that blank is a class",
    )?;
    let (frames, _) = lengths(cx, args, "input_lengths", &batch)?;
    let (counts, longest) = lengths(cx, args, "target_lengths", &batch)?;
    let mut targets = cx.cast(args.tensor("targets")?, DType::I64)?;
    if cx.rank(targets) == 1 {
        // The targets of all samples follow one another.
        let total = cx.size(targets, 0);
        let within = cx.iota(longest.unwrap_or(total.clone()), DType::I64)?;
        let at = cx.add(cx.sub(cx.cumsum(counts, 0)?, counts)?, within)?;
        targets = cx.take(cx.never_empty(targets, 0)?, 0, cx.minimum(at, total - 1)?)?;
    }
    cx.dims::<2>(targets)?;
    let targets =
        cx.choose(cx.lt(cx.positions(targets, 1, DType::I64)?, counts)?, targets, blank)?;

    // A path walks through the targets, with a blank before, between and after them.
    let spaced = cx.pad(cx.unsqueeze(targets, 2)?, &[(2, Size::ONE, Size::ZERO)], blank)?;
    let states = cx.pad(cx.merge_axes(spaced, 1..3)?, &[(1, Size::ZERO, Size::ONE)], blank)?;
    let earlier = |x: Tensor, by: i64, fill: Value| {
        cx.slice(cx.pad(x, &[(1, by.into(), Size::ZERO)], fill)?, 1, 0, cx.size(states, 1))
    };
    let may_skip = cx.ne(states, earlier(states, 2, blank.into())?)?;
    let emitted = cx.take_along(logs, 2, cx.unsqueeze(states, 0)?)?;
    let running = cx.lt(cx.on_axis(cx.iota(steps, DType::I64)?, 0, 3)?, frames)?;
    let start = cx.choose(cx.eq(cx.positions(states, 1, DType::I32)?, 0)?, 0.0, IMPOSSIBLE)?;
    let start = cx.full_like(states, start, DType::F32)?;
    let (last, _) = cx.scan(0, &[start], &[emitted, running], |carried, step| {
        let stay = carried[0];
        let advance = earlier(stay, 1, IMPOSSIBLE.into())?;
        let skip = cx.choose(may_skip, earlier(stay, 2, IMPOSSIBLE.into())?, IMPOSSIBLE)?;
        let next = cx.add(cx.log_add_exp(cx.log_add_exp(stay, advance)?, skip)?, step[0])?;
        Ok((vec![cx.choose(step[1], next, stay)?], Vec::new()))
    })?;
    let ends = cx.log_add_exp(last[0], earlier(last[0], 1, IMPOSSIBLE.into())?)?;
    let losses = cx.neg(cx.take_along(ends, 1, cx.mul(counts, 2)?)?)?;
    Ok([cx.squeeze(losses, 1)?, cx.squeeze(counts, 1)?])
}
