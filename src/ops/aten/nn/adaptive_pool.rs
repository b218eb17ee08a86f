//! Pooling to a given size, one axis after another.

use super::window::flat_positions;
use super::{first_spatial_axis, if_used};
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    for spatial in 1..=3 {
        ops.aten(&format!("adaptive_avg_pool{spatial}d"), move |cx, args| {
            average(cx, args, spatial)
        });
        ops.aten(&format!("adaptive_max_pool{spatial}d"), move |cx, args| {
            maximum(cx, args, spatial)
        });
    }
    ops.aten("_adaptive_avg_pool2d", |cx, args| average(cx, args, 2));
    ops.aten("_adaptive_avg_pool3d", |cx, args| average(cx, args, 3));
}

/// The stretches of one axis that are each pooled to one element.
struct Bins {
    axis: usize,
    count: Size,
    /// Unless the bins tile the axis: the positions of each, with the last repeated to fill a row,
    /// and whether each entry is one of its own.
    members: Option<(Tensor, Tensor)>,
}

impl Bins {
    /// Those of each pooled axis, the last first.
    fn of_pool(cx: &Cx, args: &Args, x: Tensor, spatial: usize) -> Result<Vec<Self>> {
        let first = first_spatial_axis(cx, x, spatial)?;
        let counts: Option<Vec<Size>> = args.per_axis("output_size", spatial)?;
        let counts = counts.ok_or_else(|| invalid!("it needs an output size"))?;
        let axes = (first..first + spatial).zip(counts).rev();
        axes.map(|(axis, count)| Self::new(cx, axis, cx.size(x, axis), count)).collect()
    }

    fn new(cx: &Cx, axis: usize, len: Size, count: Size) -> Result<Self> {
        ensure!(!count.known_lt(1) && len != 0, invalid!("cannot pool {len} elements to {count}"));
        if len == count || len.modulo(&count) == 0 {
            return Ok(Self { axis, count, members: None });
        }
        let scaled = cx.unsqueeze(cx.mul(cx.iota(&count, DType::I64)?, &len)?, 1)?;
        let divide = |x| cx.floor_divide(x, &count);
        let (firsts, lasts) = (divide(scaled)?, divide(cx.add(scaled, &len - 1)?)?);
        let positions = cx.add(firsts, cx.iota(len.ceil_div(&count) + 1, DType::I64)?)?;
        let members = Some((cx.minimum(positions, lasts)?, cx.le(positions, lasts)?));
        Ok(Self { axis, count, members })
    }

    /// Replaces the axis by one for the bins and one for their members.
    fn split(&self, cx: &Cx, x: Tensor) -> Result<Tensor> {
        if let Some((positions, _)) = self.members {
            return cx.take(x, self.axis, positions);
        }
        let len = cx.size(x, self.axis);
        let each = if len == self.count { Size::ONE } else { len.floor_div(&self.count) };
        cx.reshape_axes(x, self.axis..self.axis + 1, &[self.count.clone(), each])
    }

    fn mean(&self, cx: &Cx, x: Tensor) -> Result<Tensor> {
        let (members, within) = (self.split(cx, x)?, [self.axis + 1]);
        let Some((_, own)) = self.members else { return cx.mean(members, &within, false) };
        let rank = cx.rank(x);
        let counts = cx.on_axis(cx.sum(own, &[1], false)?, self.axis, rank)?;
        let own = cx.reshape_axes(own, 2..2, &vec![Size::ONE; rank - self.axis - 1])?;
        cx.div(cx.sum(cx.choose(own, members, 0)?, &within, false)?, counts)
    }
}

/// The axes that are pooled whole, which one reduction serves, and the bins of the others.
fn whole_axes(bins: &[Bins]) -> (Vec<usize>, Vec<&Bins>) {
    let (whole, others): (Vec<_>, Vec<_>) = bins.iter().partition(|bins| bins.count == 1);
    (whole.iter().map(|bins| bins.axis).collect(), others)
}

fn average(cx: &Cx, args: &Args, spatial: usize) -> Result<Tensor> {
    let x = args.tensor("self")?;
    cx.float_dtype(x)?;
    let bins = Bins::of_pool(cx, args, x, spatial)?;
    let (whole, others) = whole_axes(&bins);
    cx.in_float32(x, |x| {
        others.iter().try_fold(cx.mean(x, &whole, true)?, |x, bins| bins.mean(cx, x))
    })
}

fn maximum(cx: &Cx, args: &Args, spatial: usize) -> Result<[Value; 2]> {
    let x = args.tensor("self")?;
    let bins = Bins::of_pool(cx, args, x, spatial)?;
    let (whole, others) = whole_axes(&bins);
    let values = others.iter().try_fold(cx.amax(x, &whole, true)?, |x, bins| {
        cx.amax(bins.split(cx, x)?, &[bins.axis + 1], false)
    })?;
    Ok([values.into(), if_used(args, 1, || max_positions(cx, x, &bins))?])
}

/// Where each bin has its last NaN, or else the first of its greatest values.
fn max_positions(cx: &Cx, mut x: Tensor, bins: &[Bins]) -> Result<Tensor> {
    let mut positions = flat_positions(cx, x, cx.rank(x) - bins.len())?;
    for bins in bins {
        let (members, at, within) = (bins.split(cx, x)?, bins.split(cx, positions)?, bins.axis + 1);
        let greatest = cx.amax(members, &[within], true)?;
        // Complementing makes a position negative, and the first the greatest.
        let ranks = cx.choose(cx.eq(members, greatest)?, cx.bit_not(at)?, i32::MIN)?;
        let best = cx.amax(cx.choose(cx.is_nan(members)?, at, ranks)?, &[within], false)?;
        positions = cx.maximum(best, cx.bit_not(best)?)?;
        x = cx.squeeze(greatest, within)?;
    }
    cx.cast(positions, DType::I64)
}
