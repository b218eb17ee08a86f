//! Statistics that are read from a sorted axis.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("kthvalue", |cx, args| pick(cx, args, |x, axis| kth(cx, args, x, axis)));
    ops.aten("mode", |cx, args| pick(cx, args, |x, axis| commonest(cx, x, axis)));
    for (prefix, skip_nan) in [("", false), ("nan", true)] {
        ops.aten(&format!("{prefix}median.dim"), move |cx, args| {
            pick(cx, args, |x, axis| middle(cx, x, axis, skip_nan))
        });
        ops.aten(&format!("{prefix}median"), move |cx, args| median(cx, args, skip_nan));
        ops.aten(&format!("{prefix}quantile"), move |cx, args| quantile(cx, args, skip_nan));
    }
}

/// One value of each lane and its position. `rank_of` says which, counting in sorted order.
fn pick(
    cx: &Cx,
    args: &Args,
    rank_of: impl Fn(Tensor, usize) -> Result<Tensor>,
) -> Result<[Tensor; 2]> {
    let given = args.tensor("self")?;
    let (axis, x) = (args.axis_or("dim", cx.rank(given), -1)?, cx.with_rank(given, 1)?);
    let keep = args.or("keepdim", false)? && cx.rank(given) > 0;
    cx.check(cx.size(x, axis).is_ge(1), "an axis to rank is empty")?;
    let rank = cx.with_rank(rank_of(x, axis)?, cx.rank(x))?;
    let position = cx.cast(cx.take_along(cx.ascending_order(x, axis)?, axis, rank)?, DType::I64)?;
    let finish = |result| if keep { Ok(result) } else { cx.squeeze(result, axis) };
    Ok([finish(cx.take_along(x, axis, position)?)?, finish(position)?])
}

fn kth(cx: &Cx, args: &Args, x: Tensor, axis: usize) -> Result<Tensor> {
    let k: Size = args.get("k")?;
    cx.check(k.is_ge(1) * k.is_le(cx.size(x, axis)), "kthvalue: k is outside the axis")?;
    cx.to_tensor(k - 1)
}

/// How many elements of each lane are not NaN.
fn count_numbers(cx: &Cx, x: Tensor, axis: usize) -> Result<Tensor> {
    cx.sum(cx.eq(x, x)?, &[axis], true)
}

/// The rank of the lower median, or of the first NaN unless those are skipped.
fn middle(cx: &Cx, x: Tensor, axis: usize, skip_nan: bool) -> Result<Tensor> {
    let size = cx.size(x, axis);
    let middle = (&size - 1).floor_div(2);
    if !cx.dtype(x).is_float() {
        return cx.to_tensor(middle);
    }
    let numbers = count_numbers(cx, x, axis)?;
    match skip_nan {
        true => cx.floor_divide(cx.maximum(cx.sub(numbers, 1)?, 0)?, 2),
        false => cx.choose(cx.lt(numbers, size)?, numbers, middle),
    }
}

fn median(cx: &Cx, args: &Args, skip_nan: bool) -> Result<Tensor> {
    let x = cx.flatten(args.tensor("self")?)?;
    let mut sorted = cx.sort(x, 0)?;
    if !cx.numel(x).known_ge(1) {
        // Nothing has the median NaN, which PyTorch converts to the least int32 or int64.
        let dtype = cx.dtype(x);
        let least = if dtype.size() < 4 { 0 } else { dtype.integer_range().0 };
        let nothing = if dtype.is_float() { Value::from(f64::NAN) } else { least.into() };
        sorted = cx.concat(&[sorted, cx.full(&[Size::ONE], nothing, dtype)?], 0)?;
    }
    cx.reshape(cx.take(sorted, 0, middle(cx, x, 0, skip_nan)?)?, &[])
}

/// The rank of the last element of the first longest run of equal values.
fn commonest(cx: &Cx, x: Tensor, axis: usize) -> Result<Tensor> {
    let (sorted, size) = (cx.sort(x, axis)?, cx.size(x, axis));
    let changes =
        cx.ne(cx.slice(sorted, axis, 1, &size)?, cx.slice(sorted, axis, 0, &size - 1)?)?;
    let first = cx.full(&cx.resized(x, axis, 1), false, DType::Bool)?;
    let runs = cx.cumsum(cx.concat(&[first, changes], axis)?, axis)?;
    let lengths = cx.count_hits(&size, axis, runs)?;
    cx.sub(cx.take_along(cx.cumsum(lengths, axis)?, axis, cx.argmax(lengths, axis, true)?)?, 1)
}

fn quantile(cx: &Cx, args: &Args, skip_nan: bool) -> Result<Tensor> {
    let (given, q) = (args.tensor("self")?, args.value("q")?);
    let (dtype, keep) = (cx.float_dtype(given)?, args.or("keepdim", false)?);
    ensure!(q.fixed().is_none_or(|q| (0.0..=1.0).contains(&q)), invalid!("q must be from 0 to 1"));
    let q = cx.cast(q, DType::F32)?;
    ensure!(cx.rank(q) <= 1, invalid!("q must be a number or a vector"));
    let (x, axis, reduced) = match args.opt::<i64>("dim")? {
        Some(_) => {
            let axis = args.axis("dim", cx.rank(given))?;
            (cx.with_rank(given, 1)?, axis, axis..axis + 1)
        }
        None => (cx.flatten(given)?, 0, 0..cx.rank(given)),
    };
    let size = cx.size(x, axis);
    cx.check(size.is_ge(1), "an axis to rank is empty")?;
    let (numbers, last) = (count_numbers(cx, x, axis)?, &size - 1);
    let ranks = cx.mul(cx.on_axis(q, axis, cx.rank(x))?, cx.sub(numbers, 1)?)?;
    let ranks = if skip_nan { ranks } else { cx.choose(cx.lt(numbers, size)?, &last, ranks)? };
    let ranks = cx.clamp(ranks, Some(0.into()), Some(last.into()))?;
    let method = args.or("interpolation", String::from("linear"))?;
    let values = interpolate(cx, cx.sort(cx.widen(x)?, axis)?, axis, ranks, &method)?;
    let mut shape = cx.shape(q);
    for (axis, size) in cx.shape(given).into_iter().enumerate() {
        shape.extend(if reduced.contains(&axis) { keep.then_some(Size::ONE) } else { Some(size) });
    }
    cx.cast(cx.reshape(cx.move_axis(values, axis, 0)?, &shape)?, dtype)
}

/// The values of a sorted axis at ranks that need not be whole.
fn interpolate(
    cx: &Cx,
    sorted: Tensor,
    axis: usize,
    ranks: Tensor,
    method: &str,
) -> Result<Tensor> {
    let at = |ranks| cx.take_along(sorted, axis, cx.cast(ranks, DType::I32)?);
    let (below, above) = (cx.floor(ranks)?, cx.ceil(ranks)?);
    let weight = match method {
        "lower" => return at(below),
        "higher" => return at(above),
        "nearest" => return at(cx.round(ranks)?),
        "midpoint" => cx.cast(0.5, DType::F32)?,
        "linear" => cx.sub(ranks, below)?,
        other => return Err(invalid!("there is no interpolation {other:?}")),
    };
    let (low, high) = (at(below)?, at(above)?);
    let gap = cx.sub(high, low)?;
    // Starting from the nearer end decides what infinities give.
    let from_high = cx.sub(high, cx.mul(gap, cx.sub(1.0, weight)?)?)?;
    cx.choose(cx.lt(weight, 0.5)?, cx.add(low, cx.mul(gap, weight)?)?, from_high)
}
