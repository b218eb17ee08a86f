//! Cholesky's factorisation, and what is solved with it.

use super::triangular::Triangle;
use super::{Matrices, check_info, checks_errors, identity};
use crate::ops::prelude::*;

const LOWER: Triangle = Triangle { is_upper: false, is_unit: false };

pub(super) fn register(ops: &mut Registry) {
    ops.aten("linalg_cholesky", |cx, args| Ok(factorise(cx, args)?[0]));
    ops.aten("linalg_cholesky_ex", factorise);
    ops.aten("cholesky_solve", |cx, args| {
        solve(cx, lower(cx, args, args.tensor("input2")?)?, args.tensor("self")?)
    });
    ops.aten("cholesky_inverse", |cx, args| {
        let factor = lower(cx, args, args.tensor("self")?)?;
        solve(cx, factor, identity(cx, factor)?)
    });
}

fn lower(cx: &Cx, args: &Args, x: Tensor) -> Result<Tensor> {
    Matrices::square(cx, x)?;
    if args.or("upper", false)? { cx.transposed(x) } else { Ok(x) }
}

fn solve(cx: &Cx, factor: Tensor, b: Tensor) -> Result<Tensor> {
    LOWER.solve_transposed(cx, factor, LOWER.solve(cx, factor, b)?)
}

/// The factor, and `info`.
fn factorise(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let mut rest = lower(cx, args, args.tensor("self")?)?;
    let (it, mut factor) = (Matrices::square(cx, rest)?, cx.full_like(rest, 0, DType::F32)?);
    for k in 0..it.rows {
        let column = it.column(rest, k)?;
        let scaled = cx.div(column, cx.sqrt(it.row(column, k)?)?)?;
        let column = cx.choose(cx.ge(it.row_numbers()?, k as i64)?, scaled, 0)?;
        factor = cx.choose(cx.eq(it.column_numbers()?, k as i64)?, column, factor)?;
        rest = cx.sub(rest, cx.mul(column, cx.transposed(column)?)?)?;
    }
    let info = it.first_failure(cx.not(cx.gt(it.diagonal(factor)?, 0)?)?)?;
    if checks_errors(args)? {
        check_info(cx, info, "a matrix is not positive definite")?;
    }
    Ok(vec![lower(cx, args, factor)?, info])
}
