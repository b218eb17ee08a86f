//! Sums, products, counts and moments.

use super::{Reduction, in_dtype};
use crate::ops::prelude::*;

type Reduce = fn(&Cx, Tensor, &[usize], bool) -> Result<Tensor>;

pub(super) fn register(ops: &mut Registry) {
    let totals: [(&str, Reduce); 7] = [
        ("sum", Cx::sum),
        ("prod", Cx::prod),
        ("mean", |cx, x, axes, keep| cx.float_dtype(x).and_then(|_| cx.mean(x, axes, keep))),
        ("nansum", nansum),
        ("nanmean", nanmean),
        ("count_nonzero", |cx, x, axes, keep| cx.sum(cx.truth(x)?, axes, keep)),
        ("logsumexp special_logsumexp", Cx::logsumexp),
    ];
    for (names, reduce) in totals {
        ops.aten(names, move |cx, args| {
            let Reduction { x, axes, keep } = Reduction::read(cx, args)?;
            in_dtype(cx, args, x, |x| reduce(cx, x, &axes, keep))
        });
    }
    ops.aten("any _is_any_true", |cx, args| quantify(cx, args, Cx::any));
    ops.aten("all _is_all_true", |cx, args| quantify(cx, args, Cx::all));
    ops.aten("sum_to_size", sum_to_size);
    ops.aten("var", |cx, args| spread(cx, args, Ok));
    ops.aten("std", |cx, args| spread(cx, args, |x| cx.sqrt(x)));
    ops.aten("var_mean", |cx, args| Ok([spread(cx, args, Ok)?, mean(cx, args)?]));
    ops.aten("std_mean", |cx, args| Ok([spread(cx, args, |x| cx.sqrt(x))?, mean(cx, args)?]));
}

fn nansum(cx: &Cx, x: Tensor, axes: &[usize], keep: bool) -> Result<Tensor> {
    let numbers = if cx.dtype(x).is_float() { cx.choose(cx.is_nan(x)?, 0, x)? } else { x };
    cx.sum(numbers, axes, keep)
}

fn nanmean(cx: &Cx, x: Tensor, axes: &[usize], keep: bool) -> Result<Tensor> {
    cx.in_float32(x, |x| cx.div(nansum(cx, x, axes, keep)?, cx.sum(cx.eq(x, x)?, axes, keep)?))
}

/// Here an empty `dim` reduces nothing, and uint8 stays uint8.
fn quantify(cx: &Cx, args: &Args, reduce: Reduce) -> Result<Tensor> {
    let Reduction { x, axes, keep } = Reduction::read(cx, args)?;
    let truth = reduce(cx, x, &args.axes("dim", cx.rank(x))?.unwrap_or(axes), keep)?;
    if cx.dtype(x) == DType::U8 { cx.cast(truth, DType::U8) } else { Ok(truth) }
}

/// Undoes a broadcast from `size`.
fn sum_to_size(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, shape) = (args.tensor("self")?, args.get::<Shape>("size")?);
    let leading = cx.rank_at_least(x, shape.len())? - shape.len();
    let stretched = |&axis: &usize| {
        axis < leading || shape[axis - leading] != cx.size(x, axis) && shape[axis - leading] == 1
    };
    let axes: Vec<usize> = (0..cx.rank(x)).filter(stretched).collect();
    if axes.is_empty() && !shape.is_empty() {
        cx.reshape(x, &shape)
    } else {
        cx.reshape(cx.sum(x, &axes, true)?, &shape)
    }
}

/// A function of the variance, taken before a half is rounded.
fn spread(cx: &Cx, args: &Args, finish: impl Fn(Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let Reduction { x, axes, keep } = Reduction::read(cx, args)?;
    cx.float_dtype(x)?;
    let correction = args.or("correction|unbiased", 1.0)?;
    cx.in_float32(x, |x| finish(cx.variance(x, &axes, keep, correction)?))
}

fn mean(cx: &Cx, args: &Args) -> Result<Tensor> {
    let Reduction { x, axes, keep } = Reduction::read(cx, args)?;
    cx.mean(x, &axes, keep)
}
