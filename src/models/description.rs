//! What a language model computes, as steps that each take one tensor and give one.
//!
//! Tensors are `[1, tokens, features]`, or `[1, tokens, heads, features]` after [`Step::Heads`].

use std::ops::Range;

use crate::DType;
use crate::front::checkpoint::Parameter;

pub(super) type Steps = Vec<Step>;

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// The tokens' rows of a table, whatever comes in.
    Lookup(Parameter),
    Linear(Linear),
    Norm(Norm),
    Silu,
    Sigmoid,
    Tanh,
    Gelu {
        is_tanh: bool,
    },
    Clamp {
        min: Option<f64>,
        max: Option<f64>,
    },
    Scale(f64),
    Offset(f64),
    Times(Parameter),
    /// Gives each branch the input, and adds the results.
    Sum(Vec<Steps>),
    Product(Vec<Steps>),
    /// Every so many features of a range.
    Part(Range<usize>, usize),
    /// Splits the features into heads of this width.
    Heads(usize),
    JoinHeads,
    Attention(Box<Attention>),
    Convolution(Convolution),
    DeltaRule(Box<DeltaRule>),
    Experts(Box<Experts>),
    /// Passes its input on, and keeps what the steps make of it, one head for each layer.
    KeepLayerInputs(Steps),
    LayerInput(usize),
    /// No later step keeps state, so tokens whose logits are not wanted can be dropped.
    EndOfState,
}

#[derive(Clone, Debug)]
pub(super) struct Linear {
    /// `[out, in]`, or `[experts, out, in]` within [`Experts::mlp`].
    pub weight: Parameter,
    pub bias: Option<Parameter>,
    /// Whether it picks or weighs experts, and so is never quantised.
    pub is_router: bool,
}

/// RMSNorm.
#[derive(Clone, Debug)]
pub(super) struct Norm {
    pub weight: Option<Parameter>,
    /// What is added to the weight.
    pub offset: f64,
    pub epsilon: f64,
    /// Whether its result outgrows float16. That is then float32, as is all up to the next norm.
    pub is_vast: bool,
}

/// Causal attention. It gives its heads joined.
#[derive(Clone, Debug)]
pub(super) struct Attention {
    /// The layer whose cache it writes, or else reads.
    pub cache: usize,
    pub query: Steps,
    /// `None` where an earlier layer has filled the cache.
    pub key_and_value: Option<[Steps; 2]>,
    pub rope: Option<Rope>,
    pub scale: f64,
    /// How many tokens a query sees, itself among them.
    pub window: Option<usize>,
    /// For each head, a score that takes part in the softmax and has no value.
    pub sinks: Option<Parameter>,
}

#[derive(Clone, Debug)]
pub(super) struct Rope {
    /// How many features of a head are turned.
    pub width: usize,
    pub base: f64,
    /// For each pair, what its position is divided by, unless those are plain powers of the base.
    pub divisors: Option<Vec<f32>>,
    /// Multiplies the turned features of queries and keys.
    pub magnitude: f64,
}

/// Depthwise and causal, over the tokens.
#[derive(Clone, Debug)]
pub(super) struct Convolution {
    /// `[features, taps, 1]`.
    pub weight: Parameter,
    pub bias: Option<Parameter>,
}

/// The gated delta rule. It gives heads.
#[derive(Clone, Debug)]
pub(super) struct DeltaRule {
    /// Gives queries, keys and values side by side.
    pub inputs: Steps,
    pub key_heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    /// How fast each head learns.
    pub rate: Steps,
    /// A head's state decays by `exp(-exp(log_decay) * softplus(time + time_bias))`.
    pub time: Steps,
    pub time_bias: Parameter,
    pub log_decay: Parameter,
}

#[derive(Clone, Debug)]
pub(super) struct Experts {
    /// Gives a logit for each expert.
    pub router: Steps,
    pub chosen: usize,
    /// Whether the softmax is over the chosen experts alone.
    pub is_normalized: bool,
    /// A factor on each expert's share.
    pub shares: Option<Parameter>,
    /// What is done to a token before it goes to its experts.
    pub before: Steps,
    pub mlp: Steps,
}

/// `x + steps(x)`.
pub(super) fn residual(steps: impl IntoIterator<Item = Steps>) -> Step {
    Step::Sum(vec![vec![], steps.into_iter().flatten().collect()])
}

/// `cap * tanh(x / cap)`.
pub(super) fn soft_cap(cap: f64) -> Steps {
    vec![Step::Scale(cap.recip()), Step::Tanh, Step::Scale(cap)]
}

/// The types of the tables and linear layers. Routers are left out: like norms, they are often
/// stored wider than the model computes.
pub(super) fn weight_types(steps: &[Step]) -> Vec<DType> {
    let of_all = |lists: &[Steps]| Vec::from_iter(lists.iter().flat_map(|it| weight_types(it)));
    let of_step = |step: &Step| match step {
        Step::Lookup(weight) | Step::Linear(Linear { weight, is_router: false, .. }) => {
            Vec::from_iter(weight.dtype())
        }
        Step::Sum(branches) | Step::Product(branches) => of_all(branches),
        Step::Attention(it) => {
            let pair = it.key_and_value.as_ref().map(|pair| of_all(pair));
            [weight_types(&it.query), pair.unwrap_or_default()].concat()
        }
        Step::DeltaRule(rule) => weight_types(&rule.inputs),
        Step::Experts(experts) => weight_types(&experts.mlp),
        Step::KeepLayerInputs(steps) => weight_types(steps),
        _ => Vec::new(),
    };
    steps.iter().flat_map(of_step).collect()
}

/// How many tokens can pass before a step forgets one, if any step does.
pub(super) fn shortest_memory(steps: &[Step]) -> Option<usize> {
    let of_step = |step: &Step| match step {
        Step::Attention(attention) => attention.window,
        Step::Convolution(_) | Step::DeltaRule(_) => Some(0),
        Step::Sum(branches) | Step::Product(branches) => {
            branches.iter().filter_map(|branch| shortest_memory(branch)).min()
        }
        _ => None,
    };
    steps.iter().filter_map(of_step).min()
}
