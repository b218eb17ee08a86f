//! `aten-mlx compile`.

use std::path::PathBuf;

use aten_mlx::{Compiler, Constant, Result, Target};
use clap::builder::PossibleValuesParser;

const EVERY_PASS: &str = "all";

/// Compile a torch.export archive to a .pte file
#[derive(clap::Args)]
pub struct Args {
    /// A file that torch.export.save wrote
    #[arg(value_name = "MODEL.pt2")]
    model: PathBuf,
    /// Where to write the program
    #[arg(short, long, value_name = "MODEL.pte")]
    output: PathBuf,
    /// Add a method that returns a value: 2048, 0.5, true, [0,2], int32[3,3] or text
    #[arg(long, value_name = "NAME=VALUE", value_parser = named_constant)]
    constant: Vec<(String, Constant)>,
    /// Print the program after this pass, if it runs
    #[arg(long, value_name = "PASS", value_parser = pass_name())]
    dump_ir: Option<String>,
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
    /// Turn off every optimising pass
    #[arg(long)]
    no_optimize: bool,
    #[command(flatten)]
    precision: crate::precision::Options,
}

impl Options {
    pub fn compiler(&self) -> Compiler {
        let compiler =
            self.precision.apply(Compiler::new().target(self.target).optimize(!self.no_optimize));
        self.default_bound.into_iter().fold(compiler, Compiler::default_bound)
    }
}

fn named_constant(text: &str) -> Result<(String, Constant), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.parse::<Constant>().map_err(|error| error.to_string())?))
}

fn pass_name() -> PossibleValuesParser {
    PossibleValuesParser::new(Compiler::pass_names().chain([EVERY_PASS]))
}

pub fn run(args: Args) -> Result<()> {
    let mut compiler = args.options.compiler();
    for (name, value) in args.constant {
        compiler = compiler.constant(name, value);
    }
    if let Some(chosen) = args.dump_ir {
        compiler = compiler.dump_ir(move |pass, program| {
            if (chosen == pass || chosen == EVERY_PASS)
                && let Err(error) = crate::print(format_args!("# after {pass}\n{program}\n"))
            {
                crate::eprint(format_args!("warning: cannot print the program: {error}"));
            }
        });
    }
    let compiled = compiler.compile(&args.model)?;
    for warning in compiled.warnings() {
        crate::eprint(format_args!("warning: {warning}"));
    }
    compiled.save(&args.output)
}
