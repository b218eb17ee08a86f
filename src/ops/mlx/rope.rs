//! Rotary position embeddings.

use crate::ops::prelude::*;
use crate::wire::{IntOrVid, VidOrTid};

pub(super) fn register(ops: &mut Registry) {
    ops.add("mlx", "rope", rope);
}

fn rope(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, dims) = (args.tensor("x")?, args.get::<i32>("dims")?);
    let (position, traditional) = (args.get::<Size>("pos")?, args.or("traditional", false)?);
    let (base, scale) = (args.or("base", 500_000.0)? as f32, args.or("scale", 1.0)? as f32);
    let freqs = args.opt::<Tensor>("freqs")?.map(|freqs| cx.cast(freqs, DType::F32)).transpose()?;
    let [_, _, length, width] = cx.dims(x)?;
    cx.float_dtype(x)?;
    ensure!(
        dims >= 0 && dims % 2 == 0 && !width.known_lt(dims),
        invalid!("cannot rotate {dims} of {width} features in pairs")
    );
    if dims == 0 || cx.is_empty(x) {
        return Ok(x);
    }
    let pairs = Size::from(dims / 2);
    // A vector holds divisors of the position; anything else holds the angles themselves.
    if let Some(angles) = freqs.filter(|&freqs| cx.rank(freqs) != 1) {
        return rotate(cx, x, cx.reshape(angles, &[length, pairs])?, traditional);
    }
    let freqs = freqs.map(|freqs| cx.reshape(freqs, &[pairs])).transpose()?;
    let offset = match cx.operand(&position)? {
        IntOrVid::Vid(slot) => VidOrTid::Vid(slot),
        IntOrVid::Literal(_) => VidOrTid::Tid(cx.cast(position, DType::I32)?),
    };
    cx.emit(node!(RopeNode { x, dims, offset, freqs, traditional, base, scale }))
}

/// Turns pairs of features by `[length, pairs]` angles: neighbours, or else one from each half.
fn rotate(cx: &Cx, x: Tensor, angles: Tensor, neighbours: bool) -> Result<Tensor> {
    let (pairs, two) = (cx.size(angles, 1), Size::from(2));
    let dims = &pairs * 2;
    let (split, axis) = if neighbours { ([pairs, two], 4) } else { ([two, pairs], 3) };
    let turned = cx.in_float32(cx.slice(x, 3, 0, &dims)?, |features| {
        let features = cx.reshape_axes(features, 3..4, &split)?;
        let (a, b) = (cx.select(features, axis, 0)?, cx.select(features, axis, 1)?);
        let (cos, sin) = (cx.cos(angles)?, cx.sin(angles)?);
        let first = cx.sub(cx.mul(a, cos)?, cx.mul(b, sin)?)?;
        let second = cx.add(cx.mul(a, sin)?, cx.mul(b, cos)?)?;
        cx.merge_axes(cx.stack(&[first, second], axis)?, 3..5)
    })?;
    cx.set_slice(x, 3, &0.into(), &dims, 1, turned)
}
