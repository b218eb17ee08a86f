//! Models that are named by their id on the Hugging Face Hub.

use std::path::{Path, PathBuf};

use aten_mlx::{Error, ErrorKind, HubModel, Result};

use super::progress::Bar;

/// A name with one of these is a mistyped path, not an id.
const FILE_ENDINGS: [&str; 11] =
    ["pt2", "pte", "ptd", "pt", "pth", "bin", "zip", "onnx", "gguf", "json", "safetensors"];

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The branch, tag or commit of a model on the Hub [default: main]
    #[arg(long, value_name = "REVISION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    revision: Option<String>,
}

impl Options {
    /// The path of a model: the argument itself, or for a Hub id where it is fetched to.
    pub fn locate(&self, argument: &Path) -> Result<PathBuf> {
        match (hub_model(argument), &self.revision) {
            (None, None) => Ok(argument.into()),
            (None, Some(_)) => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("HubModel::revision is for a Hub id, and {} is a path", argument.display()),
            )),
            (Some(model), revision) => {
                let bar = Bar::new();
                let model = revision.iter().fold(model, HubModel::revision);
                let folder = model.progress(bar.download_callback()).download();
                bar.finish();
                folder
            }
        }
    }
}

/// The same for a second model, which `--revision` is not about.
pub fn locate(argument: &Path) -> Result<PathBuf> {
    Options { revision: None }.locate(argument)
}

fn hub_model(argument: &Path) -> Option<HubModel> {
    let is_file = argument.extension().is_some_and(|end| FILE_ENDINGS.iter().any(|x| end == *x));
    let is_path = (is_file && !argument.to_string_lossy().contains(':'))
        || argument.symlink_metadata().is_ok();
    HubModel::new(argument.to_str().filter(|_| !is_path)?).ok()
}
