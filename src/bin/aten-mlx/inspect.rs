//! `aten-mlx inspect`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use aten_mlx::{Error, ErrorKind, Inspection, Result};

/// Describe a .pte file, or say whether a .pt2 file compiles and what stands in the way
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
    /// The weights of a .pte that was compiled with --weights
    #[arg(long, value_name = "FILE.ptd")]
    weights: Option<PathBuf>,
    #[command(flatten, next_help_heading = "How a .pt2 would be compiled")]
    options: crate::compile::Options,
}

pub fn run(args: Args) -> Result<()> {
    if is_archive(&args.model) {
        return check(&args);
    }
    let mut inspection = match &args.weights {
        Some(weights) => Inspection::open_split(&args.model, weights)?,
        None => Inspection::open(&args.model)?,
    };
    if args.listing {
        inspection = inspection.with_listing();
    }
    if args.json { crate::print(inspection.to_json()? + "\n") } else { crate::print(inspection) }
}

fn check(args: &Args) -> Result<()> {
    if args.listing || args.weights.is_some() {
        let error = Error::new(ErrorKind::InvalidInput, "--listing and --weights need a .pte file");
        return Err(crate::within(args.model.display(), &error));
    }
    let check = args.options.compiler().check(&args.model)?;
    if args.json { crate::print(check.to_json()? + "\n") } else { crate::print(check) }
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
