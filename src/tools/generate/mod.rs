//! Lets a compiled language model answer a prompt on the interpreter.

pub(super) mod model;
pub(super) mod prompt;
mod speech;

use std::fmt::{self, Debug, Display, Formatter};
use std::path::Path;
use std::time::{Duration, Instant};

use self::model::Model;
use self::prompt::{Message, Prompter};
pub use self::speech::{Transcriber, TranscriptFormat};
use crate::base::error::{Within, ensure, invalid};
use crate::base::sampling;
use crate::base::text::counted;
use crate::compile::folder::program_in;
use crate::front::{companions, images};
use crate::{Array, Result};

/// Answers prompts with a folder that [`Compiled::save_folder`](crate::Compiled::save_folder)
/// wrote, on the [`Interpreter`](crate::Interpreter). It needs the `generate` feature.
///
/// ```no_run
/// let mut generator = aten_mlx::Generator::open("smollm2")?.max_tokens(32);
/// let answer = generator.generate("What is the capital of France?", |_piece| Ok(()))?;
/// println!("{}", answer.text);
/// # Ok::<(), aten_mlx::Error>(())
/// ```
pub struct Generator {
    model: Model,
    prompter: Prompter,
    system: Option<String>,
    images: Vec<Array>,
    max_tokens: usize,
    temperature: f64,
    random: fastrand::Rng,
}

/// An answer. It displays as one line for people, with the speeds and why it ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generation {
    /// The answer, without special tokens.
    pub text: String,
    /// The tokens that the model was given, with those of the chat template. Each place of an image
    /// holds its placeholder's first token.
    pub prompt_tokens: Vec<u32>,
    /// The tokens that it chose, with the end token if it came to one.
    pub tokens: Vec<u32>,
    /// How many of those took a pass over the weights. With lookahead, a right guess takes none.
    pub passes: usize,
    prompt_time: Duration,
    /// Of the calls after the prompt's, which gave the first token.
    decode_time: Duration,
    ending: &'static str,
}

impl Generator {
    /// Opens `model.pte` and `tokenizer.json` in `folder`, and its chat template if it has one.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let (program, place) = (program_in(folder)?, || folder.display());
        let mut model = Model::open(&program)?;
        let prompter = Prompter::new(folder, companions::read(folder)?, &model).within(place)?;
        if model.end_tokens.is_empty() {
            model.end_tokens.extend(prompter.end_token());
        }
        let random = fastrand::Rng::new();
        Ok(Self {
            model,
            prompter,
            system: None,
            images: Vec::new(),
            max_tokens: 256,
            temperature: 0.0,
            random,
        })
    }

    /// A system message to go before each prompt. It needs a chat template.
    #[must_use]
    pub fn system(self, text: impl Into<String>) -> Self {
        Self { system: Some(text.into()), ..self }
    }

    /// Adds a JPEG, PNG or WebP image to go before each prompt. The model must have been compiled
    /// with [`Compiler::vision`](crate::Compiler::vision).
    pub fn image(mut self, path: impl AsRef<Path>) -> Result<Self> {
        let pixels = self.prompter.pixels(|_| images::read(path.as_ref()));
        self.images.push(pixels.within(|| path.as_ref().display())?);
        Ok(self)
    }

    /// The most tokens in an answer; 256 by default.
    #[must_use]
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// Samples at this temperature. At 0, the default, the likeliest token is taken.
    #[must_use]
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Makes sampling repeatable.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), ..self }
    }

    /// Answers `prompt` in a new conversation, or continues it if there is no chat template.
    ///
    /// `on_text` gets the answer piece by piece, in whole characters; its error ends the call.
    pub fn generate(
        &mut self,
        prompt: &str,
        mut on_text: impl FnMut(&str) -> Result<()>,
    ) -> Result<Generation> {
        ensure!(
            (0.0..f64::INFINITY).contains(&self.temperature),
            invalid!("the temperature must be finite and 0 or more, not {}", self.temperature)
        );
        let system = self.system.iter().map(|text| Message::new("system", text));
        let question = Message { images: self.images.clone(), ..Message::new("user", prompt) };
        let prompt = self.prompter.prompt(&Vec::from_iter(system.chain([question])))?;
        // A completion goes on from the prompt's text, so its first space counts.
        let before = if self.prompter.completes() { &prompt.tokens[..] } else { &[] };
        let mut stream = self.prompter.vocabulary.stream(before);
        let mut text = String::new();
        let mut show = |piece: String| {
            text += &piece;
            if piece.is_empty() { Ok(()) } else { on_text(&piece) }
        };
        let (mut tokens, mut position, mut passes) = (Vec::new(), 0, 0);
        let (mut prompt_time, mut decode_time) = (Duration::ZERO, Duration::ZERO);
        let ending = loop {
            if tokens.len() == self.max_tokens {
                break "stopped at the limit of tokens";
            }
            if position == self.model.context {
                break "stopped at the end of the context";
            }
            let start = Instant::now();
            let (logits, time) = match tokens.last() {
                None => (self.model.read(&prompt)?, &mut prompt_time),
                Some(&last) => (self.model.advance(&[last], position)?, &mut decode_time),
            };
            position = prompt.tokens.len() + tokens.len();
            passes += usize::from(self.model.made_a_pass());
            let token = sampling::choose(&logits, self.temperature, &mut self.random)?;
            *time += start.elapsed();
            tokens.push(token);
            if self.model.end_tokens.contains(&token) {
                break "finished";
            }
            show(stream.push(token)?)?;
        };
        show(stream.held()?)?;
        let prompt_tokens = prompt.tokens;
        Ok(Generation { text, prompt_tokens, tokens, passes, prompt_time, decode_time, ending })
    }
}

impl Debug for Generator {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator").finish_non_exhaustive()
    }
}

impl Display for Generation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let speed = |count: usize, time: Duration| match time.is_zero() {
            true => String::new(),
            false => format!(" at {:.2} tokens/s", count as f64 / time.as_secs_f64()),
        };
        let (given, chosen) = (self.prompt_tokens.len(), self.tokens.len());
        write!(f, "prompt: {}{}; ", counted(given, "token"), speed(given, self.prompt_time))?;
        let speed = speed(chosen.saturating_sub(1), self.decode_time);
        write!(f, "answer: {}{speed}", counted(chosen, "token"))?;
        if (1..chosen).contains(&self.passes) {
            write!(f, ", {:.2} tokens for each pass", chosen as f64 / self.passes as f64)?;
        }
        write!(f, "; {}", self.ending)
    }
}
