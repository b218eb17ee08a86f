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
        if !cx.dtype(x).is_float() {
            return self.by_windows(cx, x, w);
        }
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
        let read = self.axes[0].windows(cx, x, 1, &taps, self.transposed)?;
        let planes = cx.size(read, 1);
        let read = cx.reshape_axes(read, 5..6, &[self.groups.into(), per_group])?;
        let x = cx.merge_axes(cx.merge_axes(cx.move_axis(read, 2, 5)?, 4..7)?, 0..2)?;
        let w = cx.merge_axes(cx.move_axis(w, 1, 3)?, 3..5)?;
        let flat = Self { axes: self.axes[1..].to_vec(), ..*self };
        cx.reshape_axes(flat.apply(cx, x, w)?, 0..1, &[batch, planes])
    }

    /// The runtime convolves only floats. Integers are exact as a product of windows and kernels.
    fn by_windows(&self, cx: &Cx, mut x: Tensor, w: Tensor) -> Result<Tensor> {
        let (spatial, kernel, groups) = (self.axes.len(), cx.shape(w), Size::from(self.groups));
        let (last, per_group) = (spatial + 1, kernel[spatial + 1].clone());
        let channels = cx.size(x, last);
        ensure!(
            !channels.known_ne(&per_group * &groups),
            invalid!("{channels} channels do not fill {groups} groups of {per_group}")
        );
        x = cx.reshape_axes(x, last..last + 1, &[groups.clone(), per_group])?;
        for (at, axis) in self.axes.iter().enumerate().rev() {
            x = axis.windows(cx, x, at + 1, &kernel[at + 1], self.transposed)?;
        }
        let (positions, taps) = ((1..2 * spatial).step_by(2), (2..=2 * spatial).step_by(2));
        let order = [2 * spatial + 1, 0].into_iter().chain(positions).chain(taps);
        let x = cx.permute(x, &order.chain([2 * spatial + 2]).collect::<Vec<_>>())?;
        let (mut shape, depth) = (Shape::from(&cx.shape(x)[1..=last]), product(&kernel[1..]));
        let rows = cx.reshape(x, &[groups.clone(), product(&shape), depth.clone()])?;
        let w = cx.reshape(w, &[groups.clone(), kernel[0].floor_div(groups), depth])?;
        shape.push(kernel[0].clone());
        cx.reshape(cx.swap_axes(cx.matmul(rows, cx.transposed(w)?)?, 0, 1)?, &shape)
    }
}

impl Axis {
    /// Replaces an axis of `x` by the result's positions on it and the taps of each.
    pub fn windows(
        self,
        cx: &Cx,
        x: Tensor,
        axis: usize,
        taps: &Size,
        transposed: bool,
    ) -> Result<Tensor> {
        let Axis { stride, padding, dilation, output_padding } = self;
        let (reach, padding) = ((taps - 1) * dilation, Size::from(padding));
        let mut offsets = cx.mul(cx.iota(taps, DType::I32)?, dilation)?;
        let (padded, step) = if transposed {
            // This is a plain convolution, with the taps reversed, of elements spread by the stride.
            offsets = cx.sub(&reach, offsets)?;
            let gap = Size::from(stride - 1);
            let spread =
                cx.pad(cx.unsqueeze(x, axis + 1)?, &[(axis + 1, Size::ZERO, gap.clone())], 0)?;
            let before = &reach - padding;
            let after = &before + output_padding - gap;
            (cx.pad(cx.merge_axes(spread, axis..axis + 2)?, &[(axis, before, after)], 0)?, 1)
        } else {
            (cx.pad(x, &[(axis, padding.clone(), padding)], 0)?, stride)
        };
        let room = cx.size(padded, axis) - reach;
        cx.check(room.is_ge(1), "a kernel is larger than its padded input")?;
        let starts = cx.arange(&Size::ZERO, &room, &step.into(), DType::I32)?;
        cx.take(padded, axis, cx.add(cx.unsqueeze(starts, 1)?, offsets)?)
    }
}
