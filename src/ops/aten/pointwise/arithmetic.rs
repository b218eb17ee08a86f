//! Sums, products and powers.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("add", |cx, args| cx.add(args.value("self")?, scaled_other(cx, args)?));
    ops.aten("sub", |cx, args| cx.sub(args.value("self")?, scaled_other(cx, args)?));
    ops.aten("mul", |cx, args| cx.mul(args.value("self")?, args.value("other")?));
    ops.aten("pow", pow);
}

/// `alpha * other`, in the result's dtype.
fn scaled_other(cx: &Cx, args: &Args) -> Result<Value> {
    let (other, alpha) = (args.value("other")?, args.or("alpha", Value::from(1))?);
    if alpha.fixed() == Some(1.0) {
        return Ok(other);
    }
    let dtype = cx.result_type(&[&args.value("self")?, &other])?;
    Ok(cx.cast(cx.mul(cx.cast(other, dtype)?, alpha)?, dtype)?.into())
}

fn pow(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (base, exponent) = (args.value("self")?, args.value("exponent")?);
    ensure!(cx.result_type(&[&base, &exponent])?.is_float(), unsupported!("it takes only floats"));
    cx.float_pow(base, exponent)
}
