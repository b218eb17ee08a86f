//! Histograms with explicit edges, and reductions of segments: a search, then a scatter.

use crate::ops::args::FromValue;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("histogram", |cx, args| {
        let columns = [cx.flatten(args.tensor("self")?)?];
        let edges = edges(cx, args, &columns)?;
        Ok([count(cx, args, &columns, &edges)?, edges[0]])
    });
    ops.aten("histogramdd", |cx, args| {
        let columns = columns(cx, args)?;
        let edges = edges(cx, args, &columns)?;
        Ok([Value::from(count(cx, args, &columns, &edges)?), edges.into()])
    });
    ops.aten("_histogramdd_bin_edges", |cx, args| {
        args.ignore(&["weight", "density"]);
        edges(cx, args, &columns(cx, args)?)
    });
    ops.aten("_histogramdd_from_bin_cts _histogramdd_from_bin_tensors", |cx, args| {
        let columns = columns(cx, args)?;
        count(cx, args, &columns, &edges(cx, args, &columns)?)
    });
    ops.aten("segment_reduce", segment_reduce);
}

/// Each coordinate of the points, as a vector.
fn columns(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("self")?;
    let last = cx.rank_at_least(x, 2)? - 1;
    let count = cx.size(x, last).fixed().filter(|count| (1..=16).contains(count));
    let count = count.ok_or_else(|| unsupported!("points need a fixed 1 to 16 coordinates"))?;
    (0..count).map(|at| cx.flatten(cx.select(x, last, at)?)).collect()
}

fn edges(cx: &Cx, args: &Args, columns: &[Tensor]) -> Result<Vec<Tensor>> {
    let bins = args.per_axis("bins", columns.len())?.unwrap_or(vec![Value::from(100)]);
    let range: Option<Vec<f64>> = args.opt("range")?;
    let is_paired = range.as_ref().is_none_or(|range| range.len() == 2 * columns.len());
    ensure!(
        is_paired && bins.len() == columns.len(),
        invalid!("each axis needs bins and two ends")
    );
    let of_axis = |(axis, (bins, &x)): (usize, (Value, &Tensor))| {
        if let Some(edges) = bins.as_tensor() {
            return cx.dims::<1>(edges).map(|_| edges);
        }
        let dtype = cx.float_dtype(x)?;
        let (low, high) = match &range {
            Some(ends) => (cx.cast(ends[2 * axis], dtype)?, cx.cast(ends[2 * axis + 1], dtype)?),
            None => {
                let (all, none) = (cx.never_empty(x, 0)?, cx.numel(x).is_eq(0));
                (cx.amin(all, &[0], false)?, cx.add(cx.amax(all, &[0], false)?, none)?)
            }
        };
        let margin = cx.mul(cx.cast(cx.eq(low, high)?, dtype)?, 0.5)?;
        let args = [
            ("start", cx.sub(low, margin)?.into()),
            ("end", cx.add(high, margin)?.into()),
            ("steps", (Size::from_value(&bins)? + 1).into()),
            ("dtype", dtype.into()),
        ];
        cx.call_tensor("aten.linspace.Tensor_Tensor", args)
    };
    bins.into_iter().zip(columns).enumerate().map(of_axis).collect()
}

/// How many of the edges are at most each value.
pub(super) fn edges_reached(cx: &Cx, edges: Tensor, values: Tensor) -> Result<Tensor> {
    let args = [("sorted_sequence", edges.into()), ("self", values.into()), ("right", true.into())];
    cx.call_tensor("aten.searchsorted.Tensor", args)
}

fn count(cx: &Cx, args: &Args, columns: &[Tensor], edges: &[Tensor]) -> Result<Tensor> {
    let shape: Shape = edges.iter().map(|&edges| cx.size(edges, 0) - 1).collect();
    let mut weights = match args.opt("weight")? {
        Some(weights) => cx.widen(cx.flatten(weights)?)?,
        None => cx.cast(1, DType::F32)?,
    };
    let mut cell = cx.cast(0, DType::I64)?;
    for ((&x, &edges), bins) in columns.iter().zip(edges).zip(&shape) {
        cx.check(bins.is_ge(1), "a histogram has no bin")?;
        let (low, high) = (cx.select(edges, 0, 0)?, cx.select(edges, 0, bins)?);
        weights = cx.choose(cx.and(cx.ge(x, low)?, cx.le(x, high)?)?, weights, 0)?;
        let bin = cx.sub(edges_reached(cx, edges, x)?, 1)?;
        let bin = cx.clamp(bin, Some(0.into()), Some((bins - 1).into()))?;
        cell = cx.add(cx.mul(cell, bins)?, bin)?;
    }
    let sums = cx.scatter_add(cx.full(&[product(&shape)], 0, DType::F32)?, 0, cell, weights)?;
    let mut result = cx.reshape(sums, &shape)?;
    if args.or("density", false)? {
        result = cx.div(result, cx.sum(sums, &[0], false)?)?;
        for (axis, (&edges, bins)) in edges.iter().zip(&shape).enumerate() {
            let widths = cx.sub(cx.slice(edges, 0, 1, bins + 1)?, cx.slice(edges, 0, 0, bins)?)?;
            result = cx.div(result, cx.on_axis(widths, axis, shape.len())?)?;
        }
    }
    cx.cast(result, cx.dtype(columns[0]))
}

fn segment_reduce(cx: &Cx, args: &Args) -> Result<Tensor> {
    let is_checked = !args.or("unsafe", false)?;
    let (data, initial) = (args.tensor("data")?, args.opt::<f64>("initial")?);
    let rank = cx.rank_at_least(data, 1)?;
    let axis = args.axis_or("axis", rank, 0)?;
    let (offsets, lengths) = (args.opt::<Tensor>("offsets")?, args.opt::<Tensor>("lengths")?);
    let given = offsets.or(lengths).ok_or_else(|| invalid!("it needs lengths or offsets"))?;
    ensure!(cx.rank(given) == axis + 1, invalid!("the segments must lie on their last axis"));
    let offsets = match offsets {
        Some(offsets) => offsets,
        None => {
            if is_checked {
                let adds_up = cx.eq(cx.sum(given, &[axis], true)?, cx.size(data, axis))?;
                let fits = cx.concat(&[cx.ge(given, 0)?, adds_up], axis)?;
                cx.require(fits, "segment_reduce: the lengths are negative, or miss the data's")?;
            }
            cx.pad(cx.cumsum(given, axis)?, &[(axis, Size::ONE, Size::ZERO)], 0)?
        }
    };
    // Two more segments take the elements before the first offset and after the last.
    let (len, bounds) = (cx.size(data, axis), cx.size(offsets, axis));
    let positions = cx.broadcast_to(cx.iota(&len, DType::I32)?, &cx.resized(offsets, axis, len))?;
    let trailing = vec![Size::ONE; rank - axis - 1];
    let segment = edges_reached(cx, offsets, positions)?;
    let segment = cx.reshape_axes(segment, axis + 1..axis + 1, &trailing)?;
    let (reduce, slots) = (args.get::<String>("reduce")?, &bounds + 1);
    cx.in_float32(data, |x| {
        let filled = |value: f64| cx.full(&cx.resized(x, axis, &slots), value, DType::F32);
        let sum = || cx.scatter_add(filled(initial.unwrap_or(0.0))?, axis, segment, x);
        let extreme =
            |neutral, greatest| cx.scatter_extreme(filled(neutral)?, axis, segment, x, greatest);
        let all = match (reduce.as_str(), initial) {
            ("sum", _) => sum()?,
            ("mean", _) => {
                let least = i32::from(initial.is_some());
                cx.div(sum()?, cx.maximum(cx.count_hits(&slots, axis, segment)?, least)?)?
            }
            ("prod", _) => {
                cx.mul(cx.scatter_product(filled(1.0)?, axis, segment, x)?, initial.unwrap_or(1.0))?
            }
            ("max" | "amax", None) => extreme(f64::NEG_INFINITY, true)?,
            ("min" | "amin", None) => extreme(f64::INFINITY, false)?,
            ("max" | "amax", Some(initial)) => cx.maximum(extreme(initial, true)?, initial)?,
            ("min" | "amin", Some(initial)) => cx.minimum(extreme(initial, false)?, initial)?,
            _ => return Err(invalid!("the reduction {reduce:?} is unknown")),
        };
        cx.slice(all, axis, 1, &bounds)
    })
}
