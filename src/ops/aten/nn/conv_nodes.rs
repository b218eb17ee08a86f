//! Chooses the node for a channels-last convolution.

use crate::ops::prelude::*;

#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub stride: i32,
    pub padding: i32,
    pub dilation: i32,
    pub output_padding: i32,
}

pub(super) struct Convolution {
    pub axes: Vec<Axis>,
    pub groups: i32,
    pub transposed: bool,
}

impl Convolution {
    /// `x` is `[batch, *spatial, in]`, and `w` is `[out, *kernel, in / groups]`.
    pub fn apply(&self, cx: &Cx, x: Tensor, w: Tensor) -> Result<Tensor> {
        let groups = self.groups;
        cx.emit(match (&*self.axes, self.transposed) {
            (&[Axis { stride, padding, dilation, .. }], false) => {
                node!(Conv1DNode { x, w, groups, stride, padding, dilation })
            }
            (&[Axis { stride, padding, dilation, output_padding }], true) => {
                node!(ConvTranspose1DNode {
                    x,
                    w,
                    groups,
                    stride,
                    padding,
                    dilation,
                    output_padding
                })
            }
            ([rows, columns], false) => node!(Conv2DNode {
                x,
                w,
                groups,
                stride_h: rows.stride,
                stride_w: columns.stride,
                padding_h: rows.padding,
                padding_w: columns.padding,
                dilation_h: rows.dilation,
                dilation_w: columns.dilation,
            }),
            ([rows, columns], true) => node!(ConvTranspose2DNode {
                x,
                w,
                groups,
                stride_h: rows.stride,
                stride_w: columns.stride,
                padding_h: rows.padding,
                padding_w: columns.padding,
                dilation_h: rows.dilation,
                dilation_w: columns.dilation,
                output_padding_h: rows.output_padding,
                output_padding_w: columns.output_padding,
            }),
            ([_, _, _], _) if groups != 1 => return self.by_planes(cx, x, w),
            ([planes, rows, columns], false) => node!(Conv3DNode {
                x,
                w,
                stride_d: planes.stride,
                stride_h: rows.stride,
                stride_w: columns.stride,
                padding_d: planes.padding,
                padding_h: rows.padding,
                padding_w: columns.padding,
                dilation_d: planes.dilation,
                dilation_h: rows.dilation,
                dilation_w: columns.dilation,
            }),
            ([planes, rows, columns], true) => node!(ConvTranspose3DNode {
                x,
                w,
                stride_d: planes.stride,
                stride_h: rows.stride,
                stride_w: columns.stride,
                padding_d: planes.padding,
                padding_h: rows.padding,
                padding_w: columns.padding,
                dilation_d: planes.dilation,
                dilation_h: rows.dilation,
                dilation_w: columns.dilation,
                output_padding_d: planes.output_padding,
                output_padding_h: rows.output_padding,
                output_padding_w: columns.output_padding,
            }),
            _ => return Err(invalid!("a convolution has 1 to 3 spatial axes")),
        })
    }

    /// The runtime has no groups in 3-D. The planes that one plane of the result reads become more
    /// channels of each group, and one 2-D convolution does the rest.
    fn by_planes(&self, cx: &Cx, x: Tensor, w: Tensor) -> Result<Tensor> {
        let ([batch, .., channels], [_, taps, _, _, per_group]) = (cx.dims::<5>(x)?, cx.dims(w)?);
        ensure!(
            !channels.known_ne(&per_group * self.groups),
            invalid!("{channels} channels do not fill {} groups of {per_group}", self.groups)
        );
        let read = self.planes_read(cx, x, &taps)?;
        let planes = cx.size(read, 1);
        let read = cx.reshape_axes(read, 5..6, &[self.groups.into(), per_group])?;
        let x = cx.merge_axes(cx.merge_axes(cx.move_axis(read, 2, 5)?, 4..7)?, 0..2)?;
        let w = cx.merge_axes(cx.move_axis(w, 1, 3)?, 3..5)?;
        let flat = Self { axes: self.axes[1..].to_vec(), ..*self };
        cx.reshape_axes(flat.apply(cx, x, w)?, 0..1, &[batch, planes])
    }

    /// Replaces the planes of `x` by the result's planes and the taps of each.
    fn planes_read(&self, cx: &Cx, x: Tensor, taps: &Size) -> Result<Tensor> {
        let Axis { stride, padding, dilation, output_padding } = self.axes[0];
        let (reach, padding) = ((taps - 1) * dilation, Size::from(padding));
        let mut offsets = cx.mul(cx.iota(taps, DType::I32)?, dilation)?;
        let (padded, step) = if self.transposed {
            // This is a plain convolution, with the taps reversed, of planes spread by the stride.
            offsets = cx.sub(&reach, offsets)?;
            let gap = Size::from(stride - 1);
            let spread = cx.pad(cx.unsqueeze(x, 2)?, &[(2, Size::ZERO, gap.clone())], 0)?;
            let before = &reach - padding;
            let after = &before + output_padding - gap;
            (cx.pad(cx.merge_axes(spread, 1..3)?, &[(1, before, after)], 0)?, 1)
        } else {
            (cx.pad(x, &[(1, padding.clone(), padding)], 0)?, stride)
        };
        let room = cx.size(padded, 1) - reach;
        cx.check(room.is_ge(1), "that the kernel fits the padded input")?;
        let starts = cx.arange(&Size::ZERO, &room, &step.into(), DType::I32)?;
        cx.take(padded, 1, cx.add(cx.unsqueeze(starts, 1)?, offsets)?)
    }
}
