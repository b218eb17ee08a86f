//! `aten-mlx chat`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use aten_mlx::Result;

use super::answering::{Options, Screen};

const EXAMPLES: &str = "\
Examples:
  aten-mlx compile HuggingFaceTB/SmolLM2-360M-Instruct -o smollm2/ --quantize 8w
  aten-mlx chat smollm2
  printf 'My name is Ada.\\nWhat is my name?\\n' | aten-mlx chat smollm2 \\
      --system 'You are a helpful assistant. Answer briefly.'";

/// Talk with a compiled language model on the reference interpreter, a turn for each line
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder that compile wrote: model.pte, tokenizer.json and the chat template
    folder: PathBuf,
    #[command(flatten)]
    answering: Options,
}

pub fn run(args: Args) -> Result<()> {
    let (mut generator, is_typed) = (args.answering.open(&args.folder)?, io::stdin().is_terminal());
    let ask = |text: &str| io::stderr().write_all(if is_typed { text.as_bytes() } else { b"" });
    ask("Type a message, or Ctrl-D to leave.\n> ")?;
    for (number, line) in (1..).zip(io::stdin().lines()) {
        let at_line = |error| super::within(format_args!("line {number}"), &error);
        let (line, mut screen) = (line.map_err(|error| at_line(error.into()))?, Screen::default());
        let message = line.trim_start_matches('\u{feff}');
        if !message.trim().is_empty() {
            let answer = generator.reply(message, |text| screen.show(text));
            if screen.has_lost_its_reader {
                return Ok(());
            }
            if answer.is_ok() || screen.last_character.is_some() {
                super::print("\n")?;
            }
            super::eprint(answer.map_err(at_line)?);
        }
        ask("> ")?;
    }
    Ok(ask("\n")?)
}
