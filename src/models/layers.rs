//! The layers that families have in common, under the names that transformers gives them.

use super::description::{Attention, Convolution, Linear, Norm, Rope, Step, Steps, residual};
use super::reader::Reader;
use crate::Result;
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::checkpoint::Parameter;

pub(super) const FULL: &str = "full_attention";
pub(super) const SLIDING: &str = "sliding_attention";

/// The sizes of a layer's attention.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub count: usize,
    pub shared: usize,
    pub width: usize,
}

impl Heads {
    pub fn checked(self) -> Result<Self> {
        let Self { count, shared, width } = self;
        ensure!(
            count % shared == 0 && width > 0,
            invalid!("{count} heads of {width} features cannot share {shared} heads of keys")
        );
        Ok(self)
    }

    /// Plain attention over the results of these steps, which give heads.
    pub fn attention(
        self,
        layer: usize,
        [query, key, value]: [Steps; 3],
        rope: Option<Rope>,
    ) -> Attention {
        let (scale, key_and_value) = ((self.width as f64).powf(-0.5), Some([key, value]));
        Attention { cache: layer, query, key_and_value, rope, scale, window: None, sinks: None }
    }
}

impl Reader {
    pub fn heads(&self) -> Result<Heads> {
        let count = self.config.size("num_attention_heads")?;
        let shared = self.config.opt_size("num_key_value_heads")?.unwrap_or(count);
        let width = self.config.opt_size("head_dim")?.unwrap_or(self.hidden / count);
        Heads { count, shared, width }.checked()
    }

    /// For each layer, whether `layer_types` makes it `special` and not full attention.
    pub fn layers_of_type(
        &self,
        special: &str,
        otherwise: impl Fn(usize) -> bool,
    ) -> Result<Vec<bool>> {
        let Some(types) = self.config.opt::<Vec<String>>("layer_types")? else {
            return Ok((0..self.layer_count).map(otherwise).collect());
        };
        ensure!(
            types.len() == self.layer_count,
            invalid!("\"layer_types\" has {} entries for {} layers", types.len(), self.layer_count)
        );
        match types.iter().find(|kind| ![special, FULL].contains(&kind.as_str())) {
            Some(other) => Err(unsupported!("this family has no layers of the type {other:?}")),
            None => Ok(types.iter().map(|kind| kind == special).collect()),
        }
    }

    /// Each layer's window, if it has one.
    pub fn windows(&self, otherwise: impl Fn(usize) -> bool) -> Result<Vec<Option<usize>>> {
        self.config.ignore("sliding_window");
        let window = |slides: bool| slides.then(|| self.config.size("sliding_window")).transpose();
        self.layers_of_type(SLIDING, otherwise)?.into_iter().map(window).collect()
    }

    pub fn linear(&self, name: &str, [from, to]: [usize; 2], has_bias: bool) -> Result<Step> {
        self.any_linear(name, &[to, from], has_bias).map(Step::Linear)
    }

    pub fn router(&self, name: &str, experts: usize, has_bias: bool) -> Result<Step> {
        let linear = self.any_linear(name, &[experts, self.hidden], has_bias)?;
        Ok(Step::Linear(Linear { is_router: true, ..linear }))
    }

    pub fn any_linear(&self, name: &str, shape: &[usize], has_bias: bool) -> Result<Linear> {
        let weight = self.tensor(&format!("{name}.weight"), shape)?;
        let bias =
            has_bias.then(|| self.tensor(&format!("{name}.bias"), &shape[..shape.len() - 1]));
        Ok(Linear { weight, bias: bias.transpose()?, is_router: false })
    }

    pub fn norm(&self, name: &str, width: usize) -> Result<Step> {
        let weight = Some(self.tensor(&format!("{name}.weight"), &[width])?);
        Ok(Step::Norm(Norm { weight, offset: self.norm_offset, ..self.bare_norm() }))
    }

    pub fn bare_norm(&self) -> Norm {
        Norm { weight: None, offset: 0.0, epsilon: self.epsilon, is_vast: false }
    }

    pub fn convolution(
        &self,
        name: &str,
        width: usize,
        taps: usize,
        has_bias: bool,
    ) -> Result<Step> {
        let weight = self.taps(&format!("{name}.weight"), [width, taps])?;
        let bias = has_bias.then(|| self.tensor(&format!("{name}.bias"), &[width])).transpose()?;
        Ok(Step::Convolution(Convolution { weight, bias }))
    }

    pub fn activation(&self, key: &str) -> Result<Steps> {
        let relu = || vec![Step::Clamp { min: Some(0.0), max: None }];
        Ok(match &*self.config.get::<String>(key)? {
            "silu" | "swish" => vec![Step::Silu],
            "gelu" | "gelu_python" => vec![Step::Gelu { is_tanh: false }],
            "gelu_pytorch_tanh" | "gelu_python_tanh" | "gelu_new" | "gelu_fast"
            | "gelu_accurate" => {
                vec![Step::Gelu { is_tanh: true }]
            }
            "quick_gelu" => vec![swish(1.702)],
            "relu" => relu(),
            "relu2" => [relu(), vec![Step::Product(vec![vec![], vec![]])]].concat(),
            "sigmoid" => vec![Step::Sigmoid],
            "tanh" => vec![Step::Tanh],
            other => {
                return Err(unsupported!(
                    "the activation {other:?} is not built; export the model with torch.export"
                ));
            }
        })
    }

    /// `at.q_proj`, `k_proj` and `v_proj`, as heads.
    pub fn projections(&self, at: &str, heads: Heads, has_bias: bool) -> Result<[Steps; 3]> {
        let project =
            |name, count| self.projection(&format!("{at}.{name}"), count, heads.width, has_bias);
        Ok([
            project("q_proj", heads.count)?,
            project("k_proj", heads.shared)?,
            project("v_proj", heads.shared)?,
        ])
    }

    pub fn projection(
        &self,
        name: &str,
        heads: usize,
        width: usize,
        has_bias: bool,
    ) -> Result<Steps> {
        Ok(vec![self.linear(name, [self.hidden, heads * width], has_bias)?, Step::Heads(width)])
    }

    /// The same, with `at.q_norm` and `k_norm` on each head.
    pub fn normed_projections(&self, at: &str, heads: Heads, has_bias: bool) -> Result<[Steps; 3]> {
        let [mut query, mut key, value] = self.projections(at, heads, has_bias)?;
        query.push(self.norm(&format!("{at}.q_norm"), heads.width)?);
        key.push(self.norm(&format!("{at}.k_norm"), heads.width)?);
        Ok([query, key, value])
    }

    /// Attention, and then `at.o_proj`.
    pub fn attend(
        &self,
        at: &str,
        heads: Heads,
        attention: Attention,
        has_bias: bool,
    ) -> Result<Steps> {
        let sizes = [heads.count * heads.width, self.hidden];
        Ok(vec![
            Step::Attention(attention.into()),
            self.linear(&format!("{at}.o_proj"), sizes, has_bias)?,
        ])
    }

    /// `at.down_proj(activation(at.gate_proj(x)) * at.up_proj(x))`.
    pub fn mlp(
        &self,
        at: &str,
        width: usize,
        activation: &[Step],
        has_bias: bool,
    ) -> Result<Steps> {
        let linear = |name, sizes| self.linear(&format!("{at}.{name}"), sizes, has_bias);
        let (gate, up) =
            (linear("gate_proj", [self.hidden, width])?, linear("up_proj", [self.hidden, width])?);
        Ok(vec![gated(gate, activation, up), linear("down_proj", [width, self.hidden])?])
    }

    /// A stack of such MLPs, in a tensor for each product, with or without gates joined to
    /// theirs, or in tensors for each expert.
    pub fn expert_mlps(
        &self,
        at: &str,
        count: usize,
        width: usize,
        activation: &[Step],
    ) -> Result<Steps> {
        if self.has(&format!("{at}.gate_proj.weight")) {
            let stack = |name, to, from| {
                self.any_linear(&format!("{at}.{name}"), &[count, to, from], false)
                    .map(Step::Linear)
            };
            let (gate, up) =
                (stack("gate_proj", width, self.hidden)?, stack("up_proj", width, self.hidden)?);
            return Ok(vec![gated(gate, activation, up), stack("down_proj", self.hidden, width)?]);
        }
        let stack = |name: &str, parts: &[&str], [to, from]: [usize; 2]| -> Result<Step> {
            let (name, rows) = (format!("{at}.{name}"), [count, parts.len() * to]);
            let whole =
                [format!("{name}.weight"), name.clone()].into_iter().find(|it| self.has(it));
            let weight = if let Some(name) = whole {
                self.tensor(&name, &[count, rows[1], from])?
            } else {
                let names = (0..count).flat_map(|expert| {
                    parts.iter().map(move |part| format!("{at}.{expert}.{part}.weight"))
                });
                let each = names
                    .map(|name| self.tensor(&name, &[to, from]))
                    .collect::<Result<Vec<_>>>()?;
                let prefix = each[0].name.rsplit_once(at).map_or("", |(prefix, _)| prefix);
                Parameter::concat(&format!("{prefix}{name}"), &each)?.with_rows(&rows)?
            };
            Ok(Step::Linear(Linear { weight, bias: None, is_router: false }))
        };
        let both = stack("gate_up_proj", &["gate_proj", "up_proj"], [width, self.hidden])?;
        Ok(vec![
            both,
            gated_halves(width, activation),
            stack("down_proj", &["down_proj"], [self.hidden, width])?,
        ])
    }

    /// The usual layer: a mixer and an MLP, each after its norm and added to its input.
    pub fn layer(&self, layer: usize, mixer: Steps, mlp: Steps) -> Result<Steps> {
        let norm =
            |name| self.norm(&format!("layers.{layer}.{name}"), self.hidden).map(|norm| vec![norm]);
        Ok(vec![
            residual([norm("input_layernorm")?, mixer]),
            residual([norm("post_attention_layernorm")?, mlp]),
        ])
    }

    /// The embedding and what follows it, each layer, the last norm and the head.
    pub fn decoder(
        &self,
        first: Steps,
        mut layer: impl FnMut(usize) -> Result<Steps>,
        last_norm: &str,
    ) -> Result<Steps> {
        let mut steps = [vec![Step::Lookup(self.embedding.clone())], first].concat();
        for index in 0..self.layer_count {
            steps.extend(layer(index)?);
        }
        let head = Linear { weight: self.head()?, bias: None, is_router: false };
        steps.extend([self.norm(last_norm, self.hidden)?, Step::Linear(head)]);
        Ok(steps)
    }

    /// transformers 4 leaves the setting out when it is true. A stored head that differs counts.
    fn head(&self) -> Result<Parameter> {
        let is_tied =
            self.config.or("tie_embedding", self.config.or("tie_word_embeddings", true)?)?;
        if is_tied && !self.has("lm_head.weight") {
            return Ok(self.embedding.clone());
        }
        let own = self.tensor("lm_head.weight", &self.embedding.shape())?;
        Ok(if is_tied && own.is_copy_of(&self.embedding)? { self.embedding.clone() } else { own })
    }
}

/// `activation(gate(x)) * up(x)`.
pub(super) fn gated(gate: Step, activation: &[Step], up: Step) -> Step {
    Step::Product(vec![[&[gate], activation].concat(), vec![up]])
}

/// The same, where `x` holds the two side by side.
pub(super) fn gated_halves(width: usize, activation: &[Step]) -> Step {
    gated(Step::Part(0..width, 1), activation, Step::Part(width..2 * width, 1))
}

/// `x * sigmoid(slope * x)`.
pub(super) fn swish(slope: f64) -> Step {
    Step::Product(vec![vec![], vec![Step::Scale(slope), Step::Sigmoid]])
}
