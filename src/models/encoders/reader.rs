//! An encoder's settings and weights, as its family reads them.

use std::cell::RefCell;
use std::ops::Deref;

use serde_json::Value as Json;

use super::prelude::*;
use crate::base::error::{internal, over_limit};
use crate::front::checkpoint::Checkpoint;
use crate::models::Constants;
use crate::nn::settings::{HARMLESS, MAX_LAYERS, epsilon};

/// Settings of heads and of training, and what older releases of transformers saved.
const UNUSED: &str = "tie_* output_past sbert_* sentence_transformers initializer_* *drop* label* \
    classifier_activation directionality pooler_* tf_legacy_loss";

/// The heads for pretraining, and buffers that older releases of transformers saved.
const SPARE: &str =
    "cls.* lm_head.* vocab_* decoder.* *position_ids *token_type_ids *mask_token *inv_freq";

/// The heads of other tasks, which an embedder does without.
const HEADS: &str = "classifier.* pre_classifier.* head.* qa_outputs.*";

pub(super) struct Reader<'a> {
    pub config: Config,
    pub task: Task,
    pub checkpoint: &'a Checkpoint,
    pub constants: RefCell<Constants>,
    weights: Weights,
}

/// The sizes that a transformer's layers share.
#[derive(Clone, Copy)]
pub(in crate::models) struct Stack<'a> {
    pub width: usize,
    pub layer_count: usize,
    pub heads: Heads,
    pub epsilon: f64,
    pub weights: &'a Weights,
}

impl Deref for Reader<'_> {
    type Target = Weights;

    fn deref(&self) -> &Weights {
        &self.weights
    }
}

impl<'a> Reader<'a> {
    pub fn new(family: &Family, checkpoint: &'a mut Checkpoint, task: Task) -> Result<Self> {
        let mut settings = checkpoint.config.clone();
        for (other, usual) in
            family.aliases.split_whitespace().filter_map(|pair| pair.split_once('='))
        {
            if let Some(value) = settings.remove(other) {
                let kept = settings.entry(usual).or_insert(value.clone());
                ensure!(
                    *kept == value || kept.as_f64().is_some_and(|number| value == number),
                    invalid!("the setting {other:?} is {value}, but {usual:?} is {kept}")
                );
            }
        }
        let mut tensors = Tensors::new();
        for (name, tensor) in std::mem::take(&mut checkpoint.tensors) {
            let short = name.strip_prefix(family.prefix).unwrap_or(&name);
            let short = short
                .replace("LayerNorm.gamma", "LayerNorm.weight")
                .replace("LayerNorm.beta", "LayerNorm.bias");
            ensure!(tensors.insert(short, tensor).is_none(), left_over(&name));
        }
        let weights = Weights::new(tensors, "");
        let heads = if task == Task::Embed { HEADS } else { "" };
        [SPARE, heads]
            .iter()
            .flat_map(|all| all.split_whitespace())
            .for_each(|it| weights.ignore(it));
        let config = with_defaults(settings, family.defaults)?;
        Ok(Self { config, task, checkpoint, constants: RefCell::default(), weights })
    }

    pub fn stack(&self, config: &Config) -> Result<Stack<'_>> {
        Stack::of(self, config)
    }

    /// The last layer of a classifier, which is small and never quantised.
    pub fn classifier(&self, at: &str, width: usize, has_bias: bool) -> Result<Linear> {
        let labels = self.config.opt::<Settings>("id2label")?.map(|labels| labels.len());
        let count = self.config.opt::<Json>("num_labels")?.and_then(|count| count.as_u64());
        self.router(at, [width, labels.or(count.map(|it| it as usize)).unwrap_or(2)], has_bias)
    }

    /// Adds the task's head to the layers of a text encoder. `sequence` makes a classifier's.
    pub fn text_tower(
        &self,
        mut layers: Layers,
        [width, longest]: [usize; 2],
        sequence: impl FnOnce() -> Result<Layers>,
    ) -> Result<Vec<Tower>> {
        match self.task {
            Task::Classify => layers.extend(sequence()?),
            Task::Tag => layers.push(Box::new(self.classifier("classifier", width, true)?)),
            _ => {}
        }
        self.ignore("pooler.*");
        let is_embedder = self.task == Task::Embed;
        let has_types = !is_embedder && self.config.or("type_vocab_size", 0)? > 1;
        let input = Input::Text { longest, has_types };
        Ok(vec![Tower { input, layers, token_width: is_embedder.then_some(width) }])
    }

    /// The first token through a layer, an activation and a classifier.
    pub fn head_on_start(
        &self,
        [dense, last]: [&str; 2],
        activation: &str,
        width: usize,
    ) -> Result<Layers> {
        let dense = self.linear(dense, [width; 2], true)?;
        Ok(layers![
            Pooling::Start,
            dense,
            Activation::named(activation)?,
            self.classifier(last, width, true)?
        ])
    }

    /// Adds the embedding of each token's type, which is 0 unless the call gives types.
    pub fn token_types(&self, width: usize) -> Result<impl Layer + use<>> {
        let shape = [self.config.size("type_vocab_size")?, width];
        let table = self.tensor("embeddings.token_type_embeddings.weight", &shape)?;
        Ok(function(move |b, x, call| {
            let table = call.table(b, &table)?;
            b.add(
                x,
                call.types
                    .map_or_else(|| b.narrow(table, 0, 0, 1), |types| b.embedding(table, types))?,
            )
        }))
    }
}

impl<'a> Stack<'a> {
    pub fn of(weights: &'a Weights, config: &Config) -> Result<Self> {
        let [width, layer_count, count] =
            ["hidden_size", "num_hidden_layers", "num_attention_heads"].map(|key| config.size(key));
        let (width, layer_count, count) = (width?, layer_count?, count?);
        ensure!(layer_count <= MAX_LAYERS, over_limit!("it has over {MAX_LAYERS} layers"));
        let heads = Heads {
            count,
            shared: count,
            width: config.opt_size("head_dim")?.unwrap_or(width / count),
        };
        let epsilon = epsilon(config, "layer_norm_eps")?;
        Ok(Self { width, layer_count, heads: heads.checked()?, epsilon, weights })
    }

    pub fn norm(&self, at: &str) -> Result<Norm> {
        self.weights.layer_norm(at, self.width, self.epsilon, true)
    }

    /// From layers that have biases, by their names for queries, keys, values and outputs.
    pub fn attention(&self, at: &str, names: [&str; 4]) -> Result<Attention> {
        self.weights.attention(at, names, [true; 4], self.heads, self.width)
    }

    pub fn mlp(
        &self,
        at: &str,
        [up, down]: [&str; 2],
        inner: usize,
        activation: Activation,
    ) -> Result<FeedForward> {
        let linear = |name, sizes| self.weights.linear(&format!("{at}.{name}"), sizes, true);
        let (up, down) = (linear(up, [self.width, inner])?, linear(down, [inner, self.width])?);
        Ok(FeedForward { up, activation, down })
    }

    /// The layers of all blocks, in order.
    pub fn blocks(&self, block: impl Fn(usize) -> Result<Layers>) -> Result<Layers> {
        Ok((0..self.layer_count)
            .map(block)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Adds a row of a table to each token, from the first row on.
    pub fn positions(&self, at: &str, count: usize) -> Result<impl Layer + use<>> {
        let table = self.weights.tensor(&format!("{at}.weight"), &[count, self.width])?;
        Ok(function(move |b, x, call| {
            b.add(x, b.narrow(call.table(b, &table)?, 0, 0, b.size(x, TIME)?)?)
        }))
    }
}

pub(in crate::models) fn with_defaults(settings: Settings, defaults: &str) -> Result<Config> {
    let defaults = serde_json::from_str(defaults)
        .map_err(|error| internal!("a family's defaults").because(error))?;
    let config = Config::new(settings).with_defaults(defaults);
    config.ignore(HARMLESS);
    config.ignore(UNUSED);
    Ok(config)
}

pub(in crate::models) fn activation(config: &Config, key: &str) -> Result<Activation> {
    Activation::named(&config.get::<String>(key)?)
}

/// A height and a width, which a setting may give as one number.
pub(super) fn sides(config: &Config, key: &str) -> Result<[usize; 2]> {
    let Ok(Some(pair)) = config.opt::<[u16; 2]>(key) else { return Ok([config.size(key)?; 2]) };
    ensure!(!pair.contains(&0), invalid!("the setting {key:?} has a 0"));
    Ok(pair.map(usize::from))
}

/// Puts a learned token before the others.
pub(in crate::models) fn leading_token(token: Parameter) -> impl Layer {
    function(move |b, x, call| {
        b.cat(&[b.spread(call.table(b, &token)?, &b.resized(x, TIME, 1)?)?, x], TIME as i64)
    })
}
