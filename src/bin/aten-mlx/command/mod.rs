//! The command line. Each subcommand is a module with `Args` and `run`.
//!
//! The Python package compiles this folder too, for its own `aten-mlx` and for its keywords.

mod answering;
mod calibration;
mod calls;
mod chat;
pub mod compile;
mod completions;
mod either_file;
mod generate;
pub mod hub;
mod inspect;
mod language;
mod ops;
mod precision;
pub mod progress;
mod run;
mod signals;
pub mod spelling;
mod trial;
mod verify;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::panic;

use aten_mlx::{Error, ErrorKind, Result};
use clap::Parser;

use self::spelling::Spelling::Flags;

/// The input was refused, or the work failed. Wrong usage is 2, which `clap` reports.
const FAILED: u8 = 1;
const OUR_BUG: u8 = 3;

const EXAMPLES: &str = "\
Examples:
  aten-mlx compile HuggingFaceTB/SmolLM2-360M-Instruct -o smollm2/ --quantize 8w
  aten-mlx chat smollm2
  aten-mlx compile model.pt2 -o model.pte
  aten-mlx verify model.pt2 --expect io.safetensors
  aten-mlx inspect model.pte

Exit status: 0 done, 1 refused or failed, 2 wrong usage, 3 a bug in aten-mlx.";

/// Compiles PyTorch ATen graphs ahead of time for ExecuTorch's MLX delegate.
#[derive(Parser)]
#[command(
    name = "aten-mlx",
    version,
    after_help = EXAMPLES
)]
enum Command {
    Compile(compile::Args),
    Generate(generate::Args),
    Chat(chat::Args),
    Try(trial::Args),
    Verify(verify::Args),
    Run(run::Args),
    Inspect(inspect::Args),
    Ops(ops::Args),
    Completions(completions::Args),
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Compile(args) => compile::run(args),
            Self::Generate(args) => generate::run(args),
            Self::Chat(args) => chat::run(args),
            Self::Try(args) => trial::run(args),
            Self::Ops(args) => ops::run(args),
            Self::Verify(args) => verify::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Run(args) => run::run(args),
            Self::Inspect(args) => inspect::run(args),
        }
    }
}

/// Gives the exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    signals::clean_up_when_interrupted();
    match panic::catch_unwind(|| Command::parse_from(arguments).run()) {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) => {
            eprint(format_args!("error: {}", Flags.of(&error)));
            if error.kind() != ErrorKind::Internal {
                return FAILED;
            }
        }
        Err(_) => {}
    }
    eprint("This is a bug in aten-mlx, not a fault of the input.");
    OUR_BUG
}

/// Prefixes an error's message with where it happened.
fn within(place: impl Display, error: &Error) -> Error {
    Error::new(error.kind(), format!("{place}: {error}"))
}

/// Writes `text` to standard output as it is. A reader that has left, as `head` does, is no error.
fn print(text: impl Display) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|it| eprint(format_args!("warning: {}", Flags.of(it))));
}

/// Writes a line to standard error. Messages quote names from files, which must not reach a
/// terminal as control codes.
fn eprint(message: impl Display) {
    let mut text = String::new();
    for character in format!("{message}\n").chars() {
        if character.is_control() && character != '\n' {
            text.extend(character.escape_debug());
        } else {
            text.push(character);
        }
    }
    // There is nowhere left to report a failure to.
    io::stderr().write_all(text.as_bytes()).ok();
}
