//! Finds rotary embeddings: `x * cos + rotate_half(x) * sin` at consecutive positions.

use super::affine::{Affine, matching_axis};
use super::constants::{known, uniform};
use super::rewrite::{Rewriter, either_order};
use crate::ir::{Tensor, node};
use crate::wire::OpNode::{self, *};
use crate::wire::{IntOrVid, VidOrTid};
use crate::{DType, Result};

/// How many views and casts may lie between two steps of a table.
const MAX_VIEWS: usize = 8;

/// Every match holds such a node.
pub(super) fn is_sign(node: &OpNode) -> bool {
    matches!(node, Cos(_))
}

pub(super) fn rule(cx: &Rewriter, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
    let Add(sum) = node else { return Ok(None) };
    let found = either_order(sum.a, sum.b, |plain, turned| Rotation::of(cx, plain, turned));
    found.filter(|found| cx.shape(found.x) == cx.shape(out)).map(|found| found.emit(cx)).transpose()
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
        let (Multiply(plain), Multiply(turned)) = (&*cx.node(plain)?, &*cx.node(turned)?) else {
            return None;
        };
        let (x, sin) =
            either_order(turned.a, turned.b, |halves, sin| Some((unrotated(cx, halves)?, sin)))?;
        let cos = either_order(plain.a, plain.b, |same, cos| (same == x).then_some(cos))?;
        let rank = cx.rank(x);
        (rank >= 3 && cx.dtype(x).is_float() && !cx.is_empty(x)).then_some(())?;
        [rank - 2, rank - 3].into_iter().find_map(|time| Self::along(cx, x, time, cos, sin))
    }

    fn along(cx: &Rewriter, x: Tensor, time: usize, cos: Tensor, sin: Tensor) -> Option<Self> {
        let whole = Table { value: x, axes: [Some(time), Some(cx.rank(x) - 1)] };
        let angles_of = |table, is_wanted: fn(&OpNode) -> bool| {
            let (table, gain) = whole.operand(cx, table).source(cx)?.unscaled(cx)?;
            let node = cx.node(table.value).filter(|node| is_wanted(node))?;
            Some((table.operand(cx, node.inputs()[0]).source(cx)?, gain))
        };
        let (angles, gain) = angles_of(cos, |node| matches!(node, Cos(_)))?;
        (angles_of(sin, |node| matches!(node, Sin(_)))? == (angles, gain)).then_some(())?;
        let Concatenate(twice) = &*cx.node(angles.value)? else { return None };
        let [half, again] = *twice.tensors else { return None };
        (half == again && angles.axes[1] == Some(twice.axis as usize)).then_some(())?;
        let half = angles.operand(cx, half).source(cx)?;
        let Multiply(product) =
            &*cx.node(half.value).filter(|_| cx.dtype(half.value) == DType::F32)?
        else {
            return None;
        };
        either_order(product.a, product.b, |positions, frequencies| {
            let at = half.operand(cx, positions).source(cx)?;
            let positions =
                Affine::of(cx, at.value).filter(|positions| positions.counts_along(at.axes[0]))?;
            let length = at.axes[0].map_or(1.into(), |axis| cx.size(at.value, axis));
            let pairs = half.operand(cx, cx.unbroadcast(frequencies));
            let count = pairs.axes[1].map(|axis| cx.size(pairs.value, axis))?;
            let fits = length == cx.size(x, time)
                && count == cx.numel(pairs.value)
                && count * 2 == cx.size(x, cx.rank(x) - 1);
            let frequencies = known(cx, pairs.value, &mut 24).filter(|_| fits)?.to_f64().ok()?;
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
fn unrotated(cx: &Rewriter, halves: Tensor) -> Option<Tensor> {
    let Concatenate(n) = &*cx.node(halves)? else { return None };
    let [negated, low] = *n.tensors else { return None };
    let Neg(high) = &*cx.node(negated)? else { return None };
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
        .filter(|&x| sliced(high.x, width / 2) == Some(x) && cx.shape(x) == cx.shape(halves))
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
    fn source(mut self, cx: &Rewriter) -> Option<Self> {
        let dtype = cx.dtype(self.value);
        for _ in 0..MAX_VIEWS {
            self = match cx.node(self.value).as_deref() {
                Some(AsType(n))
                    if cx.dtype(self.value) == dtype
                        && dtype.is_float()
                        && !cx.dtype(n.x).is_half() =>
                {
                    self.operand(cx, n.x)
                }
                Some(BroadcastTo(n)) => self.operand(cx, n.x),
                Some(Transpose(n)) => {
                    Self { value: n.x, axes: self.axes.map(|axis| Some(n.perm[axis?] as usize)) }
                }
                Some(Reshape(n)) => {
                    let (from, to) = (cx.shape(self.value), cx.shape(n.x));
                    let axes = self.axes.map(|axis| matching_axis(&from, axis?, &to));
                    (axes.map(|axis| axis.is_some()) == self.axes.map(|axis| axis.is_some()))
                        .then_some(())?;
                    Self { value: n.x, axes }
                }
                _ => break,
            };
        }
        Some(self)
    }

    fn unscaled(self, cx: &Rewriter) -> Option<(Self, f64)> {
        let Multiply(n) = &*cx.node(self.value)? else { return Some((self, 1.0)) };
        either_order(n.a, n.b, |table, gain| Some((self.operand(cx, table), uniform(cx, gain)?)))
    }
}
