//! Proves that two tables hold the cosines and sines of positions times rates.

use super::stored::Fits;
use super::table::Table;
use crate::DType;
use crate::base::size::{Shape, Size, product};
use crate::base::target::MlxBug;
use crate::ir::Tensor;
use crate::passes::affine::Affine;
use crate::passes::constants::known_values;
use crate::passes::matching::{any, cos, either_order, mul, number, sin};
use crate::passes::rewrite::Rewriter;

#[derive(Clone)]
pub(super) struct Angles {
    pub positions: Positions,
    /// For each column.
    pub rates: Vec<f64>,
    /// Some models scale both tables.
    pub gain: f64,
    /// How many positions stored tables have.
    pub rows: Option<i64>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Positions {
    /// Consecutive, from the first element of this.
    From(Affine),
    /// Integers, and how many sequences and tokens they are for. Either count may be 1.
    Any { values: Tensor, axes: Shape },
}

impl Angles {
    /// `length` is the number of tokens.
    pub fn of(
        cx: &Rewriter,
        cosines: Table,
        sines: Table,
        length: &Size,
        fits: &mut Fits,
    ) -> Option<Self> {
        let (cosines, sines) = (cosines.source(cx), sines.source(cx));
        Self::computed(cx, &cosines, &sines, length)
            .or_else(|| fits.angles(cx, &cosines, &sines, length))
    }

    fn computed(cx: &Rewriter, cosines: &Table, sines: &Table, length: &Size) -> Option<Self> {
        let unscaled = |table: &Table| {
            let (plain, gain) =
                cx.find(table.value, mul(any, number)).unwrap_or((table.value, 1.0));
            // The node's angles are float32, and no cast may lie between them and these.
            (cx.dtype(plain) == DType::F32).then_some((table.operand(cx, plain)?, gain))
        };
        let ((cosines, gain), (sines, same_gain)) = (unscaled(cosines)?, unscaled(sines)?);
        let angles = cosines.operand(cx, cx.find(cosines.value, cos(any))?)?.source(cx);
        let same_angles = sines.operand(cx, cx.find(sines.value, sin(any))?)?.source(cx);
        (angles == same_angles && gain == same_gain && cx.dtype(angles.value) == DType::F32)
            .then_some(())?;
        either_order(cx.find(angles.value, mul(any, any))?, |positions, rates| {
            let positions = Positions::of(cx, &angles.operand(cx, positions)?.source(cx), length)?;
            let rates = angles
                .operand(cx, cx.unbroadcast(rates))
                .filter(|rates| rates.axes == [None; 2])?;
            let values = known_values(cx, rates.value)?;
            let rates = rates.offsets(cx)?.into_iter().map(|at| values[at]).collect();
            Some(Self { positions, rates, gain, rows: None })
        })
    }
}

impl Positions {
    pub fn of(cx: &Rewriter, at: &Table, length: &Size) -> Option<Self> {
        let axes: Shape = at
            .axes
            .iter()
            .map(|axis| axis.map_or(Size::ONE, |axis| cx.size(at.value, axis)))
            .collect();
        (axes[1] == *length && cx.dtype(at.value).is_integer()).then_some(())?;
        let first = at.cells.first().filter(|first| at.cells.iter().all(|cell| cell == *first))?;
        // A slice of the positions, such as their last, is no run of its own.
        (first.iter().all(|&index| index == 0) && product(&axes) == cx.numel(at.value))
            .then_some(())?;
        match Affine::of(cx, at.value).filter(|run| run.counts_along(at.axes[1])) {
            Some(run) => Some(Self::From(run)),
            // Each token would be a sequence of one token, which is what that bug concerns.
            None if cx.target().has(MlxBug::BatchedRope) => None,
            None => (at.axes[0] < at.axes[1] || at.axes[1].is_none())
                .then_some(Self::Any { values: at.value, axes }),
        }
    }
}
