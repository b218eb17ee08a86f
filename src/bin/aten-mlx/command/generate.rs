//! `aten-mlx generate`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use aten_mlx::{Generation, Generator, Result, Transcriber, TranscriptFormat};

use super::progress::Bar;

const EXAMPLES: &str = "\
Examples:
  aten-mlx compile HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2/ --quantize 4w
  aten-mlx generate smollm2 --prompt 'What is the capital of France?'
  aten-mlx compile HuggingFaceTB/SmolVLM-256M-Instruct -o smolvlm/ --vision --quantize 8w
  aten-mlx generate smolvlm --image receipt.jpg --prompt 'What is the total?'
  aten-mlx compile openai/whisper-tiny -o whisper/
  aten-mlx generate whisper --audio speech.wav
  aten-mlx generate whisper --audio talk.mp3 --format srt > talk.srt";

const FOR_ANSWERS: [&str; 5] = ["image", "system", "max_tokens", "temperature", "seed"];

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
    /// A JPEG, PNG or WebP image to go before the prompt; repeat it for more
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// A recording for Whisper or Parakeet to transcribe
    #[arg(long, value_name = "FILE", conflicts_with_all = FOR_ANSWERS)]
    audio: Option<PathBuf>,
    /// The recording's language, such as de or german [default: the checkpoint's, or detected]
    #[arg(long, value_name = "CODE", requires = "audio", conflicts_with_all = FOR_ANSWERS)]
    language: Option<String>,
    /// Translate the recording into English
    #[arg(long, requires = "audio", conflicts_with_all = FOR_ANSWERS)]
    translate: bool,
    /// How to write the transcript [default: text]
    #[arg(long, requires = "audio", conflicts_with_all = FOR_ANSWERS)]
    format: Option<Format>,
    /// A system message to go before the prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The most tokens in the answer [default: 256]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Sample at this temperature; at 0, take the likeliest token
    #[arg(long, value_name = "T", default_value_t = 0.0, allow_negative_numbers = true)]
    temperature: f64,
    /// Make sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Timestamps,
    Srt,
    Vtt,
}

pub fn run(args: Args) -> Result<()> {
    let (mut last_character, mut reader_left) = (None, false);
    let outcome = answer(&args, |text| {
        let shown = show(text);
        last_character = text.chars().next_back();
        reader_left = shown.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        Ok(shown?)
    });
    if reader_left {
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
    let generator = Generator::open(&args.folder)?.temperature(args.temperature);
    let generator = args.image.iter().try_fold(generator, Generator::image)?;
    let generator = args.system.iter().fold(generator, Generator::system);
    let generator = args.max_tokens.into_iter().fold(generator, Generator::max_tokens);
    let mut generator = args.seed.into_iter().fold(generator, Generator::seed);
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

/// A model's words must not reach a terminal as control codes.
fn show(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let is_code = |c: char| c.is_control() && c != '\n' && c != '\t';
    let text = if out.is_terminal() { &text.replace(is_code, "") } else { text };
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}
