//! Pooling.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("max_pool2d", |cx, args| max_pool(cx, args, 2));
    ops.aten("adaptive_avg_pool2d", |cx, args| adaptive_avg_pool(cx, args, 2));
}

/// Pools one axis after another, with a strided slice for each position of the window.
fn max_pool(cx: &Cx, args: &Args, spatial: usize) -> Result<Tensor> {
    let mut x = args.tensor("self")?;
    let first = cx.rank_at_least(x, spatial + 1)? - spatial;
    cx.float_dtype(x)?;
    let kernel: Vec<i32> =
        args.per_axis("kernel_size", spatial)?.ok_or_else(|| invalid!("it needs a kernel size"))?;
    let stride = args.per_axis("stride", spatial)?.unwrap_or(kernel.clone());
    let padding = args.per_axis("padding", spatial)?.unwrap_or(vec![Size::ZERO; spatial]);
    let dilation = args.per_axis("dilation", spatial)?.unwrap_or(vec![1i64; spatial]);
    let widths: Vec<_> =
        (first..).zip(padding).map(|(axis, width)| (axis, width.clone(), width)).collect();
    x = cx.pad(x, &widths, f64::NEG_INFINITY)?;
    for (index, axis) in (first..first + spatial).enumerate() {
        let reach = i64::from(kernel[index] - 1) * dilation[index];
        let span = cx.size(x, axis) - reach;
        let tap = |tap: i32| {
            let start = Size::from(i64::from(tap) * dilation[index]);
            cx.slice_by(x, axis, &start, &(&start + &span), stride[index])
        };
        x = (1..kernel[index]).try_fold(tap(0)?, |most, next| cx.maximum(most, tap(next)?))?;
    }
    Ok(x)
}

fn adaptive_avg_pool(cx: &Cx, args: &Args, spatial: usize) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let rank = cx.rank_at_least(x, spatial + 1)?;
    let sizes: Shape = args.get("output_size")?;
    ensure!(sizes.iter().all(|size| *size == 1), unsupported!("it pools only whole axes"));
    cx.mean(x, &(rank - spatial..rank).collect::<Vec<_>>(), true)
}
