//! `aten-mlx inspect`.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use aten_mlx::{Error, ErrorKind, Inspection, Result, Target};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};

use crate::compile;

/// The one option of `compile` that applies to a `.pte` too.
const TARGET: &str = "target";

/// Describe and check a .pte file, or say whether a .pt2 file compiles and what stands in the way
#[derive(clap::Args)]
pub struct Args {
    /// A .pte from aten-mlx or from ExecuTorch's exporter, or a .pt2 from torch.export.save
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Also list every constant and instruction of a .pte
    #[arg(long)]
    listing: bool,
    /// Print the data flow of a .pte for Graphviz, instead of text
    #[arg(long, conflicts_with_all = ["json", "listing"])]
    dot: bool,
    /// The weights of a .pte that was compiled with --weights
    #[arg(long, value_name = "FILE.ptd")]
    weights: Option<PathBuf>,
    #[command(flatten, next_help_heading = "How a .pt2 would be compiled")]
    options: Options,
}

/// The options of `compile`, and which of them were given.
struct Options {
    all: compile::Options,
    target: Target,
    /// The first flag given that means nothing for a `.pte`.
    archive_flag: Option<String>,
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

pub fn run(args: Args) -> Result<()> {
    if is_archive(&args.model) { check_archive(&args) } else { check_program(&args) }
}

fn check_program(args: &Args) -> Result<()> {
    if let Some(flag) = &args.options.archive_flag {
        return Err(args.error(format_args!("--{flag} needs a .pt2 file")));
    }
    let mut inspection = match &args.weights {
        Some(weights) => Inspection::open_split(&args.model, weights)?,
        None => Inspection::open(&args.model)?,
    };
    inspection = inspection.with_target(args.options.target);
    if args.listing {
        inspection = inspection.with_listing();
    }
    match args {
        Args { dot: true, .. } => crate::print(inspection.to_dot())?,
        Args { json: true, .. } => crate::print(inspection.to_json()? + "\n")?,
        _ => crate::print(&inspection)?,
    }
    inspection.problems().first().map_or(Ok(()), |first| Err(args.error(first)))
}

fn check_archive(args: &Args) -> Result<()> {
    if args.listing || args.dot || args.weights.is_some() {
        return Err(args.error("--listing, --dot and --weights need a .pte file"));
    }
    let check = args.options.all.compiler().check(&args.model)?;
    if args.json { crate::print(check.to_json()? + "\n") } else { crate::print(&check) }?;
    if check.compiles() { Ok(()) } else { Err(args.error("it does not compile")) }
}

impl Args {
    fn error(&self, cause: impl Display) -> Error {
        Error::new(ErrorKind::InvalidInput, format!("{}: {cause}", self.model.display()))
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
