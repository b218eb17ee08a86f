//! Lets a compiled language model answer a prompt on the interpreter.

mod model;
mod speech;

use std::fmt::{self, Debug, Display, Formatter};
use std::path::Path;
use std::time::{Duration, Instant};

use self::model::Model;
pub use self::speech::{Transcriber, TranscriptFormat};
use crate::Result;
use crate::base::error::{Within, ensure, invalid, over_limit};
use crate::base::sampling;
use crate::base::text::counted;
use crate::compile::folder::program_in;
use crate::front::companions::{self, ChatTemplate};
use crate::front::vocabulary::Vocabulary;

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
    vocabulary: Vocabulary,
    template: Option<ChatTemplate>,
    system: Option<String>,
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
    /// The tokens that the model was given, with those of the chat template.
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
        let files = companions::read(folder)?;
        let vocabulary = Vocabulary::in_folder(folder, &files).within(place)?;
        let template = ChatTemplate::find(&files).within(place)?;
        if model.end_tokens.is_empty() {
            let named = companions::special_tokens(&files).within(place)?;
            model.end_tokens.extend(named.get("eos_token").and_then(|text| vocabulary.id(text)));
        }
        let random = fastrand::Rng::new();
        Ok(Self {
            model,
            vocabulary,
            template,
            system: None,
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
        let prompt_tokens = self.encode(prompt)?;
        // A completion goes on from the prompt's text, so its first space counts.
        let before = if self.template.is_none() { &prompt_tokens[..] } else { &[] };
        let mut stream = self.vocabulary.stream(before);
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
            let (unseen, time) = match tokens.last() {
                None => (&prompt_tokens[..], &mut prompt_time),
                Some(last) => (std::slice::from_ref(last), &mut decode_time),
            };
            let start = Instant::now();
            let logits = self.model.advance(unseen, position)?;
            position += unseen.len();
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
        Ok(Generation { text, prompt_tokens, tokens, passes, prompt_time, decode_time, ending })
    }

    fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let tokens = if let Some(template) = &self.template {
            let system = self.system.as_deref().map(|text| ("system", text));
            let messages = system.into_iter().chain([("user", prompt)]);
            let messages = messages.map(|(role, text)| (role, self.vocabulary.escape(text)));
            self.vocabulary.encode(&template.render(messages, true)?, false)?
        } else {
            ensure!(
                self.system.is_none(),
                invalid!("the model has no chat template, so it takes no system message")
            );
            self.vocabulary.encode(prompt, true)?
        };
        ensure!(!tokens.is_empty(), invalid!("the prompt is empty"));
        ensure!(
            tokens.len() <= self.model.context,
            over_limit!(
                "the prompt has {} tokens, and the model's context holds {}; shorten it, or \
                 compile with a longer context",
                tokens.len(),
                self.model.context
            )
        );
        Ok(tokens)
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
