//! Products of matrices and vectors, alone or added to a tensor.

use crate::ops::prelude::*;

/// Operands by name, each with the rank that it must have.
type Operands = [(&'static str, usize); 2];

pub(super) fn register(ops: &mut Registry) {
    ops.aten("matmul linalg_matmul", |cx, args| {
        cx.matmul(args.tensor("self")?, args.tensor("other")?)
    });
    for (names, wanted) in [
        ("mm", [("self", 2), ("mat2", 2)]),
        ("bmm", [("self", 3), ("mat2", 3)]),
        ("mv", [("self", 2), ("vec", 1)]),
        ("dot vdot", [("self", 1), ("tensor|other", 1)]),
    ] {
        ops.aten(names, move |cx, args| {
            let [a, b] = operands(cx, args, wanted)?;
            cx.matmul(a, b)
        });
    }
    for (name, wanted) in [
        ("addmm", [("mat1", 2), ("mat2", 2)]),
        ("baddbmm", [("batch1", 3), ("batch2", 3)]),
        ("addmv", [("mat", 2), ("vec", 1)]),
    ] {
        ops.aten(name, move |cx, args| add_product(cx, args, operands(cx, args, wanted)?));
    }
    ops.aten("addbmm", addbmm);
    ops.aten("outer ger", |cx, args| outer(cx, operands(cx, args, [("self", 1), ("vec2", 1)])?));
    ops.aten("addr", addr);
    ops.aten("linear", linear);
    ops.aten("_int_mm", |cx, args| {
        let [a, b] = operands(cx, args, [("self", 2), ("mat2", 2)])?;
        ensure!(!cx.dtype(a).promote(cx.dtype(b)).is_float(), invalid!("it takes integers"));
        cx.cast(cx.integer_matmul(a, b)?, DType::I32)
    });
    ops.aten("linalg_multi_dot chain_matmul", multi_dot);
}

fn operands(cx: &Cx, args: &Args, wanted: Operands) -> Result<[Tensor; 2]> {
    let [a, b] = wanted.map(|(name, rank)| {
        let x = args.tensor(name)?;
        ensure!(cx.rank(x) == rank, invalid!("{name:?} needs {rank} axes, not {:?}", cx.shape(x)));
        cx.cast(x, args.or("out_dtype", cx.dtype(x))?)
    });
    Ok([a?, b?])
}

fn linear(cx: &Cx, args: &Args) -> Result<Tensor> {
    let weight = args.tensor("weight")?;
    let weight = if cx.rank(weight) == 1 { weight } else { cx.transposed(weight)? };
    cx.matmul_add(args.tensor("input")?, weight, args.opt("bias")?)
}

/// `x` times `alpha` or `beta`, which take its dtype unless that is floating.
fn scaled(cx: &Cx, args: &Args, x: Tensor, name: &str) -> Result<Tensor> {
    match args.opt::<Value>(name)?.filter(|factor| factor.fixed() != Some(1.0)) {
        None => Ok(x),
        Some(factor) if cx.dtype(x).is_float() => cx.mul(x, factor),
        Some(factor) => cx.mul(x, cx.cast(factor, cx.dtype(x))?),
    }
}

/// `beta * self`. With a beta of zero, PyTorch ignores even a NaN in `self`.
fn addend(cx: &Cx, args: &Args, dtype: DType) -> Result<Option<Tensor>> {
    let x = args.tensor("self")?;
    if args.or("beta", Value::from(1))?.fixed() == Some(0.0) {
        return Ok(None);
    }
    scaled(cx, args, cx.cast(x, dtype)?, "beta").map(Some)
}

fn add_product(cx: &Cx, args: &Args, [a, b]: [Tensor; 2]) -> Result<Tensor> {
    let dtype = cx.dtype(a);
    if args.or("alpha", Value::from(1))?.fixed() == Some(1.0) {
        return cx.matmul_add(a, b, addend(cx, args, dtype)?);
    }
    add_scaled(cx, args, cx.matmul(a, b)?, dtype)
}

/// `beta * self + alpha * product`, rounded once.
fn add_scaled(cx: &Cx, args: &Args, product: Tensor, dtype: DType) -> Result<Tensor> {
    let product = scaled(cx, args, cx.cast(product, dtype.widened())?, "alpha")?;
    let addend = addend(cx, args, dtype.widened())?;
    cx.cast(addend.map_or(Ok(product), |addend| cx.add(product, addend))?, dtype)
}

/// The sum over the batch is part of one longer product.
fn addbmm(cx: &Cx, args: &Args) -> Result<Tensor> {
    let [a, b] = operands(cx, args, [("batch1", 3), ("batch2", 3)])?;
    ensure!(!cx.size(a, 0).known_ne(cx.size(b, 0)), invalid!("the batches differ in size"));
    add_product(cx, args, [cx.merge_axes(cx.swap_axes(a, 0, 1)?, 1..3)?, cx.merge_axes(b, 0..2)?])
}

fn outer(cx: &Cx, [a, b]: [Tensor; 2]) -> Result<Tensor> {
    cx.mul(cx.unsqueeze(a, 1)?, b)
}

fn addr(cx: &Cx, args: &Args) -> Result<Tensor> {
    let [a, b] = operands(cx, args, [("vec1", 1), ("vec2", 1)])?;
    let dtype = cx.dtype(a).promote(cx.dtype(b)).promote(cx.dtype(args.tensor("self")?));
    add_scaled(cx, args, outer(cx, [cx.cast(a, dtype.widened())?, b])?, dtype)
}

/// Multiplies next the neighbours whose product is smallest.
fn multi_dot(cx: &Cx, args: &Args) -> Result<Tensor> {
    let mut chain: Vec<Tensor> = args.get("tensors|matrices")?;
    ensure!(!chain.is_empty(), invalid!("the list of tensors is empty"));
    let last = chain.len() - 1;
    for (position, &x) in chain.iter().enumerate() {
        let fits = cx.rank(x) == 2 || cx.rank(x) == 1 && [0, last].contains(&position);
        ensure!(fits, invalid!("tensor {position} is not a matrix: {:?}", cx.shape(x)));
    }
    let extent = |x, axis| if cx.rank(x) == 2 { cx.size(x, axis) } else { Size::ONE };
    while let Some(next) = (1..chain.len())
        .min_by_key(|&next| (extent(chain[next - 1], 0) * extent(chain[next], 1)).upper_bound())
    {
        let right = chain.remove(next);
        chain[next - 1] = cx.matmul(chain[next - 1], right)?;
    }
    Ok(chain[0])
}
