//! Orthogonal polynomials, by their three-term recurrences.

use super::formula::{INF, NAN, Term, evaluate};
use crate::ops::prelude::*;

/// A call with a higher degree fails.
const MAX_DEGREE: i64 = 4096;
/// PyTorch gives NaN for a Hermite polynomial of a higher degree in float32.
const MAX_HERMITE_DEGREE: i32 = 128;

/// The polynomial of degree `k + 1`, from `[x, k, degree k - 1, degree k]`.
type Recurrence = for<'a> fn([Term<'a>; 4]) -> Term<'a>;

#[derive(Clone, Copy)]
struct Family {
    /// The coefficients of degree 1, the constant one first.
    linear: [f64; 2],
    next: Recurrence,
    /// Whether 0 to 1 takes the place of -1 to 1.
    shifted: bool,
}

pub(super) fn register(ops: &mut Registry) {
    let mut add = |name: &str, linear, shifted, next: Recurrence| {
        let family = Family { linear, next, shifted };
        ops.aten(&format!("special_{name}"), move |cx, args| polynomial(cx, args, family));
    };
    for (kind, linear) in [("t", [0., 1.]), ("u", [0., 2.]), ("v", [-1., 2.]), ("w", [1., 2.])] {
        for (prefix, shifted) in [("", false), ("shifted_", true)] {
            let name = format!("{prefix}chebyshev_polynomial_{kind}");
            add(&name, linear, shifted, |[x, _, p, q]| (x + x) * q - p);
        }
    }
    add("hermite_polynomial_h", [0., 2.], false, |[x, k, p, q]| (x + x) * q - (k + k) * p);
    add("hermite_polynomial_he", [0., 1.], false, |[x, k, p, q]| x * q - k * p);
    add("laguerre_polynomial_l", [1., -1.], false, |[x, k, p, q]| {
        ((k + k + (1.0 - x)) * q - k * p) / (k + 1)
    });
    add("legendre_polynomial_p", [0., 1.], false, |[x, k, p, q]| {
        ((k + k + 1) * x * q - k * p) / (k + 1)
    });
}

fn polynomial(cx: &Cx, args: &Args, family: Family) -> Result<Tensor> {
    let (x, given) = (args.value("x")?, args.value("n")?);
    let is_hermite = args.op().contains("hermite");
    cx.in_float32_all([x, given.clone()], |[x, n]| {
        let shape = cx.common_shape(&[x, n])?;
        let x = if family.shifted { cx.sub(cx.add(x, x)?, 1)? } else { x };
        let n = cx.choose(cx.lt(n, INF)?, cx.trunc(n)?, -1)?;
        let wanted = if is_hermite { cx.minimum(n, MAX_HERMITE_DEGREE)? } else { n };
        let highest = match given.fixed() {
            Some(degree) => {
                let is_small = degree <= MAX_DEGREE as f64;
                ensure!(is_small, unsupported!("the degree may be at most {MAX_DEGREE}"));
                Size::from((degree as i64).max(2))
            }
            None => {
                let all = cx.never_empty(cx.flatten(wanted)?, 0)?;
                let highest = cx.amax(all, &[0], false)?;
                let highest = cx.clamp(highest, Some(2.into()), Some((MAX_DEGREE + 1).into()))?;
                cx.item(cx.cast(highest, DType::I32)?, 2, MAX_DEGREE)?
            }
        };
        let linear = evaluate(cx, [x.into()], |[x]| x.polynomial(&family.linear))?;
        let first = [cx.full(&shape, 1, DType::F32)?, cx.broadcast_to(linear, &shape)?];
        let degrees = cx.arange(&Size::ONE, &highest, &Size::ONE, DType::F32)?;
        let last = cx.scan(0, &first, &[degrees], |carried, step| {
            let (k, p, q) = (step[0], carried[0], carried[1]);
            let next = evaluate(cx, [x, k, p, q].map(Value::from), family.next)?;
            Ok((vec![q, cx.choose(cx.lt(k, n)?, next, q)?], Vec::new()))
        })?;
        let result = cx.choose(cx.lt(n, 1)?, cx.eq(n, 0)?, last.0[1])?;
        if is_hermite { cx.choose(cx.gt(n, wanted)?, NAN, result) } else { Ok(result) }
    })
}
