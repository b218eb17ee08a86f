//! Distributions over whole numbers.

use super::{exponential, wanted};
use crate::ops::aten::histograms::edges_reached;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("randint randint_like random", integers);
    ops.aten("randperm", |cx, args| {
        let keys = cx.random_integers(&[args.get("n")?])?;
        cx.cast(cx.ascending_order(keys, 0)?, args.or("dtype", DType::I64)?)
    });
    ops.aten("bernoulli", |cx, args| {
        let x = args.tensor("self")?;
        let default = if args.overload() == "default" { x.into() } else { Value::from(0.5) };
        let chance = args.or("p", default)?;
        let is_chance = chance.fixed().is_none_or(|p| (0.0..=1.0).contains(&p));
        ensure!(is_chance, invalid!("p must lie between 0 and 1"));
        let drawn = cx.lt(cx.uniform(&cx.shape(x), None)?, chance)?;
        cx.full_like(x, drawn, cx.dtype(x))
    });
    ops.aten("geometric", |cx, args| {
        let (x, chance) = (args.tensor("self")?, args.get::<f64>("p")?);
        ensure!(chance > 0.0 && chance < 1.0, invalid!("p must lie between 0 and 1"));
        let wait = cx.div(exponential(cx, &cx.shape(x))?, -(-chance).ln_1p())?;
        cx.cast(cx.ceil(wait)?, cx.dtype(x))
    });
    ops.aten("multinomial", multinomial);
}

fn integers(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (shape, dtype) = wanted(cx, args, DType::I64)?;
    let low = args.or("low|from", Size::ZERO)?;
    let high = match (args.opt::<Value>("high|to")?, dtype) {
        (Some(high), _) => high,
        // Without an end, it reaches as far as the dtype counts without gaps.
        (None, DType::F32) => ((1 << 24) + 1).into(),
        (None, DType::F16) => ((1 << 11) + 1).into(),
        (None, DType::BF16) => ((1 << 8) + 1).into(),
        (None, _) => dtype.integer_range().1.saturating_add(1).into(),
    };
    if let Value::Int(high) = &high {
        match (low.fixed(), high.fixed()) {
            (Some(low), Some(high)) => {
                ensure!(low < high, invalid!("the range from {low} to {high} is empty"));
                let fits = high.checked_sub(low).is_some();
                ensure!(fits, unsupported!("the range holds 2^63 numbers or more"));
            }
            _ => cx.check(high.is_ge(&low + 1), "the range of random integers is empty")?,
        }
    }
    let span = cx.sub(cx.cast(high, DType::I64)?, &low)?;
    cx.cast(cx.add(cx.remainder(cx.random_integers(&shape)?, span)?, low)?, dtype)
}

fn multinomial(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, count) = (args.tensor("self")?, args.get::<Size>("num_samples")?);
    cx.float_dtype(x)?;
    ensure!(matches!(cx.rank(x), 1 | 2), invalid!("expected 1 or 2 axes, not {}", cx.rank(x)));
    let (weights, last) = (cx.widen(x)?, cx.rank(x) - 1);
    let classes = cx.size(x, last);
    cx.check(count.is_ge(1) * classes.is_ge(1), "multinomial: there is nothing to draw")?;
    if args.or("replacement", false)? && count != 1 {
        let totals = cx.cumsum(weights, last)?;
        let whole = cx.slice(totals, last, &classes - 1, &classes)?;
        let points = cx.mul(cx.uniform(&cx.resized(x, last, count), None)?, whole)?;
        return cx.minimum(edges_reached(cx, totals, points)?, classes - 1);
    }
    // Each class waits an exponential time at the rate of its weight, and the earliest win.
    cx.check(count.is_le(classes), "multinomial: there are more samples than classes")?;
    let speeds = cx.div(weights, exponential(cx, &cx.shape(x))?)?;
    if count == 1 {
        cx.argmax(speeds, last, true)
    } else {
        cx.cast(cx.leading(speeds, last, &count, true)?[1], DType::I64)
    }
}
