//! `aten-mlx compile`.

use std::path::PathBuf;

use aten_mlx::{Compiler, Result, Target};

/// Compile a torch.export archive to a .pte file
#[derive(clap::Args)]
pub struct Args {
    /// A file that torch.export.save wrote
    #[arg(value_name = "MODEL.pt2")]
    model: PathBuf,
    /// Where to write the program
    #[arg(short, long, value_name = "MODEL.pte")]
    output: PathBuf,
    #[command(flatten)]
    options: Options,
}

/// How a model is compiled.
#[derive(clap::Args)]
pub struct Options {
    /// The oldest ExecuTorch release that must run the file: 1.3, 1.4, 1.5 or 1.6
    #[arg(long, default_value_t)]
    target: Target,
    /// The upper bound of dynamic sizes that were exported without one
    #[arg(long, value_name = "N")]
    default_bound: Option<i64>,
}

impl Options {
    pub fn compiler(&self) -> Compiler {
        let compiler = Compiler::new().target(self.target);
        self.default_bound.into_iter().fold(compiler, Compiler::default_bound)
    }
}

pub fn run(args: Args) -> Result<()> {
    let compiled = args.options.compiler().compile(&args.model)?;
    for warning in compiled.warnings() {
        crate::eprint(format_args!("warning: {warning}"));
    }
    compiled.save(&args.output)
}
