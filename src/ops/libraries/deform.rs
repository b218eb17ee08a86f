//! Deformable convolution: patches that are read at offsets, times the weight.

use super::bilinear::Pixels;
use crate::base::size::shape;
use crate::ops::prelude::*;

pub(super) fn lower(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (input, weight, offset) =
        (args.tensor("input")?, args.tensor("weight")?, args.tensor("offset")?);
    let ([batch, channels, height, width], [filters, _, tall, wide]) =
        (cx.dims(input)?, cx.dims(weight)?);
    let [_, _, rows, columns] = cx.dims(offset)?;
    let (groups, parts): (i32, i32) = (args.get("groups")?, args.get("offset_groups")?);
    ensure!(groups >= 1 && parts >= 1, invalid!("it needs at least one group"));
    let (images, depth) = (&batch * parts, channels.floor_div(parts));
    let pixels = Pixels::new(cx, cx.reshape(input, &shape![&images, &depth, height, width])?)?;
    // The axes are the image, the kernel's two and the result's two.
    let offset =
        cx.reshape(cx.widen(offset)?, &shape![&images, &tall, &wide, 2, &rows, &columns])?;
    let neighbours = |axis: usize, letter: &str| {
        let (shift, size) = (cx.select(offset, 3, axis)?, &pixels.sizes[axis]);
        let setting = |name| args.get::<i64>(&format!("{name}_{letter}"));
        let tap = cx.mul(cx.positions(shift, 1 + axis, DType::F32)?, setting("dilation")?)?;
        let start = cx.mul(cx.positions(shift, 3 + axis, DType::F32)?, setting("stride")?)?;
        let position = cx.add(cx.add(cx.sub(start, setting("pad")?)?, tap)?, shift)?;
        pixels.around(cx, axis, position, &|pixel| cx.and(cx.ge(pixel, 0)?, cx.lt(pixel, size)?))
    };
    let image = cx.on_axis(cx.iota(&images, DType::I32)?, 0, 5)?;
    let mut patches = pixels.blend(cx, image, neighbours(0, "h")?, neighbours(1, "w")?)?;
    let mask = args.tensor("mask")?;
    if args.get("use_mask")? {
        patches = cx.mul(
            patches,
            cx.reshape(cx.widen(mask)?, &shape![&images, &tall, &wide, &rows, &columns, 1])?,
        )?;
    }
    let taps = channels.floor_div(groups) * tall * wide;
    let patches =
        cx.reshape(cx.move_axis(patches, 5, 1)?, &shape![&batch, groups, &taps, &rows * &columns])?;
    let weight = cx.reshape(cx.widen(weight)?, &shape![groups, filters.floor_div(groups), taps])?;
    let product =
        cx.reshape(cx.matmul(weight, patches)?, &shape![batch, filters, rows, columns])?;
    cx.cast(cx.add(product, cx.on_axis(args.tensor("bias")?, 1, 4)?)?, cx.dtype(input))
}
