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
}

impl Weights {
    pub fn patches(&self, at: &str, shape: [usize; 4], has_bias: bool) -> Result<Patches> {
        let ([width, channels, rows, columns], name) = (shape, format!("{at}.weight"));
        let weight = self
            .tensor(&name, &shape)?
            .map_rows(|it| it.reshape(&[width, channels * rows * columns]))?;
        let linear = Linear::exact(weight, self.bias(at, &[width], has_bias)?);
        Ok(Patches { linear, size: [rows, columns] })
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
        let x = b.merge(b.merge(b.permute(x, &[0, 2, 4, 1, 3, 5])?, 3..6)?, 1..3)?;
        self.linear.forward(b, x, call)
    }
}

/// Resizes a table `[1, leading + side * side, width]` to another grid, as PyTorch's bicubic mode does.
pub(crate) fn resized_grid(
    table: &Parameter,
    leading: usize,
    grid: [usize; 2],
) -> Result<Parameter> {
    let (count, width) = (table.shape()[1] - leading, table.shape()[2]);
    let side = count.isqrt();
    if grid == [side; 2] && side * side == count {
        return Ok(table.clone());
    }
    ensure!(side * side == count, invalid!("{count} positions are no square"));
    let values = table.data.cast(DType::F32)?.read()?.to_vec::<f32>()?;
    let (mut resized, old) = (values[..leading * width].to_vec(), &values[leading * width..]);
    for (row, column) in (0..grid[0]).flat_map(|row| (0..grid[1]).map(move |column| (row, column)))
    {
        let mut sum = vec![0.0; width];
        for (y, down) in cubic_taps(row, side, grid[0]) {
            for (x, across) in cubic_taps(column, side, grid[1]) {
                let source = &old[(y * side + x) * width..];
                sum.iter_mut().zip(source).for_each(|(sum, value)| *sum += down * across * value);
            }
        }
        resized.extend(sum);
    }
    let array = Array::from_slice(&[1, resized.len() / width, width], &resized)?;
    Ok(Parameter::new(&table.name, Weight::from_array(array)))
}

/// The four old places that a new one is made of, and their weights.
fn cubic_taps(place: usize, old: usize, new: usize) -> [(usize, f32); 4] {
    const A: f64 = -0.75;
    let centre = (place as f64 + 0.5) * old as f64 / new as f64 - 0.5;
    [-1.0, 0.0, 1.0, 2.0].map(|step| {
        let at = centre.floor() + step;
        let weight = match (at - centre).abs() {
            near @ ..=1.0 => ((A + 2.0) * near - A - 3.0) * near * near + 1.0,
            far => A * (far - 1.0) * (far - 2.0).powi(2),
        };
        ((at as usize).min(old - 1), weight as f32)
    })
}
