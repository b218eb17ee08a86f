//! The patches of an image, which a tower holds row by row.

use super::prelude::*;
use crate::base::error::over_limit;
use crate::front::checkpoint::{Config, Parameter};

/// Attention among more would not fit in a phone.
const MOST_PATCHES: usize = 1 << 14;

#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub rows: usize,
    pub columns: usize,
}

impl Grid {
    pub fn of(pixels: [usize; 2], patch: usize) -> Result<Self> {
        let [rows, columns] = pixels.map(|side| side / patch);
        ensure!(
            (1..=MOST_PATCHES).contains(&(rows * columns)),
            over_limit!("an image has 1 to {MOST_PATCHES} patches, not {rows} by {columns}")
        );
        Ok(Self { rows, columns })
    }

    pub fn count(self) -> usize {
        self.rows * self.columns
    }

    /// Each patch's row and column.
    pub fn places(self) -> impl Iterator<Item = [usize; 2]> {
        (0..self.count()).map(move |at| [at / self.columns, at % self.columns])
    }

    /// That of its squares of `side` by `side` patches.
    pub fn coarser(self, side: usize) -> Result<Self> {
        let Self { rows, columns } = self;
        ensure!(
            rows % side == 0 && columns % side == 0,
            invalid!("{rows} by {columns} patches cannot be merged {side} by {side}")
        );
        Ok(Self { rows: rows / side, columns: columns / side })
    }

    /// To `[1, squares, side * side, width]`.
    pub fn squares(self, b: &Ops, x: Tensor, side: usize) -> Result<Tensor> {
        let Self { rows, columns } = self.coarser(side)?;
        let x = b.regroup(x, TIME..TIME + 1, &shape![rows, side, columns, side])?;
        b.merge(b.merge(b.transpose(x, 2, 3)?, 3..5)?, 1..3)
    }

    /// Makes one token of each square, with its patches end to end.
    pub fn joined(self, side: usize) -> impl Layer {
        function(move |b, x, _| b.merge(self.squares(b, x, side)?, 2..4))
    }

    /// Makes one float32 token of each square's mean.
    pub fn averaged(self, side: usize) -> impl Layer {
        function(move |b, x, _| {
            let x = self.squares(b, b.to(x, DType::F32)?, side)?;
            b.call("aten.mean.dim", [("self", x.into()), ("dim", [2].into())])
        })
    }

    /// Adds a square table of positions, `[count, width]`, resized to this grid.
    pub fn positions(self, table: Parameter, taps: Taps) -> Result<impl Layer + use<>> {
        let table = table.with_rows(&[1, table.shape()[0]])?;
        let table = resized_grid(&table, 0, [self.rows, self.columns], taps)?;
        Ok(function(move |b, x, call| b.add(x, call.table(b, &table)?)))
    }

    /// Turns half of a head's pairs by one axis, and half by the other. Each axis comes with the steps
    /// by which its rates are shifted, where a whole one is from a pair to the next.
    pub fn rope(
        self,
        base: f64,
        head_width: usize,
        axes: [(usize, f64); 2],
        parts: usize,
    ) -> Result<Rope> {
        let pairs = head_width / 4;
        ensure!(
            head_width.is_multiple_of(4) && pairs <= 256,
            invalid!("a head of {head_width} features cannot be turned by two axes")
        );
        let rate = |step: f64| (base.powf(step / pairs as f64) as f32).recip();
        let rates = axes.map(|(axis, shift)| (0..pairs).map(move |at| (axis, at as f64 + shift)));
        let rates = Vec::from_iter(rates.into_iter().flatten().map(|(at, step)| (at, rate(step))));
        let angles = self
            .places()
            .flat_map(|place| rates.iter().map(move |&(axis, rate)| place[axis] as f32 * rate));
        Ok(Rope::of_patches(angles.collect(), head_width, parts))
    }
}

/// The base of a tower's rope, which is never scaled.
pub(super) fn rope_base(tower: &Config) -> Result<f64> {
    let rope = Config::new(Rope::settings(tower)?);
    if rope.opt::<String>("rope_type")?.is_some_and(|kind| kind != "axial") {
        rope.expect("rope_type", "default")?;
    }
    let base = rope.positive("rope_theta")?;
    rope.refuse_unread().map(|()| base)
}
