//! `aten-mlx run`.

use std::path::PathBuf;

use aten_mlx::{Error, ErrorKind, Interpreter, Result};

use super::calls;

const EXAMPLE: &str = "\
Example:
  aten-mlx run model.pte --inputs io.safetensors -o out.safetensors";

/// Run a .pte file on the reference interpreter, which needs no MLX
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// A file from aten-mlx or from ExecuTorch's exporter
    #[arg(value_name = "MODEL.pte")]
    model: PathBuf,
    /// Tensors named call0.input0, call0.input1, call1.input0, ...; a plain integer is a 0-d int64
    #[arg(long, value_name = "IN.safetensors")]
    inputs: PathBuf,
    /// Where to write call0.output0, ...
    #[arg(short, long, value_name = "OUT.safetensors")]
    output: PathBuf,
    /// The method to call; its state carries over from call to call
    #[arg(long, value_name = "NAME", default_value = "forward")]
    method: String,
    /// The weights of a file that was compiled with --weights
    #[arg(long, value_name = "FILE.ptd")]
    weights: Option<PathBuf>,
}

impl Args {
    fn check_output(&self) -> Result<()> {
        let output = self.output.canonicalize().ok().filter(|output| output.is_file());
        let mut inputs = [&self.model, &self.inputs].into_iter().chain(&self.weights);
        if output.is_some() && inputs.any(|input| input.canonicalize().ok() == output) {
            let message =
                format!("{} is an input of this run; name another output", self.output.display());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }
}

pub fn run(args: Args) -> Result<()> {
    args.check_output()?;
    let mut interpreter = match &args.weights {
        Some(weights) => Interpreter::open_split(&args.model, weights)?,
        None => Interpreter::open(&args.model)?,
    };
    let mut outputs = Vec::new();
    for (k, call) in calls::read(&args.inputs)?.into_iter().enumerate() {
        let result = interpreter.run(&args.method, &call.inputs);
        outputs.push(result.map_err(|error| super::within(format_args!("call {k}"), &error))?);
    }
    calls::write_outputs(&args.output, &outputs)
}
