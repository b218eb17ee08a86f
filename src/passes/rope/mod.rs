//! Finds rotary embeddings: pairs of features, each turned by its position times a rate.

mod angles;
mod pairs;
mod stored;
mod table;

use foldhash::HashMap;

use self::angles::{Angles, Positions};
use self::pairs::Pairs;
use self::stored::Fits;
use self::table::Table;
use super::Options;
use super::affine::Affine;
use super::matching::{add, any, either_order, mul, neg, same, sub};
use super::rewrite::{Rewriter, rewrite};
use crate::base::size::{Size, product};
use crate::ir::{Tensor, node};
use crate::ops::Cx;
use crate::wire::{IntOrVid, VidOrTid};
use crate::{DType, Result};

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    let (mut made, mut fits) = (HashMap::default(), Fits::default());
    rewrite(cx, &mut |cx, _, out| {
        let found = Formula::whole(cx, out).or_else(|| Formula::by_parts(cx, out));
        let found = found.and_then(|formula| Rotation::of(cx, &formula, &mut fits));
        let found = found.or_else(|| Rotation::with_rest(cx, out, &made));
        let Some(rotation) = found.filter(|found| cx.numel(found.x) == cx.numel(out)) else {
            return Ok(None);
        };
        let rotated = cx.reshape(rotation.emit(cx)?, &cx.shape(out))?;
        made.insert(rotated, rotation);
        Ok(Some(rotated))
    })
}

/// The operands of what is spelled like a rotation.
struct Formula {
    pairs: Pairs,
    /// Cosines, then sines.
    tables: [Tensor; 2],
    /// What the tables are multiplied with: all the features, or one of each pair.
    beside: Tensor,
}

impl Formula {
    /// `x * cos + join(-second, first) * sin`.
    fn whole(cx: &Rewriter, out: Tensor) -> Option<Self> {
        either_order(cx.find(out, add(any, any))?, |plain, turned| {
            either_order(cx.find(turned, mul(any, any))?, |turned, sin| {
                let (negated, first, are_neighbours) = pairs::joined(cx, turned)?;
                let pairs = Pairs::of(cx, first, cx.find(negated, neg(any))?, are_neighbours)?;
                let ((), cos) = cx.find(plain, mul(same(pairs.x), any))?;
                let keeps_shape = [turned, out].iter().all(|&y| cx.shape(y) == cx.shape(pairs.x));
                keeps_shape.then_some(Self { beside: pairs.x, pairs, tables: [cos, sin] })
            })
        })
    }

    /// `join(first * cos - second * sin, first * sin + second * cos)`.
    fn by_parts(cx: &Rewriter, out: Tensor) -> Option<Self> {
        let (left, right, are_neighbours) = pairs::joined(cx, out)?;
        let (straight, crossed) = cx.find(left, sub(mul(any, any), mul(any, any)))?;
        either_order(straight, |first, cos| {
            either_order(crossed, |second, sin| {
                cx.find(right, add(mul(same(first), same(sin)), mul(same(second), same(cos))))?;
                let pairs = Pairs::of(cx, first, second, are_neighbours)?;
                let keeps_shape = [left, right].iter().all(|&y| cx.shape(y) == cx.shape(first));
                keeps_shape.then_some(Self { pairs, tables: [cos, sin], beside: first })
            })
        })
    }
}

#[derive(Clone)]
struct Rotation {
    x: Tensor,
    are_neighbours: bool,
    /// The axis of `x` that the positions run along.
    time: usize,
    /// With a rate for each pair.
    angles: Angles,
}

impl Rotation {
    fn of(cx: &Rewriter, formula: &Formula, fits: &mut Fits) -> Option<Self> {
        let (Pairs { x, are_neighbours }, rank) = (formula.pairs, cx.rank(formula.pairs.x));
        (rank >= 3 && cx.dtype(x).is_float() && !cx.is_empty(x)).then_some(())?;
        let count = usize::try_from(cx.size(x, rank - 1).fixed()? / 2).ok()?;
        [rank - 2, rank - 3].into_iter().find_map(|time| {
            let [cos, sin] =
                formula.tables.map(|table| Table::beside(cx, formula.beside, time, table));
            let mut angles = Angles::of(cx, cos?, sin?, &cx.size(x, time), fits)?;
            if formula.beside == x {
                let columns = |pair| {
                    if are_neighbours { [2 * pair, 2 * pair + 1] } else { [pair, pair + count] }
                };
                let rates = (0..count).map(|pair| columns(pair).map(|column| angles.rates[column]));
                angles.rates = rates.map(|[a, b]| (a == b).then_some(a)).collect::<Option<_>>()?;
            }
            // The node's result could overflow before a gain shrinks it.
            (angles.gain >= 1.0 || cx.dtype(x) != DType::F16).then_some(Self {
                x,
                are_neighbours,
                time,
                angles,
            })
        })
    }

    /// A rotation of the first features, joined with the others.
    fn with_rest(cx: &Rewriter, out: Tensor, made: &HashMap<Tensor, Self>) -> Option<Self> {
        let (rotated, rest) = pairs::side_by_side(cx, out)?;
        let part = made.get(&rotated).filter(|part| part.angles.gain == 1.0)?;
        Some(Self { x: pairs::cut_in_two(cx, part.x, rest)?, ..part.clone() })
    }

    fn emit(&self, cx: &Rewriter) -> Result<Tensor> {
        let divisors: Vec<f32> = self.angles.rates.iter().map(|rate| rate.recip() as f32).collect();
        let (freqs, dims) =
            (Some(cx.constant(&[divisors.len()], &divisors)?), 2 * divisors.len() as i32);
        let rope = |x, offset| {
            cx.emit(node!(RopeNode { x, dims, offset, freqs, traditional: self.are_neighbours }))
        };
        let rotated = match &self.angles.positions {
            Positions::From(first) => {
                let native = cx.rank(self.x) - 2;
                if let Some(rows) = self.angles.rows {
                    let fits = (&first.offset + cx.size(self.x, self.time)).is_le(rows);
                    cx.check(fits, format_args!("the rotary table has {rows} positions"))?;
                }
                let rotated = rope(cx.swap_axes(self.x, self.time, native)?, offset(cx, first)?)?;
                cx.swap_axes(rotated, self.time, native)?
            }
            // The node takes an offset for each sequence, so each token becomes a sequence.
            Positions::Any { values, axes } => {
                let lead = self.time.min(1);
                let x = cx.move_axis(self.x, self.time, lead)?;
                let shape = cx.shape(x);
                let (tokens, rest) = shape.split_at(lead + 1);
                let offsets = cx.reshape(cx.cast(*values, DType::I32)?, &axes[1 - lead..])?;
                let offsets = cx.flatten(cx.broadcast_to(offsets, tokens)?)?;
                let (heads, width) = rest.split_at(rest.len() - 1);
                let apart = [product(tokens), product(heads), Size::ONE, width[0].clone()];
                let rotated = rope(cx.reshape(x, &apart)?, VidOrTid::Tid(offsets))?;
                cx.move_axis(cx.reshape(rotated, &shape)?, lead, self.time)?
            }
        };
        cx.mul(rotated, self.angles.gain)
    }
}

fn offset(cx: &Cx, first: &Affine) -> Result<VidOrTid> {
    let tensor = match (first.base, cx.operand(&first.offset)?) {
        (None, IntOrVid::Vid(slot)) => return Ok(VidOrTid::Vid(slot)),
        (None, _) => cx.cast(&first.offset, DType::I32)?,
        (Some(base), _) => cx.add(cx.reshape(base, &[])?, &first.offset)?,
    };
    cx.cast(tensor, DType::I32).map(VidOrTid::Tid)
}
