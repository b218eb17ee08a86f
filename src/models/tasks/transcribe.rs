//! The methods that ExecuTorch's speech runner calls.

use crate::base::error::{ensure, invalid};
use crate::base::size::shape;
use crate::models::{Constants, Method, Model, Request, Role};
use crate::nn::{Call, Conversation, State};
use crate::{DType, Ops, Result, Size, Tensor};

/// A model that encodes a stretch of sound, and then decodes tokens from that.
pub(in crate::models) trait Listener {
    /// The most samples, and the most tokens.
    fn limits(&self) -> [usize; 2];
    /// Of the features, and of the encoder's output, without their batch.
    fn shapes(&self) -> [[usize; 2]; 2];
    fn features(&self, b: &Ops, samples: Tensor) -> Result<Tensor>;
    fn encode(&self, b: &Ops, features: Tensor, call: &Call) -> Result<Tensor>;
    /// The logits after the last token.
    fn decode(&self, b: &Ops, tokens: Tensor, state: &State, call: &Call) -> Result<Tensor>;
}

pub(in crate::models) struct Transcribe {
    pub listener: Box<dyn Listener>,
    pub stored: DType,
    pub vocabulary: usize,
    pub start_token: i64,
    pub end_tokens: Vec<i64>,
}

impl Model for Transcribe {
    fn methods(&self) -> Vec<Method> {
        let roles = [
            ("preprocessor", Role::Exact),
            ("encoder", Role::Plain),
            ("text_decoder", Role::Plain),
        ];
        roles.map(|(name, role)| Method { name: name.into(), role }).into()
    }

    fn build(&self, b: &Ops, method: &str, request: &Request) -> Result<()> {
        ensure!(
            !request.has_language_options && request.context.is_none(),
            invalid!(
                "a context, a chunk, guesses and the choice of logits are for language models, not speech"
            )
        );
        let (model, call) = (&self.listener, Call::new(request.built_type(b, self.stored)?));
        let ([samples, context], [features, heard]) = (model.limits(), model.shapes());
        let input = |name, dtype, [rows, columns]: [usize; 2]| {
            b.add_input(name, dtype, shape![1, rows, columns])
        };
        b.add_output(match method {
            "preprocessor" => {
                model.features(b, b.add_input("samples", DType::F32, shape![b.length(samples)])?)?
            }
            "encoder" => model.encode(b, input("input_features", DType::F32, features)?, &call)?,
            _ => {
                let length = b.length(context);
                let tokens = b.add_input("decoder_input_ids", DType::I64, shape![1, &length])?;
                let source = Some(input("encoder_hidden_states", call.dtype, heard)?);
                let positions = b.add_input("cache_position", DType::I64, shape![length])?;
                let step = |tokens, state: &State, rows: &Size| {
                    let call = Call { state: Some(state), source, rows: Some(rows), ..call };
                    model.decode(b, tokens, state, &call)
                };
                let logits = Conversation::new(b, [tokens, positions], context, 0, &step)?
                    .at_once(tokens)?;
                b.to(logits, DType::F32)?
            }
        })
    }

    fn vocabulary(&self) -> Option<usize> {
        Some(self.vocabulary)
    }

    fn constants(&self, _: &Request) -> Constants {
        let context = self.listener.limits()[1] as i64;
        let constants = [
            ("decoder_start_token_id", self.start_token.into()),
            ("get_eos_ids", self.end_tokens.clone().into()),
            ("get_max_seq_len", context.into()),
            ("get_max_context_len", context.into()),
            ("get_vocab_size", (self.vocabulary as i64).into()),
        ];
        constants.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}
