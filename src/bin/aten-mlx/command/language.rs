//! The options for language models.

use aten_mlx::Compiler;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Language models")]
pub struct Options {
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
    /// How many tokens a checkpoint's caches can grow to [default: 4096, or less if it was trained on less]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    context: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Logits {
    Last,
    All,
}

impl Options {
    pub fn apply(&self, compiler: Compiler) -> Compiler {
        let compiler = compiler.llm(self.llm).all_logits(self.logits == Some(Logits::All));
        let compiler = self.context.into_iter().fold(compiler, Compiler::context);
        self.chunk.into_iter().fold(compiler, Compiler::chunk)
    }
}
