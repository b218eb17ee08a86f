//! Linear layers, embeddings and convolutions.

use super::{Call, Layer, Weights};
use crate::front::checkpoint::Parameter;
use crate::ir::Role;
use crate::{Ops, Result, Tensor};

#[derive(Clone)]
pub(crate) struct Linear {
    /// `[out, in]`, or `[experts, out, in]` within a mixture.
    pub weight: Parameter,
    pub bias: Option<Parameter>,
    /// The least and the greatest of its inputs, and of its outputs.
    pub limits: Option<[[f64; 2]; 2]>,
    role: Role,
}

#[derive(Clone)]
pub(crate) struct Embedding(pub Parameter);

/// Over the tokens, with zeros at both ends.
pub(crate) struct Convolution {
    /// `[out, in / groups, taps]`.
    pub linear: Linear,
    pub stride: i32,
}

impl Weights {
    pub fn linear(&self, at: &str, [from, to]: [usize; 2], has_bias: bool) -> Result<Linear> {
        self.shaped_linear(at, &[to, from], &[to], has_bias)
    }

    pub fn shaped_linear(
        &self,
        at: &str,
        shape: &[usize],
        outputs: &[usize],
        has_bias: bool,
    ) -> Result<Linear> {
        let weight = self.matrix(&format!("{at}.weight"), shape)?;
        Ok(Linear::new(weight, self.bias(at, outputs, has_bias)?))
    }

    /// A convolution of one tap.
    pub fn pointwise(&self, at: &str, [from, to]: [usize; 2], has_bias: bool) -> Result<Linear> {
        let layer = self.shaped_linear(at, &[to, from, 1], &[to], has_bias)?;
        Ok(Linear::new(layer.weight.map_rows(|it| it.reshape(&[to, from]))?, layer.bias))
    }

    /// A layer that picks or weighs experts, and so is never quantised.
    pub fn router(&self, at: &str, [from, to]: [usize; 2], has_bias: bool) -> Result<Linear> {
        let weight = self.tensor(&format!("{at}.weight"), &[to, from])?;
        Ok(Linear::exact(weight, self.bias(at, &[to], has_bias)?))
    }

    pub fn bias(&self, at: &str, shape: &[usize], has_bias: bool) -> Result<Option<Parameter>> {
        has_bias.then(|| self.tensor(&format!("{at}.bias"), shape)).transpose()
    }

    pub fn embedding(&self, at: &str, shape: [usize; 2]) -> Result<Embedding> {
        self.matrix(&format!("{at}.weight"), &shape).map(Embedding)
    }

    /// The layer that gives logits. A tied one may be stored too, and counts if it differs.
    pub fn head(&self, at: &str, Embedding(table): &Embedding, is_tied: bool) -> Result<Linear> {
        let name = format!("{at}.weight");
        let own = if is_tied && !self.has(&name) {
            table.clone()
        } else {
            self.matrix(&name, &table.shape())?
        };
        let is_same = own == *table || is_tied && own.is_copy_of(table)?;
        Ok(Linear::new(if is_same { table.clone() } else { own }, None))
    }
}

impl Linear {
    pub fn new(weight: Parameter, bias: Option<Parameter>) -> Self {
        Self { weight, bias, limits: None, role: Role::Parameter }
    }

    /// One that is never quantised.
    pub fn exact(weight: Parameter, bias: Option<Parameter>) -> Self {
        Self { role: Role::Table, ..Self::new(weight, bias) }
    }
}

impl Layer for Linear {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let weight = b.weight(&self.weight, self.role, b.dtype(x)?)?;
        let bias = self.bias.as_ref().map(|bias| call.table(b, bias)).transpose()?;
        let clip = |x, end: usize| {
            self.limits.map_or(Ok(x), |it| b.clamp(x, Some(it[end][0]), Some(it[end][1])))
        };
        let Some(ids) = call.experts else { return clip(b.linear(clip(x, 0)?, weight, bias)?, 1) };
        let product = b.expert_product(x, weight, ids)?;
        bias.map_or(Ok(product), |bias| b.add(product, b.rows(bias, ids)?))
    }
}

impl Layer for Embedding {
    fn forward(&self, b: &Ops, tokens: Tensor, call: &Call) -> Result<Tensor> {
        b.embedding(b.weight(&self.0, Role::Parameter, call.dtype)?, tokens)
    }
}

impl Layer for Convolution {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let Linear { weight, bias, role, .. } = &self.linear;
        let turned = b.weight(&weight.map_rows(|it| it.permute(&[0, 2, 1]))?, *role, call.dtype)?;
        let groups = b.size(x, 2)?.upper_bound() as usize / weight.shape()[1];
        let y = b.convolve(x, turned, self.stride, weight.shape()[2] as i32 / 2, groups as i32)?;
        bias.iter().try_fold(y, |y, bias| b.add(y, b.weight(bias, *role, call.dtype)?))
    }
}
