//! Gaussian elimination with LAPACK's partial pivoting: LU, determinants, inverses and solutions.

use super::triangular::Triangle;
use super::{Matrices, check_info, checks_errors, identity, in_common_batch};
use crate::base::size::shape;
use crate::ops::prelude::*;

const SINGULAR: &str = "a matrix is singular";
const L: Triangle = Triangle { is_upper: false, is_unit: true };
const U: Triangle = Triangle { is_upper: true, is_unit: false };

pub(super) fn register(ops: &mut Registry) {
    ops.aten("linalg_lu_factor", |cx, args| Ok(factor(cx, args)?[..2].to_vec()));
    ops.aten("linalg_lu_factor_ex _lu_with_info", factor);
    ops.aten("linalg_lu", |cx, args| pivoted(cx, args)?.unpacked());
    ops.aten("lu_unpack", |cx, args| {
        let is_whole = args.or("unpack_data", true)? && args.or("unpack_pivots", true)?;
        ensure!(is_whole, unsupported!("it unpacks both the data and the pivots"));
        Lu::given(cx, args.tensor("LU_data")?, args.tensor("LU_pivots")?)?.unpacked()
    });
    ops.aten("linalg_lu_solve lu_solve", |cx, args| {
        let lu = Lu::given(cx, args.tensor("LU|LU_data")?, args.tensor("pivots|LU_pivots")?)?;
        lu.solve(args.tensor("B|self")?, args.or("left", true)?, args.or("adjoint", false)?)
    });
    ops.aten("inverse linalg_inv", |cx, args| inverse(cx, args.tensor("A|self")?));
    ops.aten("linalg_inv_ex", |cx, args| {
        let lu = Lu::of(cx, args.tensor("A")?)?;
        Ok(vec![lu.solve(identity(cx, lu.both)?, true, false)?, lu.info(checks_errors(args)?)?])
    });
    ops.aten("linalg_solve", |cx, args| Ok(solve(cx, args)?[0]));
    ops.aten("_linalg_solve_ex", solve);
    ops.aten("linalg_solve_ex", |cx, args| solve(cx, args).map(|all| vec![all[0], all[3]]));
    ops.aten("det linalg_det", |cx, args| Lu::of(cx, args.tensor("A|self")?)?.determinant());
    ops.aten("_linalg_det", |cx, args| {
        let lu = Lu::of(cx, args.tensor("A")?)?;
        Ok(vec![lu.determinant()?, lu.both, lu.pivots])
    });
    ops.aten("slogdet linalg_slogdet", |cx, args| {
        Lu::of(cx, args.tensor("A|self")?)?.sign_and_log()
    });
    ops.aten("_linalg_slogdet", |cx, args| {
        let lu = Lu::of(cx, args.tensor("A")?)?;
        Ok([lu.sign_and_log()?, vec![lu.both, lu.pivots]].concat())
    });
    ops.aten("logdet", |cx, args| {
        let parts = Lu::of(cx, args.tensor("self")?)?.sign_and_log()?;
        cx.choose(cx.lt(parts[0], 0)?, f64::NAN, parts[1])
    });
    ops.aten("linalg_tensorinv", tensor_inverse);
    ops.aten("linalg_tensorsolve", tensor_solve);
}

struct Lu<'a> {
    it: Matrices<'a>,
    /// U, and below the diagonal L.
    both: Tensor,
    /// The row that each step swapped its own with, counted from 1.
    pivots: Tensor,
    /// Where each row came from, as a column.
    order: Tensor,
}

/// Rows in another order, which is given as a column.
fn reordered(cx: &Cx, x: Tensor, order: Tensor) -> Result<Tensor> {
    cx.take_along(x, cx.rank(x) - 2, cx.broadcast_to(order, &cx.shape(x))?)
}

impl<'a> Matrices<'a> {
    /// The order that exchanges row `k` with `other`.
    fn swap(self, k: usize, other: Tensor) -> Result<Tensor> {
        let (cx, rows) = (self.cx, self.row_numbers()?);
        cx.choose(cx.eq(rows, k as i64)?, other, cx.choose(cx.eq(rows, other)?, k as i64, rows)?)
    }

    fn first_order(self, x: Tensor) -> Result<Tensor> {
        self.cx.broadcast_to(self.row_numbers()?, &self.cx.resized(x, self.axis + 1, 1))
    }
}

impl<'a> Lu<'a> {
    fn of(cx: &'a Cx, mut a: Tensor) -> Result<Self> {
        let it = Matrices::of(cx, a)?;
        let (rows, columns, mut order) =
            (it.row_numbers()?, it.column_numbers()?, it.first_order(a)?);
        let mut pivots =
            cx.full(&[&cx.shape(a)[..it.axis], &[it.steps().into()]].concat(), 0, DType::I32)?;
        for k in 0..it.steps() {
            let sizes = cx.choose(cx.ge(rows, k as i64)?, cx.abs(it.column(a, k)?)?, -1)?;
            let largest = cx.cast(cx.argmax(sizes, it.axis, true)?, DType::I32)?;
            let is_step = cx.eq(cx.iota(it.steps(), DType::I32)?, k as i64)?;
            pivots = cx.choose(is_step, cx.add(cx.squeeze(largest, it.axis)?, 1)?, pivots)?;
            if k + 1 == it.rows {
                break;
            }
            let swap = it.swap(k, largest)?;
            (a, order) = (reordered(cx, a, swap)?, reordered(cx, order, swap)?);
            let (row, column) = (it.row(a, k)?, it.column(a, k)?);
            let pivot = it.row(column, k)?;
            let factors = cx.div(column, cx.choose(cx.eq(pivot, 0)?, 1, pivot)?)?;
            let reduced =
                cx.choose(cx.eq(columns, k as i64)?, factors, cx.sub(a, cx.mul(factors, row)?)?)?;
            a =
                cx.choose(cx.and(cx.gt(rows, k as i64)?, cx.ge(columns, k as i64)?)?, reduced, a)?;
        }
        Ok(Self { it, both: a, pivots, order })
    }

    fn given(cx: &'a Cx, both: Tensor, pivots: Tensor) -> Result<Self> {
        let it = Matrices::of(cx, both)?;
        let expected = [&cx.shape(both)[..it.axis], &[it.steps().into()]].concat();
        ensure!(cx.shape(pivots)[..] == expected, invalid!("the pivots do not fit the factors"));
        let others =
            cx.sub(cx.in_range(pivots, &Size::ONE, &(it.rows + 1).into(), "LU's pivots")?, 1)?;
        let others = cx.unsqueeze(cx.cast(others, DType::I32)?, it.axis)?;
        let order = (0..it.steps()).try_fold(it.first_order(both)?, |order, k| {
            reordered(cx, order, it.swap(k, it.column(others, k)?)?)
        })?;
        Ok(Self { it, both, pivots, order })
    }

    fn info(&self, is_checked: bool) -> Result<Tensor> {
        let info = self.it.first_failure(self.it.cx.eq(self.it.diagonal(self.both)?, 0)?)?;
        if is_checked {
            check_info(self.it.cx, info, SINGULAR)?;
        }
        Ok(info)
    }

    /// P, L and U, whose product is the matrix.
    fn unpacked(&self) -> Result<Vec<Tensor>> {
        let (it, cx) = (self.it, self.it.cx);
        let (rows, columns) = (it.row_numbers()?, it.column_numbers()?);
        let lower = cx.choose(
            cx.gt(rows, columns)?,
            self.both,
            cx.cast(cx.eq(rows, columns)?, DType::F32)?,
        )?;
        Ok(vec![
            cx.cast(cx.eq(rows, cx.transposed(self.order)?)?, DType::F32)?,
            cx.slice(lower, it.axis + 1, 0, it.steps())?,
            cx.slice(cx.choose(cx.le(rows, columns)?, self.both, 0)?, it.axis, 0, it.steps())?,
        ])
    }

    /// `x` such that `a @ x == b`, or unless `is_left` such that `x @ a == b`.
    fn solve(&self, b: Tensor, is_left: bool, is_transposed: bool) -> Result<Tensor> {
        let (cx, both) = (self.it.cx, self.both);
        if !is_left {
            return cx.transposed(self.solve(cx.transposed(b)?, true, !is_transposed)?);
        }
        Matrices::square(cx, both)?;
        let b = in_common_batch(cx, both, b)?;
        cx.check(
            cx.size(b, cx.rank(b) - 2).is_eq(self.it.rows),
            "the right side does not fit the matrix",
        )?;
        if !is_transposed {
            return U.solve(cx, both, L.solve(cx, both, reordered(cx, b, self.order)?)?);
        }
        let shuffled = L.solve_transposed(cx, both, U.solve_transposed(cx, both, b)?)?;
        reordered(cx, shuffled, cx.ascending_order(self.order, self.it.axis)?)
    }

    /// U's diagonal, with the sign of each step's swap.
    fn signed_diagonal(&self) -> Result<Tensor> {
        let (cx, diagonal) =
            (self.it.cx, Matrices::square(self.it.cx, self.both)?.diagonal(self.both)?);
        let stayed = cx.eq(self.pivots, cx.add(cx.iota(self.it.rows, DType::I32)?, 1)?)?;
        cx.choose(stayed, diagonal, cx.neg(diagonal)?)
    }

    fn determinant(&self) -> Result<Tensor> {
        self.it.cx.prod(self.signed_diagonal()?, &[self.it.axis], false)
    }

    fn sign_and_log(&self) -> Result<Vec<Tensor>> {
        let (cx, diagonal, axes) = (self.it.cx, self.signed_diagonal()?, [self.it.axis]);
        Ok(vec![
            cx.prod(cx.sign(diagonal)?, &axes, false)?,
            cx.sum(cx.log(cx.abs(diagonal)?)?, &axes, false)?,
        ])
    }
}

fn pivoted<'a>(cx: &'a Cx, args: &Args) -> Result<Lu<'a>> {
    ensure!(args.or("pivot", true)?, unsupported!("LU without pivoting is not built"));
    Lu::of(cx, args.tensor("A|self")?)
}

/// The factors, the pivots and `info`.
fn factor(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let lu = pivoted(cx, args)?;
    // The old op takes the flag, and never raises.
    let is_checked = checks_errors(args)? && !args.op().contains("_lu_with_info");
    Ok(vec![lu.both, lu.pivots, lu.info(is_checked)?])
}

pub(super) fn inverse(cx: &Cx, a: Tensor) -> Result<Tensor> {
    let lu = Lu::of(cx, a)?;
    lu.info(true)?;
    lu.solve(identity(cx, a)?, true, false)
}

/// The solution, the factors, the pivots and `info`.
fn solve(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let (a, b) = (args.tensor("A")?, args.tensor("B")?);
    let (lu, rank) = (Lu::of(cx, a)?, cx.rank(b));
    let x = match rank == 1 || cx.shape(a)[..cx.rank(a) - 1] == cx.shape(b)[..] {
        true => {
            let x = lu.solve(cx.unsqueeze(b, rank)?, args.or("left", true)?, false)?;
            cx.squeeze(x, cx.rank(x) - 1)?
        }
        false => lu.solve(b, args.or("left", true)?, false)?,
    };
    Ok(vec![x, lu.both, lu.pivots, lu.info(checks_errors(args)?)?])
}

fn tensor_inverse(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, split) = (args.tensor("self")?, args.or::<i64>("ind", 2)?);
    let shape = cx.shape(x);
    let (front, back) =
        shape.split_at_checked(split as usize).ok_or_else(|| invalid!("ind is {split}"))?;
    cx.reshape(
        inverse(cx, cx.reshape(x, &shape![product(front), product(back)])?)?,
        &[back, front].concat(),
    )
}

fn tensor_solve(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (a, b) = (args.tensor("self")?, args.tensor("other")?);
    let moved = args.axes("dims", cx.rank(a))?.unwrap_or_default();
    let a = cx.permute(
        a,
        &Vec::from_iter((0..cx.rank(a)).filter(|axis| !moved.contains(axis)).chain(moved.clone())),
    )?;
    let shape = cx.shape(a);
    let unknowns =
        shape.get(cx.rank(b)..).ok_or_else(|| invalid!("the right side has too many axes"))?;
    let lu = Lu::of(cx, cx.reshape(a, &shape![cx.numel(b), product(unknowns)])?)?;
    lu.info(true)?;
    cx.reshape(lu.solve(cx.reshape(b, &shape![cx.numel(b), 1])?, true, false)?, unknowns)
}
