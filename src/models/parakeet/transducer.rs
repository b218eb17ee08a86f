//! The decoder of a token-and-duration transducer, in the methods that ExecuTorch's runner calls.

use crate::base::error::{ensure, over_limit, unsupported};
use crate::base::size::shape;
use crate::front::checkpoint::Config;
use crate::nn::settings::MAX_LAYERS;
use crate::nn::*;
use crate::{Constant, DType, Ops, Result};

pub(super) struct Transducer {
    embedding: Embedding,
    pub lstm: Lstm,
    projection: Linear,
    activation: Activation,
    /// Gives a logit for each token, and then for each duration.
    head: Linear,
    durations: Vec<i64>,
    /// The most tokens at one position.
    symbols: usize,
}

impl Transducer {
    pub fn load(config: &Config, weights: &Weights, vocabulary: usize) -> Result<Self> {
        let width = config.opt_size("decoder_hidden_size")?.unwrap_or(640);
        let layers = config.opt_size("num_decoder_layers")?.unwrap_or(2);
        ensure!(layers <= MAX_LAYERS, over_limit!("it has over {MAX_LAYERS} layers"));
        let durations = config.or("durations", Vec::from_iter(0..5_i64))?;
        // transformers takes a duration's index for its value, and NeMo does not.
        ensure!(
            !durations.is_empty() && durations.iter().copied().eq(0..durations.len() as i64),
            unsupported!("the durations are {durations:?}; only 0, 1, 2 and so on are built")
        );
        Ok(Self {
            embedding: weights.embedding("decoder.embedding", [vocabulary, width])?,
            lstm: weights.lstm("decoder.lstm", layers, width)?,
            projection: weights.linear("decoder.decoder_projector", [width; 2], true)?,
            activation: Activation::named(&config.or("hidden_act", "relu".to_owned())?)?,
            head: weights.linear("joint.head", [width, vocabulary + durations.len()], true)?,
            symbols: config.opt_size("max_symbols_per_step")?.unwrap_or(10),
            durations,
        })
    }

    /// From a token and the LSTM's state, to what the joint takes and the next state.
    pub fn build_step(&self, b: &Ops, call: &Call) -> Result<()> {
        let token = b.add_input("token", DType::I64, shape![1, 1])?;
        let shape = shape![self.lstm.layers.len(), 1, self.lstm.width];
        let state = |name| b.to(b.add_input(name, DType::F32, shape.clone())?, call.dtype);
        let state = [state("hidden")?, state("cell")?];
        let x = self.embedding.forward(b, token, call)?;
        let [x, hidden, cell] = self.lstm.step(b, x, state, call)?;
        let outputs = [self.projection.forward(b, x, call)?, hidden, cell];
        outputs.into_iter().try_for_each(|x| b.add_output(b.to(x, DType::F32)?))
    }

    /// From a position of the encoder and the last step, to the likeliest token and duration.
    pub fn build_joint(&self, b: &Ops, call: &Call) -> Result<()> {
        let input = |name| b.add_input(name, DType::F32, shape![1, 1, self.lstm.width]);
        let sum = b.to(b.add(input("encoded")?, input("decoded")?)?, call.dtype)?;
        let logits = self.head.forward(b, self.activation.apply(b, sum)?, call)?;
        let parts = split(b, logits, [self.embedding.0.shape()[0], self.durations.len()])?;
        parts.into_iter().try_for_each(|part| b.add_output(b.argmax(part, 2, false)?))
    }

    pub fn constants(&self) -> [(&'static str, Constant); 4] {
        [
            ("num_rnn_layers", (self.lstm.layers.len() as i64).into()),
            ("pred_hidden", (self.lstm.width as i64).into()),
            ("durations", self.durations.clone().into()),
            ("max_symbols_per_step", (self.symbols as i64).into()),
        ]
    }
}
