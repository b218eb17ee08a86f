//! `aten-mlx try`.

use std::path::PathBuf;

use aten_mlx::{Result, Trial};

const EXAMPLES: &str = "\
Examples:
  aten-mlx compile sentence-transformers/all-MiniLM-L6-v2 -o minilm/
  aten-mlx try minilm 'A cat sits.' 'A kitten rests.' 'Stocks fell.'
  aten-mlx compile google/vit-base-patch16-224 -o vit/
  aten-mlx try vit --image cat.jpg";

/// Try a compiled embedder, reranker, classifier or tagger on texts or images, on the reference interpreter
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A folder that compile wrote
    folder: PathBuf,
    /// An embedder or reranker compares the others to the first. Put -- before one that starts with -
    #[arg(value_name = "TEXT", required_unless_present = "images")]
    texts: Vec<String>,
    /// A JPEG, PNG or WebP file; may be repeated
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
    /// Put this prompt of the model's before every text [default: its query and document prompts]
    #[arg(long, value_name = "NAME", requires = "texts")]
    prompt_name: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let trial = Trial::run(&args.folder, &args.texts, &args.images, args.prompt_name.as_deref())?;
    trial.warnings().iter().for_each(|it| super::eprint(format_args!("warning: {it}")));
    super::print(trial)
}
