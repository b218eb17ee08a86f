//! Parakeet: an encoder of sound of any length, under a CTC head or before a transducer.

mod conformer;
mod features;
mod transducer;

use self::conformer::Conformer;
use self::features::{FEWEST_FRAMES, Features};
use self::transducer::Transducer;
use super::{Constants, Method, Model, Request, Role};
use crate::base::error::{ensure, invalid};
use crate::base::size::{Shape, shape};
use crate::front::checkpoint::{Checkpoint, Config};
use crate::nn::settings::HARMLESS;
use crate::nn::*;
use crate::{DType, Ops, Result, Tensor};

struct Parakeet {
    features: Features,
    encoder: Conformer,
    /// Gives logits, or what the transducer takes.
    head: Linear,
    transducer: Option<Transducer>,
    vocabulary: usize,
    blank: usize,
    stored: DType,
}

pub(super) fn read(mut checkpoint: Checkpoint) -> Result<Box<dyn Model>> {
    let config = Config::new(checkpoint.config.clone());
    let weights = Weights::new(std::mem::take(&mut checkpoint.tensors), "");
    config.ignore(HARMLESS);
    config.ignore("ctc_loss_reduction ctc_zero_infinity is_encoder_decoder");
    let is_ctc = config.get::<String>("model_type")? == "parakeet_ctc";
    let (key, usual) = if is_ctc { ("pad_token_id", 1024) } else { ("blank_token_id", 8192) };
    let blank = config.or(key, usual)?;
    let vocabulary = config.opt_size("vocab_size")?.unwrap_or(usual + 1);
    ensure!(blank < vocabulary, invalid!("{key} is {blank}, but it has {vocabulary} tokens"));
    let encoder = Conformer::load(&config, &weights)?;
    let transducer =
        (!is_ctc).then(|| Transducer::load(&config, &weights, vocabulary)).transpose()?;
    let head = match &transducer {
        Some(it) => weights.linear("encoder_projector", [encoder.width, it.lstm.width], true)?,
        None => weights.pointwise("ctc_head", [encoder.width, vocabulary], true)?,
    };
    config.refuse_unread()?;
    let (features, stored) = (Features::read(&checkpoint, encoder.bins)?, weights.finish()?);
    Ok(Box::new(Parakeet { features, encoder, head, transducer, vocabulary, blank, stored }))
}

impl Model for Parakeet {
    fn methods(&self) -> Vec<Method> {
        let decoding = self.transducer.iter().flat_map(|_| ["decoder_step", "joint"]);
        let plain = ["encoder"].into_iter().chain(decoding).map(|name| (name, Role::Plain));
        let all = [("preprocessor", Role::Exact)].into_iter().chain(plain);
        all.map(|(name, role)| Method { name: name.into(), role }).collect()
    }

    fn build(&self, b: &Ops, method: &str, request: &Request) -> Result<()> {
        ensure!(
            !request.has_language_options && request.context.is_none(),
            invalid!(
                "a context, a chunk, guesses and the choice of logits are for language models, not speech"
            )
        );
        let call = &Call::new(request.built_type(b, self.stored)?);
        let (hop, frames) = (self.features.mel.hop, self.encoder.most_frames);
        let output = match (method, &self.transducer) {
            ("decoder_step", Some(transducer)) => return transducer.build_step(b, call),
            ("joint", Some(transducer)) => return transducer.build_joint(b, call),
            ("preprocessor", _) => {
                let shape = shape![b.length(frames * hop)];
                self.features.forward(b, counted(b, "samples", shape, 0, FEWEST_FRAMES * hop)?)?
            }
            _ => {
                let shape = shape![1, b.length(frames), self.encoder.bins];
                let x = b.to(counted(b, "input_features", shape, TIME, 1)?, call.dtype)?;
                let x = self.head.forward(b, self.encoder.layers.forward(b, x, call)?, call)?;
                b.to(x, DType::F32)?
            }
        };
        b.add_output(output)?;
        b.add_output(b.full(&shape![1], b.size(output, TIME)?, DType::I64)?)
    }

    fn constants(&self, _: &Request) -> Constants {
        let (Mel { rate, hop, .. }, encoder) = (self.features.mel, &self.encoder);
        let numbers = [
            ("blank_id", self.blank),
            ("vocab_size", self.vocabulary),
            ("sample_rate", rate),
            ("hop_length", hop),
            ("encoder_subsampling_factor", encoder.factor),
            ("max_samples", encoder.most_frames * hop),
        ];
        let numbers = numbers.into_iter().map(|(name, number)| (name, (number as i64).into()));
        let all = numbers.chain(self.transducer.iter().flat_map(Transducer::constants));
        all.map(|(name, value)| (name.into(), value)).collect()
    }
}

/// Adds an input, and one that says how much of an axis counts. Gives that part.
fn counted(b: &Ops, name: &str, shape: Shape, axis: usize, least: usize) -> Result<Tensor> {
    let size = shape[axis].clone();
    let x = b.add_input(name, DType::F32, shape)?;
    let length = b.add_input("length", DType::I64, shape![1])?;
    let length = b.item(length, least as i64, size.upper_bound())?;
    b.check(length.is_le(size), format!("length is more than there is of {name}"))?;
    b.narrow(x, axis, 0, length)
}
