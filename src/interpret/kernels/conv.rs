//! Convolutions, as products of unfolded patches with the weight.

use super::matmul::{Matrix, gemm, product_dtype};
use crate::Result;
use crate::base::error::{ensure, invalid, unsupported};
use crate::interpret::layout::element_count;
use crate::interpret::tensor::Tensor;

/// How many elements are unfolded at a time.
const PATCH_BUDGET: usize = 1 << 20;

/// How the kernel moves along one spatial axis.
#[derive(Clone, Copy)]
pub struct Window {
    stride: i64,
    padding: i64,
    dilation: i64,
    /// Present for a transposed convolution.
    output_padding: Option<i64>,
}

impl Window {
    pub fn new(stride: i32, padding: i32, dilation: i32) -> Self {
        let (stride, padding, dilation) = (stride.into(), padding.into(), dilation.into());
        Self { stride, padding, dilation, output_padding: None }
    }

    pub fn transposed(self, output_padding: i32) -> Self {
        Self { output_padding: Some(output_padding.into()), ..self }
    }

    fn output_size(self, input: usize, kernel: usize) -> Result<usize> {
        let Self { stride, padding, dilation, output_padding } = self;
        ensure!(
            stride > 0 && dilation > 0 && padding >= 0 && output_padding.unwrap_or(0) >= 0,
            invalid!("a stride or dilation is below 1, or a padding below 0")
        );
        let (input, reach) = (input as i64, dilation * (kernel as i64 - 1));
        let size = match output_padding {
            None => (input + 2 * padding - reach - 1).div_euclid(stride) + 1,
            Some(extra) => {
                ensure!(
                    stride == 1 || padding <= reach,
                    unsupported!("MLX misplaces a padding of {padding} beyond the kernel's reach")
                );
                (input - 1) * stride - 2 * padding + reach + extra + 1
            }
        };
        ensure!(size > 0, invalid!("the result would be empty"));
        Ok(size as usize)
    }

    /// The input index that a kernel tap reads for an output index.
    fn source(self, output: usize, tap: usize, input: usize) -> Option<usize> {
        let (output, reach) = (output as i64, tap as i64 * self.dilation);
        let index = if self.output_padding.is_some() {
            let spread = output + self.padding - reach;
            (spread % self.stride == 0).then_some(spread / self.stride)?
        } else {
            output * self.stride - self.padding + reach
        };
        usize::try_from(index).ok().filter(|&index| index < input)
    }
}

/// The spatial sizes of a convolution.
struct Geometry<'a> {
    windows: &'a [Window],
    input: &'a [usize],
    kernel: &'a [usize],
    output: &'a [usize],
}

impl Geometry<'_> {
    /// The input pixel that a tap reads for an output pixel, all counted in row-major order.
    fn source(&self, mut pixel: usize, mut tap: usize) -> Option<usize> {
        let (mut source, mut stride) = (0, 1);
        for (axis, window) in self.windows.iter().enumerate().rev() {
            let (input, kernel, output) = (self.input[axis], self.kernel[axis], self.output[axis]);
            source += stride * window.source(pixel % output, tap % kernel, input)?;
            (pixel, tap, stride) = (pixel / output, tap / kernel, stride * input);
        }
        Some(source + stride * pixel)
    }
}

/// Convolves `[N, *spatial, C]` with `[C_out, *kernel, C / groups]`.
pub fn convolve(x: &Tensor, weight: &Tensor, windows: &[Window], groups: i32) -> Result<Tensor> {
    let dtype = product_dtype(x, weight)?;
    let misfit = || {
        let (x, weight) = (x.shape(), weight.shape());
        invalid!("cannot convolve {x:?} with {weight:?} in {groups} groups")
    };
    let ([batch, input @ .., channels], [filters, kernel @ .., group_channels]) =
        (x.shape(), weight.shape())
    else {
        return Err(misfit());
    };
    let (channels, filters, group_channels) = (*channels, *filters, *group_channels);
    let groups = usize::try_from(groups).map_err(|_| misfit())?;
    ensure!(input.len() == windows.len() && kernel.len() == windows.len(), misfit());
    ensure!(x.len() > 0 && weight.len() > 0, misfit());
    ensure!(group_channels.checked_mul(groups) == Some(channels), misfit());
    ensure!(filters.is_multiple_of(groups), misfit());
    ensure!(groups == 1 || windows.len() < 3, unsupported!("MLX has no grouped 3-D convolution"));

    let mut shape = vec![*batch];
    for (axis, window) in windows.iter().enumerate() {
        shape.push(window.output_size(input[axis], kernel[axis])?);
    }
    shape.push(filters);
    let mut result = vec![0.0; element_count(&shape)?];
    let geometry = Geometry { windows, input, kernel, output: &shape[1..=windows.len()] };

    let (x, weight) = (x.cast(dtype), weight.cast(dtype));
    let (x, weight) = (x.floats(), weight.floats());
    let (taps, group_filters) = (kernel.iter().product::<usize>(), filters / groups);
    let patch_len = taps * group_channels;
    let block_pixels = (PATCH_BUDGET / patch_len).clamp(1, result.len() / filters);
    let mut patches = Vec::new();
    for (block, result) in result.chunks_mut(block_pixels * filters).enumerate() {
        let (first, pixels) = (block * block_pixels, result.len() / filters);
        let sources: Vec<_> =
            (0..pixels * taps).map(|i| geometry.source(first + i / taps, i % taps)).collect();
        for (group, weight) in weight.chunks_exact(group_filters * patch_len).enumerate() {
            let x = &x[group * group_channels..];
            patches.clear();
            for source in &sources {
                match source {
                    Some(at) => patches.extend_from_slice(&x[at * channels..][..group_channels]),
                    None => patches.resize(patches.len() + group_channels, 0.0),
                }
            }
            gemm(
                [pixels, patch_len, group_filters],
                Matrix { values: &patches, strides: (patch_len, 1) },
                Matrix { values: weight, strides: (1, patch_len) },
                &mut result[group * group_filters..],
                filters,
            );
        }
    }
    Ok(Tensor::from_floats(dtype, &shape, result))
}
