//! The methods that ExecuTorch's speech runner calls, and those that React Native does.

mod rules;

use serde_json::json;

pub(in crate::models) use self::rules::Rules;
use crate::base::error::{ensure, invalid};
use crate::base::size::shape;
use crate::models::{
    Constants, Extract, FORWARD, Method, Model, Request, Role, SCHEMA, TEACHER_FORCED,
};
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
    /// The logits after the tokens that the call reads. The first token is at `start`.
    fn decode(&self, b: &Ops, tokens: Tensor, start: &Size, call: &Call) -> Result<Tensor>;
}

pub(in crate::models) struct Transcribe {
    pub listener: Box<dyn Listener>,
    pub stored: DType,
    pub rules: Rules,
}

/// ExecuTorch's example starts every model from this token.
const RUNNERS_START: i64 = 50258;

const PREPROCESSOR: Extract =
    Extract { file: "preprocessor.pte", methods: &[("preprocessor", FORWARD)] };
/// React Native refuses a file in which any method takes or gives a half type.
const REACT_NATIVE: Extract = Extract {
    file: "react_native.pte",
    methods: &[("encode", "encode"), ("decode", "decode"), (SCHEMA, SCHEMA)],
};

impl Model for Transcribe {
    fn methods(&self) -> Vec<Method> {
        let roles = [
            ("preprocessor", Role::Exact),
            ("encoder", Role::Plain),
            ("text_decoder", Role::Plain),
            ("sampler", Role::Exact),
            ("encode", Role::Repeat),
            ("decode", Role::Repeat),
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
        let ([most_samples, context], [features, heard]) = (model.limits(), model.shapes());
        let input = |name, dtype, [rows, columns]: [usize; 2]| {
            b.add_input(name, dtype, shape![1, rows, columns])
        };
        let hear = || {
            model.features(b, b.add_input("samples", DType::F32, shape![b.length(most_samples)])?)
        };
        b.add_output(match method {
            "preprocessor" => hear()?,
            "encoder" => model.encode(b, input("input_features", DType::F32, features)?, &call)?,
            "text_decoder" => {
                let length = b.length(context);
                let tokens = b.add_input("decoder_input_ids", DType::I64, shape![1, &length])?;
                let source = input("encoder_hidden_states", call.dtype, heard)?;
                let positions = b.add_input("cache_position", DType::I64, shape![length])?;
                self.logits(
                    b,
                    [self.with_own_start(b, tokens, positions)?, positions],
                    source,
                    call,
                )?
            }
            TEACHER_FORCED => {
                let tokens = b.add_input("tokens", DType::I64, shape![1, b.length(context)])?;
                let source = Some(input("encoder_hidden_states", call.dtype, heard)?);
                let call = Call { source, is_causal: true, ..call };
                b.to(model.decode(b, tokens, &Size::ZERO, &call)?, DType::F32)?
            }
            "sampler" => {
                self.rules.choose(b, input("logits", DType::F32, [1, self.rules.vocabulary])?)?
            }
            "encode" => b.to(model.encode(b, hear()?, &call)?, DType::F32)?,
            _ => {
                let token = b.add_input("decoder_input_ids", DType::I64, shape![1, 1])?;
                let position = b.add_input("cache_position", DType::I64, shape![1])?;
                let source =
                    b.to(input("encoder_hidden_states", DType::F32, heard)?, call.dtype)?;
                self.rules.suppress(b, self.logits(b, [token, position], source, call)?, token)?
            }
        })
    }

    fn vocabulary(&self) -> Option<usize> {
        Some(self.rules.vocabulary)
    }

    fn constants(&self, _: &Request) -> Constants {
        let (rules, context) = (&self.rules, self.listener.limits()[1] as i64);
        let constants = [
            ("decoder_start_token_id", rules.start.into()),
            ("get_eos_ids", rules.ends.clone().into()),
            ("get_max_seq_len", context.into()),
            ("get_max_context_len", context.into()),
            ("get_vocab_size", (rules.vocabulary as i64).into()),
            ("get_suppress_tokens", rules.suppressed.clone().into()),
            ("get_begin_suppress_tokens", rules.suppressed_first.clone().into()),
            (SCHEMA, self.schema().into()),
        ];
        constants.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    fn extracts(&self, request: &Request) -> &'static [Extract] {
        match request.dtype.unwrap_or(self.stored).is_half() {
            true => &[PREPROCESSOR, REACT_NATIVE],
            false => &[PREPROCESSOR],
        }
    }
}

impl Transcribe {
    /// Those after the last token, in float32.
    fn logits(&self, b: &Ops, inputs: [Tensor; 2], source: Tensor, call: Call) -> Result<Tensor> {
        let step = |tokens, state: &State, rows: &Size| {
            let call = Call { state: Some(state), source: Some(source), rows: Some(rows), ..call };
            self.listener.decode(b, tokens, &state.start, &call)
        };
        let conversation = Conversation::new(b, inputs, self.listener.limits()[1], 0, &step)?;
        b.to(conversation.at_once(inputs[0])?, DType::F32)
    }

    /// A model for English alone starts one token lower, and has a language's token in that place.
    fn with_own_start(&self, b: &Ops, tokens: Tensor, positions: Tensor) -> Result<Tensor> {
        if self.rules.start != RUNNERS_START - 1 {
            return Ok(tokens);
        }
        let is_start = b.bitwise_and(b.equal(tokens, RUNNERS_START)?, b.equal(positions, 0)?)?;
        b.choose(is_start, self.rules.start, tokens)
    }

    /// React Native takes every size for fixed, unless this says otherwise.
    fn schema(&self) -> String {
        let tensor = |shape| json!({"kind": "Tensor", "dtype": "float32", "shape": shape});
        let ([samples, _], [_, [rows, columns]]) = (self.listener.limits(), self.listener.shapes());
        let length = json!([{"kind": "range", "range": {"min": 1, "max": samples, "step": 1}}]);
        let heard = [1, rows, columns].map(|size| json!({"kind": "constant", "value": size}));
        let (inputs, outputs) = ([tensor(length)], [tensor(json!(heard))]);
        json!({"encode": {"inputs": inputs, "outputs": outputs, "runtimeConstraints": []}})
            .to_string()
    }
}
