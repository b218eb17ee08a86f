//! A model that encodes a window, and then decodes text and timestamps token by token.

mod opening;
mod search;
mod settings;
mod timestamps;

use std::path::Path;

use self::opening::Opening;
use self::search::Search;
use self::settings::Settings;
use super::Request;
use super::windows::{Heard, Segment};
use crate::base::error::{Within, ensure, invalid, over_limit};
use crate::calibrate::texts::call;
use crate::front::companions;
use crate::front::vocabulary::Vocabulary;
use crate::tools::generate::model::numbers;
use crate::{Array, Interpreter, Result};

pub(super) struct Decoder {
    program: Interpreter,
    vocabulary: Vocabulary,
    settings: Settings,
    start: u32,
    ends: Vec<u32>,
    context: usize,
}

/// The decoding of one recording.
pub(super) struct Session<'a> {
    program: &'a mut Interpreter,
    vocabulary: &'a Vocabulary,
    search: Search<'a>,
    opening: Opening,
    /// Transformers takes a short recording's greedy text as it comes.
    is_checked: bool,
    last_phrase: Vec<u32>,
}

impl Decoder {
    pub fn new(mut program: Interpreter, folder: &Path) -> Result<Self> {
        let mut constant = |name| numbers(&mut program, name);
        let (&[start], &[context]) =
            (&*constant("decoder_start_token_id")?, &*constant("get_max_context_len")?)
        else {
            return Err(invalid!(
                "{} holds no speech model; a language model needs Generator::open",
                folder.display()
            ));
        };
        let (ends, files) = (constant("get_eos_ids")?, companions::read(folder)?);
        let vocabulary = Vocabulary::in_folder(folder, &files).within(|| folder.display())?;
        let settings = Settings::read(&files).within(|| folder.display())?;
        Ok(Self { program, vocabulary, settings, start, ends, context: context as usize })
    }

    /// The samples that the encoder hears at a time.
    pub fn window(&self) -> usize {
        self.settings.steps * timestamps::STEP
    }

    pub fn begin(&mut self, request: Request) -> Result<Session<'_>> {
        let (settings, id) = (&self.settings, |token: &str| self.vocabulary.id(token));
        let is_timed = request.is_timed || settings.return_timestamps == Some(true);
        let mut opening = Opening::new(self.start, settings, Request { is_timed, ..request }, id)?;
        opening.prompt = self.prompt(request.prompt.trim())?;
        let search = Search {
            settings,
            ends: &self.ends,
            context: self.context,
            first_timestamp: settings.no_timestamps(id).map_or(u32::MAX, |id| id.saturating_add(1)),
            is_timed,
            random: fastrand::Rng::with_seed(0),
        };
        Ok(Session {
            program: &mut self.program,
            vocabulary: &self.vocabulary,
            search,
            opening,
            is_checked: request.is_timed,
            last_phrase: Vec::new(),
        })
    }

    /// The model takes a prompt for what was said before the window.
    fn prompt(&self, text: &str) -> Result<Vec<u32>> {
        if text.is_empty() {
            return Ok(Vec::new());
        }
        let mark = self.settings.prev_sot_token_id.or(self.vocabulary.id("<|startofprev|>"));
        let mut tokens = vec![mark.ok_or_else(|| invalid!("the model takes no prompt"))?];
        // In pieces, so that the spelling of a timestamp or another mark stays text.
        for piece in format!(" {text}").split_inclusive("<|") {
            tokens.extend(self.vocabulary.encode(piece, false)?);
        }
        let (count, most) = (tokens.len() - 1, (self.context / 2).saturating_sub(1));
        ensure!(
            count <= most,
            over_limit!("the prompt has {count} tokens, and the model takes {most}; shorten it")
        );
        Ok(tokens)
    }
}

impl Session<'_> {
    pub fn hear(&mut self, samples: &[f32]) -> Result<Heard> {
        let (program, vocabulary) = (&mut *self.program, self.vocabulary);
        let features =
            program.run("preprocessor", &[Array::from_slice(&[samples.len()], samples)?])?;
        let encoded = program.run("encoder", &features)?;
        ensure!(encoded.len() == 1, invalid!("the encoder gives {} outputs", encoded.len()));
        let mut decode = |tokens: &[u32], position| {
            let mut inputs = call(tokens, position)?;
            inputs.insert(1, encoded[0].clone());
            let outputs = program.run("text_decoder", &inputs)?;
            outputs.first().ok_or_else(|| invalid!("the decoder gives no logits"))?.to_f64()
        };
        self.opening.detect_language(&mut decode)?;
        let attempt = if self.is_checked {
            let text = |tokens: &[u32]| text_after(vocabulary, &[], tokens);
            self.search.checked(&self.opening, &mut decode, text)?
        } else {
            Some(self.search.attempt(&self.opening, &mut decode, 0.0)?)
        };
        let Some(attempt) = attempt else {
            return Ok(Heard { segments: Vec::new(), done: samples.len() });
        };
        let first = self.search.first_timestamp;
        let (phrases, done) =
            timestamps::split(&attempt.tokens, attempt.has_ended, first, samples.len());
        let mut segments = Vec::new();
        for (span, tokens) in phrases {
            segments
                .push(Segment { span, text: text_after(vocabulary, &self.last_phrase, tokens)? });
            self.last_phrase = tokens.into();
        }
        Ok(Heard { segments, done })
    }
}

fn text_after(vocabulary: &Vocabulary, before: &[u32], tokens: &[u32]) -> Result<String> {
    let mut stream = vocabulary.stream(before);
    let text: String = tokens.iter().map(|&token| stream.push(token)).collect::<Result<_>>()?;
    Ok(text + &stream.held()?)
}
