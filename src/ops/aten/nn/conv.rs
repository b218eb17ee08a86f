//! Convolutions. The runtime's are channels-last, and have no bias.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("conv1d.default", |cx, args| convolve(cx, args, 1));
    ops.aten("conv2d.default", |cx, args| convolve(cx, args, 2));
}

fn convolve(cx: &Cx, args: &Args, spatial: usize) -> Result<Tensor> {
    let (input, weight) = (args.tensor("input")?, args.tensor("weight")?);
    let (rank, last) = (cx.rank_at_least(input, spatial + 1)?, spatial + 1);
    ensure!(rank <= last + 1 && cx.rank(weight) == last + 1, invalid!("the ranks do not fit"));
    let dtype = cx.float_dtype(input)?;
    let per_axis = |name, default| {
        Ok::<_, crate::Error>(args.per_axis(name, spatial)?.unwrap_or(vec![default; spatial]))
    };
    let (stride, padding, dilation) =
        (per_axis("stride", 1)?, per_axis("padding", 0)?, per_axis("dilation", 1)?);
    let groups = args.or("groups", 1)?;
    let x = cx.move_axis(cx.with_rank(input, last + 1)?, 1, last)?;
    let w = cx.move_axis(cx.cast(weight, dtype)?, 1, last)?;
    let mut out = cx.emit(match spatial {
        1 => node!(Conv1DNode {
            x,
            w,
            groups,
            stride: stride[0],
            padding: padding[0],
            dilation: dilation[0]
        }),
        _ => node!(Conv2DNode {
            x,
            w,
            groups,
            stride_h: stride[0],
            stride_w: stride[1],
            padding_h: padding[0],
            padding_w: padding[1],
            dilation_h: dilation[0],
            dilation_w: dilation[1],
        }),
    })?;
    if let Some(bias) = args.opt::<Tensor>("bias")? {
        out = cx.add(out, cx.cast(bias, dtype)?)?;
    }
    let out = cx.move_axis(out, last, 1)?;
    if rank == last { cx.squeeze(out, 0) } else { Ok(out) }
}
