//! Lets a compiled speech model write down a recording, as transformers' greedy search does.

use std::collections::BTreeMap;
use std::fmt::{self, Debug, Formatter};
use std::path::Path;

use serde::Deserialize;

use super::model::{numbers, open};
use crate::base::error::{Within, ensure, invalid};
use crate::base::sampling::choose;
use crate::calibrate::texts::call;
use crate::compile::folder::PROGRAM;
use crate::front::audio::{RATE, Recording};
use crate::front::companions;
use crate::front::vocabulary::Vocabulary;
use crate::{Array, Interpreter, Result};

/// The encoder hears this much at a time.
const SECONDS: usize = 30;

/// Transcribes with a speech model's folder that [`Compiled::save_folder`](crate::Compiled::save_folder)
/// wrote, on the [`Interpreter`]. It needs the `generate` feature.
///
/// ```no_run
/// let text = aten_mlx::Transcriber::open("folder")?.transcribe("speech.wav", None, |_piece| Ok(()))?;
/// # Ok::<(), aten_mlx::Error>(())
/// ```
pub struct Transcriber {
    program: Interpreter,
    vocabulary: Vocabulary,
    settings: Settings,
    start: u32,
    ends: Vec<u32>,
    context: usize,
}

/// From `generation_config.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    lang_to_id: BTreeMap<String, u32>,
    task_to_id: BTreeMap<String, u32>,
    no_timestamps_token_id: Option<u32>,
    suppress_tokens: Option<Vec<usize>>,
    begin_suppress_tokens: Option<Vec<usize>>,
}

impl Transcriber {
    /// Opens `model.pte`, `tokenizer.json` and `generation_config.json` in `folder`.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let mut program = open(&folder.join(PROGRAM))?;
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
        let settings =
            companions::find(&files, "generation_config.json").map(serde_json::from_slice);
        let settings = settings
            .transpose()
            .map_err(|error| invalid!("generation_config.json is malformed").because(error));
        let vocabulary = Vocabulary::in_folder(folder, &files).within(|| folder.display())?;
        Ok(Self {
            program,
            vocabulary,
            settings: settings?.unwrap_or_default(),
            start,
            ends,
            context: context as usize,
        })
    }

    /// The text of a WAV file, in a `language` such as `en`, or else the one that it hears first.
    ///
    /// `on_text` gets it piece by piece; its error ends the call.
    pub fn transcribe(
        &mut self,
        wav: impl AsRef<Path>,
        language: Option<&str>,
        mut on_text: impl FnMut(&str) -> Result<()>,
    ) -> Result<String> {
        let known = |code| self.settings.lang_to_id.get(&format!("<|{code}|>")).copied();
        let named = language
            .map(|code| known(code).ok_or_else(|| invalid!("the model has no language {code:?}")));
        let (mut language, mut text) = (named.transpose()?, String::new());
        let mut show = |piece: String| {
            text += &piece;
            if piece.is_empty() { Ok(()) } else { on_text(&piece) }
        };
        let (mut recording, mut samples) = (Recording::open(wav.as_ref())?, Vec::new());
        loop {
            recording.fill(&mut samples, SECONDS * RATE as usize)?;
            let part = Vec::from_iter(samples.drain(..samples.len().min(SECONDS * RATE as usize)));
            if part.is_empty() {
                break;
            }
            let features =
                self.program.run("preprocessor", &[Array::from_slice(&[part.len()], &part)?])?;
            let heard = self.program.run("encoder", &features)?;
            ensure!(heard.len() == 1, invalid!("the encoder gives {} outputs", heard.len()));
            let mut decode = |tokens: &[u32], position| {
                let mut inputs = call(tokens, position)?;
                inputs.insert(1, heard[0].clone());
                let outputs = self.program.run("text_decoder", &inputs)?;
                outputs.first().ok_or_else(|| invalid!("the decoder gives no logits"))?.to_f64()
            };
            let Settings { lang_to_id, task_to_id, no_timestamps_token_id, .. } = &self.settings;
            let mut logits = decode(&[self.start], 0)?;
            let likelihood = |id: &u32| logits.get(*id as usize).copied().unwrap_or(f64::MIN);
            language = language.or(lang_to_id
                .values()
                .copied()
                .max_by(|a, b| likelihood(a).total_cmp(&likelihood(b))));
            let prompt = [language, task_to_id.get("transcribe").copied(), *no_timestamps_token_id];
            let mut unseen = Vec::from_iter(prompt.into_iter().flatten());
            let (mut position, mut stream) = (1, self.vocabulary.stream(&[]));
            let mut barred = self.settings.begin_suppress_tokens.as_ref();
            while position + unseen.len() < self.context {
                if !unseen.is_empty() {
                    logits = decode(&unseen, position)?;
                    position += unseen.len();
                }
                for &id in barred.take().into_iter().chain(&self.settings.suppress_tokens).flatten()
                {
                    logits.get_mut(id).into_iter().for_each(|logit| *logit = f64::NEG_INFINITY);
                }
                let token = choose(&logits, 0.0, &mut fastrand::Rng::with_seed(0))?;
                if self.ends.contains(&token) {
                    break;
                }
                show(stream.push(token)?)?;
                unseen = vec![token];
            }
            show(stream.held()?)?;
        }
        Ok(text)
    }
}

impl Debug for Transcriber {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transcriber").finish_non_exhaustive()
    }
}
