//! Matrix products.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("matmul mm bmm", |cx, args| {
        cx.matmul(args.tensor("self")?, args.tensor("other|mat2")?)
    });
    ops.aten("linear", linear);
    ops.aten("addmm", addmm);
}

fn linear(cx: &Cx, args: &Args) -> Result<Tensor> {
    let weight = args.tensor("weight")?;
    let weight = if cx.rank(weight) == 1 { weight } else { cx.transposed(weight)? };
    cx.matmul_add(args.tensor("input")?, weight, args.opt("bias")?)
}

fn addmm(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (bias, a, b) = (args.tensor("self")?, args.tensor("mat1")?, args.tensor("mat2")?);
    let (alpha, beta) = (args.or("alpha", Value::from(1))?, args.or("beta", Value::from(1))?);
    // With a beta of zero, PyTorch ignores even a NaN in the bias.
    let bias = (beta.fixed() != Some(0.0)).then(|| cx.mul(bias, beta)).transpose()?;
    if alpha.fixed() == Some(1.0) {
        return cx.matmul_add(a, b, bias);
    }
    let product = cx.mul(cx.matmul(a, b)?, alpha)?;
    bias.map_or(Ok(product), |bias| cx.add(product, bias))
}
