//! Knows integer tensors as affine functions of their indices, such as `arange(n) + start`.

use smallvec::{SmallVec, smallvec};

use super::constants::{known, uniform};
use super::rewrite::Rewriter;
use crate::base::size::{Shape, Size};
use crate::ir::{Tensor, broadcast_shapes};
use crate::wire::OpNode::{self, *};
use crate::wire::{ConcatenateNode, FloatOrVid, GatherNode, IntOrVidOrTid};
use crate::{DType, Result};

/// How many values one question may look at.
const FUEL: u32 = 48;
/// Offsets and strides stay below this, so that nothing wraps in int32.
const LIMIT: i64 = 1 << 30;

/// The element at index `i` is `base + offset + Σ strides[k] * i[k]`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Affine {
    /// An int64 tensor of one element, whose value only a call knows.
    pub base: Option<Tensor>,
    pub offset: Size,
    /// Zero on every axis of size 1.
    pub strides: SmallVec<[i64; 4]>,
    pub shape: Shape,
}

impl Affine {
    pub fn of(cx: &Rewriter, x: Tensor) -> Option<Self> {
        Analysis { cx, fuel: FUEL }.value(x)
    }

    /// What is at least zero exactly where an ordering comparison holds.
    pub fn margin(cx: &Rewriter, comparison: &OpNode) -> Option<Self> {
        let (high, low, gap) = match comparison {
            GreaterEqual(n) => (n.a, n.b, 0),
            Greater(n) => (n.a, n.b, 1),
            LessEqual(n) => (n.b, n.a, 0),
            Less(n) => (n.b, n.a, 1),
            _ => return None,
        };
        let difference = Self::difference(cx, high, low)?;
        Some(Self { offset: difference.offset - gap, ..difference })
    }

    /// `a - b`, if no base is left in it.
    pub fn difference(cx: &Rewriter, a: Tensor, b: Tensor) -> Option<Self> {
        Self::of(cx, a)?.plus(&Self::of(cx, b)?, -1).filter(|difference| difference.base.is_none())
    }

    pub fn filled(offset: Size, shape: Shape) -> Self {
        Self { base: None, offset, strides: smallvec![0; shape.len()], shape }
    }

    /// The least and the greatest element, less the base.
    pub fn range(&self) -> (Size, Size) {
        let reach = |sign: i64| {
            let axes =
                self.strides.iter().zip(&self.shape).filter(|(stride, _)| stride.signum() == sign);
            axes.fold(self.offset.clone(), |end, (&stride, size)| end + (size - 1) * stride)
        };
        (reach(-1), reach(1))
    }

    /// Whether it goes up by one along this axis, and stays the same along the others.
    pub fn counts_along(&self, axis: Option<usize>) -> bool {
        let expected = |at| i64::from(Some(at) == axis && self.shape[at] != 1);
        self.strides.iter().enumerate().all(|(at, &stride)| stride == expected(at))
    }

    /// The int64 tensor, with `base` for the base.
    pub fn build(&self, cx: &Rewriter, base: &Size) -> Result<Tensor> {
        let mut sum = cx.cast(base + &self.offset, DType::I64)?;
        for (axis, &stride) in self.strides.iter().enumerate().filter(|(_, stride)| **stride != 0) {
            let steps = cx.mul(cx.iota(&self.shape[axis], DType::I64)?, stride)?;
            sum = cx.add(sum, cx.on_axis(steps, axis, self.shape.len())?)?;
        }
        cx.broadcast_to(sum, &self.shape)
    }

    fn stretched(mut self, shape: Shape) -> Self {
        self.strides.insert_many(0, vec![0; shape.len().saturating_sub(self.shape.len())]);
        Self { shape, ..self }
    }

    /// `self + factor * other`, broadcast.
    fn plus(self, other: &Self, factor: i64) -> Option<Self> {
        let base = match (self.base, other.base, factor) {
            (base, None, _) | (base, _, 0) | (None, base, 1) => base,
            (a, b, -1) if a == b => None,
            _ => return None,
        };
        let shape = broadcast_shapes(&self.shape, &other.shape).ok()?;
        let mut sum = Self { base, ..self.stretched(shape) };
        sum.offset = &sum.offset + &other.offset * factor;
        for (stride, more) in sum.strides.iter_mut().rev().zip(other.strides.iter().rev()) {
            *stride = stride.checked_add(more.checked_mul(factor)?)?;
        }
        Some(sum)
    }
}

struct Analysis<'a> {
    cx: &'a Rewriter<'a>,
    fuel: u32,
}

impl Analysis<'_> {
    fn value(&mut self, x: Tensor) -> Option<Affine> {
        let (dtype, shape) = (self.cx.dtype(x), self.cx.shape(x));
        matches!(dtype, DType::I32 | DType::I64).then_some(())?;
        self.fuel = self.fuel.checked_sub(1)?;
        let found = self.derive(x, shape.clone()).map(|mut affine| {
            let strides = affine.strides.iter_mut().zip(&shape);
            strides.filter(|(_, size)| **size == 1).for_each(|(stride, _)| *stride = 0);
            Affine { shape: shape.clone(), ..affine }
        });
        let is_modest = |affine: &Affine| {
            let (least, greatest) = affine.range();
            let steps_fit =
                affine.strides.iter().all(|stride| stride.unsigned_abs() < LIMIT as u64);
            steps_fit && least.bounds().0 > -LIMIT && greatest.upper_bound() < LIMIT
        };
        let is_single = dtype == DType::I64 && shape.iter().all(|size| *size == 1);
        let opaque = || Affine { base: Some(x), ..Affine::filled(Size::ZERO, shape) };
        found.filter(is_modest).or_else(|| is_single.then(opaque))
    }

    fn derive(&mut self, x: Tensor, shape: Shape) -> Option<Affine> {
        let cx = self.cx;
        let resolve = |operand| cx.program().resolve(operand);
        let integer = |x| {
            uniform(cx, x).filter(|number| number.abs() < LIMIT as f64).map(|number| number as i64)
        };
        let Some(node) = cx.node(x) else { return progression(cx, x, shape) };
        Some(match &*node {
            ARange(n) => Affine {
                strides: smallvec![resolve(&n.step).fixed()?],
                ..Affine::filled(resolve(&n.start), shape)
            },
            Full(n) => match n.v {
                FloatOrVid::Vid(vid) => Affine::filled(cx.program().size(vid).clone(), shape),
                FloatOrVid::Literal(_) => return None,
            },
            AsType(n) if cx.dtype(n.x) == DType::Bool => {
                Affine::filled(integer(n.x)?.into(), shape)
            }
            AsType(n) => self.value(n.x).filter(|affine| affine.base.is_none())?,
            Contiguous(n) => self.value(n.x)?,
            BroadcastTo(n) => self.value(n.x)?.stretched(shape),
            Reshape(n) => {
                let (inner, mut strides) = (self.value(n.x)?, smallvec![0; shape.len()]);
                if inner.strides.iter().any(|&stride| stride != 0) {
                    for (axis, stride) in
                        strides.iter_mut().enumerate().filter(|(axis, _)| shape[*axis] != 1)
                    {
                        *stride = inner.strides[matching_axis(&shape, axis, &inner.shape)?];
                    }
                }
                Affine { strides, ..inner }
            }
            Transpose(n) => {
                let inner = self.value(n.x)?;
                Affine {
                    strides: n.perm.iter().map(|&axis| inner.strides[axis as usize]).collect(),
                    ..inner
                }
            }
            Slice(n) if n.step > 0 => {
                let (mut inner, axis) = (self.value(n.x)?, resolve(&n.axis).fixed()? as usize);
                inner.offset = inner.offset + resolve(&n.start) * inner.strides[axis];
                inner.strides[axis] *= i64::from(n.step);
                inner
            }
            Add(n) => self.value(n.a)?.plus(&self.value(n.b)?, 1)?,
            Subtract(n) => self.value(n.a)?.plus(&self.value(n.b)?, -1)?,
            Multiply(n) => {
                let (x, factor) = [(n.a, n.b), (n.b, n.a)]
                    .into_iter()
                    .find_map(|(x, by)| Some((x, integer(by)?)))?;
                Affine::filled(Size::ZERO, shape).plus(&self.value(x)?, factor)?
            }
            Cumsum(n) if n.inclusive && !n.reverse => {
                let mut each = self
                    .value(n.x)
                    .filter(|each| each.base.is_none() && each.counts_along(None))?;
                each.strides[n.axis as usize] = each.offset.fixed()?;
                each
            }
            Concatenate(n) => self.joined(n)?,
            Gather(n) => self.gathered(n, shape)?,
            Take(n) if cx.rank(n.x) == 1 => match n.index {
                IntOrVidOrTid::Tid(index) => self.looked_up(n.x, &[(0, index)], shape)?,
                _ => return None,
            },
            _ => return None,
        })
    }

    /// Pieces that continue one another.
    fn joined(&mut self, n: &ConcatenateNode) -> Option<Affine> {
        let axis = n.axis as usize;
        let pieces: Vec<Affine> =
            n.tensors.iter().map(|&piece| self.value(piece)).collect::<Option<_>>()?;
        let stride = pieces.iter().find(|piece| piece.shape[axis] != 1)?.strides[axis];
        let mut whole = pieces[0].clone();
        whole.strides[axis] = stride;
        let mut next = whole.offset.clone();
        for mut piece in pieces {
            if piece.shape[axis] == 1 {
                piece.strides[axis] = stride;
            }
            (piece.base == whole.base && piece.strides == whole.strides && piece.offset == next)
                .then_some(())?;
            next = next + &piece.shape[axis] * stride;
        }
        Some(whole)
    }

    fn gathered(&mut self, n: &GatherNode, shape: Shape) -> Option<Affine> {
        n.slice_sizes.iter().all(|&size| size == 1).then_some(())?;
        let indices: Vec<_> =
            n.axes.iter().map(|&axis| axis as usize).zip(n.indices.iter().copied()).collect();
        let mut found =
            self.looked_up(n.x, &indices, shape[..shape.len() - n.slice_sizes.len()].into())?;
        found.strides.resize(shape.len(), 0);
        Some(found)
    }

    /// Elements of `x` at an index for each of some axes, and at position 0 of the others.
    fn looked_up(
        &mut self,
        x: Tensor,
        indices: &[(usize, Tensor)],
        shape: Shape,
    ) -> Option<Affine> {
        let table = self.value(x)?;
        let first = Affine { base: table.base, ..Affine::filled(table.offset, shape) };
        indices.iter().try_fold(first, |sum, &(axis, index)| {
            // A negative index would wrap.
            let index = self
                .value(index)
                .filter(|index| index.base.is_none() && index.range().0.known_ge(0))?;
            sum.plus(&index, table.strides[axis])
        })
    }
}

/// Where an axis lies in another shape that differs only by axes of size 1.
fn matching_axis(from: &[Size], axis: usize, to: &[Size]) -> Option<usize> {
    let is_long = |size: &&Size| **size != 1;
    from.iter().filter(is_long).eq(to.iter().filter(is_long)).then_some(())?;
    let earlier = from[..axis].iter().filter(is_long).count();
    (0..to.len()).filter(|&at| to[at] != 1).nth(earlier)
}

/// A constant of evenly spaced values along its one long axis, such as stored position ids.
fn progression(cx: &Rewriter, x: Tensor, shape: Shape) -> Option<Affine> {
    (shape.iter().filter(|size| **size != 1).count() <= 1).then_some(())?;
    let values = known(cx, x, &mut 0)?.to_f64().ok()?;
    let (first, step) = (*values.first()?, values.get(1).map_or(0.0, |second| second - values[0]));
    values.windows(2).all(|pair| pair[1] - pair[0] == step).then_some(())?;
    let strides = smallvec![step as i64; shape.len()];
    Some(Affine { strides, ..Affine::filled((first as i64).into(), shape) })
}
