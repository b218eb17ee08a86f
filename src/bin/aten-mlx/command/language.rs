//! The options for language models.

use aten_mlx::{Compiler, Task};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Checkpoints and language models")]
pub struct Options {
    /// What to compile a checkpoint for: chat, embed, classify (rerankers too) or tag [default: what
    /// it was saved for]
    #[arg(long)]
    task: Option<Task>,
    /// The model is (tokens, positions) -> logits: give it the runners' constants, and with --dtype
    /// a half cache. A checkpoint implies it
    #[arg(long)]
    llm: bool,
    /// Whose logits a call returns [default: last]
    #[arg(long)]
    logits: Option<Logits>,
    /// How many tokens of a call are computed at once [default: 512]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    chunk: Option<u32>,
    /// The most tokens of a checkpoint's conversation or text [default: its trained length, but at most 4096 for chat and 8192 for a text]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    context: Option<u32>,
    /// Guess N tokens where a chat model repeats earlier text, and check them in the same pass; the
    /// logits stay the same [default with no N: 3]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "3")]
    lookahead: Option<u32>,
    /// Keep a chat model's vision tower, so that it takes images
    #[arg(long)]
    vision: bool,
    /// The pixels of those images, such as 448 or 640x480 [default: the model's]
    #[arg(long, value_name = "WIDTHxHEIGHT", requires = "vision", value_parser = sides)]
    image_size: Option<[u32; 2]>,
}

fn sides(text: &str) -> Result<[u32; 2], std::num::ParseIntError> {
    let (width, height) = text.split_once('x').unwrap_or((text, text));
    Ok([width.parse()?, height.parse()?])
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Logits {
    Last,
    All,
}

impl Options {
    pub fn apply(&self, compiler: Compiler) -> Compiler {
        let compiler = compiler.llm(self.llm).all_logits(self.logits == Some(Logits::All));
        let compiler = self.task.into_iter().fold(compiler, Compiler::task);
        let compiler = compiler.lookahead(self.lookahead.unwrap_or(0)).vision(self.vision);
        let compiler = self
            .image_size
            .into_iter()
            .fold(compiler, |it, [width, height]| it.image_size(width, height));
        let compiler = self.context.into_iter().fold(compiler, Compiler::context);
        self.chunk.into_iter().fold(compiler, Compiler::chunk)
    }
}
