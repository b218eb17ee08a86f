//! Histograms.

use crate::ops::MAX_INT;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("histc", histc);
    ops.aten("bincount", bincount);
}

fn histc(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (given, bins) = (args.tensor("self")?, args.or("bins", 100i32)?);
    let (min, max) = (args.or("min", 0.0)?, args.or("max", 0.0)?);
    ensure!(bins > 0, invalid!("it needs at least one bin"));
    ensure!(min <= max && (max - min).is_finite(), invalid!("{min} to {max} is no finite range"));
    // Halves are not widened: PyTorch's rounding decides the bin of a value near an edge.
    let dtype = cx.dtype(given).or_float();
    let x = cx.cast(cx.flatten(given)?, dtype)?;
    let (low, high) = match min < max {
        true => (cx.cast(min, dtype)?, cx.cast(max, dtype)?),
        false => range_of(cx, x)?,
    };
    let inside = cx.and(cx.ge(x, low)?, cx.le(x, high)?)?;
    let scaled = cx.div(cx.mul(cx.sub(x, low)?, bins)?, cx.sub(high, low)?)?;
    let bin = cx.cast(cx.choose(inside, scaled, 0)?, DType::I32)?;
    let bin = cx.clamp(bin, Some(0.into()), Some((bins - 1).into()))?;
    let counts = cx.scatter_add(cx.full(&[bins.into()], 0, DType::I32)?, 0, bin, inside)?;
    cx.cast(counts, cx.dtype(given))
}

/// The least and greatest element of a vector, moved apart if they are equal.
fn range_of(cx: &Cx, x: Tensor) -> Result<(Tensor, Tensor)> {
    let x = cx.never_empty(x, 0)?;
    let (low, high) = (cx.amin(x, &[0], false)?, cx.amax(x, &[0], false)?);
    let margin = cx.cast(cx.eq(low, high)?, cx.dtype(x))?;
    Ok((cx.sub(low, margin)?, cx.add(high, margin)?))
}

fn bincount(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, weights) = (args.tensor("self")?, args.opt::<Tensor>("weights")?);
    let ([len], least) = (cx.dims(x)?, args.or("minlength", Size::ZERO)?);
    ensure!(cx.dtype(x).is_integer(), invalid!("it counts integers, not {}", cx.dtype(x)));
    ensure!(!least.known_lt(0), invalid!("minlength is negative"));
    let x = cx.cast(x, DType::I64)?;
    let bins = if len == 0 {
        least
    } else {
        // A negative value would be written out of bounds, so it asks for a size that fails.
        let values = cx.never_empty(x, 0)?;
        let greatest = cx.minimum(cx.amax(values, &[0], false)?, MAX_INT)?;
        let needed = cx.mul(cx.add(greatest, 1)?, len.at_most(1))?;
        let negative = cx.lt(cx.amin(values, &[0], false)?, 0)?;
        let size = cx.choose(negative, -1, cx.maximum(needed, &least)?)?;
        cx.read_length(size, &least, args.op())?
    };
    let Some(weights) = weights else { return cx.cast(cx.count_hits(&bins, 0, x)?, DType::I64) };
    cx.scatter_add(cx.full(&[bins], 0, DType::F32)?, 0, x, cx.reshape(weights, &[len])?)
}
