//! Small matrices. MLX factorises only on the CPU, so each step of an elimination is spelled out,
//! for a whole batch at once.

mod cholesky;
mod lu;
mod qr;
mod triangular;

use crate::front::graph::split_overload;
use crate::ops::prelude::*;

/// A step takes about 20 launches.
const MAX_SIZE: i64 = 64;
/// With or without `linalg_` before and `_ex` after.
const SPECTRAL: &str =
    "cond eig eigh eigvals eigvalsh lstsq matrix_rank matrix_sqrth pinv pinverse polar svd svdvals";

pub(super) fn register(ops: &mut Registry) {
    ops.aten("linalg_matrix_power matrix_power", matrix_power);
    ops.aten("_linalg_check_errors", |cx, args| {
        args.ignore(&["is_matrix", "2"]);
        let what = format!("{} cannot factorise a matrix", args.get::<String>("api_name|1")?);
        check_info(cx, args.tensor("info|0")?, &what)
    });
    cholesky::register(ops);
    lu::register(ops);
    qr::register(ops);
    triangular::register(ops);
}

/// Why an op has no handler, if it is a factorisation.
pub(in crate::ops) fn reason_for_lack(op: &str) -> Option<&'static str> {
    let name = split_overload(op).0.strip_prefix("aten.")?.trim_start_matches('_');
    let name = name.trim_start_matches("linalg_").trim_end_matches("_ex");
    if name.starts_with("ldl_") {
        return Some("the MLX delegate has no LDL factorisation; use LU or Cholesky");
    }
    let is_listed = SPECTRAL.split(' ').any(|known| known == name);
    is_listed.then_some("the MLX delegate has no singular values or eigenvectors")
}

fn matrix_power(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, n) = (args.tensor("self")?, args.get::<i64>("n")?);
    let last = cx.rank_at_least(x, 2)? - 1;
    cx.check(cx.size(x, last).is_eq(cx.size(x, last - 1)), "the matrices are not square")?;
    if n == 0 {
        return identity(cx, x);
    }
    let (x, n) = (if n < 0 { lu::inverse(cx, x)? } else { x }, n.unsigned_abs());
    (0..n.ilog2()).rev().try_fold(x, |power, bit| {
        let square = cx.matmul(power, power)?;
        if n >> bit & 1 == 1 { cx.matmul(square, x) } else { Ok(square) }
    })
}

/// A batch of floating matrices of a fixed size.
#[derive(Clone, Copy)]
struct Matrices<'a> {
    cx: &'a Cx,
    rows: usize,
    columns: usize,
    /// The axis of rows.
    axis: usize,
}

impl<'a> Matrices<'a> {
    fn of(cx: &'a Cx, x: Tensor) -> Result<Self> {
        let axis = cx.rank_at_least(x, 2)? - 2;
        ensure!(
            cx.dtype(x) == DType::F32,
            unsupported!("PyTorch does not factorise {}", cx.dtype(x))
        );
        let [rows, columns] = [axis, axis + 1].map(|axis| cx.size(x, axis).fixed());
        match rows.zip(columns).filter(|(rows, columns)| *rows.min(columns) <= MAX_SIZE) {
            Some((rows, columns)) => {
                Ok(Self { cx, rows: rows as usize, columns: columns as usize, axis })
            }
            None => Err(unsupported!("matrices need fixed sizes, the lesser at most {MAX_SIZE}")),
        }
    }

    fn square(cx: &'a Cx, x: Tensor) -> Result<Self> {
        let it = Self::of(cx, x)?;
        ensure!(it.rows == it.columns, invalid!("the matrices are not square"));
        Ok(it)
    }

    fn steps(self) -> usize {
        self.rows.min(self.columns)
    }

    /// These keep the axis that they cut.
    fn row(self, x: Tensor, k: usize) -> Result<Tensor> {
        self.cx.slice(x, self.cx.rank(x) - 2, k, k + 1)
    }

    fn column(self, x: Tensor, k: usize) -> Result<Tensor> {
        self.cx.slice(x, self.cx.rank(x) - 1, k, k + 1)
    }

    /// Each row's index, as `[rows, 1]`.
    fn row_numbers(self) -> Result<Tensor> {
        self.cx.unsqueeze(self.cx.iota(self.rows, DType::I32)?, 1)
    }

    fn column_numbers(self) -> Result<Tensor> {
        self.cx.iota(self.columns, DType::I32)
    }

    fn diagonal(self, x: Tensor) -> Result<Tensor> {
        let on_it = self.cx.eq(self.row_numbers()?, self.column_numbers()?)?;
        let all = self.cx.sum(self.cx.choose(on_it, x, 0)?, &[self.axis], false)?;
        self.cx.slice(all, self.axis, 0, self.steps())
    }

    /// LAPACK's `info`: the first step, counted from 1, that has failed, or 0.
    fn first_failure(self, has_failed: Tensor) -> Result<Tensor> {
        let (cx, last) = (self.cx, self.steps() as i64 + 1);
        let steps = cx.choose(has_failed, cx.add(cx.iota(self.steps(), DType::I32)?, 1)?, last)?;
        let first = cx.amin(
            cx.pad(steps, &[(self.axis, Size::ZERO, Size::ONE)], last)?,
            &[self.axis],
            false,
        )?;
        cx.choose(cx.eq(first, last)?, 0, first)
    }
}

/// Fails the call where PyTorch raises an error.
fn check_info(cx: &Cx, info: Tensor, what: &str) -> Result<()> {
    cx.check_value(cx.all(cx.eq(info, 0)?, &Vec::from_iter(0..cx.rank(info)), false)?, what)
}

/// Whether the op raises an error for a matrix that it cannot factorise.
fn checks_errors(args: &Args) -> Result<bool> {
    args.or("check_errors", !split_overload(args.op()).0.ends_with("_ex"))
}

fn identity(cx: &Cx, like: Tensor) -> Result<Tensor> {
    let last = cx.rank(like) - 1;
    let [rows, columns] = [last - 1, last].map(|axis| cx.positions(like, axis, DType::I32));
    cx.full_like(like, cx.eq(rows?, columns?)?, cx.dtype(like))
}

/// `b` over the batch that it and `a` have together.
fn in_common_batch(cx: &Cx, a: Tensor, b: Tensor) -> Result<Tensor> {
    let (left, right) = (cx.shape(a), cx.shape(b));
    let split = cx.rank_at_least(b, 2)? - 2;
    let mut shape = broadcast_shapes(&left[..left.len() - 2], &right[..split])?;
    shape.extend(right[split..].iter().cloned());
    cx.broadcast_to(b, &shape)
}
