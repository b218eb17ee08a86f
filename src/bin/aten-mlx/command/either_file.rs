//! For the commands that take either an archive or a compiled program.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use aten_mlx::{Error, ErrorKind, Inspection, Result, Target};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};

use super::compile;

/// The one option of `compile` that applies to a `.pte` too.
const TARGET: &str = "target";

/// The options of `compile`, and which of them were given.
pub struct Options {
    pub all: compile::Options,
    target: Target,
    /// The first flag given that means nothing for a `.pte`.
    archive_flag: Option<String>,
}

impl Options {
    /// Checks a `.pte` for the target. Any other flag would be ignored, so it is an error.
    pub fn inspect(&self, program: &Path, weights: Option<&Path>) -> Result<Inspection> {
        if let Some(flag) = &self.archive_flag {
            return Err(fault(program, format_args!("--{flag} needs a .pt2 file")));
        }
        let inspection = match weights {
            Some(weights) => Inspection::open_split(program, weights)?,
            None => Inspection::open(program)?,
        };
        Ok(inspection.with_target(self.target))
    }
}

pub fn fault(file: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{}: {cause}", file.display()))
}

impl clap::Args for Options {
    fn augment_args(command: Command) -> Command {
        compile::Options::augment_args(command).mut_arg(TARGET, |arg| arg.help_heading(None))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Options {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = <compile::Options as clap::Args>::augment_args(Command::new("compile"));
        let given = flags.get_arguments().find(|flag| {
            let id = flag.get_id().as_str();
            id != TARGET && matches.value_source(id) == Some(ValueSource::CommandLine)
        });
        Ok(Self {
            all: compile::Options::from_arg_matches(matches)?,
            target: matches.get_one(TARGET).copied().unwrap_or_default(),
            archive_flag: given.and_then(clap::Arg::get_long).map(String::from),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

/// The content decides. Failing that the name does, so that the error speaks of the right format.
pub fn is_archive(path: &Path) -> bool {
    let mut start = [0; 8];
    // Opening a pipe would block.
    let is_read =
        path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    match &start {
        [b'P', b'K', 3, 4, ..] if is_read => true,
        [.., b'E', b'T', b'1', b'2'] if is_read => false,
        _ => path.extension().is_some_and(|extension| extension == "pt2"),
    }
}

pub fn is_checkpoint(path: &Path) -> bool {
    path.is_dir() || path.extension().is_some_and(|extension| extension == "gguf")
}
