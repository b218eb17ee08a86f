//! Attention whose scores depend on the distance between tokens, as in Transformer-XL.

use super::{Call, Layer, Linear, TIME, Weights, split_heads};
use crate::base::size::shape;
use crate::front::checkpoint::Parameter;
use crate::{DType, Ops, Result, Size, Tensor};

pub(crate) struct RelativeAttention {
    /// They give queries, keys and values.
    inputs: [Linear; 3],
    /// Gives a key for each distance.
    distances: Linear,
    /// On the queries for tokens, and on those for distances: `[heads, width]`.
    biases: [Parameter; 2],
    output: Linear,
}

impl Weights {
    pub(crate) fn relative_attention(
        &self,
        at: &str,
        [heads, width]: [usize; 2],
        has_bias: bool,
    ) -> Result<RelativeAttention> {
        let linear =
            |name, has_bias| self.linear(&format!("{at}.{name}_proj"), [width; 2], has_bias);
        let bias = |name| self.tensor(&format!("{at}.bias_{name}"), &[heads, width / heads]);
        Ok(RelativeAttention {
            inputs: [linear("q", has_bias)?, linear("k", has_bias)?, linear("v", has_bias)?],
            distances: linear("relative_k", false)?,
            biases: [bias("u")?, bias("v")?],
            output: linear("o", has_bias)?,
        })
    }
}

impl Layer for RelativeAttention {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let (length, shape) = (b.size(x, TIME)?, self.biases[0].shape());
        let width = shape[1];
        let project = |layer: &Linear, x| split_heads(b, layer.forward(b, x, call)?, width);
        let by_head = |x| b.transpose(x, 1, 2);
        let [q, k, v] = self.inputs.each_ref().map(|layer| project(layer, x));
        let (q, scale) = (q?, (width as f64).powf(-0.5));
        let biased = |which: usize| by_head(b.add(q, call.table(b, &self.biases[which])?)?);
        let waves = b.to(sinusoids(b, &length, shape[0] * width)?, call.dtype)?;
        let distances = b.permute(project(&self.distances, waves)?, &[0, 2, 3, 1])?;
        let scores = by_key(b, b.matmul(b.scale(biased(1)?, scale)?, distances)?, &length)?;
        let out =
            b.attend(biased(0)?, by_head(k?)?, by_head(v?)?, Some(scores), false, scale as f32)?;
        self.output.forward(b, b.merge(by_head(out)?, 2..4)?, call)
    }
}

/// Alternating sines and cosines of the distances from `length - 1` down to `-length`.
fn sinusoids(b: &Ops, length: &Size, width: usize) -> Result<Tensor> {
    let rate = |at: usize| libm::pow(10_000.0, -2.0 * at as f64 / width as f64) as f32;
    let rates = b.table(&[width / 2, 1], &Vec::from_iter((0..width / 2).map(rate)))?;
    let rising = b.to(b.range(&(Size::ONE - length), &(length + 1))?, DType::F32)?;
    let angles = b.mul(b.reshape(b.neg(rising)?, [1, -1, 1, 1])?, rates)?;
    b.merge(b.cat(&[b.sin(angles)?, b.cos(angles)?], 3)?, 2..4)
}

/// From each query's scores by distance, to those by key. In rows that are one shorter, each
/// begins a distance earlier than the last.
fn by_key(b: &Ops, scores: Tensor, length: &Size) -> Result<Tensor> {
    let (first, row) = (length - 1, length * 2 - 1);
    let flat = b.narrow(b.merge(scores, 2..4)?, 2, &first, &first + length * &row)?;
    b.narrow(b.regroup(flat, 2..3, &shape![length, row])?, 3, 0, length)
}
