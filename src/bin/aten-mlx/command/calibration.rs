//! The options for quantising by running the model.

use std::fs;
use std::path::{Path, PathBuf};

use aten_mlx::{Compiler, Error, ErrorKind, Report, Result};

use super::compile::named_path;
use super::either_file::fault;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Calibration")]
pub struct Options {
    /// In place of --quantize: measure each layer, and pick formats that average N bits for each weight
    #[arg(long, value_name = "N", conflicts_with = "quantize")]
    bits: Option<f64>,
    /// Run the model, and correct each layer for the errors so far; this takes minutes
    #[arg(long)]
    calibrate: bool,
    /// Calibrate a language model or a text encoder on this text, in place of the built-in one
    #[arg(long, value_name = "FILE", conflicts_with = "calibration_calls")]
    calibration_text: Option<PathBuf>,
    /// Calibrate a speech model on this recording; repeat it for more
    #[arg(long, value_name = "FILE", conflicts_with = "calibration_text")]
    calibration_audio: Vec<PathBuf>,
    /// Calibrate on recorded inputs, as call0.input0, ...; with NAME=, those of that method
    #[arg(long, value_name = "[NAME=]IO.safetensors")]
    calibration_calls: Vec<PathBuf>,
    /// An export's tokenizer, for its folder and its calibration texts; without it, a language
    /// model samples its own
    #[arg(long, value_name = "tokenizer.json|FOLDER")]
    pub tokenizer: Option<PathBuf>,
}

impl Options {
    pub fn runs_the_model(&self) -> bool {
        self.bits.is_some()
            || self.calibrate
            || self.calibration_text.is_some()
            || !self.calibration_audio.is_empty()
            || !self.calibration_calls.is_empty()
    }

    /// The library is given what these files hold, so it cannot keep a save from replacing them.
    pub fn check_output(&self, output: &Path) -> Result<()> {
        let calls = self.calibration_calls.iter().map(|it| named_path(it).map_or(&**it, |it| it.1));
        let others = self.calibration_text.iter().chain(&self.calibration_audio);
        let mut inputs = calls.chain(others.map(PathBuf::as_path));
        let place = output.canonicalize().ok().filter(|place| place.is_file());
        if place.is_some() && inputs.any(|input| input.canonicalize().ok() == place) {
            let message = format!(
                "{} is what the model is calibrated on; name another output",
                output.display()
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    pub fn apply(&self, compiler: Compiler) -> Result<Compiler> {
        let compiler =
            self.bits.into_iter().fold(compiler, Compiler::bits).calibrate(self.calibrate);
        let compiler = self.calibration_audio.iter().fold(compiler, Compiler::calibration_audio);
        let mut compiler = self.tokenizer.iter().fold(compiler, Compiler::tokenizer);
        if let Some(path) = &self.calibration_text {
            compiler = compiler.calibration_text(&read_text(path)?);
        }
        for argument in &self.calibration_calls {
            let (method, path) = named_path(argument).unwrap_or(("forward", argument));
            let calls = super::calls::read(path)?.into_iter().map(|call| call.inputs);
            compiler = compiler.calibration_calls(method, calls.collect());
        }
        Ok(compiler)
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).map_err(|error| fault(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub fn print_formats(report: &Report) {
    for (name, format) in &report.formats {
        super::eprint(format_args!("{:<7} {name}", format.to_string()));
    }
}
