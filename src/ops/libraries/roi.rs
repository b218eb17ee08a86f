//! Pools regions of interest into grids of bins.
//!
//! The axes are the region, the bin's row and column, and the sample's row and column within it.

use super::bilinear::Pixels;
use crate::base::size::shape;
use crate::ops::prelude::*;

const RANK: usize = 5;
/// The most samples along a bin, where the regions decide that.
const MAX_SAMPLES: i64 = 4096;

struct Regions<'a> {
    cx: &'a Cx,
    pixels: Pixels,
    input: Tensor,
    count: Size,
    image: Tensor,
    /// Each region's image, left, top, right and bottom, in pixels.
    edges: Tensor,
    bins: [i64; 2],
}

impl<'a> Regions<'a> {
    fn read(cx: &'a Cx, args: &Args) -> Result<Self> {
        let (input, given) = (args.tensor("input")?, args.tensor("rois")?);
        let ([count, fields], pixels) = (cx.dims(given)?, Pixels::new(cx, input)?);
        cx.check(fields.is_eq(5), "regions are rows of an image's index and four edges")?;
        let all = cx.never_empty(cx.widen(given)?, 0)?;
        let image =
            cx.on_axis(Pixels::within(cx, cx.select(all, 1, 0)?, &pixels.count)?, 0, RANK)?;
        let edges = cx.mul(all, args.get::<f64>("spatial_scale")?)?;
        let bins = [args.get("pooled_height")?, args.get("pooled_width")?];
        ensure!(bins[0] >= 1 && bins[1] >= 1, invalid!("it needs at least one bin"));
        Ok(Self { cx, pixels, input, count, image, edges, bins })
    }

    /// Where the regions start and end on an axis.
    fn span(&self, axis: usize) -> Result<[Tensor; 2]> {
        let edge = |field: usize| self.cx.on_axis(self.cx.select(self.edges, 1, field)?, 0, RANK);
        Ok([edge(2 - axis)?, edge(4 - axis)?])
    }

    fn counting(&self, count: impl Into<Size>, axis: usize) -> Result<Tensor> {
        self.cx.on_axis(self.cx.iota(count, DType::F32)?, axis, RANK)
    }

    /// Combines what `row` gives for each row of samples, one row at a time so that memory stays
    /// small. The host reads how many the largest bin has.
    fn by_rows(
        &self,
        samples: [Tensor; 2],
        first: f64,
        row: &dyn Fn(Tensor, [Tensor; 2]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let cx = self.cx;
        let most = |counts| {
            let most = cx.maximum(cx.amax(cx.flatten(counts)?, &[0], false)?, 1)?;
            cx.item_or(cx.cast(most, DType::I32)?, 1, MAX_SAMPLES, |_| {
                format!("a region's bin spans over {MAX_SAMPLES} pixels")
            })
        };
        let (rows, columns) =
            (cx.iota(most(samples[0])?, DType::F32)?, self.counting(most(samples[1])?, 4)?);
        let shape =
            shape![cx.size(self.edges, 0), self.bins[0], self.bins[1], cx.size(self.input, 1)];
        let (last, _) =
            cx.scan(0, &[cx.full(&shape, first, DType::F32)?], &[rows], |so_far, at| {
                Ok((vec![row(so_far[0], [at[0], columns])?], Vec::new()))
            })?;
        Ok(last[0])
    }

    /// From `[regions, rows, columns, channels]`.
    fn result(&self, bins: Tensor) -> Result<Tensor> {
        let bins = self.cx.slice(self.cx.move_axis(bins, 3, 1)?, 0, 0, &self.count)?;
        self.cx.cast(bins, self.cx.dtype(self.input))
    }
}

pub(super) fn align(cx: &Cx, args: &Args) -> Result<Tensor> {
    let regions = Regions::read(cx, args)?;
    let (ratio, is_aligned): (i64, bool) = (args.get("sampling_ratio")?, args.get("aligned")?);
    // Where each bin starts, its length, and its samples.
    let grid = |axis: usize| -> Result<[Tensor; 3]> {
        let [start, end] =
            regions.span(axis)?.map(|edge| cx.sub(edge, if is_aligned { 0.5 } else { 0.0 }));
        let (start, length) = (start.clone()?, cx.sub(end?, start?)?);
        let bin =
            cx.div(if is_aligned { length } else { cx.maximum(length, 1)? }, regions.bins[axis])?;
        let samples = if ratio > 0 { cx.cast(ratio, DType::F32)? } else { cx.ceil(bin)? };
        Ok([
            cx.add(start, cx.mul(regions.counting(regions.bins[axis], 1 + axis)?, bin)?)?,
            bin,
            samples,
        ])
    };
    let grids = [grid(0)?, grid(1)?];
    let sum = |indices: [Tensor; 2]| {
        let neighbours = |axis: usize| {
            let ([start, bin, samples], size) = (grids[axis], &regions.pixels.sizes[axis]);
            let at = cx.add(start, cx.div(cx.mul(cx.add(indices[axis], 0.5)?, bin)?, samples)?)?;
            let counts =
                cx.and(cx.and(cx.ge(at, -1)?, cx.le(at, size)?)?, cx.lt(indices[axis], samples)?)?;
            let inside = cx.clamp(at, Some(0.into()), Some((size - 1).into()))?;
            regions.pixels.around(cx, axis, inside, &|_| Ok(counts))
        };
        cx.sum(
            regions.pixels.blend(cx, regions.image, neighbours(0)?, neighbours(1)?)?,
            &[3, 4],
            false,
        )
    };
    let samples = [grids[0][2], grids[1][2]];
    let total = match ratio {
        1.. => sum([regions.counting(ratio, 3)?, regions.counting(ratio, 4)?])?,
        _ => regions.by_rows(samples, 0.0, &|so_far, indices| cx.add(so_far, sum(indices)?))?,
    };
    let count = cx.maximum(cx.mul(samples[0], samples[1])?, 1)?;
    regions.result(cx.div(total, if ratio > 0 { count } else { cx.squeeze(count, 4)? })?)
}

pub(super) fn pool(cx: &Cx, args: &Args) -> Result<Vec<Value>> {
    ensure!(!args.is_used(1), unsupported!("the positions of the maxima are not computed"));
    let regions = Regions::read(cx, args)?;
    // Each bin's first pixel, and how many it has.
    let grid = |axis: usize| -> Result<[Tensor; 2]> {
        let away_from_zero = |x| cx.mul(cx.sign(x)?, cx.floor(cx.add(cx.abs(x)?, 0.5)?)?);
        let [start, end] = regions.span(axis)?;
        let (start, end) = (away_from_zero(start)?, away_from_zero(end)?);
        let bin = cx.div(cx.maximum(cx.add(cx.sub(end, start)?, 1)?, 1)?, regions.bins[axis])?;
        let inside = |x| {
            cx.clamp(
                cx.add(x, start)?,
                Some(0.into()),
                Some(regions.pixels.sizes[axis].clone().into()),
            )
        };
        let index = regions.counting(regions.bins[axis], 1 + axis)?;
        let first = inside(cx.floor(cx.mul(index, bin)?)?)?;
        Ok([first, cx.sub(inside(cx.ceil(cx.mul(cx.add(index, 1)?, bin)?)?)?, first)?])
    };
    let ([top, tall], [left, wide], lowest) = (grid(0)?, grid(1)?, f64::from(f32::MIN));
    let greatest = regions.by_rows([tall, wide], lowest, &|so_far, [down, across]| {
        let [height, width] = &regions.pixels.sizes;
        let (y, x) = (
            Pixels::within(cx, cx.add(top, down)?, height)?,
            Pixels::within(cx, cx.add(left, across)?, width)?,
        );
        let values = regions.pixels.at(cx, regions.image, y, x)?;
        let is_inside = cx.unsqueeze(cx.and(cx.lt(down, tall)?, cx.lt(across, wide)?)?, RANK)?;
        // A NaN is passed over.
        let counts = cx.and(is_inside, cx.gt(values, lowest)?)?;
        cx.maximum(so_far, cx.amax(cx.choose(counts, values, lowest)?, &[3, 4], false)?)
    })?;
    let is_empty = cx.squeeze(cx.or(cx.le(tall, 0)?, cx.le(wide, 0)?)?, 4)?;
    Ok(vec![regions.result(cx.choose(is_empty, 0, greatest)?)?.into(), Value::None])
}
