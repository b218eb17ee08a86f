//! QR by Householder's reflections, with LAPACK's signs.

use super::{Matrices, identity};
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("geqrf", |cx, args| factorise(cx, args.tensor("self")?).map(Vec::from));
    ops.aten("linalg_qr", |cx, args| {
        qr(cx, args.tensor("A")?, &args.or("mode", String::from("reduced"))?)
    });
    ops.aten("linalg_householder_product", |cx, args| {
        let packed = args.tensor("input")?;
        Matrices::of(cx, packed)?;
        reflected(cx, [packed, args.tensor("tau")?], identity(cx, packed)?, false)
    });
    ops.aten("ormqr", |cx, args| {
        let (q, x) = ([args.tensor("self")?, args.tensor("input2")?], args.tensor("input3")?);
        match (args.or("left", true)?, args.or("transpose", false)?) {
            (true, is_transposed) => reflected(cx, q, x, is_transposed),
            (false, is_transposed) => {
                cx.transposed(reflected(cx, q, cx.transposed(x)?, !is_transposed)?)
            }
        }
    });
}

fn qr(cx: &Cx, a: Tensor, mode: &str) -> Result<Vec<Tensor>> {
    let (it, factors) = (Matrices::of(cx, a)?, factorise(cx, a)?);
    let inner = if mode == "complete" { it.rows } else { it.steps() };
    let upper = cx.choose(cx.le(it.row_numbers()?, it.column_numbers()?)?, factors[0], 0)?;
    let q = match mode {
        "r" => cx.full(&[Size::ZERO], 0, DType::F32)?,
        _ => {
            let like = cx.full(&cx.resized(a, it.axis + 1, inner), 0, DType::F32)?;
            reflected(cx, factors, identity(cx, like)?, false)?
        }
    };
    Ok(vec![q, cx.slice(upper, it.axis, 0, inner)?])
}

impl Matrices<'_> {
    /// `x - tau v vᵀ x`, where `v` is 1 in row `k`, and `tail` below it.
    fn reflect(self, k: usize, tail: Tensor, tau: Tensor, x: Tensor) -> Result<Tensor> {
        let (cx, rows) = (self.cx, self.row_numbers()?);
        let v =
            cx.choose(cx.gt(rows, k as i64)?, tail, cx.cast(cx.eq(rows, k as i64)?, DType::F32)?)?;
        cx.sub(x, cx.mul(cx.mul(v, tau)?, cx.matmul(cx.transposed(v)?, x)?)?)
    }
}

/// R with each reflection's tail below it, and their factors.
fn factorise(cx: &Cx, mut a: Tensor) -> Result<[Tensor; 2]> {
    let it = Matrices::of(cx, a)?;
    let (rows, columns, down) = (it.row_numbers()?, it.column_numbers()?, [it.axis]);
    let mut taus =
        cx.full(&[&cx.shape(a)[..it.axis], &[it.steps().into()]].concat(), 0, DType::F32)?;
    for k in 0..it.steps().min(it.rows.saturating_sub(1)) {
        let column = cx.choose(cx.ge(rows, k as i64)?, it.column(a, k)?, 0)?;
        let (first, is_below) = (it.row(column, k)?, cx.gt(rows, k as i64)?);
        let is_done = cx.all(cx.eq(cx.choose(is_below, column, 0)?, 0)?, &down, true)?;
        // Scaling first keeps the squares in range.
        let largest = cx.amax(cx.abs(column)?, &down, true)?;
        let length =
            cx.mul(cx.sqrt(cx.sum(cx.square(cx.div(column, largest)?)?, &down, true)?)?, largest)?;
        let corner =
            cx.choose(is_done, first, cx.choose(cx.sign_bit(first)?, length, cx.neg(length)?)?)?;
        let tau = cx.choose(is_done, 0, cx.div(cx.sub(corner, first)?, corner)?)?;
        let tail = cx.choose(is_done, 0, cx.div(column, cx.sub(first, corner)?)?)?;
        let own = cx.choose(is_below, tail, cx.choose(cx.eq(rows, k as i64)?, corner, a)?)?;
        let others = cx.choose(cx.gt(columns, k as i64)?, it.reflect(k, tail, tau, a)?, a)?;
        a = cx.choose(cx.eq(columns, k as i64)?, own, others)?;
        taus = cx.choose(
            cx.eq(cx.iota(it.steps(), DType::I32)?, k as i64)?,
            cx.squeeze(tau, it.axis)?,
            taus,
        )?;
    }
    Ok([a, taus])
}

/// Q or its transpose, times `x`.
fn reflected(
    cx: &Cx,
    [packed, taus]: [Tensor; 2],
    x: Tensor,
    is_transposed: bool,
) -> Result<Tensor> {
    let it = Matrices::of(cx, packed)?;
    ensure!(cx.rank(taus) == it.axis + 1, invalid!("tau does not fit the reflections"));
    let count = cx.size(taus, it.axis).fixed().filter(|&count| count as usize <= it.steps());
    let count = count.ok_or_else(|| invalid!("tau does not fit the reflections"))? as usize;
    let taus = cx.unsqueeze(taus, it.axis)?;
    (0..count).try_fold(x, |x, step| {
        let k = if is_transposed { step } else { count - 1 - step };
        it.reflect(k, it.column(packed, k)?, it.column(taus, k)?, x)
    })
}
