//! `aten-mlx inspect`.

use std::path::PathBuf;

use aten_mlx::Result;

use super::either_file::{Options, fault, is_archive};
use super::spelling::Spelling::Flags;

const EXAMPLES: &str = "\
Examples:
  aten-mlx inspect model.pte --target 1.4
  aten-mlx inspect model.pte --dot | dot -Tsvg > model.svg
  aten-mlx inspect model.pt2";

/// Describe and check a .pte file, or say whether a .pt2 file compiles and what stands in the way
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An output folder, a .pte from aten-mlx or from ExecuTorch's exporter, or a .pt2 from torch.export.save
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

pub fn run(args: Args) -> Result<()> {
    if is_archive(&args.model) { check_archive(&args) } else { check_program(&args) }
}

fn check_program(args: &Args) -> Result<()> {
    let mut inspection = args.options.inspect(&args.model, args.weights.as_deref())?;
    if args.listing {
        inspection = inspection.with_listing();
    }
    match args {
        Args { dot: true, .. } => super::print(inspection.to_dot())?,
        Args { json: true, .. } => super::print(inspection.to_json()? + "\n")?,
        _ => super::print(&inspection)?,
    }
    inspection.problems().first().map_or(Ok(()), |first| Err(fault(&args.model, first)))
}

fn check_archive(args: &Args) -> Result<()> {
    if args.listing || args.dot || args.weights.is_some() {
        return Err(fault(&args.model, "--listing, --dot and --weights need a .pte file"));
    }
    let check = args.options.all.compiler()?.check(&args.model)?;
    super::warn(args.options.all.warnings());
    super::print(Flags.of(if args.json { check.to_json()? + "\n" } else { check.to_string() }))?;
    if check.compiles() { Ok(()) } else { Err(fault(&args.model, "it does not compile")) }
}
