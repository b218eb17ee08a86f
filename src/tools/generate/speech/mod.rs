//! Lets a compiled speech model write down a recording.

mod decoder;
mod formats;
mod parakeet;
mod windows;

use std::fmt::{self, Debug, Formatter};
use std::path::Path;

use self::decoder::Decoder;
use self::formats::Transcript;
pub use self::formats::TranscriptFormat;
use self::parakeet::Parakeet;
use self::windows::{Heard, Windows};
use super::model::open;
use crate::Result;
use crate::compile::folder::PROGRAM;

/// Transcribes with a speech model's folder that [`Compiled::save_folder`](crate::Compiled::save_folder)
/// wrote, on the [`Interpreter`](crate::Interpreter). It needs the `generate` feature.
///
/// ```no_run
/// let text = aten_mlx::Transcriber::open("folder")?.transcribe("speech.wav", None, |_piece| Ok(()))?;
/// # Ok::<(), aten_mlx::Error>(())
/// ```
pub struct Transcriber {
    model: Model,
    format: TranscriptFormat,
    translate: bool,
    prompt: String,
    progress: Box<dyn Fn(f64, Option<f64>) + Send + Sync>,
}

#[allow(clippy::large_enum_variant)]
enum Model {
    Attending(Decoder),
    Parakeet(Parakeet),
}

/// Takes the windows of one recording, in order.
type Hear<'a> = Box<dyn FnMut(&[f32]) -> Result<Heard> + 'a>;

/// What the user asks of a model for one recording.
#[derive(Clone, Copy, Default)]
struct Request<'a> {
    language: Option<&'a str>,
    translate: bool,
    prompt: &'a str,
    /// Whether times are needed, to show them or to go on to the next window.
    is_timed: bool,
}

impl Transcriber {
    /// Opens `model.pte`, `tokenizer.json` and `generation_config.json` in `folder`.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let program = open(&folder.join(PROGRAM))?;
        let has_blank = program.method_names().any(|name| name == "blank_id");
        Ok(Self {
            model: match has_blank {
                true => Model::Parakeet(Parakeet::new(program, folder)?),
                false => Model::Attending(Decoder::new(program, folder)?),
            },
            format: TranscriptFormat::Text,
            translate: false,
            prompt: String::new(),
            progress: Box::new(|_, _| {}),
        })
    }

    /// How the transcript is written; plain text by default.
    #[must_use]
    pub fn format(self, format: TranscriptFormat) -> Self {
        Self { format, ..self }
    }

    /// Translates into English. Otherwise the model does the task that its checkpoint saved.
    #[must_use]
    pub fn translate(self, translate: bool) -> Self {
        Self { translate, ..self }
    }

    /// Text that shows the model how names and terms are spelt. It is not part of the transcript.
    #[must_use]
    pub fn prompt(self, text: impl Into<String>) -> Self {
        Self { prompt: text.into(), ..self }
    }

    /// Tells `callback` the seconds done, and those of the recording if its file gives them.
    #[must_use]
    pub fn progress(self, callback: impl Fn(f64, Option<f64>) + Send + Sync + 'static) -> Self {
        Self { progress: Box::new(callback), ..self }
    }

    /// The transcript of an audio file, in a `language` such as `de` or `german`. Without one, it
    /// is in the language that the checkpoint saved, or else the one that the model hears first.
    ///
    /// `on_text` gets it piece by piece; its error ends the call.
    pub fn transcribe(
        &mut self,
        wav: impl AsRef<Path>,
        language: Option<&str>,
        mut on_text: impl FnMut(&str) -> Result<()>,
    ) -> Result<String> {
        let windows = Windows::open(wav.as_ref(), self.model.window())?;
        let is_timed = windows.are_several() || self.format != TranscriptFormat::Text;
        let request =
            Request { language, translate: self.translate, prompt: &self.prompt, is_timed };
        let hear = self.model.begin(request)?;
        let (mut transcript, mut text) = (Transcript::new(self.format), String::new());
        let mut show = |piece: String| {
            text += &piece;
            if piece.is_empty() { Ok(()) } else { on_text(&piece) }
        };
        show(transcript.header().into())?;
        windows.listen(hear, |segment| show(transcript.entry(&segment)), &self.progress)?;
        Ok(text)
    }
}

impl Model {
    /// The most samples that it hears at a time.
    fn window(&self) -> usize {
        match self {
            Self::Attending(model) => model.window(),
            Self::Parakeet(model) => model.window,
        }
    }

    fn begin(&mut self, request: Request) -> Result<Hear<'_>> {
        match self {
            Self::Attending(model) => {
                let mut session = model.begin(request)?;
                Ok(Box::new(move |samples| session.hear(samples)))
            }
            Self::Parakeet(model) => model.begin(request),
        }
    }
}

impl Debug for Transcriber {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transcriber").finish_non_exhaustive()
    }
}
