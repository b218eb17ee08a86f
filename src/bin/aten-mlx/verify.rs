//! `aten-mlx verify`.

use std::path::PathBuf;

use aten_mlx::{Error, ErrorKind, Interpreter, Result, Verification};

use crate::calls;
use crate::compile::Options;
use crate::inspect::is_archive;

/// Run a model on the reference interpreter, and compare its outputs
#[derive(clap::Args)]
pub struct Args {
    /// An archive to compile, or a ready file from any exporter
    #[arg(value_name = "MODEL.pt2|MODEL.pte")]
    model: PathBuf,
    /// Inputs and PyTorch's outputs, as call0.input0, call0.output0, ...; without it, the archive's
    /// sample inputs are run with and without the passes
    #[arg(long, value_name = "IO.safetensors")]
    expect: Option<PathBuf>,
    /// The method to call
    #[arg(long, value_name = "NAME", default_value = "forward")]
    method: String,
    /// The weights of a .pte that was compiled with --weights
    #[arg(long, value_name = "FILE.ptd")]
    weights: Option<PathBuf>,
    #[command(flatten, next_help_heading = "How a .pt2 is compiled")]
    options: Options,
}

fn failure(message: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

pub fn run(args: Args) -> Result<()> {
    let verification = verify(&args)?;
    crate::print(&verification)?;
    if verification.passed() { Ok(()) } else { Err(failure("the outputs are not as expected")) }
}

fn verify(args: &Args) -> Result<Verification> {
    let examples = args.expect.as_deref().map(calls::read).transpose()?;
    if examples.as_ref().is_some_and(Vec::is_empty) {
        return Err(failure("the file of --expect holds no call"));
    }
    if is_archive(&args.model) {
        if args.weights.is_some() {
            return Err(failure("--weights needs a .pte file"));
        }
        let examples = examples.unwrap_or_default();
        let verification = args.options.compiler().verify(&args.model, &args.method, &examples)?;
        for warning in args.options.warnings() {
            crate::eprint(format_args!("warning: {warning}"));
        }
        return Ok(verification);
    }
    let mut program = match &args.weights {
        Some(weights) => Interpreter::open_split(&args.model, weights)?,
        None => Interpreter::open(&args.model)?,
    };
    let examples = examples.ok_or_else(|| failure("a .pte file holds no inputs; pass --expect"))?;
    program.verify(&args.method, &examples)
}
