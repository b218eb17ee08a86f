//! The ops that mix the real and the imaginary parts.

use super::{on_reals, pair, parts, tensor};
use crate::ops::prelude::*;

type Parts = [Tensor; 2];

/// Higher powers would go through the logarithm in PyTorch, and lose too much as products.
const MAX_POWER: f64 = 16.0;

pub(super) fn lower(cx: &Cx, args: &Args, name: &str) -> Result<Value> {
    let operand = |name| -> Result<Parts> {
        let [real, imaginary] = parts(cx, &args.value(name)?)?;
        Ok([cx.cast(real, DType::F32)?, cx.cast(imaginary, DType::F32)?])
    };
    let of_both = |op, [a, b]: Parts| cx.call(op, [("self", a.into()), ("other", b.into())]);
    let [real, imaginary] = match name {
        "real" => return Ok(operand("self")?[0].into()),
        "imag" => return Ok(operand("self")?[1].into()),
        "abs" => return of_both("aten.hypot", operand("self")?),
        "angle" => return operand("self").and_then(|[x, y]| of_both("aten.atan2", [y, x])),
        "view_as_real" => {
            let z = operand("self")?;
            return cx.stack(&z, cx.rank(z[0])).map(Value::from);
        }
        "eq" | "ne" => {
            let ([a, b], [c, d]) = (operand("self")?, operand("other")?);
            let equal = cx.and(cx.eq(a, c)?, cx.eq(b, d)?)?;
            return Ok(if name == "eq" { equal } else { cx.not(equal)? }.into());
        }
        "exp" => return operand("self").and_then(|[x, y]| polar(cx, cx.exp(x)?, y)),
        "conj" | "_conj" | "conj_physical" | "_conj_physical" => {
            let [x, y] = operand("self")?;
            [x, cx.neg(y)?]
        }
        "mul" | "matmul" | "mm" | "bmm" | "mv" | "dot" | "outer" => bilinear(cx, args)?,
        "div" | "true_divide" => match args.value("other")? {
            Value::Complex(_) => {
                multiply(cx, operand("self")?, reciprocal(cx, operand("other")?)?)?
            }
            real => {
                operand("self").and_then(|[x, y]| Ok([cx.div(x, &real)?, cx.div(y, &real)?]))?
            }
        },
        "reciprocal" => reciprocal(cx, operand("self")?)?,
        "square" => power(cx, operand("self")?, Some(2.0))?,
        "pow" => power(cx, operand("self")?, args.value("exponent")?.fixed())?,
        _ => return Err(unsupported!("it does not take complex values")),
    };
    pair(cx, real, imaginary)
}

pub(super) fn polar(cx: &Cx, length: Tensor, angle: Tensor) -> Result<Value> {
    pair(cx, cx.mul(length, cx.cos(angle)?)?, cx.mul(length, cx.sin(angle)?)?)
}

/// A product of two operands, from the op's own products of their parts.
fn bilinear(cx: &Cx, args: &Args) -> Result<Parts> {
    let [(left, x), (right, y)] = &*args.all() else {
        return Err(invalid!("a product has two operands"));
    };
    let product = |a: &Value, b: &Value| {
        tensor(on_reals(cx, args, vec![(left.clone(), a.clone()), (right.clone(), b.clone())]))
    };
    let ([a, b], [c, d]) = (&parts(cx, x)?, &parts(cx, y)?);
    Ok(match (x, y) {
        (Value::Complex(_), Value::Complex(_)) => {
            [cx.sub(product(a, c)?, product(b, d)?)?, cx.add(product(a, d)?, product(b, c)?)?]
        }
        (Value::Complex(_), _) => [product(a, c)?, product(b, c)?],
        _ => [product(a, c)?, product(a, d)?],
    })
}

fn multiply(cx: &Cx, [a, b]: Parts, [c, d]: Parts) -> Result<Parts> {
    Ok([cx.sub(cx.mul(a, c)?, cx.mul(b, d)?)?, cx.add(cx.mul(a, d)?, cx.mul(b, c)?)?])
}

/// Scales by the larger part first, so that the squares neither overflow nor vanish.
fn reciprocal(cx: &Cx, [x, y]: Parts) -> Result<Parts> {
    let scale = cx.maximum(cx.abs(x)?, cx.abs(y)?)?;
    let (x, y) = (cx.div(x, scale)?, cx.div(y, scale)?);
    let divisor = cx.mul(cx.add(cx.mul(x, x)?, cx.mul(y, y)?)?, scale)?;
    Ok([cx.div(x, divisor)?, cx.div(cx.neg(y)?, divisor)?])
}

fn power(cx: &Cx, z: Parts, exponent: Option<f64>) -> Result<Parts> {
    let is_small = |n: &f64| n.fract() == 0.0 && (1.0..=MAX_POWER).contains(&n.abs());
    let exponent = exponent.filter(is_small).ok_or_else(|| {
        unsupported!("a complex power needs a whole exponent of magnitude 1 to {MAX_POWER}")
    })?;
    let base = if exponent < 0.0 { reciprocal(cx, z)? } else { z };
    (1..exponent.abs() as u32).try_fold(base, |power, _| multiply(cx, power, base))
}
