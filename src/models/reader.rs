//! Hands a family its settings and tensors, and refuses what it leaves over.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use wildmatch::WildMatch;

use super::layers::FULL;
use super::text_model::TextModel;
use crate::base::error::{ensure, internal, invalid, over_limit};
use crate::front::checkpoint::{Config, Parameter, Settings, mlx};
use crate::{DType, Error, Result};

const MAX_LAYERS: usize = 1024;

/// Settings for bookkeeping, training and sampling.
pub(super) const HARMLESS: &str = "_* architectures auto_map model_type name_or_path dtype torch_dtype \
    transformers_version transformers.js_config transformers_weights unsloth* use_cache \
    cache_implementation attn_implementation use_flash_attention* use_flash_attn use_kernels \
    initializer_range *dropout* *_pdrop gradient_checkpointing pretraining_tp is_llama_config \
    router_aux_loss_coef output_* return_dict* *_token_id *_token_index tokenizer_class \
    id2label label2id problem_type finetuning_task task_specific_params chunk_size_feed_forward \
    pruned_heads torchscript use_bfloat16 is_decoder do_sample temperature top_k top_p typical_p \
    max_length min_length num_beam* num_return_sequences *_penalty *no_repeat_ngram_size \
    *suppress_tokens early_stopping bad_words_ids max_new_tokens model_name num_labels \
    max_sequence_length model_max_length tokenizer_model_max_length tokenizer_padding_side \
    quantization quantization_config";

pub(super) struct Reader {
    pub config: Config,
    /// The width of a token between layers.
    pub hidden: usize,
    pub layer_count: usize,
    pub embedding: Parameter,
    /// Of its norms.
    pub epsilon: f64,
    /// What the family adds to the weights of its norms.
    pub norm_offset: f64,
    /// The length past which the model computes what is not built.
    pub length_limit: Cell<Option<usize>>,
    unread: RefCell<BTreeMap<String, Parameter>>,
    prefix: &'static str,
}

impl Reader {
    pub fn new(
        TextModel { family, settings, mut tensors, prefix }: TextModel,
        has_whole_norms: bool,
    ) -> Result<Self> {
        let defaults: Settings = serde_json::from_str(family.defaults)
            .map_err(|error| internal!("the defaults of {}", family.types[0]).because(error))?;
        let [own, other] = match defaults.contains_key("norm_eps") {
            true => ["norm_eps", "rms_norm_eps"],
            false => ["rms_norm_eps", "norm_eps"],
        };
        let config = Config::new(settings).with_defaults(defaults);
        let epsilon: f64 = config.get(own)?;
        ensure!(
            (0.0..=f32::MAX.into()).contains(&epsilon),
            invalid!("the setting {own:?} is {epsilon:e}, and must be finite and 0 or more")
        );
        config.expect(other, epsilon)?;
        config.ignore(HARMLESS);
        config.ignore("max_position_embeddings");
        config.expect("is_causal", true)?;
        let (hidden, layer_count) =
            (config.size("hidden_size")?, config.size("num_hidden_layers")?);
        ensure!(layer_count <= MAX_LAYERS, over_limit!("it has over {MAX_LAYERS} layers"));
        let shape = [config.size("vocab_size")?, hidden];
        let embedding = take(&mut tensors, prefix, "embed_tokens.weight", &shape)?;
        let (norm_offset, length_limit, unread) =
            (if has_whole_norms { 0.0 } else { family.norm_offset }, None.into(), tensors.into());
        Ok(Self {
            config,
            hidden,
            layer_count,
            embedding,
            epsilon,
            norm_offset,
            length_limit,
            unread,
            prefix,
        })
    }

    pub fn limit_length(&self, length: usize) {
        self.length_limit.set(Some(self.length_limit.get().map_or(length, |old| old.min(length))));
    }

    pub fn has(&self, name: &str) -> bool {
        self.unread.borrow().contains_key(name)
    }

    /// Takes a tensor of real numbers.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Parameter> {
        take(&mut self.unread.borrow_mut(), self.prefix, name, shape)
    }

    /// Takes a depthwise convolution's weight as `[width, taps, 1]`, wherever it has its axis of 1.
    pub fn taps(&self, name: &str, [width, taps]: [usize; 2]) -> Result<Parameter> {
        let layouts = [vec![width, taps, 1], vec![width, taps]];
        let stored = self.unread.borrow().get(name).map(Parameter::shape);
        let shape = stored.filter(|shape| layouts.contains(shape)).unwrap_or(vec![width, 1, taps]);
        let weight = self.tensor(name, &shape)?;
        ensure!(weight.packing.is_none(), invalid!("the convolution {name:?} is quantised"));
        Ok(Parameter { data: weight.data.reshape(&layouts[0])?, ..weight })
    }

    /// Takes a tensor of bytes.
    pub fn bytes(&self, name: &str, shape: &[usize]) -> Result<Parameter> {
        let tensor = take_any(&mut self.unread.borrow_mut(), self.prefix, name, shape)?;
        ensure!(tensor.data.dtype() == DType::U8, invalid!("{:?} is not uint8", tensor.name));
        Ok(tensor)
    }

    /// Sets aside the tensors that match a pattern.
    pub fn ignore_tensors(&self, pattern: &str) {
        let pattern = WildMatch::new(pattern);
        self.unread.borrow_mut().retain(|name, _| !pattern.matches(name));
    }

    pub fn refuse_unread(&self) -> Result<()> {
        if !self.config.is_read("layer_types") {
            self.config.expect("layer_types", vec![FULL; self.layer_count])?;
        }
        self.config.refuse_unread()?;
        self.ignore_tensors("*rotary_emb.inv_freq");
        match self.unread.borrow().values().next() {
            Some(Parameter { name, .. }) => Err(left_over(name)),
            None => Ok(()),
        }
    }
}

pub(super) fn left_over(name: &str) -> Error {
    invalid!(
        "the tensor {name:?} is left over, so the weights are not those of the model in its \
         settings; if it is a variant, export it with torch.export"
    )
}

pub(super) type Tensors = BTreeMap<String, Parameter>;

pub(super) fn take(
    tensors: &mut Tensors,
    prefix: &str,
    name: &str,
    shape: &[usize],
) -> Result<Parameter> {
    let is_codes =
        |tensor: &Parameter| tensor.data.dtype() == DType::U32 && tensor.packing.is_none();
    if let Some(layer) = name.strip_suffix("weight")
        && let Some(codes) = tensors.get(name).filter(|tensor| is_codes(tensor)).cloned()
    {
        let tables = ["scales", "biases"].map(|table| tensors.remove(&format!("{layer}{table}")));
        tensors.insert(name.into(), mlx::packed(codes, tables, shape[shape.len() - 1])?);
    }
    let tensor = take_any(tensors, prefix, name, shape)?;
    ensure!(
        tensor.packing.is_some() || tensor.dtype().is_some(),
        invalid!("the tensor {:?} is {}, not floating", tensor.name, tensor.data.dtype())
    );
    Ok(tensor)
}

fn take_any(tensors: &mut Tensors, prefix: &str, name: &str, shape: &[usize]) -> Result<Parameter> {
    let tensor = tensors.remove(name).ok_or_else(|| {
        let name =
            if name.starts_with("lm_head.") { name.into() } else { format!("{prefix}{name}") };
        invalid!("the tensor {name:?} is missing; check that config.json belongs to these weights")
    })?;
    ensure!(
        tensor.shape() == shape,
        invalid!(
            "the tensor {:?} has the shape {:?}, but config.json makes it {shape:?}; check that \
             they belong together",
            tensor.name,
            tensor.shape()
        )
    );
    Ok(tensor)
}
