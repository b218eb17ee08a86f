//! Windows that slide along one axis.

use super::{first_spatial_axis, setting};
use crate::ops::prelude::*;

/// A window of more taps is not reduced tap by tap.
const FEW_TAPS: i32 = 5;

pub(super) struct Window {
    pub axis: usize,
    pub taps: i32,
    pub stride: i32,
    pub padding: i32,
    dilation: i32,
    /// The size of the axis before padding.
    pub len: Size,
    /// How many positions the window takes.
    pub count: Size,
    /// How far the last position extends past the axis, or a bound on that.
    pub overhang: i64,
}

impl Window {
    /// The windows of a pooling op over the last axes of `x`.
    pub fn of_pool(cx: &Cx, args: &Args, x: Tensor, spatial: usize) -> Result<Vec<Self>> {
        let first = first_spatial_axis(cx, x, spatial)?;
        let given = |name| args.per_axis::<i32>(name, spatial).map(|values| values.is_some());
        ensure!(given("kernel_size")?, invalid!("it needs a kernel size"));
        let taps = setting(args, "kernel_size", spatial, 1)?;
        let stride =
            if given("stride")? { setting(args, "stride", spatial, 1)? } else { taps.clone() };
        let (padding, dilation) =
            (setting(args, "padding", spatial, 0)?, setting(args, "dilation", spatial, 1)?);
        let ceil = args.or("ceil_mode", false)?;
        let window = |at: usize| {
            let (taps, stride, padding, dilation) =
                (taps[at], stride[at], padding[at], dilation[at]);
            let (len, span) =
                (cx.size(x, first + at), i64::from(taps - 1) * i64::from(dilation) + 1);
            ensure!(
                i64::from(padding) <= span / 2,
                invalid!("the padding is over half the kernel")
            );
            let slack = i64::from(padding) + if ceil { i64::from(stride) - 1 } else { 0 };
            let mut count = (&len + padding + slack - span).floor_div(stride) + 1;
            if ceil {
                // No window starts in the padding after the axis.
                count = count.at_most((&len + padding).ceil_div(stride));
            }
            cx.check(count.is_ge(1), "a kernel is larger than its padded input")?;
            let overhang = (&count - 1) * stride + span - padding - &len;
            let overhang = overhang.fixed().map_or(slack, |exact| exact.max(0));
            Ok(Self { axis: first + at, taps, stride, padding, dilation, len, count, overhang })
        };
        (0..spatial).map(window).collect()
    }

    /// Pads `x` so that every window lies within it.
    pub fn pad(cx: &Cx, x: Tensor, windows: &[Self], value: impl Into<Value>) -> Result<Tensor> {
        let widths = windows.iter().map(|w| (w.axis, w.padding.into(), w.overhang.into()));
        cx.pad(x, &widths.collect::<Vec<_>>(), value)
    }

    /// Reduces each window of a padded tensor, given the reduction both of two tensors and of an axis.
    pub fn reduce(
        &self,
        cx: &Cx,
        x: Tensor,
        combine: impl Fn(Tensor, Tensor) -> Result<Tensor>,
        reduce: impl Fn(Tensor, &[usize]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let tiles = self.dilation == 1 && (self.stride == self.taps || self.count == 1);
        if self.taps <= FEW_TAPS || !tiles {
            return Ok(self.fold(cx, [x], |[a], [b]| Ok([combine(a, b)?]))?[0]);
        }
        let covered = cx.slice(x, self.axis, 0, &self.count * self.taps)?;
        let sizes = [self.count.clone(), self.taps.into()];
        reduce(cx.reshape_axes(covered, self.axis..self.axis + 1, &sizes)?, &[self.axis + 1])
    }

    /// Reduces each window of padded tensors. `combine` is associative, and gets earlier taps first.
    pub fn fold<const N: usize>(
        &self,
        cx: &Cx,
        mut runs: [Tensor; N],
        combine: impl Fn([Tensor; N], [Tensor; N]) -> Result<[Tensor; N]>,
    ) -> Result<[Tensor; N]> {
        let slice = |parts: [Tensor; N], start: i64, len: &Size, step| {
            try_each(parts, |part| {
                cx.slice_by(part, self.axis, &start.into(), &(len + start), step)
            })
        };
        let extent = (&self.count - 1) * self.stride + 1;
        let (taps, dilation) = (i64::from(self.taps), i64::from(self.dilation));
        // Each element of `runs` stands for `run` taps. Doubling that keeps the nodes few.
        let (mut run, mut done, mut total) = (1, 0, None);
        loop {
            let runs_left = (taps - done) / run;
            let is_last = runs_left <= FEW_TAPS.into();
            for _ in 0..if is_last { runs_left } else { runs_left % 2 } {
                let next = slice(runs, done * dilation, &extent, self.stride)?;
                total = Some(total.map_or(Ok(next), |total| combine(total, next))?);
                done += run;
            }
            if is_last {
                return total.ok_or_else(|| invalid!("the window is empty"));
            }
            let len = cx.size(runs[0], self.axis) - run * dilation;
            runs = combine(slice(runs, 0, &len, 1)?, slice(runs, run * dilation, &len, 1)?)?;
            run *= 2;
        }
    }
}

/// For each element, its row-major position among the axes from `first` on.
pub(super) fn flat_positions(cx: &Cx, x: Tensor, first: usize) -> Result<Tensor> {
    let shape = cx.shape(x);
    let positions = cx.reshape(cx.iota(product(&shape[first..]), DType::I32)?, &shape[first..])?;
    cx.with_rank(positions, shape.len())
}
