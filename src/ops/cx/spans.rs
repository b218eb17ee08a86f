//! The bounds within which the elements of an integer tensor are proved to lie.

use super::MAX_INT;
use crate::ops::prelude::*;
use crate::wire::OpNode::{self, *};
use crate::wire::{FloatOrVid, IntOrVid};

/// How many nodes a proof may look back through.
const MAX_DEPTH: u32 = 32;
/// The largest constant that is read for its bounds.
const MAX_BYTES: usize = 8 << 20;
const MAX_COMPLEXITY: usize = 64;

/// A side that is `None` is limited by the dtype alone.
#[derive(Clone, Debug, Default)]
pub(super) struct Span {
    pub least: Option<Size>,
    pub greatest: Option<Size>,
    /// Whether a tensor that has elements reaches both bounds.
    pub is_tight: bool,
}

impl Span {
    pub fn new(least: impl Into<Size>, greatest: impl Into<Size>) -> Self {
        Self { least: Some(least.into()), greatest: Some(greatest.into()), is_tight: false }
    }

    fn tight(least: impl Into<Size>, greatest: impl Into<Size>) -> Self {
        Self { is_tight: true, ..Self::new(least, greatest) }
    }

    pub fn both(&self) -> Option<(&Size, &Size)> {
        self.least.as_ref().zip(self.greatest.as_ref())
    }

    pub fn is_at_least(&self, bound: impl Into<Size>) -> bool {
        self.least.as_ref().is_some_and(|least| least.known_ge(bound))
    }

    pub fn is_below(&self, bound: impl Into<Size>) -> bool {
        self.greatest.as_ref().is_some_and(|greatest| greatest.known_lt(bound))
    }

    fn is_point(&self) -> bool {
        self.both().is_some_and(|(least, greatest)| least == greatest)
    }

    /// The span of some of the elements.
    fn part(self) -> Self {
        Self { is_tight: self.is_point(), ..self }
    }

    fn negated(self) -> Self {
        let (least, greatest) = (self.greatest.map(|it| -&it), self.least.map(|it| -&it));
        Self { least, greatest, ..self }
    }

    fn union(self, other: Self) -> Self {
        Self {
            least: self.least.zip(other.least).map(|(a, b)| a.at_most(b)),
            greatest: self.greatest.zip(other.greatest).map(|(a, b)| a.at_least(b)),
            is_tight: false,
        }
    }

    fn maximum(self, other: Self) -> Self {
        let least = [&self.least, &other.least].into_iter().flatten().cloned();
        Self { least: least.reduce(|a, b| a.at_least(b)), ..self.union(other) }
    }

    fn minimum(self, other: Self) -> Self {
        self.negated().maximum(other.negated()).negated()
    }

    fn plus(&self, other: &Self) -> Option<Self> {
        let ((a, b), (c, d)) = (self.both()?, other.both()?);
        let is_tight = self.is_tight && other.is_point() || other.is_tight && self.is_point();
        Some(Self { is_tight, ..Self::new(a + c, b + d) })
    }

    fn times(&self, other: &Self) -> Option<Self> {
        let ((a, b), (c, d)) = (self.both()?, other.both()?);
        if a.known_ge(0) && c.known_ge(0) {
            return Some(Self::new(a * c, b * d));
        }
        [a * c, a * d, b * c, b * d].map(|it| Self::new(&it, &it)).into_iter().reduce(Self::union)
    }

    /// Itself, if arithmetic in this type cannot have wrapped on the way.
    fn within(self, dtype: DType) -> Option<Self> {
        let ((least, greatest), (min, max)) = (self.both()?, dtype.integer_range());
        let fits =
            least.bounds().0 >= min.max(-MAX_INT) && greatest.upper_bound() <= max.min(MAX_INT);
        (fits && least.complexity() + greatest.complexity() <= MAX_COMPLEXITY).then_some(self)
    }
}

impl Cx {
    pub(super) fn span(&self, x: Tensor) -> Span {
        self.span_within(x, MAX_DEPTH)
    }

    /// Notes what the nodes that make a value do not show.
    pub(super) fn note_span(&self, x: Tensor, span: Span) {
        self.spans.borrow_mut().insert(x, span);
    }

    /// Notes that the elements lie in `0..end`, as the caller knows.
    pub fn assume_below(&self, x: Tensor, end: i64) {
        self.note_span(x, Span::new(0, end - 1));
    }

    fn span_within(&self, x: Tensor, depth: u32) -> Span {
        if let Some(known) = self.spans.borrow().get(&x) {
            return known.clone();
        }
        let dtype = self.dtype(x);
        let derived = match (self.node(x), depth.checked_sub(1)) {
            _ if !dtype.is_integer() => None,
            (Some(node), Some(depth)) => self.span_of_node(&node, dtype, depth),
            _ => self.span_of_constant(x),
        };
        let span = derived.unwrap_or_else(|| match dtype.integer_range() {
            _ if dtype.is_float() => Span::default(),
            (least, greatest) if dtype.size() < 4 => Span::new(least, greatest),
            _ => Span { least: dtype.is_unsigned().then_some(Size::ZERO), ..Span::default() },
        });
        self.note_span(x, span.clone());
        span
    }

    fn span_of_constant(&self, x: Tensor) -> Option<Span> {
        let data = self.weight(x).filter(|data| data.byte_len() <= MAX_BYTES)?;
        let values = data.read().ok()?.to_f64().ok()?.into_iter().map(|value| value as i64);
        Span::tight(values.clone().min()?, values.max()?).within(self.dtype(x))
    }

    fn span_of_node(&self, node: &OpNode, dtype: DType, depth: u32) -> Option<Span> {
        let of = |x| self.span_within(x, depth);
        let size = |operand: &IntOrVid| self.program().resolve(operand);
        let positions = |x, axis: i32| Span::new(0, self.size(x, axis as usize) - 1);
        let computed = match node {
            Reshape(_) | Transpose(_) | BroadcastTo(_) | Flip(_) | Contiguous(_) | Sort(_) => {
                return Some(of(node.inputs()[0]));
            }
            Slice(_) | Split(_) | Take(_) | TakeAlongAxis(_) | Gather(_) | Max(_) | Min(_) => {
                return Some(of(node.inputs()[0]).part());
            }
            Concatenate(n) => return n.tensors.iter().map(|&x| of(x)).reduce(Span::union),
            Where(n) => return Some(of(n.x).union(of(n.y))),
            Maximum(n) => return Some(of(n.a).maximum(of(n.b))),
            Minimum(n) => return Some(of(n.a).minimum(of(n.b))),
            Clip(n) => return Some(of(n.x).maximum(of(n.a_min?)).minimum(of(n.a_max?))),
            AsType(n) if dtype == DType::I64 => return Some(of(n.x)),
            AsType(n) => of(n.x),
            Argsort(n) => positions(n.x, n.axis),
            Argmax(n) => positions(n.x, n.axis),
            Argmin(n) => positions(n.x, n.axis),
            ARange(n) if size(&n.step) == 1 => Span::tight(size(&n.start), size(&n.stop) - 1),
            ARange(n) if size(&n.step).known_ge(1) => Span::new(size(&n.start), size(&n.stop) - 1),
            ARange(n) if size(&n.step).known_lt(0) => Span::new(size(&n.stop) + 1, size(&n.start)),
            Full(n) => {
                let FloatOrVid::Vid(vid) = n.v else { return None };
                let value = self.program().size(vid).clone();
                Span::tight(&value, &value)
            }
            Add(n) => of(n.a).plus(&of(n.b))?,
            Subtract(n) => of(n.a).plus(&of(n.b).negated())?,
            Multiply(n) => of(n.a).times(&of(n.b))?,
            Neg(n) => of(n.x).negated(),
            Abs(n) => {
                let inner = of(n.x).within(dtype)?;
                inner.clone().maximum(inner.negated()).maximum(Span::new(0, 0))
            }
            Remainder(n) => Span::new(0, Some(of(n.b)).filter(|b| b.is_at_least(1))?.greatest? - 1),
            Cumsum(n) => of(n.x).times(&Span::new(0, self.size(n.x, n.axis as usize)))?,
            Sum(n) => of(n.x)
                .times(&Span::new(0, self.numel(n.x).floor_div(self.numel(n.out).at_least(1))))?,
            _ => return None,
        };
        computed.within(dtype)
    }
}
