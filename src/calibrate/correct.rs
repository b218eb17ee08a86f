//! Chooses a layer's codes so that its output, not its weights, stays near the original's.
//!
//! First the weights move to make up for what earlier layers did to their input, by least squares.
//! Then columns are rounded from the loudest on, and the rest take up each one's error (GPTQ).

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::{factor, solve};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

use crate::base::error::invalid;
use crate::base::products::multiply;
use crate::weights::{Grids, Weight};
use crate::{Quantization, Result};

/// The rows that a thread takes at a time, and the columns whose errors are passed on together.
const ROWS: usize = 96;
const COLUMNS: usize = 32;
/// Added to each feature's energy, as shares of its own and of the median feature's.
const OWN_DAMPING: f32 = 0.1;
const MEDIAN_DAMPING: f32 = 0.05;
const EMBEDDING_DAMPING: f32 = 0.3;
/// The share of earlier layers' error that a layer makes up for. All of it would fit the text too well.
const CORRECTED: f32 = 0.5;

/// Sums over the rows `x` that a layer is given.
#[derive(Clone)]
pub(super) struct Moments {
    /// The lower half of `xᵀx`.
    gram: Mat<f32>,
    /// `xᵀ(exact - x)`, where earlier layers are quantised.
    drift: Option<Mat<f32>>,
    count: f32,
}

impl Moments {
    pub fn new(width: usize) -> Self {
        Self { gram: Mat::zeros(width, width), drift: None, count: 0.0 }
    }

    /// `exact` is the same rows as the original model has them.
    pub fn add(&mut self, rows: &[f32], exact: Option<&[f32]>) {
        let (width, whole) = (self.gram.nrows(), BlockStructure::Rectangular);
        let x = MatRef::from_row_major_slice(rows, rows.len() / width, width);
        let (half, par) = (BlockStructure::TriangularLower, Par::rayon(0));
        triangular::matmul(
            &mut self.gram,
            half,
            Accum::Add,
            x.transpose(),
            whole,
            x,
            whole,
            1.0,
            par,
        );
        self.count += x.nrows() as f32;
        if let Some(exact) = exact.filter(|exact| exact.len() == rows.len()) {
            let gaps = Vec::from_iter(exact.iter().zip(rows).map(|(exact, given)| exact - given));
            let gaps = MatRef::from_row_major_slice(&gaps, x.nrows(), width);
            let drift = self.drift.get_or_insert_with(|| Mat::zeros(width, width));
            matmul(drift, Accum::Add, x.transpose(), gaps, 1.0, par);
        }
    }

    /// The same, as if they came from no more than `count` rows.
    pub fn thinned(mut self, count: f32) -> Self {
        let share = (count / self.count).min(1.0);
        self.gram *= faer::Scale(share);
        Self { count: self.count * share, ..self }
    }
}

/// All matrices have their columns in rising order of loudness.
pub(super) struct Corrector {
    order: Vec<usize>,
    /// The Cholesky factor of the damped Gram matrix.
    factor: Mat<f32>,
    drift: Option<Mat<f32>>,
}

impl Corrector {
    /// A table that is also looked up has to stay near its own values too.
    pub fn new(Moments { gram, drift, count }: Moments, is_embedding: bool) -> Result<Self> {
        let width = gram.nrows();
        let mut order = Vec::from_iter(0..width);
        order.sort_by(|&a, &b| gram[(a, a)].total_cmp(&gram[(b, b)]));
        // A few features can be thousands of times louder than the rest, so damping goes by each
        // one's own size and by the median. Correlations from few rows are trusted less.
        let median = gram[(order[width / 2], order[width / 2])];
        let loudest = gram[(order[width - 1], order[width - 1])];
        let share = if is_embedding { EMBEDDING_DAMPING } else { MEDIAN_DAMPING };
        let floor = (share * median).max(1e-7 * loudest).max(1e-20);
        let damping = OWN_DAMPING + width as f32 / (2.0 * count.max(1.0));
        let mut lower = Mat::from_fn(width, width, |i, j| {
            let entry =
                if i < j { 0.0 } else { gram[(order[i].max(order[j]), order[i].min(order[j]))] };
            if i == j { entry * (1.0 + damping) + floor } else { entry }
        });
        drop(gram);
        let (par, tuning) = (Par::rayon(0), Default::default());
        let mut scratch =
            MemBuffer::new(factor::cholesky_in_place_scratch::<f32>(width, par, tuning));
        let stack = MemStack::new(&mut scratch);
        factor::cholesky_in_place(lower.as_mut(), Default::default(), par, stack, tuning).map_err(
            |_| {
                invalid!("its inputs are not finite; if the model computes in f16, try bf16 or f32")
            },
        )?;
        let drift =
            drift.map(|drift| Mat::from_fn(width, width, |i, j| drift[(order[i], order[j])]));
        Ok(Self { order, factor: lower, drift })
    }

    /// Appends the codes, scales and biases of a range of the weight's rows to `parts`.
    pub fn quantize(
        &self,
        weight: &Weight,
        rows: std::ops::Range<usize>,
        format: Quantization,
        parts: &mut [Vec<u8>; 3],
    ) -> Result<()> {
        let width = self.order.len();
        let block = |first: usize| {
            let mut values = weight.floats(first * width..rows.end.min(first + ROWS) * width)?;
            let target = self.aim(&mut values);
            let grids = Grids::fit(format, weight.dtype(), &values, &self.importance())?;
            let codes = self.round(target.as_ref(), &grids, format.group_size());
            Ok(grids.pack(&codes))
        };
        let blocks: Vec<_> =
            rows.clone().into_par_iter().step_by(ROWS).map(block).collect::<Result<_>>()?;
        for block in blocks {
            parts.iter_mut().zip(block).for_each(|(part, bytes)| part.extend(bytes));
        }
        Ok(())
    }

    /// Moves the rows to those that best give the original output, and returns them in order.
    fn aim(&self, values: &mut [f32]) -> Mat<f32> {
        let (width, order) = (self.order.len(), &self.order);
        let mut target =
            Mat::from_fn(values.len() / width, width, |i, k| values[i * width + order[k]]);
        let Some(drift) = &self.drift else { return target };
        let mut moves = Mat::zeros(width, target.nrows());
        multiply(moves.as_mut(), drift.as_ref(), target.transpose(), CORRECTED);
        solve::solve_in_place(
            self.factor.as_ref(),
            moves.as_mut(),
            Par::Seq,
            MemStack::new(&mut []),
        );
        target += moves.transpose();
        for (i, row) in values.chunks_mut(width).enumerate() {
            order.iter().enumerate().for_each(|(k, &column)| row[column] = target[(i, k)]);
        }
        target
    }

    /// What an error in each column costs once the quieter columns have made up for it.
    fn importance(&self) -> Vec<f32> {
        let mut importance = vec![0.0; self.order.len()];
        for (k, &column) in self.order.iter().enumerate() {
            importance[column] = self.factor[(k, k)].powi(2);
        }
        importance
    }

    /// The loss is the squared norm of `errors × factor`, whose column `k` depends only on the
    /// errors from `k` on. So going backwards, each code can make its own column least.
    fn round(&self, target: MatRef<f32>, grids: &Grids, group: usize) -> Vec<u8> {
        let (count, width) = target.shape();
        let mut codes = vec![0; count * width];
        let (mut errors, mut owed) = (Mat::zeros(count, width), Mat::zeros(count, COLUMNS));
        for start in (0..width).step_by(COLUMNS).rev() {
            let end = width.min(start + COLUMNS);
            let (later, shares) = (errors.get(.., end..), self.factor.get(end.., start..end));
            multiply(owed.get_mut(.., ..end - start), later, shares, 1.0);
            for k in (start..end).rev() {
                let (column, per_unit) = (self.order[k], self.factor[(k, k)].recip());
                let (own_group, groups) = (column / group, width / group);
                let made = errors.col_as_slice_mut(k);
                for (i, (error, owed)) in
                    made.iter_mut().zip(owed.col_as_slice(k - start)).enumerate()
                {
                    let wanted = target[(i, k)];
                    let (code, value) =
                        grids.round(i * groups + own_group, wanted + owed * per_unit);
                    (codes[i * width + column], *error) = (code, wanted - value);
                }
                for j in start..k {
                    let (share, owed) = (self.factor[(k, j)], owed.col_as_slice_mut(j - start));
                    owed.iter_mut().zip(&*made).for_each(|(owed, error)| *owed += share * error);
                }
            }
        }
        codes
    }
}
