//! TurboQuant, which stores a cache as norms and 4-bit codes. Even elements take the high nibble.

use crate::ops::prelude::*;

const LEVELS: i32 = 16;

pub(super) fn register(ops: &mut Registry) {
    ops.add("mlx", "tq_norm", norm);
    ops.add("mlx", "tq4_compress", compress);
    ops.add("mlx", "tq_dequant", expand);
}

fn norm(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("x")?;
    let axis = cx.rank_at_least(x, 1)? - 1;
    cx.in_float32(x, |x| cx.sqrt(cx.sum(cx.square(x)?, &[axis], true)?))
}

fn table(cx: &Cx, args: &Args, name: &str, len: i32) -> Result<Tensor> {
    let table = args.tensor(name)?;
    let [size] = cx.dims(table)?;
    ensure!(size == i64::from(len), invalid!("it needs {len} {name}, not {size}"));
    Ok(table)
}

fn compress(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (values, boundaries) = (args.tensor("values")?, table(cx, args, "boundaries", LEVELS - 1)?);
    let axis = cx.rank_at_least(values, 1)? - 1;
    let width = cx.size(values, axis);
    cx.check(width.modulo(2).is_eq(0), "the last axis of a packed tensor has an odd size")?;
    let operands = [("self", values.into()), ("boundaries", boundaries.into())];
    let codes = cx.cast(cx.call_tensor("aten.bucketize.Tensor", operands)?, DType::U8)?;
    let pairs = cx.reshape_axes(codes, axis..axis + 1, &[width.floor_div(2), 2.into()])?;
    cx.add(cx.mul(cx.select(pairs, axis + 1, 0)?, LEVELS)?, cx.select(pairs, axis + 1, 1)?)
}

/// Looks each byte up in a table of its two centroids.
fn expand(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (packed, norms) = (args.tensor("packed")?, args.tensor("norms")?);
    let centroids = table(cx, args, "centroids", LEVELS)?;
    let axis = cx.rank_at_least(packed, 1)? - 1;
    ensure!(cx.dtype(packed) == DType::U8, invalid!("the packed codes must be uint8"));
    let nibbles: Vec<i32> = (0..256).flat_map(|byte| [byte / LEVELS, byte % LEVELS]).collect();
    let by_byte = cx.take(centroids, 0, cx.constant(&[256, 2], &nibbles)?)?;
    let directions = cx.merge_axes(cx.take(by_byte, 0, packed)?, axis..axis + 2)?;
    cx.cast(cx.mul(directions, norms)?, cx.dtype(norms))
}
