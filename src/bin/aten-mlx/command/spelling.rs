//! The library's messages name options as Rust sets them. This respells those for other users.

use std::path::Path;

use aten_mlx::Error;
use clap::{ArgAction, Args, Command};

const PREFIX: &str = "Compiler::";

/// Each name in Rust, with its flag and its keyword, where those do not follow from it.
const IRREGULAR: [(&str, [&str; 2]); 13] = [
    ("Compiler::all_logits", ["--logits all", "logits=\"all\""]),
    ("Compiler::constant", ["--constant", "constants="]),
    ("Compiler::dtype(F16)", ["--dtype f16", "dtype=\"f16\""]),
    ("Compiler::evaluation_audio", ["--audio"; 2]),
    ("Compiler::evaluation_image", ["--image"; 2]),
    ("Compiler::evaluation_text", ["--text"; 2]),
    ("Compiler::share_state(false)", ["--share-state=false", "share_state=False"]),
    ("Compiler::share_state(true)", ["--share-state", "share_state=True"]),
    ("Example::new", ["--expect"; 2]),
    ("Generator::open", ["--prompt"; 2]),
    ("HubModel::revision", ["--revision", "revision="]),
    ("Interpreter::open_split", ["--weights", "weights="]),
    ("Transcriber::open", ["--audio"; 2]),
];

#[derive(Clone, Copy)]
pub enum Spelling {
    Flags,
    #[allow(dead_code, reason = "only the Python package has keywords")]
    Keywords,
}

impl Spelling {
    pub fn of(self, message: impl ToString) -> String {
        let respell = |text: String, (name, ways): &(&str, [&str; 2])| {
            text.replace(name, ways[self as usize])
        };
        let text = IRREGULAR.iter().fold(message.to_string(), respell);
        let mut parts = text.split(PREFIX);
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |done, part| {
            let rest = part.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
            done + &self.option(&part[..part.len() - rest.len()]) + rest
        })
    }

    fn option(self, name: &str) -> String {
        let options = super::compile::Options::augment_args(Command::new(""));
        match (options.get_arguments().find(|option| option.get_id() == name), self) {
            (None, _) => format!("{PREFIX}{name}"),
            (_, Self::Flags) => format!("--{}", name.replace('_', "-")),
            (Some(it), _) if matches!(it.get_action(), ArgAction::SetTrue) => {
                format!("{name}=True")
            }
            _ => format!("{name}="),
        }
    }
}

/// Fills the user's own arguments into the Python command that a refusal suggests.
pub fn with_arguments(error: Error, model: &Path, folder: Option<&Path>) -> Error {
    const BLANKS: &str = "export MODEL -o FOLDER/";
    let message = error.to_string();
    if !message.contains(BLANKS) {
        return error;
    }
    let folder = folder.unwrap_or("FOLDER/".as_ref());
    let filled = format!("export {} -o {}", shell_word(model), shell_word(folder));
    Error::new(error.kind(), message.replace(BLANKS, &filled))
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
