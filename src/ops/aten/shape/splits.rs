//! Views that cut an axis into pieces.

use super::slices::{clamped, position_in};
use crate::base::error::over_limit;
use crate::ops::prelude::*;

/// Each piece takes an instruction, and the runtime loads fewer than this.
const MAX_PIECES: i64 = 1_000_000;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("split split_copy unsafe_split", split);
    ops.aten("split_with_sizes split_with_sizes_copy unsafe_split_with_sizes", |cx, args| {
        let (x, axis) = operand(cx, args)?;
        by_sizes(cx, x, axis, args.get("split_sizes")?)
    });
    ops.aten("chunk unsafe_chunk", chunk);
    ops.aten("unbind unbind_copy", |cx, args| {
        let (x, axis) = operand(cx, args)?;
        let positions = 0..count(&cx.size(x, axis), args)?;
        cx.check(
            cx.size(x, axis).is_eq(positions.end),
            format_args!("unbind: axis {axis} is not {}", positions.end),
        )?;
        positions.map(|position| cx.select(x, axis, position)).collect::<Result<Vec<_>>>()
    });
    ops.aten("tensor_split", |cx, args| {
        let (x, axis) = operand(cx, args)?;
        tensor_split(cx, args, x, axis)
    });
    for (name, least_rank, axis) in [("hsplit", 1, 1), ("vsplit", 2, 0), ("dsplit", 3, 2)] {
        ops.aten(name, move |cx, args| {
            let x = args.tensor("self")?;
            let axis = axis.min(cx.rank_at_least(x, least_rank)? - 1);
            if let Some(sections) = args.opt::<i64>("sections")? {
                let even = cx.size(x, axis).modulo(sections.max(1)).is_eq(0);
                cx.check(even, "an axis does not split into equal sections")?;
            }
            tensor_split(cx, args, x, axis)
        });
    }
}

fn operand(cx: &Cx, args: &Args) -> Result<(Tensor, usize)> {
    let x = args.tensor("self")?;
    Ok((x, args.axis_or("dim", cx.rank_at_least(x, 1)?, 0)?))
}

/// The number of pieces. Where it depends on the call, the graph holds as many as export saw.
fn count(pieces: &Size, args: &Args) -> Result<i64> {
    let count = pieces.fixed().or(args.result_count().map(|count| count as i64));
    let count =
        count.ok_or_else(|| unsupported!("the number of pieces changes from call to call"))?;
    ensure!(count <= MAX_PIECES, over_limit!("{count} pieces are more than {MAX_PIECES}"));
    Ok(count)
}

fn by_sizes(cx: &Cx, x: Tensor, axis: usize, sizes: Shape) -> Result<Vec<Tensor>> {
    for size in &sizes {
        cx.check(size.is_ge(0), "the size of a split is negative")?;
    }
    cx.split(x, axis, &sizes)
}

fn split(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let (x, axis) = operand(cx, args)?;
    if let Value::List(_) = args.value("split_size")? {
        return by_sizes(cx, x, axis, args.get("split_size")?);
    }
    let len: Size = args.get("split_size")?;
    let pieces = cx.size(x, axis).ceil_div(len.at_least(1)).at_least(1);
    by_length(cx, x, axis, &len, count(&pieces, args)?)
}

fn chunk(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let (x, axis) = operand(cx, args)?;
    let (size, chunks): (_, i64) = (cx.size(x, axis), args.get("chunks")?);
    ensure!(chunks >= 1, invalid!("the number of chunks must be positive"));
    let len = size.ceil_div(chunks);
    let pieces = if size == 0 { chunks.into() } else { size.ceil_div(len.at_least(1)) };
    by_length(cx, x, axis, &len, count(&pieces, args)?)
}

/// Pieces of one length, of which the last may be shorter. A call that needs another count fails.
fn by_length(cx: &Cx, x: Tensor, axis: usize, len: &Size, count: i64) -> Result<Vec<Tensor>> {
    let last = cx.size(x, axis) - len * (count - 1);
    let least = i64::from(count > 1 && cx.size(x, axis).known_ge(1));
    for fits in [last.is_ge(least), last.is_le(len)] {
        cx.check(
            fits,
            format_args!("an axis does not split into the {count} pieces that export saw"),
        )?;
    }
    let sizes: Shape = (1..count).map(|_| len.clone()).chain([last]).collect();
    cx.split(x, axis, &sizes)
}

fn tensor_split(cx: &Cx, args: &Args, x: Tensor, axis: usize) -> Result<Vec<Tensor>> {
    const NAMES: &str = "sections|indices|tensor_indices_or_sections";
    let cuts: Shape = match args.value(NAMES)? {
        Value::List(_) => args.get(NAMES)?,
        Value::Tensor(cuts) if cx.rank(cuts) == 0 => {
            return sections(cx, args, x, axis, &position_in(cx, cuts)?);
        }
        Value::Tensor(cuts) => {
            let [len] = cx.dims(cuts)?;
            let pieces = count(&(&len + 1), args)?;
            cx.check(
                len.is_eq(pieces - 1),
                format_args!("a split does not make the {pieces} pieces that export saw"),
            )?;
            let cut = |index| position_in(cx, cx.select(cuts, 0, index - 1)?);
            (1..pieces).map(cut).collect::<Result<_>>()?
        }
        _ => return sections(cx, args, x, axis, &args.get(NAMES)?),
    };
    let size = cx.size(x, axis);
    let cuts = cuts.iter().map(|cut| clamped(cut, &size));
    let bounds: Shape = [Size::ZERO].into_iter().chain(cuts).chain([size.clone()]).collect();
    bounds.windows(2).map(|ends| cx.slice(x, axis, &ends[0], ends[1].at_least(&ends[0]))).collect()
}

/// Pieces whose lengths differ by at most one, the longer ones first.
fn sections(cx: &Cx, args: &Args, x: Tensor, axis: usize, wanted: &Size) -> Result<Vec<Tensor>> {
    let (size, count) = (cx.size(x, axis), count(wanted, args)?);
    ensure!(count >= 1, invalid!("the number of sections must be positive"));
    cx.check(
        wanted.is_eq(count),
        format_args!("a split does not make the {count} pieces that export saw"),
    )?;
    let start = |piece: i64| size.floor_div(count) * piece + size.modulo(count).at_most(piece);
    (0..count).map(|piece| cx.slice(x, axis, start(piece), start(piece + 1))).collect()
}
