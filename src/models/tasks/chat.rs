//! The method that ExecuTorch's text runners call: from tokens and their positions to logits.

use crate::base::error::{ensure, invalid, over_limit, unsupported};
use crate::base::size::shape;
use crate::front::checkpoint::Checkpoint;
use crate::models::settings::token_ids;
use crate::models::text_model::TextModel;
use crate::models::{Constants, FORWARD, Method, Model, Request, Role};
use crate::nn::{Call, Conversation, Images, State};
use crate::ops::{LAST_POSITION, Language};
use crate::{Constant, DType, Ops, Result, Size, Target, Tensor};

const DEFAULT_CONTEXT: usize = 4096;
const MOST_GUESSES: usize = 16;

pub(in crate::models) struct Chat {
    model: TextModel,
    /// Whether it computes in float32 unless told otherwise, whatever its weights are.
    is_widened: bool,
    start_token: Option<i64>,
    end_tokens: Vec<i64>,
    tokenizer_size: usize,
}

impl Chat {
    pub fn read(mut checkpoint: Checkpoint) -> Result<Self> {
        Self::new(TextModel::read(&mut checkpoint, true)?, &checkpoint)
    }

    pub fn new(model: TextModel, checkpoint: &Checkpoint) -> Result<Self> {
        ensure!(
            model.decoder.is_causal,
            unsupported!(
                "its tokens see later ones, so it cannot chat; set Compiler::task to embed"
            )
        );
        let sources = [&checkpoint.generation, &checkpoint.config, &model.settings];
        Ok(Self {
            is_widened: checkpoint.is_gguf,
            start_token: token_ids(&sources, "bos_token_id", &[])?.first().copied(),
            end_tokens: token_ids(&sources, "eos_token_id", &checkpoint.tokens.ends)?,
            tokenizer_size: checkpoint.tokens.count,
            model,
        })
    }

    pub fn context(&self, request: &Request, chunk: usize) -> Result<usize> {
        let (trained, limit) =
            (self.model.trained_length, self.model.length_limit.unwrap_or(usize::MAX));
        let context = match request.is_measured {
            true => chunk.min(trained).min(limit),
            false => request.context.unwrap_or(DEFAULT_CONTEXT.min(limit).min(trained)),
        };
        ensure!(context >= 1, invalid!("a context needs at least one token"));
        ensure!(
            context <= limit,
            unsupported!(
                "past {limit} tokens it encodes positions in another way, which is not built; set \
                 Compiler::context to {limit} or less"
            )
        );
        ensure!(
            context as i64 <= LAST_POSITION,
            over_limit!("a context holds at most {LAST_POSITION} tokens")
        );
        Ok(context)
    }

    /// How many tokens a call has.
    pub fn length(&self, b: &Ops, request: &Request) -> Result<Size> {
        let language = b.language();
        ensure!(language.chunk >= 1, invalid!("a chunk needs at least one token"));
        let context = self.context(request, language.chunk as usize)?;
        // The host reserves memory for the logits of the longest call.
        let is_one_chunk = is_flat(b, request) || language.has_all_logits;
        Ok(if is_one_chunk { b.length(context) } else { b.whole_length(context) })
    }

    /// Builds all that follows the inputs.
    pub fn converse(
        &self,
        b: &Ops,
        request: &Request,
        [tokens, positions]: [Tensor; 2],
        images: Option<Images>,
    ) -> Result<()> {
        if self.is_widened && request.dtype.is_none() {
            b.warn(
                "it computes in float32, as llama.cpp does; Compiler::dtype(F16), or bf16 for a \
                 model that overflows, makes a smaller file and cache",
            );
        }
        let stored = if self.is_widened { DType::F32 } else { self.model.stored };
        let (dtype, language) = (request.built_type(b, stored)?, b.language());
        let (context, trained) =
            (self.context(request, language.chunk as usize)?, self.model.trained_length);
        if context > trained {
            b.warn(&format!("the context of {context} tokens is longer than the {trained} that the model is made for"));
        }
        self.model.left_out.iter().for_each(|what| b.warn(what));
        let guesses = if request.is_flat { 0 } else { checked_guesses(b, context)? };
        let length = b.size(tokens, 1)?;
        let step = |tokens, state: &State, rows: &Size| {
            let rows = (!language.has_all_logits).then_some(rows);
            self.model.decoder.logits(
                b,
                tokens,
                &Call { state: Some(state), rows, ..Call::new(dtype) },
            )
        };
        let (conversation, vocabulary) = (
            Conversation::new(b, [tokens, positions], context, guesses, &step)?.with_images(images),
            self.model.decoder.vocabulary(),
        );
        let mut logits = match is_flat(b, request) {
            true => conversation.at_once(tokens)?,
            false => conversation.in_chunks(
                tokens,
                vocabulary,
                language.chunk as usize,
                if language.has_all_logits { &length } else { &Size::ONE },
            )?,
        };
        // `TextLLMRunner` reads a logit for each of the tokenizer's tokens.
        let missing = Size::from(self.tokenizer_size) - b.size(logits, 2)?;
        if missing.known_ge(1) && !request.is_measured {
            let never = b.full(&b.resized(logits, 2, missing)?, f64::NEG_INFINITY, dtype)?;
            logits = b.cat(&[logits, never], 2)?;
        }
        b.add_output(
            b.to(logits, if dtype.is_half() && stored.is_half() { stored } else { DType::F32 })?,
        )
    }
}

fn is_flat(b: &Ops, request: &Request) -> bool {
    request.is_flat || b.target() < Target::V1_4
}

fn checked_guesses(b: &Ops, context: usize) -> Result<usize> {
    let (Language { guesses, chunk, has_all_logits, .. }, name) =
        (b.language(), "Compiler::lookahead");
    if guesses > 0 {
        ensure!(
            guesses <= MOST_GUESSES,
            over_limit!("{name} takes at most {MOST_GUESSES} guesses")
        );
        ensure!(b.target() >= Target::V1_4, unsupported!("{name} needs ExecuTorch 1.4 or later"));
        ensure!(
            !has_all_logits,
            invalid!("{name} gives the last token's logits; leave out Compiler::all_logits")
        );
        ensure!(
            (guesses as i64) < chunk,
            invalid!("{name} needs a chunk of over {guesses} tokens")
        );
        let contexts = 2 * guesses + 4..=LAST_POSITION as usize / 4;
        ensure!(
            contexts.contains(&context),
            over_limit!("{name} needs a context of {contexts:?} tokens")
        );
    }
    Ok(guesses)
}

impl Model for Chat {
    fn methods(&self) -> Vec<Method> {
        Method::one(FORWARD, Role::Language)
    }

    fn build(&self, b: &Ops, _: &str, request: &Request) -> Result<()> {
        let length = self.length(b, request)?;
        let tokens = b.add_input("input_ids", DType::I64, shape![1, &length])?;
        let positions = b.add_input("cache_position", DType::I64, shape![length])?;
        self.converse(b, request, [tokens, positions], None)
    }

    fn constants(&self, _: &Request) -> Constants {
        let ends = Some(self.end_tokens.clone()).filter(|ends| !ends.is_empty());
        let constants = [
            ("get_bos_id", self.start_token.map(Constant::from)),
            ("get_eos_ids", ends.map(Constant::from)),
        ];
        constants.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }

    fn vocabulary(&self) -> Option<usize> {
        Some(self.model.decoder.vocabulary())
    }
}
