//! Reads images and volumes at computed coordinates.

use crate::ops::prelude::*;

/// The slope of the cubic kernel at distance 1.
const CUBIC_SLOPE: f64 = -0.75;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("grid_sampler grid_sampler_2d grid_sampler_3d", |cx, args| {
        let x = args.tensor("input")?;
        cx.cast(sample(cx, args, x)?, cx.float_dtype(x)?)
    });
    ops.aten("affine_grid_generator", |cx, args| {
        cx.in_float32(args.tensor("theta")?, |theta| affine_grid(cx, args, theta))
    });
}

/// One spatial axis of the input.
struct Axis {
    len: Size,
    /// Whether -1 and 1 are the centres of the outermost elements, rather than their edges.
    aligned: bool,
    /// 0 for zeros, 1 for the border, 2 for reflection.
    padding: i64,
}

impl Axis {
    /// The distance from -1 to 1, in elements.
    fn span(&self) -> Size {
        &self.len - i64::from(self.aligned)
    }

    fn margin(&self) -> f64 {
        if self.aligned { 0.0 } else { 0.5 }
    }

    /// Brings positions inside, unless the padding is zeros.
    fn confine(&self, cx: &Cx, mut at: Tensor) -> Result<Tensor> {
        if self.padding == 0 {
            return Ok(at);
        }
        if self.padding == 2 {
            let period = (self.span() * 2).at_least(1);
            let phase = cx.remainder(cx.abs(cx.add(at, self.margin())?)?, &period)?;
            at = cx.sub(cx.minimum(phase, cx.sub(period, phase)?)?, self.margin())?;
        }
        cx.minimum(cx.choose(cx.gt(at, 0)?, at, 0)?, &self.len - 1)
    }

    /// Widens a last axis of one coordinate to the whole positions to read, and their weights.
    fn taps(&self, cx: &Cx, coordinate: Tensor, mode: i64) -> Result<(Tensor, Option<Tensor>)> {
        let scaled = cx.mul(cx.mul(cx.add(coordinate, 1)?, 0.5)?, self.span())?;
        let at = cx.sub(scaled, self.margin())?;
        match mode {
            0 => {
                let at = self.confine(cx, at)?;
                let taps = cx.add(cx.floor(at)?, cx.constant(&[2], &[0f32, 1.0])?)?;
                Ok((taps, Some(cx.sub(1, cx.abs(cx.sub(at, taps)?)?)?)))
            }
            1 => Ok((cx.round(self.confine(cx, at)?)?, None)),
            _ => {
                let taps = cx.add(cx.floor(at)?, cx.constant(&[4], &[-1f32, 0.0, 1.0, 2.0])?)?;
                let distance = cx.abs(cx.sub(at, taps)?)?;
                // The kernel is one cubic for the inner taps and another for the outer two.
                let slope = CUBIC_SLOPE as f32;
                let inner = [slope + 2.0, -slope - 3.0, 0.0, 1.0];
                let outer = [slope, -5.0 * slope, 8.0 * slope, -4.0 * slope];
                let row = |k: usize| cx.constant(&[4], &[outer[k], inner[k], inner[k], outer[k]]);
                let weights =
                    (1..4).try_fold(row(0)?, |sum, k| cx.add(cx.mul(sum, distance)?, row(k)?))?;
                Ok((self.confine(cx, taps)?, Some(weights)))
            }
        }
    }
}

fn sample(cx: &Cx, args: &Args, x: Tensor) -> Result<Tensor> {
    let (grid, rank) = (args.tensor("grid")?, cx.rank(x));
    let (shape, grid_shape) = (cx.shape(x), cx.shape(grid));
    ensure!(
        matches!(rank, 4 | 5)
            && grid_shape.len() == rank
            && grid_shape[rank - 1] == rank as i64 - 2
            && !grid_shape[0].known_ne(&shape[0]),
        invalid!("a grid of {grid_shape:?} does not fit an input of {shape:?}")
    );
    let (mode, padding): (i64, i64) = (args.get("interpolation_mode")?, args.get("padding_mode")?);
    ensure!((0..=2).contains(&padding), invalid!("there is no padding mode {padding}"));
    ensure!((0..=2).contains(&mode), invalid!("there is no interpolation mode {mode}"));
    let (aligned, spatial) = (args.get("align_corners")?, rank - 2);

    // Each of these is `[batch, points, taps]`, and each axis multiplies the taps.
    let points = cx.merge_axes(cx.cast(grid, DType::F32)?, 1..rank - 1)?;
    let mut rows = cx.positions(points, 0, DType::I32)?;
    let (mut inside, mut weights) = (None, None);
    let outer =
        |so_far: Option<Tensor>, next: Tensor, join: &dyn Fn(Tensor, Tensor) -> Result<Tensor>| {
            let Some(so_far) = so_far else { return Ok(next) };
            cx.merge_axes(join(cx.unsqueeze(so_far, 3)?, cx.unsqueeze(next, 2)?)?, 2..4)
        };
    for (at, len) in shape[2..].iter().enumerate() {
        let coordinate = cx.slice(points, 2, spatial - 1 - at, spatial - at)?;
        let (taps, shares) =
            Axis { len: len.clone(), aligned, padding }.taps(cx, coordinate, mode)?;
        let within = cx.and(cx.ge(taps, 0)?, cx.lt(taps, len)?)?;
        let whole = cx.cast(cx.choose(within, taps, 0)?, DType::I32)?;
        rows = outer(Some(cx.mul(rows, len)?), whole, &|a, b| cx.add(a, b))?;
        inside = Some(outer(inside, within, &|a, b| cx.and(a, b))?);
        weights = shares.map(|shares| outer(weights, shares, &|a, b| cx.mul(a, b))).transpose()?;
    }

    // A tap outside reads a last row of zeros, as a weight of zero would let NaN through.
    let table = cx.merge_axes(cx.move_axis(x, 1, rank - 1)?, 0..rank - 1)?;
    let table = cx.pad(table, &[(0, Size::ZERO, Size::ONE)], 0)?;
    let read = cx.take(table, 0, inside.map_or(Ok(rows), |inside| cx.choose(inside, rows, -1))?)?;
    let mixed = match weights {
        Some(weights) => cx.sum(cx.mul(read, cx.unsqueeze(weights, 3)?)?, &[2], false)?,
        None => cx.squeeze(read, 2)?,
    };
    cx.move_axis(cx.reshape_axes(mixed, 1..2, &grid_shape[1..rank - 1])?, rank - 1, 1)
}

fn affine_grid(cx: &Cx, args: &Args, theta: Tensor) -> Result<Tensor> {
    let (size, aligned): (Shape, bool) = (args.get("size")?, args.get("align_corners")?);
    let ([_, rows, columns], rank) = (cx.dims(theta)?, size.len());
    ensure!(
        matches!(rank, 4 | 5) && rows == rank as i64 - 2 && columns == rank as i64 - 1,
        invalid!("a {rows} by {columns} matrix makes no grid for the size {size:?}")
    );
    let spatial = rank - 2;
    let column =
        |at: usize| cx.reshape_axes(cx.select(theta, 2, at)?, 1..1, &vec![Size::ONE; spatial]);
    size[2..].iter().enumerate().try_fold(column(spatial)?, |grid, (at, len)| {
        let centred = cx.sub(cx.mul(cx.iota(len, DType::F32)?, 2)?, len - 1)?;
        let coordinates = cx.div(centred, (len - i64::from(aligned)).at_least(1))?;
        cx.add(grid, cx.mul(cx.on_axis(coordinates, at + 1, rank)?, column(spatial - 1 - at)?)?)
    })
}
