//! The decoder that the language models' families share, and its usual parts under the names that
//! transformers gives them.

use std::cell::Cell;
use std::ops::Deref;

use super::settings::{HARMLESS, MAX_LAYERS, epsilon};
use super::*;
use crate::base::error::{ensure, invalid, over_limit, unsupported};
use crate::front::checkpoint::{Config, Settings};
use crate::{Ops, Result, Tensor};

pub(crate) const FULL: &str = "full_attention";
pub(crate) const SLIDING: &str = "sliding_attention";
pub(crate) const PROJECTIONS: [&str; 4] = ["q_proj", "k_proj", "v_proj", "o_proj"];

/// A language model: an embedding, its layers, a last norm and a head. [`Reader::decoder`] makes one.
pub struct Decoder {
    pub(crate) embedding: Embedding,
    /// A factor on the embeddings.
    pub embedding_scale: f64,
    pub(crate) body: Box<dyn Layer>,
    pub(crate) norm: Norm,
    pub(crate) head: Linear,
    /// A factor on the logits.
    pub logit_scale: f64,
    pub(crate) logit_cap: Option<f64>,
    /// If not, it can only read whole texts.
    pub(crate) is_causal: bool,
}

impl Decoder {
    pub(crate) fn vocabulary(&self) -> usize {
        self.embedding.0.shape()[0]
    }

    pub(crate) fn logits(&self, b: &Ops, tokens: Tensor, call: &Call) -> Result<Tensor> {
        self.scores(b, self.hidden(b, tokens, call)?, call)
    }

    /// What the head reads.
    pub(crate) fn hidden(&self, b: &Ops, tokens: Tensor, call: &Call) -> Result<Tensor> {
        let call = &Call { tokens: Some(tokens), is_causal: self.is_causal, ..*call };
        let x = b.scale(self.embedding.forward(b, tokens, call)?, self.embedding_scale)?;
        let x = call.seen().map_or(Ok(x), |seen| seen.embedded(b, x))?;
        self.norm.forward(b, self.body.forward(b, x, call)?, call)
    }

    pub(crate) fn scores(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let logits = b.scale(self.head.forward(b, x, call)?, self.logit_scale)?;
        self.logit_cap.map_or(Ok(logits), |cap| soft_cap(b, logits, cap))
    }
}

/// Adds to a block's result what an image has for this depth.
fn with_features(block: Block, depth: usize) -> impl Layer {
    function(move |b, x, call| {
        let x = block.forward(b, x, call)?;
        let features = call.seen().map(|seen| seen.features(b, depth, x)).transpose()?;
        features.flatten().map_or(Ok(x), |features| b.add(x, call.cut(b, features)?))
    })
}

/// A checkpoint's settings and weights, and the usual layers under transformers' names for them.
///
/// It has read `hidden_size`, `num_hidden_layers`, `vocab_size`, `rms_norm_eps` and `embed_tokens`.
/// Tensors are named without `model.` before them. A setting or a tensor that is never read fails
/// the compile, unless it is ignored by name.
pub struct Reader {
    /// Those of `config.json`.
    pub config: Config,
    weights: Weights,
    /// The width of a token between layers.
    pub hidden: usize,
    pub(crate) layer_count: usize,
    pub(crate) embedding: Embedding,
    /// Of its norms.
    pub(crate) epsilon: f64,
    /// What is added to the weights of its norms.
    norm_offset: Cell<f64>,
    /// Whether they are LayerNorms.
    has_centered_norms: Cell<bool>,
    /// Whether their weights hold the offset already.
    has_whole_norms: bool,
    /// The length past which the model computes what is not built.
    pub(crate) length_limit: Cell<Option<usize>>,
}

impl Deref for Reader {
    type Target = Weights;

    fn deref(&self) -> &Weights {
        &self.weights
    }
}

impl Reader {
    pub(crate) fn new(
        settings: Settings,
        defaults: Settings,
        weights: Weights,
        has_whole_norms: bool,
    ) -> Result<Self> {
        let [own, other] = match defaults.contains_key("norm_eps") {
            true => ["norm_eps", "rms_norm_eps"],
            false => ["rms_norm_eps", "norm_eps"],
        };
        let config = Config::new(settings).with_defaults(defaults);
        let epsilon = epsilon(&config, own)?;
        config.expect(other, epsilon)?;
        config.ignore(HARMLESS);
        config.ignore("max_position_embeddings");
        config.expect("is_causal", true)?;
        let (hidden, layer_count) =
            (config.size("hidden_size")?, config.size("num_hidden_layers")?);
        ensure!(layer_count <= MAX_LAYERS, over_limit!("it has over {MAX_LAYERS} layers"));
        let embedding = weights.embedding("embed_tokens", [config.size("vocab_size")?, hidden])?;
        weights.ignore("*rotary_emb.inv_freq");
        let (norm_offset, has_centered_norms, length_limit) = Default::default();
        Ok(Self {
            config,
            weights,
            hidden,
            layer_count,
            embedding,
            epsilon,
            norm_offset,
            has_centered_norms,
            has_whole_norms,
            length_limit,
        })
    }

    pub(crate) fn refuse_unread_settings(&self) -> Result<()> {
        if !self.config.is_read("layer_types") {
            self.config.expect("layer_types", vec![FULL; self.layer_count])?;
        }
        self.config.refuse_unread()
    }

    pub(crate) fn limit_length(&self, length: Option<usize>) {
        self.length_limit.update(|old| old.into_iter().chain(length).min());
    }

    /// For a family whose norms multiply by `1 + weight`.
    pub(crate) fn add_one_to_norms(&self) {
        self.norm_offset.set(if self.has_whole_norms { 0.0 } else { 1.0 });
    }

    /// For a family whose norms take the mean away, and have biases.
    pub(crate) fn center_norms(&self) {
        self.has_centered_norms.set(true);
    }

    /// The RMSNorm whose weight is `{at}.weight`.
    pub fn norm(&self, at: &str, width: usize) -> Result<Norm> {
        if self.has_centered_norms.get() {
            return self.layer_norm(at, width, self.epsilon, true);
        }
        Ok(Norm { offset: self.norm_offset.get(), ..self.rms_norm(at, width, self.epsilon)? })
    }

    /// The one that a setting names.
    pub fn activation(&self, key: &str) -> Result<Activation> {
        Activation::named(&self.config.get::<String>(key)?)
    }

    pub(crate) fn heads(&self) -> Result<Heads> {
        let count = self.config.size("num_attention_heads")?;
        let shared = self.config.opt_size("num_key_value_heads")?.unwrap_or(count);
        let width = self.config.opt_size("head_dim")?.unwrap_or(self.hidden / count);
        Heads { count, shared, width }.checked()
    }

    /// The rotary embedding that `rope_theta` and `rope_scaling`, or `rope_parameters`, describe.
    pub fn rope(&self) -> Result<Rope> {
        self.whole_rope(Rope::settings(&self.config)?, self.heads()?.width)
    }

    pub(crate) fn whole_rope(&self, settings: Settings, head_width: usize) -> Result<Rope> {
        let rope = self.partial_rope(settings, head_width)?;
        ensure!(
            rope.width == head_width,
            unsupported!("this family has no \"partial_rotary_factor\"")
        );
        Ok(rope)
    }

    pub(crate) fn partial_rope(&self, settings: Settings, head_width: usize) -> Result<Rope> {
        let rope = Rope::new(settings, head_width, self.config.get("max_position_embeddings")?)?;
        self.limit_length(rope.limit);
        Ok(rope)
    }

    /// For each layer, whether `layer_types` makes it `special` and not full attention.
    pub(crate) fn layers_of_type(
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
    pub(crate) fn windows(&self, otherwise: impl Fn(usize) -> bool) -> Result<Vec<Option<usize>>> {
        self.config.ignore("sliding_window");
        let window = |slides: bool| slides.then(|| self.config.size("sliding_window")).transpose();
        self.layers_of_type(SLIDING, otherwise)?.into_iter().map(window).collect()
    }

    /// A layer's causal `self_attn`, with its cache. `biases` says which of `q_proj`, `k_proj`,
    /// `v_proj` and `o_proj` have one.
    pub fn self_attention(
        &self,
        layer: usize,
        rope: &Rope,
        biases: [bool; 4],
    ) -> Result<Attention> {
        let at = format!("layers.{layer}.self_attn");
        let attention = self.attention(&at, PROJECTIONS, biases, self.heads()?, self.hidden)?;
        Ok(Attention { rope: Some(rope.clone()), ..attention })
    }

    /// The same, with `q_norm` and `k_norm` on each head.
    pub(crate) fn normed_attention(&self, layer: usize, rope: &Rope) -> Result<Attention> {
        let attention =
            self.self_attention(layer, rope, [self.config.flag("attention_bias")?; 4])?;
        let norm = |name| self.norm(&format!("{}.{name}", attention.name), attention.heads.width);
        Ok(Attention { norms: [Some(norm("q_norm")?), Some(norm("k_norm")?), None], ..attention })
    }

    /// A layer's `mlp`, of `gate_proj`, `up_proj` and `down_proj`, as wide as `intermediate_size`.
    pub fn mlp(&self, layer: usize, activation: Activation, has_bias: bool) -> Result<GatedMlp> {
        let width = self.config.size("intermediate_size")?;
        self.mlp_at(&format!("layers.{layer}.mlp"), width, activation, has_bias)
    }

    pub(crate) fn mlp_at(
        &self,
        at: &str,
        width: usize,
        activation: Activation,
        has_bias: bool,
    ) -> Result<GatedMlp> {
        self.gated_mlp(
            at,
            ["gate_proj", "up_proj", "down_proj"],
            [self.hidden, width],
            activation,
            has_bias,
        )
    }

    /// The usual layer: `mixer` after `input_layernorm` and `mlp` after `post_attention_layernorm`,
    /// each added to its input.
    pub fn block(
        &self,
        layer: usize,
        mixer: impl Layer + 'static,
        mlp: impl Layer + 'static,
    ) -> Result<Block> {
        let norm = |name| self.norm(&format!("layers.{layer}.{name}"), self.hidden);
        let (first, second) = (norm("input_layernorm")?, norm("post_attention_layernorm")?);
        Ok(Block(vec![Residual::new(first, mixer), Residual::new(second, mlp)]))
    }

    /// The embedding, a block for each layer's number, `norm` and `lm_head`.
    pub fn decoder(&self, mut block: impl FnMut(usize) -> Result<Block>) -> Result<Decoder> {
        let layers = (0..self.layer_count).map(|layer| Ok(with_features(block(layer)?, layer + 1)));
        self.decoder_of(layers.collect::<Result<Vec<_>>>()?)
    }

    pub(crate) fn decoder_of(&self, body: impl Layer + 'static) -> Result<Decoder> {
        // transformers 4 leaves the setting out when it is true.
        let is_tied =
            self.config.or("tie_embedding", self.config.or("tie_word_embeddings", true)?)?;
        Ok(Decoder {
            embedding: self.embedding.clone(),
            embedding_scale: 1.0,
            body: Box::new(body),
            head: self.head("lm_head", &self.embedding, is_tied)?,
            norm: self.norm("norm", self.hidden)?,
            logit_scale: 1.0,
            logit_cap: None,
            is_causal: true,
        })
    }
}
