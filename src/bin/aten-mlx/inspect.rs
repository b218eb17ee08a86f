//! `aten-mlx inspect`.

use std::path::PathBuf;

use aten_mlx::{Inspection, Result};

/// Describe a .pte file: its methods, delegates, weights and oldest runtime
#[derive(clap::Args)]
pub struct Args {
    /// A file from aten-mlx or from ExecuTorch's exporter
    #[arg(value_name = "MODEL.pte")]
    model: PathBuf,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Also list every constant and instruction
    #[arg(long)]
    listing: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut inspection = Inspection::open(&args.model)?;
    if args.listing {
        inspection = inspection.with_listing();
    }
    if args.json { crate::print(inspection.to_json()? + "\n") } else { crate::print(inspection) }
}
