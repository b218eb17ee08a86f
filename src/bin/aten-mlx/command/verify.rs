//! `aten-mlx verify`.

use std::path::PathBuf;

use aten_mlx::{Compiler, Example, Interpreter, Result, Verification};

use super::calls;
use super::either_file::{Options, fault, is_archive, is_checkpoint};
use super::progress::Bar;

const EXAMPLES: &str = "\
Examples:
  aten-mlx verify model.pt2 --expect io.safetensors   # against PyTorch
  aten-mlx verify model.pt2                           # with and without the passes
  aten-mlx verify model.pt2 --quantize 4w             # what quantising costs, and where
  aten-mlx verify OWNER/MODEL --quantize 4w           # KL divergence, or an embedder's cosine, on a text
  aten-mlx verify openai/whisper-base --quantize 4w --audio talk.mp3";

/// Run a model on the reference interpreter, and compare its outputs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An archive or a checkpoint to compile, or a ready file from any exporter
    #[arg(value_name = "MODEL.pt2|CHECKPOINT|MODEL.pte")]
    model: PathBuf,
    /// Inputs and PyTorch's outputs, as call0.input0, call0.output0, ...; without it, the archive's
    /// sample inputs are run with and without the passes
    #[arg(long, value_name = "IO.safetensors")]
    expect: Option<PathBuf>,
    /// The text on which a language model or a text encoder is measured, in place of the built-in one
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// A recording on which a speech model is measured; repeat it for more
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    audio: Vec<PathBuf>,
    /// The image that a model with --vision is asked to describe, in place of a synthetic one
    #[arg(long, value_name = "FILE", requires = "vision")]
    image: Option<PathBuf>,
    /// The method to call, such as encode_text or encode_image of a model with two towers
    #[arg(long, value_name = "NAME", default_value = "forward")]
    method: String,
    /// The weights of a .pte that was compiled with --weights
    #[arg(long, value_name = "FILE.ptd")]
    weights: Option<PathBuf>,
    #[command(flatten)]
    hub: super::hub::Options,
    #[command(flatten, next_help_heading = "How a model is compiled")]
    options: Options,
}

pub fn run(mut args: Args) -> Result<()> {
    args.model = args.hub.locate(&args.model)?;
    let examples = args.expect.as_deref().map(calls::read).transpose()?;
    if let (Some(path), Some([])) = (&args.expect, examples.as_deref()) {
        return Err(fault(path, "it holds no call"));
    }
    let examples = examples.unwrap_or_default();
    let verify = if is_checkpoint(&args.model) || is_archive(&args.model) {
        verify_archive
    } else {
        verify_program
    };
    let verification = verify(&mut args, &examples)?;
    super::print(&verification)?;
    match verification.passed() {
        true => Ok(()),
        false => Err(fault(&args.model, "the outputs are not as expected")),
    }
}

fn verify_archive(args: &mut Args, examples: &[Example]) -> Result<Verification> {
    if args.weights.is_some() {
        return Err(fault(&args.model, "--weights needs a .pte file"));
    }
    // Unlike a compile, this measures on a text, so the tokenizer earns no warning.
    let tokenizer = args.options.all.calibration.tokenizer.take();
    let mut compiler = args.options.all.compiler()?;
    if let Some(path) = &args.text {
        compiler = compiler.evaluation_text(&super::calibration::read_text(path)?);
    }
    // A warning, such as of a default bound, may explain why a call then fails.
    if !args.options.all.calibration.runs_the_model()
        && let Ok(compiled) = compiler.compile(&args.model)
    {
        super::warn(compiled.warnings().iter().cloned().chain(args.options.all.warnings()));
    }
    let compiler = tokenizer.into_iter().fold(compiler, Compiler::tokenizer);
    let compiler = args.audio.iter().fold(compiler, Compiler::evaluation_audio);
    let compiler = args.image.iter().fold(compiler, Compiler::evaluation_image);
    compiler.progress(Bar::new().callback()).verify(&args.model, &args.method, examples)
}

fn verify_program(args: &mut Args, examples: &[Example]) -> Result<Verification> {
    if args.text.is_some() {
        return Err(fault(
            &args.model,
            "--text needs the float model: a checkpoint or a .pt2 file",
        ));
    }
    if !args.audio.is_empty() {
        return Err(fault(&args.model, "--audio needs the float model: a checkpoint"));
    }
    let inspection = args.options.inspect(&args.model, args.weights.as_deref())?;
    if let Some(problem) = inspection.problems().first() {
        return Err(fault(&args.model, problem));
    }
    if examples.is_empty() {
        return Err(fault(&args.model, "a .pte file holds no inputs; pass --expect"));
    }
    let mut program = match &args.weights {
        Some(weights) => Interpreter::open_split(&args.model, weights)?,
        None => Interpreter::open(&args.model)?,
    };
    program.verify(&args.method, examples)
}
