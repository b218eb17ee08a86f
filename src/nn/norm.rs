//! RMSNorm and LayerNorm.

use super::{Call, Layer, Weights};
use crate::front::checkpoint::Parameter;
use crate::ir::Role;
use crate::{DType, Ops, Result, Tensor};

/// RMSNorm or LayerNorm.
#[derive(Clone, Default)]
pub struct Norm {
    pub(crate) weight: Option<Parameter>,
    pub(crate) bias: Option<Parameter>,
    /// What is added to the weight.
    pub(crate) offset: f64,
    pub(crate) epsilon: f64,
    /// Whether the mean is taken away first, as by LayerNorm.
    pub(crate) is_centered: bool,
    /// Whether its results outgrow float16, and so are float32, as is all up to the next norm.
    pub(crate) is_wide: bool,
}

/// Scales each vector to a length of 1, in float32.
pub(crate) struct Normalize;

impl Weights {
    pub(crate) fn rms_norm(&self, at: &str, width: usize, epsilon: f64) -> Result<Norm> {
        let weight = Some(self.tensor(&format!("{at}.weight"), &[width])?);
        Ok(Norm { weight, epsilon, ..Norm::default() })
    }

    /// Takes `{at}.weight`, and perhaps `{at}.bias`.
    pub fn layer_norm(&self, at: &str, width: usize, epsilon: f64, has_bias: bool) -> Result<Norm> {
        let bias = self.bias(at, &[width], has_bias)?;
        Ok(Norm { bias, is_centered: true, ..self.rms_norm(at, width, epsilon)? })
    }
}

impl Layer for Norm {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let result = if self.is_wide && call.dtype == DType::F16 { DType::F32 } else { call.dtype };
        let dtype = b.dtype(x)?.promote(result);
        let (x, width) =
            (b.to(x, dtype)?, b.shape(x)?.last().map_or(0, |it| it.upper_bound() as usize));
        let weight = self.weight.as_ref().map(|weight| match self.offset {
            0.0 => b.weight(weight, Role::Parameter, dtype),
            offset => b.to(b.add(b.weight(weight, Role::Parameter, DType::F32)?, offset)?, dtype),
        });
        let bias = self.bias.as_ref().map(|bias| b.weight(bias, Role::Table, dtype)).transpose()?;
        let normed = match self.is_centered {
            true => b.layer_norm(x, &[width], weight.transpose()?, bias, self.epsilon),
            false => b.rms_norm(x, &[width], weight.transpose()?, self.epsilon),
        };
        b.to(normed?, result)
    }
}

impl Layer for Normalize {
    fn forward(&self, b: &Ops, x: Tensor, _: &Call) -> Result<Tensor> {
        // PyTorch divides by at least 1e-12.
        let (x, width) = (b.to(x, DType::F32)?, b.size(x, 1)?.upper_bound() as usize);
        let factor = b.full(&[width.into()], (width as f64).powf(-0.5), DType::F32)?;
        b.rms_norm(x, &[width], Some(factor), 1e-24 / width as f64)
    }
}
