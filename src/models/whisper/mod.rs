//! Whisper, as the methods that ExecuTorch's speech runner calls.

mod emit;
mod mel;

use std::path::Path;
use std::sync::Arc;

use super::reader::{HARMLESS, Tensors, take};
use super::{built_type, token_ids};
use crate::base::error::{ensure, invalid, over_limit};
use crate::front::checkpoint::{Checkpoint, Config, Parameter};
use crate::ops::Cx;
use crate::{DType, Result};

const MAX_LAYERS: usize = 256;
const MAX_MEL_BINS: usize = 1024;

#[derive(Debug)]
pub(crate) struct Whisper {
    encoder: Stack,
    decoder: Stack,
    convolutions: [Affine; 2],
    embedding: Parameter,
    head: Parameter,
    stored: DType,
    pub is_float64: bool,
    pub start_token: i64,
    pub end_tokens: Vec<i64>,
    files: Vec<Arc<Path>>,
}

#[derive(Debug)]
struct Stack {
    positions: Parameter,
    heads: usize,
    layers: Vec<Layer>,
    norm: Affine,
}

#[derive(Debug)]
struct Layer {
    own: Attention,
    /// In the decoder, over the audio.
    cross: Option<Attention>,
    norm: Affine,
    mlp: [Affine; 2],
}

#[derive(Debug)]
struct Attention {
    norm: Affine,
    /// Query, key, value and output.
    projections: [Affine; 4],
}

/// Of a linear layer, a convolution or a norm.
#[derive(Debug)]
struct Affine {
    weight: Parameter,
    bias: Option<Parameter>,
}

struct Reader {
    config: Config,
    tensors: Tensors,
    width: usize,
}

impl Whisper {
    pub const METHODS: [&str; 3] = ["preprocessor", "encoder", "text_decoder"];

    pub(super) fn read(
        Checkpoint { config, generation, tensors, files, .. }: Checkpoint,
    ) -> Result<Self> {
        let sources = [generation, config.clone()].map(Config::new);
        let config = Config::new(config);
        config.ignore(HARMLESS);
        config.ignore(
            "is_encoder_decoder init_std *layerdrop forced_decoder_ids num_hidden_layers mask_* \
             apply_spec_augment median_filter_width classifier_proj_size use_weighted_layer_sum",
        );
        config.expect("activation_function", "gelu")?;
        // transformers reads this, and then does not scale.
        config.ignore("scale_embedding");
        let (width, bins) = (config.size("d_model")?, config.size("num_mel_bins")?);
        ensure!(bins <= MAX_MEL_BINS, over_limit!("it has over {MAX_MEL_BINS} mel bins"));
        let (shape, is_tied) =
            ([config.size("vocab_size")?, width], config.or("tie_word_embeddings", true)?);
        let matrices = tensors.values().filter(|tensor| tensor.data.shape().len() > 1);
        let widest = matrices.filter_map(Parameter::dtype).reduce(DType::promote);
        let mut reader = Reader { config, tensors, width };
        let embedding = reader.tensor("model.decoder.embed_tokens.weight", &shape)?;
        let head = match is_tied && !reader.tensors.contains_key("proj_out.weight") {
            true => embedding.clone(),
            false => reader.tensor("proj_out.weight", &shape)?,
        };
        let model = Self {
            encoder: reader.stack("encoder", "max_source_positions")?,
            decoder: reader.stack("decoder", "max_target_positions")?,
            convolutions: [
                reader.affine("model.encoder.conv1", &[width, bins, 3], true)?,
                reader.affine("model.encoder.conv2", &[width, width, 3], true)?,
            ],
            stored: widest.filter(|dtype| dtype.is_half()).unwrap_or(DType::F32),
            is_float64: widest == Some(DType::F64),
            head: if head.is_copy_of(&embedding)? { embedding.clone() } else { head },
            embedding,
            start_token: reader.config.get("decoder_start_token_id")?,
            end_tokens: Vec::from_iter(indexmap::IndexSet::<_>::from_iter(token_ids(
                &sources,
                "eos_token_id",
            )?)),
            files,
        };
        reader.config.refuse_unread()?;
        match reader.tensors.keys().next() {
            Some(name) => {
                Err(invalid!("the tensor {name:?} is left over, so the weights are not Whisper's"))
            }
            None => Ok(model),
        }
    }

    /// How many tokens its decoder can hold.
    pub fn context(&self) -> usize {
        self.decoder.positions.shape()[0]
    }

    pub fn vocabulary(&self) -> usize {
        self.embedding.shape()[0]
    }

    /// Builds one of [`Self::METHODS`] into an empty program.
    pub fn emit(&self, cx: &Cx, method: &str, dtype: Option<DType>) -> Result<()> {
        cx.program_mut().has_final_types = true;
        cx.program_mut().files.extend(self.files.iter().cloned());
        let emitter = emit::Emitter { cx, model: self, dtype: built_type(dtype, self.stored)? };
        let output = match method {
            "preprocessor" => mel::emit(cx, self.bins(), self.frames())?,
            "encoder" => emitter.encoder()?,
            "text_decoder" => emitter.decoder()?,
            _ => {
                return Err(invalid!(
                    "Whisper has the methods {:?}, not {method:?}",
                    Self::METHODS
                ));
            }
        };
        cx.program_mut().outputs.push(crate::ir::Output::Tensor(output));
        Ok(())
    }

    fn bins(&self) -> usize {
        self.convolutions[0].weight.shape()[1]
    }

    /// The second convolution halves them.
    fn frames(&self) -> usize {
        2 * self.encoder.positions.shape()[0]
    }
}

impl Reader {
    fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Parameter> {
        take(&mut self.tensors, "", name, shape)
    }

    fn affine(&mut self, at: &str, shape: &[usize], has_bias: bool) -> Result<Affine> {
        let weight = self.tensor(&format!("{at}.weight"), shape)?;
        let bias = has_bias.then(|| self.tensor(&format!("{at}.bias"), &shape[..1])).transpose()?;
        Ok(Affine { weight, bias })
    }

    fn attention(&mut self, at: &str) -> Result<Attention> {
        let width = self.width;
        let [q, k, v, out] = ["q", "k", "v", "out"]
            .map(|name| self.affine(&format!("{at}.{name}_proj"), &[width, width], name != "k"));
        let norm = self.affine(&format!("{at}_layer_norm"), &[width], true)?;
        Ok(Attention { norm, projections: [q?, k?, v?, out?] })
    }

    fn stack(&mut self, side: &str, length: &str) -> Result<Stack> {
        let size = |name| self.config.size(&format!("{side}_{name}"));
        let (count, heads, inner) = (size("layers")?, size("attention_heads")?, size("ffn_dim")?);
        let (width, length) = (self.width, self.config.size(length)?);
        ensure!(count <= MAX_LAYERS, over_limit!("it has over {MAX_LAYERS} layers"));
        ensure!(width % heads == 0, invalid!("{width} features do not divide into {heads} heads"));
        let layer = |index| {
            let at = |name| format!("model.{side}.layers.{index}.{name}");
            Ok(Layer {
                own: self.attention(&at("self_attn"))?,
                cross: (side == "decoder")
                    .then(|| self.attention(&at("encoder_attn")))
                    .transpose()?,
                norm: self.affine(&at("final_layer_norm"), &[width], true)?,
                mlp: [
                    self.affine(&at("fc1"), &[inner, width], true)?,
                    self.affine(&at("fc2"), &[width, inner], true)?,
                ],
            })
        };
        Ok(Stack {
            layers: (0..count).map(layer).collect::<Result<_>>()?,
            positions: self
                .tensor(&format!("model.{side}.embed_positions.weight"), &[length, width])?,
            norm: self.affine(&format!("model.{side}.layer_norm"), &[width], true)?,
            heads,
        })
    }
}
