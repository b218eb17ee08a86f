//! Lets a compiled language model answer a prompt on the interpreter.

pub(super) mod model;
pub(super) mod prompt;
mod speech;

use std::fmt::{self, Debug, Display, Formatter};
use std::path::Path;
use std::time::{Duration, Instant};

use self::model::Model;
use self::prompt::{Message, Prompt, Prompter};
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
    temperature: Option<f64>,
    is_sampling: bool,
    /// The turns of [`Self::reply`] so far.
    turns: Vec<Message>,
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
    /// How many of the prompt's tokens were in the cache.
    reused: usize,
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
            temperature: None,
            is_sampling: false,
            turns: Vec::new(),
            random,
        })
    }

    /// A system message to go before each prompt. It needs a chat template.
    #[must_use]
    pub fn system(self, text: impl Into<String>) -> Self {
        Self { system: Some(text.into()), ..self }
    }

    /// Adds a JPEG, PNG or WebP image to go before each prompt, or the first turn. The model must have been compiled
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
        Self { temperature: Some(temperature), ..self }
    }

    /// Samples as the folder's `generation_config.json` says, by `temperature`, `top_k`, `top_p`,
    /// `min_p` and `repetition_penalty`. [`Self::temperature`] overrules the first.
    #[must_use]
    pub fn sample(self, sample: bool) -> Self {
        Self { is_sampling: sample, ..self }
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
        on_text: impl FnMut(&str) -> Result<()>,
    ) -> Result<Generation> {
        self.model.held = Prompt::default();
        self.answer(&self.opening(prompt), on_text)
    }

    /// Answers the next message of one conversation, and passes the model only what its cache lacks.
    /// It needs a chat template. A turn that fails is forgotten.
    pub fn reply(
        &mut self,
        message: &str,
        on_text: impl FnMut(&str) -> Result<()>,
    ) -> Result<Generation> {
        ensure!(
            !self.prompter.completes(),
            invalid!(
                "the model has no chat template, so it cannot take turns; use `aten-mlx generate`"
            )
        );
        let mut turns = match self.turns.is_empty() {
            true => self.opening(message),
            false => [&self.turns[..], &[Message::new("user", message)]].concat(),
        };
        let answer = self.answer(&turns, on_text)?;
        turns.push(Message::new("assistant", answer.text.trim_start_matches(' ')));
        self.turns = turns;
        Ok(answer)
    }

    fn opening(&self, prompt: &str) -> Vec<Message> {
        let system = self.system.iter().map(|text| Message::new("system", text));
        system
            .chain([Message { images: self.images.clone(), ..Message::new("user", prompt) }])
            .collect()
    }

    fn answer(
        &mut self,
        messages: &[Message],
        mut on_text: impl FnMut(&str) -> Result<()>,
    ) -> Result<Generation> {
        let own = self.is_sampling.then(|| self.prompter.sampling()).transpose()?;
        let temperature =
            self.temperature.unwrap_or(own.map_or(0.0, |it| it.temperature.unwrap_or(1.0)));
        ensure!(
            (0.0..f64::INFINITY).contains(&temperature),
            invalid!("the temperature must be finite and 0 or more, not {temperature}")
        );
        let prompt = self.prompter.prompt(messages)?;
        // A completion goes on from the prompt's text, so its first space counts.
        let before = if self.prompter.completes() { &prompt.tokens[..] } else { &[] };
        let mut stream = self.prompter.vocabulary.stream(before);
        let mut text = String::new();
        let mut show = |piece: String| {
            text += &piece;
            if piece.is_empty() { Ok(()) } else { on_text(&piece) }
        };
        let (mut tokens, mut position, mut passes, mut reused) = (Vec::new(), 0, 0, 0);
        let (mut prompt_time, mut decode_time) = (Duration::ZERO, Duration::ZERO);
        let ending = loop {
            if tokens.len() == self.max_tokens {
                break "stopped at the limit of tokens";
            }
            if position == self.model.context {
                break "stopped at the end of the context";
            }
            let start = Instant::now();
            let (mut logits, time) = match tokens.last() {
                None => {
                    let logits;
                    (logits, reused) = self.model.read(&prompt)?;
                    (logits, &mut prompt_time)
                }
                Some(&last) => (self.model.push(last)?, &mut decode_time),
            };
            own.iter().for_each(|it| it.narrow(&mut logits, &self.model.held.tokens, temperature));
            position = prompt.tokens.len() + tokens.len();
            passes += usize::from(self.model.made_a_pass());
            let token = sampling::choose(&logits, temperature, &mut self.random)?;
            *time += start.elapsed();
            tokens.push(token);
            if self.model.end_tokens.contains(&token) {
                break "finished";
            }
            show(stream.push(token)?)?;
        };
        show(stream.held()?)?;
        let prompt_tokens = prompt.tokens;
        Ok(Generation {
            text,
            prompt_tokens,
            tokens,
            passes,
            reused,
            prompt_time,
            decode_time,
            ending,
        })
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
        let (given, chosen) = (self.prompt_tokens.len() - self.reused, self.tokens.len());
        write!(f, "prompt: {}{}", counted(given, "token"), speed(given, self.prompt_time))?;
        match self.reused {
            0 => f.write_str("; ")?,
            reused => write!(f, ", after {reused} in the cache; ")?,
        }
        let speed = speed(chosen.saturating_sub(1), self.decode_time);
        write!(f, "answer: {}{speed}", counted(chosen, "token"))?;
        if (1..chosen).contains(&self.passes) {
            write!(f, ", {:.2} tokens for each pass", chosen as f64 / self.passes as f64)?;
        }
        write!(f, "; {}", self.ending)
    }
}
