//! Activations, and the MLPs around them.

use super::{Call, Layer, Linear, Weights, split};
use crate::base::error::unsupported;
use crate::{Ops, Result, Tensor};

/// One of transformers' activation functions.
#[derive(Clone, Copy)]
pub struct Activation(fn(&Ops, Tensor) -> Result<Tensor>);

/// `down(activation(up(x)))`.
pub(crate) struct FeedForward {
    pub up: Linear,
    pub activation: Activation,
    pub down: Linear,
}

/// `down(activation(gate(x)) * up(x))`.
pub struct GatedMlp {
    pub(crate) inputs: Pair,
    pub(crate) activation: Activation,
    pub(crate) down: Linear,
}

/// The layers that give a gate and what it gates.
#[allow(clippy::large_enum_variant)]
pub(crate) enum Pair {
    Apart([Linear; 2]),
    Halves(Linear),
    Alternating(Linear),
}

impl Activation {
    /// By its name in transformers.
    pub(crate) fn named(name: &str) -> Result<Self> {
        Ok(Self(match name {
            "silu" | "swish" => |b, x| b.silu(x),
            "gelu" | "gelu_python" => |b, x| b.gelu(x),
            "gelu_pytorch_tanh" | "gelu_python_tanh" | "gelu_new" | "gelu_fast"
            | "gelu_accurate" => {
                |b, x| b.call("aten.gelu", [("self", x.into()), ("approximate", "tanh".into())])
            }
            "quick_gelu" => |b, x| swish(b, x, 1.702),
            "relu" => |b, x| b.relu(x),
            "relu2" => |b, x| b.relu(x).and_then(|x| b.mul(x, x)),
            "sigmoid" => |b, x| b.sigmoid(x),
            "tanh" => |b, x| b.tanh(x),
            _ => {
                return Err(unsupported!(
                    "the activation {name:?} is not built; export the model with torch.export"
                ));
            }
        }))
    }

    pub(crate) fn apply(self, b: &Ops, x: Tensor) -> Result<Tensor> {
        self.0(b, x)
    }
}

/// `x * sigmoid(slope * x)`.
pub(crate) fn swish(b: &Ops, x: Tensor, slope: f64) -> Result<Tensor> {
    b.mul(x, b.sigmoid(b.scale(x, slope)?)?)
}

/// `cap * tanh(x / cap)`.
pub(crate) fn soft_cap(b: &Ops, x: Tensor, cap: f64) -> Result<Tensor> {
    b.scale(b.tanh(b.scale(x, cap.recip())?)?, cap)
}

impl Weights {
    /// From the layers that `at` has under the names of its gate, its up and its down projection.
    pub(crate) fn gated_mlp(
        &self,
        at: &str,
        names: [&str; 3],
        [outer, inner]: [usize; 2],
        activation: Activation,
        has_bias: bool,
    ) -> Result<GatedMlp> {
        let linear =
            |which: usize, sizes| self.linear(&format!("{at}.{}", names[which]), sizes, has_bias);
        let inputs = Pair::Apart([linear(0, [outer, inner])?, linear(1, [outer, inner])?]);
        Ok(GatedMlp { inputs, activation, down: linear(2, [inner, outer])? })
    }
}

impl Pair {
    pub fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<[Tensor; 2]> {
        let last = b.shape(x)?.len() - 1;
        match self {
            Pair::Apart([gate, up]) => Ok([gate.forward(b, x, call)?, up.forward(b, x, call)?]),
            Pair::Halves(both) => {
                let both = both.forward(b, x, call)?;
                split(b, both, [b.size(both, last)?.upper_bound() as usize / 2; 2])
            }
            Pair::Alternating(both) => {
                let both = both.forward(b, x, call)?;
                Ok([b.every_other(both, last, 0)?, b.every_other(both, last, 1)?])
            }
        }
    }
}

impl Layer for FeedForward {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        self.down.forward(b, self.activation.apply(b, self.up.forward(b, x, call)?)?, call)
    }
}

impl Layer for GatedMlp {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let [gate, up] = self.inputs.forward(b, x, call)?;
        self.down.forward(b, b.mul(self.activation.apply(b, gate)?, up)?, call)
    }
}

impl Layer for Activation {
    fn forward(&self, b: &Ops, x: Tensor, _: &Call) -> Result<Tensor> {
        self.apply(b, x)
    }
}
