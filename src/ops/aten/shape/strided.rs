//! Views with strides of their own.

use super::scatter;
use crate::ops::cx::dense_strides;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("as_strided as_strided_copy", as_strided);
    ops.aten("as_strided_scatter", scatter(as_strided));
    ops.aten("unfold unfold_copy", unfold);
}

/// `functionalize` has replaced `self` with its whole storage, in the order of memory.
fn as_strided(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, offset) = (args.tensor("self")?, args.or("storage_offset", Size::ZERO)?);
    let (shape, strides): (Shape, Shape) = (args.get("size")?, args.get("stride")?);
    ensure!(shape.len() == strides.len(), invalid!("it needs a stride for each axis"));
    for stride in &strides {
        cx.check(stride.is_ge(0), "as_strided: a stride is negative")?;
    }
    let reaches = shape.iter().zip(&strides).map(|(size, stride)| (size - 1) * stride);
    let last = reaches.fold(offset.clone(), |last, reach| last + reach);
    let within = (offset.is_ge(0) * last.is_le(cx.numel(x) - 1)).at_least(product(&shape).is_eq(0));
    ensure!(within != 0, unsupported!("it reaches memory outside the tensor"));
    cx.check(within, "as_strided: the view reaches outside the tensor")?;
    cx.strided(x, &shape, &strides, &offset)
}

fn unfold(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dimension", cx.rank(x))?;
    let (window, step): (Size, Size) = (args.get("size")?, args.get("step")?);
    let size = cx.size(x, axis);
    cx.check(step.is_ge(1), "unfold: the step is under 1")?;
    let fits = window.is_ge(0) * window.is_le(&size);
    cx.check(fits, "unfold: the window does not fit the axis")?;
    if cx.rank(x) == 0 {
        return cx.slice(cx.flatten(x)?, 0, 0, window);
    }
    let count = (&size - &window).floor_div(&step) + 1;
    if step == window {
        let covered = cx.slice(x, axis, 0, &count * &window)?;
        let windows = cx.reshape_axes(covered, axis..axis + 1, &[count, window])?;
        return cx.move_axis(windows, axis + 1, cx.rank(x));
    }
    let (mut shape, mut strides) = (cx.resized(x, axis, count), dense_strides(&cx.shape(x)));
    shape.push(window);
    strides.push(strides[axis].clone());
    strides[axis] = &strides[axis] * step.at_most(&size);
    cx.strided(x, &shape, &strides, &Size::ZERO)
}
