//! Powers of matrices, and why the rest of linear algebra is refused.

use crate::front::graph::split_overload;
use crate::ops::prelude::*;

/// With or without `linalg_` before and `_ex` after.
const FACTORISATIONS: &str = "\
    cholesky cholesky_inverse cholesky_solve cond det eig eigh eigvals eigvalsh geqrf inv inverse \
    ldl_factor ldl_solve logdet lstsq lu lu_factor lu_solve lu_with_info matrix_rank matrix_sqrth \
    pinv pinverse polar qr slogdet solve solve_triangular svd svdvals tensorinv tensorsolve \
    triangular_solve";

pub(super) fn register(ops: &mut Registry) {
    ops.aten("linalg_matrix_power matrix_power", matrix_power);
}

/// Why an op has no handler, if it is a factorisation or needs one.
pub(in crate::ops) fn reason_for_lack(op: &str) -> Option<&'static str> {
    let name = split_overload(op).0.strip_prefix("aten.")?.trim_start_matches('_');
    let name = name.trim_start_matches("linalg_").trim_end_matches("_ex");
    let is_listed = FACTORISATIONS.split(' ').any(|known| known == name);
    is_listed.then_some("the MLX delegate has no matrix factorisations or solvers")
}

fn matrix_power(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, n) = (args.tensor("self")?, args.get::<i64>("n")?);
    let last = cx.rank_at_least(x, 2)? - 1;
    cx.check(cx.size(x, last).is_eq(cx.size(x, last - 1)), "the matrices are not square")?;
    ensure!(
        n >= 0,
        unsupported!("a negative power needs an inverse, which the MLX delegate lacks")
    );
    if n == 0 {
        let [rows, columns] = [last - 1, last].map(|axis| cx.positions(x, axis, DType::I32));
        return cx.full_like(x, cx.eq(rows?, columns?)?, cx.dtype(x));
    }
    (0..n.ilog2()).rev().try_fold(x, |power, bit| {
        let square = cx.matmul(power, power)?;
        if n >> bit & 1 == 1 { cx.matmul(square, x) } else { Ok(square) }
    })
}
