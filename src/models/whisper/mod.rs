//! Whisper: a transformer that encodes 30 s of sound, and one that decodes tokens from that.

mod mel;
mod prompt;

use self::mel::Mel;
use super::Model;
use super::tasks::{Listener, Transcribe};
use crate::base::error::{Within, ensure, invalid, over_limit};
use crate::front::checkpoint::{Checkpoint, Config, Parameter};
use crate::nn::settings::{HARMLESS, MAX_LAYERS};
use crate::nn::*;
use crate::{Ops, Result, Size, Tensor};

const MAX_MEL_BINS: usize = 1024;
const EPSILON: f64 = 1e-5;

struct Whisper {
    mel: Mel,
    convolutions: [Convolution; 2],
    encoder: Stack,
    embedding: Embedding,
    decoder: Stack,
    head: Linear,
}

struct Stack {
    positions: Parameter,
    blocks: Vec<Block>,
    norm: Norm,
}

pub(super) fn read(mut checkpoint: Checkpoint) -> Result<Box<dyn Model>> {
    let config = Config::new(checkpoint.config.clone());
    let weights = Weights::new(std::mem::take(&mut checkpoint.tensors), "");
    config.ignore(HARMLESS);
    config.ignore(
        "is_encoder_decoder init_std *layerdrop forced_decoder_ids num_hidden_layers mask_* \
         apply_spec_augment median_filter_width classifier_proj_size use_weighted_layer_sum",
    );
    config.expect("activation_function", "gelu")?;
    // transformers reads this, and then does not scale.
    config.ignore("scale_embedding");
    let (width, bins, vocabulary) =
        (config.size("d_model")?, config.size("num_mel_bins")?, config.size("vocab_size")?);
    ensure!(bins <= MAX_MEL_BINS, over_limit!("it has over {MAX_MEL_BINS} mel bins"));
    let convolution = |from, stride| -> Result<_> {
        let at = format!("model.encoder.conv{stride}");
        Ok(Convolution {
            linear: weights.shaped_linear(&at, &[width, from, 3], &[width], true)?,
            stride,
        })
    };
    let embedding = weights.embedding("model.decoder.embed_tokens", [vocabulary, width])?;
    // The second convolution halves the frames.
    let frames = 2 * config.size("max_source_positions")?;
    let listener = Box::new(Whisper {
        mel: Mel::read(&checkpoint, [bins, frames])?,
        head: weights.head("proj_out", &embedding, config.or("tie_word_embeddings", true)?)?,
        embedding,
        encoder: Stack::load(&config, &weights, "encoder", "max_source_positions")?,
        decoder: Stack::load(&config, &weights, "decoder", "max_target_positions")?,
        convolutions: [convolution(bins, 1)?, convolution(width, 2)?],
    });
    let start = config.get("decoder_start_token_id")?;
    config.refuse_unread()?;
    let rules =
        prompt::rules(&checkpoint, vocabulary, start).within(|| "its settings for generating")?;
    Ok(Box::new(Transcribe { listener, stored: weights.finish()?, rules }))
}

impl Stack {
    fn load(config: &Config, weights: &Weights, side: &str, length: &str) -> Result<Self> {
        let size = |name| config.size(&format!("{side}_{name}"));
        let (layers, count, inner) = (size("layers")?, size("attention_heads")?, size("ffn_dim")?);
        let (width, length) = (config.size("d_model")?, config.size(length)?);
        ensure!(layers <= MAX_LAYERS, over_limit!("it has over {MAX_LAYERS} layers"));
        ensure!(width % count == 0, invalid!("{width} features do not divide into {count} heads"));
        let heads = Heads { count, shared: count, width: width / count };
        let norm =
            |at: String| weights.layer_norm(&format!("{at}layer_norm"), width, EPSILON, true);
        let block = |layer| {
            let at = |name: &str| format!("model.{side}.layers.{layer}.{name}");
            let (names, biases) =
                (["q_proj", "k_proj", "v_proj", "out_proj"], [true, false, true, true]);
            let attention = |name| weights.attention(&at(name), names, biases, heads, width);
            let mut parts = vec![Residual::new(norm(at("self_attn_"))?, attention("self_attn")?)];
            if side == "decoder" {
                let cross = Attention { is_cross: true, ..attention("encoder_attn")? };
                parts.push(Residual::new(norm(at("encoder_attn_"))?, cross));
            }
            let mlp = FeedForward {
                up: weights.linear(&at("fc1"), [width, inner], true)?,
                activation: Activation::named("gelu")?,
                down: weights.linear(&at("fc2"), [inner, width], true)?,
            };
            parts.push(Residual::new(norm(at("final_"))?, mlp));
            Ok(Block(parts))
        };
        Ok(Self {
            blocks: (0..layers).map(block).collect::<Result<_>>()?,
            positions: weights
                .tensor(&format!("model.{side}.embed_positions.weight"), &[length, width])?,
            norm: norm(format!("model.{side}."))?,
        })
    }

    fn forward(&self, b: &Ops, x: Tensor, start: &Size, call: &Call) -> Result<Tensor> {
        let positions =
            b.narrow(call.table(b, &self.positions)?, 0, start, start + b.size(x, TIME)?)?;
        self.norm.forward(b, self.blocks.forward(b, b.add(x, positions)?, call)?, call)
    }
}

impl Listener for Whisper {
    fn limits(&self) -> [usize; 2] {
        [self.mel.samples, self.decoder.positions.shape()[0]]
    }

    fn shapes(&self) -> [[usize; 2]; 2] {
        let heard = self.encoder.positions.shape();
        [[self.mel.bins, self.mel.frames], [heard[0], heard[1]]]
    }

    fn features(&self, b: &Ops, samples: Tensor) -> Result<Tensor> {
        self.mel.spectrogram(b, samples)
    }

    fn encode(&self, b: &Ops, features: Tensor, call: &Call) -> Result<Tensor> {
        let x = b.to(b.transpose(features, 1, 2)?, call.dtype)?;
        let x = self.convolutions.iter().try_fold(x, |x, it| b.gelu(it.forward(b, x, call)?))?;
        self.encoder.forward(b, x, &Size::ZERO, call)
    }

    fn decode(&self, b: &Ops, tokens: Tensor, start: &Size, call: &Call) -> Result<Tensor> {
        let x = self.embedding.forward(b, tokens, call)?;
        self.head.forward(b, self.decoder.forward(b, x, start, call)?, call)
    }
}
