//! `aten-mlx generate`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use aten_mlx::{Generation, Generator, Result, Transcriber};

const EXAMPLES: &str = "\
Examples:
  aten-mlx compile HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2/ --quantize 4w
  aten-mlx generate smollm2 --prompt 'What is the capital of France?'
  aten-mlx compile openai/whisper-tiny -o whisper/
  aten-mlx generate whisper --audio speech.wav";

/// Let a compiled language model answer a prompt, or Whisper transcribe, on the reference interpreter
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder that compile wrote: model.pte, tokenizer.json and the chat template
    folder: PathBuf,
    /// The user's message, or the text to continue if there is no chat template
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        required_unless_present = "audio"
    )]
    prompt: Option<String>,
    /// A recording for Whisper to transcribe
    #[arg(long, value_name = "FILE.wav", conflicts_with_all = ["prompt", "system", "max_tokens", "temperature", "seed"])]
    audio: Option<PathBuf>,
    /// The recording's language, such as en [default: detected]
    #[arg(long, value_name = "CODE", conflicts_with = "prompt")]
    language: Option<String>,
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

pub fn run(args: Args) -> Result<()> {
    let (mut has_begun, mut reader_left) = (false, false);
    let outcome = answer(&args, |text| {
        let shown = show(text);
        has_begun = true;
        reader_left = shown.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        Ok(shown?)
    });
    if reader_left {
        return Ok(());
    }
    if has_begun || outcome.is_ok() {
        super::print("\n")?;
    }
    outcome.map(|summary| summary.into_iter().for_each(super::eprint))
}

fn answer(args: &Args, on_text: impl FnMut(&str) -> Result<()>) -> Result<Option<Generation>> {
    if let Some(audio) = &args.audio {
        let mut transcriber = Transcriber::open(&args.folder)?;
        return transcriber.transcribe(audio, args.language.as_deref(), on_text).map(|_| None);
    }
    let generator = Generator::open(&args.folder)?.temperature(args.temperature);
    let generator = args.system.iter().fold(generator, Generator::system);
    let generator = args.max_tokens.into_iter().fold(generator, Generator::max_tokens);
    let mut generator = args.seed.into_iter().fold(generator, Generator::seed);
    generator.generate(args.prompt.as_deref().unwrap_or_default(), on_text).map(Some)
}

/// A model's words must not reach a terminal as control codes.
fn show(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let is_code = |c: char| c.is_control() && c != '\n' && c != '\t';
    let text = if out.is_terminal() { &text.replace(is_code, "") } else { text };
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}
