//! Non-maximum suppression, for all boxes at once.
//!
//! A box is kept unless a kept one before it overlaps it. Applying that rule to a guess makes one
//! more link of every chain of overlaps right, so it is applied until nothing changes.

use crate::base::size::shape;
use crate::ops::prelude::*;

/// How often the rule is applied before the host looks whether anything changed.
const SWEEPS: i64 = 8;

pub(super) fn lower(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (boxes, scores) = (args.tensor("dets")?, args.tensor("scores")?);
    let ([count, corners], [scored]) = (cx.dims(boxes)?, cx.dims(scores)?);
    cx.check(corners.is_eq(4) * scored.is_eq(&count), "nms takes boxes [n, 4] and n scores")?;
    let order = cx.cast(cx.leading(scores, 0, &count, true)?[1], DType::I64)?;
    // One more box, which comes last and so suppresses none, keeps every tensor from being empty.
    let boxes = cx.pad(cx.take(cx.widen(boxes)?, 0, order)?, &[(0, Size::ZERO, Size::ONE)], 0)?;
    let suppresses = cx.cast(overlaps(cx, boxes, args.get("iou_threshold")?)?, DType::F32)?;
    let sweep = |kept| cx.eq(cx.matmul(cx.cast(kept, DType::F32)?, suppresses)?, 0);
    let all = cx.full(&shape![1, &count + 1], true, DType::Bool)?;
    let changed = |guesses: &[Tensor]| cx.any(cx.ne(guesses[0], guesses[1])?, &[0, 1], false);
    let sweeps = |guesses: &[Tensor]| {
        let before = (1..SWEEPS).try_fold(guesses[1], |kept, _| sweep(kept))?;
        Ok(vec![before, sweep(before)?])
    };
    let (guesses, _) =
        cx.repeat_while(&(count.floor_div(SWEEPS) + 1), &[all, sweep(all)?], &changed, &sweeps)?;
    cx.take(order, 0, cx.true_positions(cx.slice(guesses[1], 1, 0, count)?)?)
}

/// Whether each row's box comes before each column's, and overlaps it by more than the threshold.
fn overlaps(cx: &Cx, boxes: Tensor, threshold: f64) -> Result<Tensor> {
    let edge = |at: usize| cx.slice(boxes, 1, at, at + 1);
    let shared = |low: Tensor, high: Tensor| {
        let (low, high) =
            (cx.maximum(low, cx.transposed(low)?)?, cx.minimum(high, cx.transposed(high)?)?);
        cx.maximum(cx.sub(high, low)?, 0)
    };
    let common = cx.mul(shared(edge(0)?, edge(2)?)?, shared(edge(1)?, edge(3)?)?)?;
    let area = cx.mul(cx.sub(edge(2)?, edge(0)?)?, cx.sub(edge(3)?, edge(1)?)?)?;
    let share = cx.div(common, cx.sub(cx.add(area, cx.transposed(area)?)?, common)?)?;
    // PyTorch compares with the threshold in double precision.
    let nearest = threshold as f32;
    let below = if f64::from(nearest) > threshold { nearest.next_down() } else { nearest };
    let is_before =
        cx.lt(cx.positions(share, 0, DType::I32)?, cx.positions(share, 1, DType::I32)?)?;
    cx.and(cx.gt(share, f64::from(below))?, is_before)
}
