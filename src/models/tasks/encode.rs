//! The methods that embed, classify or tag a batch of texts or images.

use super::Task;
use super::modules::Modules;
use crate::base::error::{ensure, invalid, over_limit, unsupported};
use crate::base::size::shape;
use crate::front::checkpoint::{Checkpoint, Config, Settings};
use crate::models::encoders::{Encoder, Input, Tower};
use crate::models::{Constants, FORWARD, Method, Model, Request, Role};
use crate::nn::{Call, Layer, Pooling};
use crate::{DType, Ops, Result, Tensor};

/// The host reserves memory for the inputs of the largest call.
const MOST_TEXTS: usize = 64;
const MOST_IMAGES: usize = 32;
const DEFAULT_LENGTH: usize = 8192;

pub(in crate::models) struct Encode {
    encoder: Encoder,
    task: Task,
    modules: Option<Modules>,
    /// How many of an embedding's features are kept.
    kept_width: Option<usize>,
    /// Where sentence-transformers cuts a text.
    usual_length: usize,
}

impl Encode {
    pub fn new(mut encoder: Encoder, checkpoint: Checkpoint, task: Task) -> Result<Self> {
        let settings = Config::new(checkpoint.settings_in("config_sentence_transformers.json")?);
        let cut = Config::new(checkpoint.settings_in("sentence_bert_config.json")?)
            .opt_size("max_seq_length")?;
        let has_prompts =
            settings.or("prompts", Settings::new())?.values().any(|prompt| prompt != "");
        let usual =
            if super::has_head(&checkpoint, "ForCausalLM") { Pooling::Last } else { Pooling::Mean };
        let width = encoder.towers[0].token_width;
        ensure!(
            width.is_some() || task != Task::Embed || checkpoint.modules.is_empty(),
            unsupported!("sentence-transformers' modules are built only after a text model")
        );
        let mut modules =
            width.map(|width| Modules::read(checkpoint.modules, width, usual)).transpose()?;
        modules.iter_mut().for_each(|modules| modules.skips_prompt &= has_prompts);
        encoder.constants.insert("get_task".into(), task.to_string().into());
        if task != Task::Embed {
            let labels = labels(&checkpoint.config)?;
            encoder.constants.extend(labels.map(|labels| ("get_labels".into(), labels.into())));
        }
        Ok(Self {
            encoder,
            task,
            modules,
            usual_length: cut.unwrap_or(usize::MAX),
            kept_width: settings.opt_size("truncate_dim")?,
        })
    }

    fn name_of(&self, tower: &Tower) -> &'static str {
        match tower.input {
            _ if self.encoder.towers.len() == 1 => FORWARD,
            Input::Text { .. } => "encode_text",
            Input::Image(_) => "encode_image",
        }
    }

    fn texts(
        &self,
        b: &Ops,
        tower: &Tower,
        longest: usize,
        has_types: bool,
        call: Call,
    ) -> Result<Tensor> {
        let (batch, length) = (b.length(MOST_TEXTS), b.length(longest));
        let input = |name| b.add_input(name, DType::I64, shape![&batch, &length]);
        let (tokens, mask) =
            (input("input_ids")?, Some(b.to(input("attention_mask")?, DType::Bool)?));
        let types = has_types.then(|| input("token_type_ids")).transpose()?;
        let prompts = self.modules.as_ref().filter(|modules| modules.skips_prompt);
        let prompts = prompts
            .map(|_| b.add_input("prompt_length", DType::I64, shape![&batch]))
            .transpose()?;
        let x =
            tower.layers.forward(b, tokens, &Call { tokens: Some(tokens), mask, types, ..call })?;
        let Some(modules) = &self.modules else { return Ok(x) };
        let vectors = modules.forward(b, x, [mask, prompts])?;
        self.kept_width.map_or(Ok(vectors), |width| {
            b.narrow(vectors, 1, 0, b.size(vectors, 1)?.at_most(width))
        })
    }
}

fn labels(config: &Settings) -> Result<Option<Vec<String>>> {
    let Some(named) = Config::new(config.clone()).opt::<Settings>("id2label")? else {
        return Ok(None);
    };
    let label = |id: usize| match named.get(&id.to_string()) {
        Some(label) => Ok(label.as_str().map_or(label.to_string(), String::from)),
        None => Err(invalid!("\"id2label\" has no label {id}")),
    };
    (0..named.len()).map(label).collect::<Result<_>>().map(Some)
}

impl Model for Encode {
    fn methods(&self) -> Vec<Method> {
        let method =
            |tower| Method { name: self.name_of(tower).into(), role: Role::Encoder(self.task) };
        self.encoder.towers.iter().map(method).collect()
    }

    fn build(&self, b: &Ops, method: &str, request: &Request) -> Result<()> {
        ensure!(
            !request.has_language_options,
            invalid!(
                "Compiler::llm, Compiler::chunk, Compiler::lookahead and Compiler::all_logits are for chat, and its task is to {}",
                self.task
            )
        );
        let towers = &self.encoder.towers;
        let tower = towers.iter().find(|tower| self.name_of(tower) == method).unwrap_or(&towers[0]);
        let call = Call::new(request.built_type(b, self.encoder.stored)?);
        let result = match tower.input {
            Input::Text { longest, has_types } => {
                let length = request.context.unwrap_or(longest.min(DEFAULT_LENGTH));
                ensure!(
                    (1..=longest).contains(&length),
                    over_limit!(
                        "it takes 1 to {longest} tokens, so Compiler::context cannot be {length}"
                    )
                );
                self.texts(b, tower, length, has_types, call)?
            }
            Input::Image([channels, height, width]) => {
                ensure!(
                    request.context.is_none() || towers.len() > 1,
                    invalid!("Compiler::context is for texts, and it takes images")
                );
                let shape = shape![b.length(MOST_IMAGES), channels, height, width];
                tower.layers.forward(b, b.add_input("pixel_values", DType::F32, shape)?, &call)?
            }
        };
        b.add_named_output(
            if self.task == Task::Embed { "embedding" } else { "logits" },
            b.to(result, DType::F32)?,
        )
    }

    fn constants(&self, request: &Request) -> Constants {
        let mut constants = self.encoder.constants.clone();
        if let Input::Text { longest, .. } = self.encoder.towers[0].input {
            let length =
                request.context.unwrap_or(longest.min(DEFAULT_LENGTH).min(self.usual_length));
            constants.insert("get_max_seq_len".into(), (length as i64).into());
        }
        constants
    }
}
