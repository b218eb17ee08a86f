//! Substitution.

use super::{Matrices, in_common_batch};
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("linalg_solve_triangular", |cx, args| {
        let (a, b) = (args.tensor("self")?, args.tensor("B")?);
        let shape =
            Triangle { is_upper: args.get("upper")?, is_unit: args.or("unitriangular", false)? };
        match args.or("left", true)? {
            true => shape.solve(cx, a, b),
            false => cx.transposed(shape.solve_transposed(cx, a, cx.transposed(b)?)?),
        }
    });
    ops.aten("triangular_solve", |cx, args| {
        let (a, b) = (args.tensor("A")?, args.tensor("self")?);
        let shape = Triangle {
            is_upper: args.or("upper", true)?,
            is_unit: args.or("unitriangular", false)?,
        };
        let x = if args.or("transpose", false)? {
            shape.solve_transposed(cx, a, b)?
        } else {
            shape.solve(cx, a, b)?
        };
        Ok(vec![x, in_common_batch(cx, b, a)?])
    });
}

/// The part of a matrix that is read.
#[derive(Clone, Copy)]
pub(super) struct Triangle {
    pub is_upper: bool,
    /// Whether ones stand in for the diagonal.
    pub is_unit: bool,
}

impl Triangle {
    /// `x` such that `a @ x == b`.
    pub fn solve(self, cx: &Cx, a: Tensor, b: Tensor) -> Result<Tensor> {
        let (it, mut x) = (Matrices::square(cx, a)?, in_common_batch(cx, a, b)?);
        cx.check(
            cx.size(x, cx.rank(x) - 2).is_eq(it.rows),
            "the right side does not fit the matrix",
        )?;
        let rows = it.row_numbers()?;
        for step in 0..it.rows {
            let k = if self.is_upper { it.rows - 1 - step } else { step };
            let (column, mut known) = (it.column(a, k)?, it.row(x, k)?);
            if !self.is_unit {
                known = cx.div(known, it.row(column, k)?)?;
                x = cx.choose(cx.eq(rows, k as i64)?, known, x)?;
            }
            if step + 1 < it.rows {
                let is_open =
                    if self.is_upper { cx.lt(rows, k as i64)? } else { cx.gt(rows, k as i64)? };
                x = cx.choose(is_open, cx.sub(x, cx.mul(column, known)?)?, x)?;
            }
        }
        Ok(x)
    }

    pub fn solve_transposed(self, cx: &Cx, a: Tensor, b: Tensor) -> Result<Tensor> {
        Self { is_upper: !self.is_upper, ..self }.solve(cx, cx.transposed(a)?, b)
    }
}
