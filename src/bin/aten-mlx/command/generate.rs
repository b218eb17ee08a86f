//! `aten-mlx generate`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use aten_mlx::{Generation, Result, Transcriber, TranscriptFormat};

use super::answering::{Options, Screen};
use super::progress::Bar;

const EXAMPLES: &str = "\
Examples:
  aten-mlx compile HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2/ --quantize 8w
  aten-mlx generate smollm2 --prompt 'What is the capital of France?'
  aten-mlx compile HuggingFaceTB/SmolVLM-256M-Instruct -o smolvlm/ --vision --quantize 8w
  aten-mlx generate smolvlm --image receipt.jpg --prompt 'What is the total?'
  aten-mlx compile openai/whisper-tiny -o whisper/
  aten-mlx generate whisper --audio speech.wav
  aten-mlx generate whisper --audio talk.mp3 --format srt > talk.srt";

/// Let a compiled language model answer a prompt, or a speech model transcribe, on the reference interpreter
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder that compile wrote: model.pte, tokenizer.json and the chat template
    folder: PathBuf,
    /// The user's message, or the text to continue if there is no chat template. With --audio, names
    /// and terms as they should be spelt
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        required_unless_present = "audio"
    )]
    prompt: Option<String>,
    /// A recording for Whisper or Parakeet to transcribe
    #[arg(long, value_name = "FILE", conflicts_with = "answering")]
    audio: Option<PathBuf>,
    /// The recording's language, such as de or german [default: the checkpoint's, or detected]
    #[arg(long, value_name = "CODE", requires = "audio", conflicts_with = "answering")]
    language: Option<String>,
    /// Translate the recording into English
    #[arg(long, requires = "audio", conflicts_with = "answering")]
    translate: bool,
    /// How to write the transcript [default: text]
    #[arg(long, requires = "audio", conflicts_with = "answering")]
    format: Option<Format>,
    #[command(flatten)]
    answering: Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Timestamps,
    Srt,
    Vtt,
}

pub fn run(args: Args) -> Result<()> {
    let mut screen = Screen::default();
    let outcome = answer(&args, |text| screen.show(text));
    let last_character = screen.last_character;
    if screen.has_lost_its_reader {
        return Ok(());
    }
    let has_own_lines = !matches!(args.format, None | Some(Format::Text))
        || (args.audio.is_some() && last_character == Some('\n'));
    if !has_own_lines && (last_character.is_some() || outcome.is_ok()) {
        super::print("\n")?;
    }
    outcome.map(|summary| summary.into_iter().for_each(super::eprint))
}

fn answer(args: &Args, on_text: impl FnMut(&str) -> Result<()>) -> Result<Option<Generation>> {
    if let Some(audio) = &args.audio {
        return transcribe(args, audio, on_text).map(|()| None);
    }
    let mut generator = args.answering.open(&args.folder)?;
    generator.generate(args.prompt.as_deref().unwrap_or_default(), on_text).map(Some)
}

fn transcribe(
    args: &Args,
    audio: &Path,
    mut on_text: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let format = match args.format {
        None | Some(Format::Text) => TranscriptFormat::Text,
        Some(Format::Timestamps) => TranscriptFormat::Timestamps,
        Some(Format::Srt) => TranscriptFormat::Srt,
        Some(Format::Vtt) => TranscriptFormat::Vtt,
    };
    let bar = Bar::new();
    let mut transcriber = Transcriber::open(&args.folder)?
        .format(format)
        .translate(args.translate)
        .prompt(args.prompt.as_deref().unwrap_or_default())
        .progress(bar.transcription_callback());
    // The bar would wipe out an unfinished line.
    let needs_lines =
        format == TranscriptFormat::Text && !bar.is_hidden() && io::stdout().is_terminal();
    transcriber.transcribe(audio, args.language.as_deref(), |text| {
        bar.suspend(|| {
            on_text(&if needs_lines { format!("{}\n", text.trim()) } else { text.into() })
        })
    })?;
    Ok(())
}
