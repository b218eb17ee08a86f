//! Finds the rates of rotary tables that a model stores, and checks every entry against them.

use std::f64::consts::TAU;

use foldhash::HashMap;

use super::angles::{Angles, Positions};
use super::table::Table;
use crate::base::size::{Size, product};
use crate::ir::Tensor;
use crate::passes::affine::Affine;
use crate::passes::constants::byte_len;
use crate::passes::rewrite::Rewriter;
use crate::wire::IntOrVidOrTid;
use crate::wire::OpNode::*;

/// A larger table is not read.
const MAX_BYTES: i64 = 16 << 20;
/// How many float32 neighbours of an estimated rate are tried, on each side.
const NEIGHBOURS: i32 = 2;

/// The gain and the rate of each column, by the constants that hold the cosines and the sines.
#[derive(Default)]
pub(super) struct Fits(HashMap<[Tensor; 2], Option<(f64, Vec<f64>)>>);

impl Fits {
    pub fn angles(
        &mut self,
        cx: &Rewriter,
        cosines: &Table,
        sines: &Table,
        length: &Size,
    ) -> Option<Angles> {
        let ((cosines, first), (sines, same)) =
            (rows(cx, cosines, length)?, rows(cx, sines, length)?);
        let shape = cx.shape(cosines.value);
        let is_alike =
            first == same && shape == cx.shape(sines.value) && cosines.cells == sines.cells;
        (is_alike && first.base.is_none() && first.offset.known_ge(0)).then_some(())?;
        let (count, tables) = (shape[0].fixed()?, [cosines.value, sines.value]);
        let (gain, rates) = self.0.entry(tables).or_insert_with(|| fit(cx, tables)).as_ref()?;
        let rates = cosines.offsets(cx)?.into_iter().map(|column| rates.get(column).copied());
        let rates = rates.collect::<Option<_>>()?;
        Some(Angles { positions: Positions::From(first), rates, gain: *gain, rows: Some(count) })
    }
}

/// The stored tensor of which a table takes consecutive rows, and the first of those.
fn rows(cx: &Rewriter, table: &Table, length: &Size) -> Option<(Table, Affine)> {
    let from = |start| Affine::filled(start, Default::default());
    let is_by_row = table.axes == [None, Some(0)] && cx.size(table.value, 0) == *length;
    let (stored, first, leading) = match cx.node(table.value).as_deref() {
        None if is_by_row => (table.value, from(Size::ZERO), 1),
        Some(Slice(n)) if is_by_row && n.step == 1 && cx.program().resolve(&n.axis) == 0 => {
            (n.x, from(cx.program().resolve(&n.start)), 1)
        }
        Some(Take(n)) if let (0, IntOrVidOrTid::Tid(index)) = (n.axis, &n.index) => {
            let rank = cx.rank(*index);
            table.axes.iter().flatten().all(|&axis| axis < rank).then_some(())?;
            let cells = table.cells.iter().map(|cell| cell[..rank].to_vec()).collect();
            let at = Table { value: *index, axes: table.axes, cells };
            let Positions::From(run) = Positions::of(cx, &at, length)? else { return None };
            (n.x, Affine { base: run.base, ..from(run.offset) }, rank)
        }
        _ => return None,
    };
    let cells = table.cells.iter().map(|cell| [&[0], &cell[leading..]].concat()).collect();
    cx.weight(stored).map(|_| (Table { value: stored, axes: [None, Some(0)], cells }, first))
}

fn fit(cx: &Rewriter, tables: [Tensor; 2]) -> Option<(f64, Vec<f64>)> {
    byte_len(cx, tables[0]).filter(|len| (1..=MAX_BYTES).contains(len))?;
    let [cosines, sines] = tables.map(|table| cx.weight(table)?.read().ok()?.to_f64().ok());
    let (cosines, sines) = (cosines?, sines?);
    let width = product(&cx.shape(tables[0])[1..]).fixed()? as usize;
    let (gain, slack) = (cosines[0], cx.dtype(tables[0]).epsilon().max(1e-6));
    let rate = |column: usize| {
        let entries = cosines[column..].iter().zip(&sines[column..]).step_by(width).zip(0u32..);
        // Each row says in which turn the next one lies, and the later ones weigh more.
        let (mut moment, mut weight) = (0.0, f64::MIN_POSITIVE);
        for ((cos, sin), position) in entries.clone() {
            let (position, phase) = (f64::from(position), sin.atan2(*cos));
            let turns = ((moment / weight * position - phase) / TAU).round();
            moment += position * (phase + turns * TAU);
            weight += position * position;
        }
        let nearest = ((moment / weight) as f32).to_bits();
        let steps = (0..=NEIGHBOURS).flat_map(|step| [step, -step]);
        let gives_table = |rate: &f32| {
            entries.clone().all(|((cos, sin), position)| {
                let (our_sin, our_cos) = f64::from(position as f32 * rate).sin_cos();
                (gain * our_cos - cos).abs().max((gain * our_sin - sin).abs()) <= slack * gain
            })
        };
        steps
            .map(|step| f32::from_bits(nearest.wrapping_add_signed(step)))
            .find(gives_table)
            .map(f64::from)
    };
    Some((gain, (0..width).map(rate).collect::<Option<_>>()?))
}
