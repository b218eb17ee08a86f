//! Turns an image into tokens.

use super::{Call, Layer, Linear, Weights};
use crate::base::error::{ensure, invalid};
use crate::base::size::shape;
use crate::front::checkpoint::Parameter;
use crate::weights::Weight;
use crate::{Array, DType, Ops, Result, Tensor};

/// From `[batch, channels, height, width]` to a token for each patch, row by row.
pub(crate) struct Patches {
    linear: Linear,
    size: [usize; 2],
    /// Among the values of a patch, as the layer takes them.
    are_channels_last: bool,
}

/// From a new place, the old length and the new one, to the old places that it is made of, with
/// their weights.
pub(crate) type Taps = fn(usize, usize, usize) -> Vec<(usize, f32)>;

impl Weights {
    pub(crate) fn patches(&self, at: &str, shape: [usize; 4], has_bias: bool) -> Result<Patches> {
        let ([width, channels, rows, columns], name) = (shape, format!("{at}.weight"));
        // MLX saves a convolution's channels last.
        let turned = [width, rows, columns, channels];
        let are_channels_last = self.shape(&name).is_some_and(|own| own == turned && own != shape);
        let weight = self.tensor(&name, if are_channels_last { &turned } else { &shape })?;
        let weight = weight.map_rows(|it| it.reshape(&[width, channels * rows * columns]))?;
        let linear = Linear::exact(weight, self.bias(at, &[width], has_bias)?);
        Ok(Patches { linear, size: [rows, columns], are_channels_last })
    }
}

impl Patches {
    pub fn new(linear: Linear, size: [usize; 2]) -> Self {
        Self { linear, size, are_channels_last: false }
    }

    pub fn channels_last(linear: Linear, side: usize) -> Self {
        let linear = Linear::exact(linear.weight, linear.bias);
        Self { linear, size: [side; 2], are_channels_last: true }
    }
}

impl Layer for Patches {
    fn forward(&self, b: &Ops, pixels: Tensor, call: &Call) -> Result<Tensor> {
        let mut x = b.to(pixels, call.dtype)?;
        for (axis, size) in [(3, self.size[1]), (2, self.size[0])] {
            let count = b.size(x, axis)?.floor_div(size);
            x = b.regroup(
                b.narrow(x, axis, 0, &count * size)?,
                axis..axis + 1,
                &shape![count, size],
            )?;
        }
        let order = if self.are_channels_last { [0, 2, 4, 3, 5, 1] } else { [0, 2, 4, 1, 3, 5] };
        let x = b.merge(b.merge(b.permute(x, &order)?, 3..6)?, 1..3)?;
        self.linear.forward(b, x, call)
    }
}

/// Resizes a table `[1, leading + side * side, width]` to another grid.
pub(crate) fn resized_grid(
    table: &Parameter,
    leading: usize,
    grid: [usize; 2],
    taps: Taps,
) -> Result<Parameter> {
    let (count, width) = (table.shape()[1] - leading, table.shape()[2]);
    let side = count.isqrt();
    if grid == [side; 2] && side * side == count {
        return Ok(table.clone());
    }
    ensure!(side * side == count, invalid!("{count} positions are no square"));
    let values = table.values()?.cast(DType::F32)?.read()?.to_vec::<f32>()?;
    let (mut resized, old) = (values[..leading * width].to_vec(), &values[leading * width..]);
    for (row, column) in (0..grid[0]).flat_map(|row| (0..grid[1]).map(move |column| (row, column)))
    {
        let mut sum = vec![0.0; width];
        for (y, down) in taps(row, side, grid[0]) {
            for (x, across) in taps(column, side, grid[1]) {
                let source = &old[(y * side + x) * width..];
                sum.iter_mut().zip(source).for_each(|(sum, value)| *sum += down * across * value);
            }
        }
        resized.extend(sum);
    }
    let array = Array::from_slice(&[1, resized.len() / width, width], &resized)?;
    Ok(Parameter::new(&table.name, Weight::from_array(array)))
}

/// PyTorch's bilinear mode with `align_corners`.
pub(crate) fn corner_taps(place: usize, old: usize, new: usize) -> Vec<(usize, f32)> {
    let centre = (place * (old - 1)) as f64 / (new - 1).max(1) as f64;
    let (before, share) = (centre as usize, centre.fract() as f32);
    vec![(before, 1.0 - share), ((before + 1).min(old - 1), share)]
}

/// Its bilinear mode with `antialias`.
pub(crate) fn antialiased_taps(place: usize, old: usize, new: usize) -> Vec<(usize, f32)> {
    let scale = old as f64 / new as f64;
    let centre = (place as f64 + 0.5) * scale - 0.5;
    let weights = (0..old).map(|at| (at, 1.0 - (at as f64 - centre).abs() / scale.max(1.0)));
    let weights = weights.filter(|(_, weight)| *weight > 0.0);
    let sum: f64 = weights.clone().map(|(_, weight)| weight).sum();
    weights.map(|(at, weight)| (at, (weight / sum) as f32)).collect()
}

/// Its bicubic mode.
pub(crate) fn cubic_taps(place: usize, old: usize, new: usize) -> Vec<(usize, f32)> {
    const A: f64 = -0.75;
    let centre = (place as f64 + 0.5) * old as f64 / new as f64 - 0.5;
    [-1.0, 0.0, 1.0, 2.0]
        .map(|step| {
            let at = centre.floor() + step;
            let weight = match (at - centre).abs() {
                near @ ..=1.0 => ((A + 2.0) * near - A - 3.0) * near * near + 1.0,
                far => A * (far - 1.0) * (far - 2.0).powi(2),
            };
            ((at as usize).min(old - 1), weight as f32)
        })
        .into()
}
