//! What `generate` and `chat` share: how a model answers, and how its words are shown.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use aten_mlx::{Generator, Result};

#[derive(clap::Args)]
#[group(id = "answering")]
pub struct Options {
    /// A JPEG, PNG or WebP image to go before the first message; repeat it for more
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// A system message to go first
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The most tokens in an answer [default: 256]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Sample with the model's own settings, from generation_config.json
    #[arg(long)]
    sample: bool,
    /// Sample at this temperature; at 0, take the likeliest token [default: 0]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Make sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Options {
    pub fn open(&self, folder: &Path) -> Result<Generator> {
        let generator = Generator::open(folder)?.sample(self.sample);
        let generator = self.image.iter().try_fold(generator, Generator::image)?;
        let generator = self.system.iter().fold(generator, Generator::system);
        let generator = self.max_tokens.into_iter().fold(generator, Generator::max_tokens);
        let generator = self.temperature.into_iter().fold(generator, Generator::temperature);
        Ok(self.seed.into_iter().fold(generator, Generator::seed))
    }
}

/// Standard output, as a model writes to it.
#[derive(Default)]
pub struct Screen {
    pub last_character: Option<char>,
    pub has_lost_its_reader: bool,
}

impl Screen {
    /// A model's words must not reach a terminal as control codes.
    pub fn show(&mut self, text: &str) -> Result<()> {
        let mut out = io::stdout().lock();
        let is_code = |c: char| c.is_control() && c != '\n' && c != '\t';
        let safe = if out.is_terminal() { &text.replace(is_code, "") } else { text };
        let shown = out.write_all(safe.as_bytes()).and_then(|()| out.flush());
        self.last_character = text.chars().next_back();
        self.has_lost_its_reader =
            shown.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::BrokenPipe);
        Ok(shown?)
    }
}
