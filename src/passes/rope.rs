//! Finds rotary embeddings: `x * cos + rotate_half(x) * sin` at consecutive positions.

use super::Options;
use super::affine::{Affine, matching_axis};
use super::constants::known_values;
use super::matching::{Trail, add, any, cos, either_order, mul, neg, number, same, sin};
use super::rewrite::{Rewriter, rewrite};
use crate::ir::{Tensor, node};
use crate::ops::Cx;
use crate::wire::OpNode::*;
use crate::wire::{IntOrVid, VidOrTid};
use crate::{DType, Result};

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    rewrite(cx, &mut |cx, _, out| {
        let terms = cx.find(out, add(any, any));
        let found = terms.and_then(|terms| either_order(terms, |a, b| Rotation::of(cx, a, b)));
        let found = found.filter(|found| cx.shape(found.x) == cx.shape(out));
        found.map(|found| found.emit(cx)).transpose()
    })
}

struct Rotation {
    x: Tensor,
    /// The axis of `x` that the positions run along.
    time: usize,
    positions: Affine,
    frequencies: Vec<f64>,
    /// Some models scale both tables.
    gain: f64,
}

/// A tensor, and where the positions and the features of the table made from it lie.
#[derive(Clone, Copy, PartialEq)]
struct Table {
    value: Tensor,
    /// `None` where the tensor lacks the axis, or has it at size 1.
    axes: [Option<usize>; 2],
}

impl Rotation {
    fn of(cx: &Rewriter, plain: Tensor, turned: Tensor) -> Option<Self> {
        let (x, sin) = cx.find(turned, mul(half_turned, any))?;
        let ((), cos) = cx.find(plain, mul(same(x), any))?;
        let rank = cx.rank(x);
        (rank >= 3 && cx.dtype(x).is_float() && !cx.is_empty(x)).then_some(())?;
        [rank - 2, rank - 3].into_iter().find_map(|time| Self::along(cx, x, time, cos, sin))
    }

    fn along(
        cx: &Rewriter,
        x: Tensor,
        time: usize,
        cosines: Tensor,
        sines: Tensor,
    ) -> Option<Self> {
        let whole = Table { value: x, axes: [Some(time), Some(cx.rank(x) - 1)] };
        let unscaled = |table| Some(whole.operand(cx, table).source(cx)?.unscaled(cx));
        let ((cosines, gain), (sines, same_gain)) = (unscaled(cosines)?, unscaled(sines)?);
        let angles = cosines.operand(cx, cx.find(cosines.value, cos(any))?).source(cx)?;
        let same_angles = sines.operand(cx, cx.find(sines.value, sin(any))?).source(cx)?;
        // The node's angles are float32, and its result could overflow before a gain shrinks it.
        let is_exact = [cosines, sines].iter().all(|table| cx.dtype(table.value) == DType::F32)
            && (gain >= 1.0 || cx.dtype(x) != DType::F16);
        (is_exact && (angles, gain) == (same_angles, same_gain)).then_some(())?;
        let Concatenate(twice) = &*cx.node(angles.value)? else { return None };
        let [half, again] = *twice.tensors else { return None };
        (half == again && angles.axes[1] == Some(twice.axis as usize)).then_some(())?;
        let half = angles.operand(cx, half).source(cx)?;
        let factors =
            cx.find(half.value, mul(any, any)).filter(|_| cx.dtype(half.value) == DType::F32)?;
        either_order(factors, |positions, frequencies| {
            let at = half.operand(cx, positions).source(cx)?;
            let positions =
                Affine::of(cx, at.value).filter(|positions| positions.counts_along(at.axes[0]))?;
            let length = at.axes[0].map_or(1.into(), |axis| cx.size(at.value, axis));
            let pairs = half.operand(cx, cx.unbroadcast(frequencies));
            let count = pairs.axes[1].map(|axis| cx.size(pairs.value, axis))?;
            let fits = length == cx.size(x, time)
                && count == cx.numel(pairs.value)
                && count * 2 == cx.size(x, cx.rank(x) - 1);
            let frequencies = fits.then(|| known_values(cx, pairs.value))??;
            Some(Self { x, time, positions, frequencies, gain })
        })
    }

    fn emit(self, cx: &Rewriter) -> Result<Tensor> {
        let Affine { base, offset, .. } = self.positions;
        let offset = match (base, cx.operand(&offset)?) {
            (None, IntOrVid::Vid(slot)) => VidOrTid::Vid(slot),
            (None, _) => VidOrTid::Tid(cx.cast(offset, DType::I32)?),
            (Some(base), _) => {
                VidOrTid::Tid(cx.cast(cx.add(cx.reshape(base, &[])?, offset)?, DType::I32)?)
            }
        };
        let divisors: Vec<f32> =
            self.frequencies.iter().map(|frequency| frequency.recip() as f32).collect();
        let (freqs, dims) =
            (Some(cx.constant(&[divisors.len()], &divisors)?), 2 * divisors.len() as i32);
        let native = cx.rank(self.x) - 2;
        let x = cx.swap_axes(self.x, self.time, native)?;
        let rotated = cx.emit(node!(RopeNode { x, dims, offset, freqs }))?;
        cx.mul(cx.swap_axes(rotated, self.time, native)?, self.gain)
    }
}

/// `x`, if this is `cat(-x[..., half:], x[..., :half])`.
fn half_turned(cx: &Rewriter, halves: Tensor) -> Option<Tensor> {
    let Concatenate(n) = &*cx.node(halves)? else { return None };
    let [negated, low] = *n.tensors else { return None };
    let high = cx.find(negated, neg(any))?;
    let width = cx
        .size(halves, n.axis as usize)
        .fixed()
        .filter(|_| n.axis as usize + 1 == cx.rank(halves))?;
    let sliced = |piece, start: i64| {
        let Slice(slice) = &*cx.node(piece)? else { return None };
        let wanted = [n.axis.into(), start, start + width / 2].map(IntOrVid::Literal);
        ([slice.axis, slice.start, slice.stop] == wanted && slice.step == 1).then_some(slice.x)
    };
    sliced(low, 0)
        .filter(|&x| sliced(high, width / 2) == Some(x) && cx.shape(x) == cx.shape(halves))
}

impl Table {
    /// An operand that broadcasts to this tensor.
    fn operand(self, cx: &Rewriter, value: Tensor) -> Self {
        let moved = |axis: usize| (axis + cx.rank(value)).checked_sub(cx.rank(self.value));
        Self {
            value,
            axes: self.axes.map(|axis| moved(axis?).filter(|&axis| cx.size(value, axis) != 1)),
        }
    }

    /// Looks through views, and through casts that round no more than the rotation itself.
    fn source(self, cx: &Rewriter) -> Option<Self> {
        let dtype = cx.dtype(self.value);
        let trail = Trail::through(cx, self.value, |node| match node {
            AsType(n) => cx.dtype(n.out) == dtype && dtype.is_float() && !cx.dtype(n.x).is_half(),
            _ => matches!(node, BroadcastTo(_) | Transpose(_) | Reshape(_)),
        });
        trail.steps.iter().rev().try_fold(self, |table, step| {
            let (from, to) = (cx.shape(step.out), cx.shape(step.x));
            let axes = match &*step.node {
                Transpose(n) => table.axes.map(|axis| Some(n.perm[axis?] as usize)),
                Reshape(_) => table.axes.map(|axis| matching_axis(&from, axis?, &to)),
                _ => return Some(table.operand(cx, step.x)),
            };
            let keeps_axes =
                axes.map(|axis| axis.is_some()) == table.axes.map(|axis| axis.is_some());
            keeps_axes.then_some(Self { value: step.x, axes })
        })
    }

    /// The table, and the number that it was multiplied by.
    fn unscaled(self, cx: &Rewriter) -> (Self, f64) {
        let (table, gain) = cx.find(self.value, mul(any, number)).unwrap_or((self.value, 1.0));
        (self.operand(cx, table), gain)
    }
}
