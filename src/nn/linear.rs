//! Linear layers, embeddings and convolutions.

use super::{Call, Layer, Weights};
use crate::front::checkpoint::Parameter;
use crate::ir::Role;
use crate::weights::Weight;
use crate::{DType, Ops, Result, Tensor};

/// `torch.nn.Linear`, which can be quantised and can have an adapter.
#[derive(Clone)]
pub struct Linear {
    /// `[out, in]`, or `[experts, out, in]` within a mixture.
    pub(crate) weight: Parameter,
    pub(crate) bias: Option<Parameter>,
    /// The least and the greatest of its inputs, and of its outputs.
    pub(crate) limits: Option<[[f64; 2]; 2]>,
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
    /// Takes `{at}.weight`, for so many inputs and outputs, and perhaps `{at}.bias`.
    pub fn linear(&self, at: &str, [from, to]: [usize; 2], has_bias: bool) -> Result<Linear> {
        self.shaped_linear(at, &[to, from], &[to], has_bias)
    }

    pub(crate) fn shaped_linear(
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
    pub(crate) fn pointwise(
        &self,
        at: &str,
        [from, to]: [usize; 2],
        has_bias: bool,
    ) -> Result<Linear> {
        let layer = self.shaped_linear(at, &[to, from, 1], &[to], has_bias)?;
        Ok(Linear::new(layer.weight.map_rows(|it| it.reshape(&[to, from]))?, layer.bias))
    }

    /// A layer that picks or weighs experts, and so is never quantised.
    pub(crate) fn router(
        &self,
        at: &str,
        [from, to]: [usize; 2],
        has_bias: bool,
    ) -> Result<Linear> {
        let weight = self.tensor(&format!("{at}.weight"), &[to, from])?;
        Ok(Linear::exact(weight, self.bias(at, &[to], has_bias)?))
    }

    pub(crate) fn bias(
        &self,
        at: &str,
        shape: &[usize],
        has_bias: bool,
    ) -> Result<Option<Parameter>> {
        has_bias.then(|| self.tensor(&format!("{at}.bias"), shape)).transpose()
    }

    pub(crate) fn embedding(&self, at: &str, shape: [usize; 2]) -> Result<Embedding> {
        self.matrix(&format!("{at}.weight"), &shape).map(Embedding)
    }

    /// The layer that gives logits. A tied one may be stored too, and counts if it differs.
    pub(crate) fn head(
        &self,
        at: &str,
        Embedding(table): &Embedding,
        is_tied: bool,
    ) -> Result<Linear> {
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
    pub(crate) fn new(weight: Parameter, bias: Option<Parameter>) -> Self {
        Self { weight, bias, limits: None, role: Role::Parameter }
    }

    /// One that is never quantised.
    pub(crate) fn exact(weight: Parameter, bias: Option<Parameter>) -> Self {
        Self { role: Role::Table, ..Self::new(weight, bias) }
    }
}

/// An adapter's two matrices, which are never quantised.
fn update(b: &Ops, weight: &Parameter, dtype: DType) -> Result<Option<[Tensor; 2]>> {
    let Some([up, down]) = &weight.extras.update else { return Ok(None) };
    let part = |end, data: &Weight| {
        b.weight(
            &Parameter::new(&format!("{}.{end}", weight.name), data.clone()),
            Role::Table,
            dtype,
        )
    };
    Ok(Some([part("lora_up", up)?, part("lora_down", down)?]))
}

/// Those of a weight's rows.
fn factors(b: &Ops, weight: &Parameter, dtype: DType) -> Result<Option<Tensor>> {
    let Some(factors) = &weight.extras.factors else { return Ok(None) };
    let flat = factors.reshape(&factors.shape()[..factors.shape().len() - 1])?;
    b.weight(&Parameter::new(&format!("{}.factors", weight.name), flat), Role::Table, dtype)
        .map(Some)
}

impl Linear {
    /// With each token's experts, if it is within a mixture.
    fn product(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let (own, dtype) = (&self.weight, b.dtype(x)?);
        let chosen = |table| call.experts.map_or(Ok(table), |ids| b.rows(table, ids));
        let apply = |x, weight, bias: Option<Tensor>| match call.experts {
            Some(ids) => {
                let product = b.expert_product(x, weight, ids)?;
                bias.map_or(Ok(product), |bias| b.add(product, chosen(bias)?))
            }
            None => b.linear(x, weight, bias),
        };
        // Before their factors, nvfp4's sums outgrow float16.
        let is_wide =
            dtype == DType::F16 && own.packing.as_ref().is_some_and(|it| it.mode == "nvfp4");
        let inner = if is_wide && own.extras.factors.is_some() { DType::F32 } else { dtype };
        let weight = b.weight(&own.bare(), self.role, inner)?;
        let bias = self.bias.as_ref().map(|bias| call.table(b, bias)).transpose()?;
        let mut inputs = b.to(x, inner)?;
        if let Some(order) = &own.extras.order {
            inputs = b.columns(inputs, b.table(&[order.len()], order)?)?;
        }
        let y = match factors(b, own, inner)? {
            None => apply(inputs, weight, bias)?,
            Some(factors) => {
                let y = b.to(b.mul(apply(inputs, weight, None)?, chosen(factors)?)?, dtype)?;
                bias.map_or(Ok(y), |bias| b.add(y, chosen(bias)?))?
            }
        };
        let Some([up, down]) = update(b, own, dtype)? else { return Ok(y) };
        let low = apply(x, down, None)?;
        match call.experts {
            Some(_) => b.add(y, apply(low, up, None)?),
            None => b.add_linear(low, up, y),
        }
    }
}

impl Layer for Linear {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let clip = |x, end: usize| {
            self.limits.map_or(Ok(x), |it| b.clamp(x, Some(it[end][0]), Some(it[end][1])))
        };
        clip(self.product(b, clip(x, 0)?, call)?, 1)
    }
}

impl Layer for Embedding {
    fn forward(&self, b: &Ops, tokens: Tensor, call: &Call) -> Result<Tensor> {
        let rows = |table| b.embedding(b.weight(table, Role::Parameter, call.dtype)?, tokens);
        if self.0.extras.order.is_some() {
            return rows(&self.0);
        }
        let mut x = rows(&self.0.bare())?;
        if let Some(factors) = factors(b, &self.0, call.dtype)? {
            x = b.mul(x, b.embedding(b.unsqueeze(factors, 1)?, tokens)?)?;
        }
        let Some([up, down]) = update(b, &self.0, call.dtype)? else { return Ok(x) };
        b.add(x, b.matmul(b.embedding(up, tokens)?, down)?)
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
