//! The options that trade precision for size.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use aten_mlx::{Compiler, DType, Error, ErrorKind, Layer, Quantization, Result};
use clap::error::ErrorKind::ArgumentConflict;
use wildmatch::WildMatch;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Precision")]
pub struct Options {
    /// Quantise linear layers and embeddings: 2w, 3w, 4w, 5w, 6w, 8w, nvfp4, mxfp4 or mxfp8.
    /// A group size may follow, as in 4w:32
    #[arg(long, value_name = "FORMAT", value_parser = format)]
    quantize: Option<Format>,
    /// How many weights share a scale in 2w to 8w: 32, 64 or 128 [default: 64]
    #[arg(long, value_name = "N")]
    group_size: Option<usize>,
    /// Another format for embeddings and the layers tied to them, or none
    #[arg(long, value_name = "FORMAT", value_parser = format)]
    quantize_embeddings: Option<Format>,
    /// Another format, or none, for the weights whose names match, as in '*.down_proj.*=8w'.
    /// May be repeated; the last match wins
    #[arg(long, value_name = "PATTERN=FORMAT", value_parser = rule)]
    quantize_layer: Vec<Rule>,
    /// Cast a float32 model's weights and activations, but not its inputs and outputs; or
    /// build a checkpoint in this type
    #[arg(long)]
    dtype: Option<Float>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Float {
    Bf16,
    F16,
    /// For a checkpoint
    F32,
}

#[derive(Clone, Copy)]
struct Format {
    quantization: Option<Quantization>,
    /// Whether `--group-size` applies to it.
    is_open: bool,
}

#[derive(Clone)]
struct Rule {
    pattern: WildMatch,
    format: Format,
    has_matched: Arc<AtomicBool>,
}

impl Rule {
    fn matches(&self, layer: &Layer) -> bool {
        let matches = layer.names.iter().any(|name| self.pattern.matches(name));
        self.has_matched.fetch_or(matches, Ordering::Relaxed);
        matches
    }
}

fn format(text: &str) -> Result<Format> {
    let quantization = (text != "none").then(|| text.parse()).transpose()?;
    Ok(Format { quantization, is_open: text.ends_with('w') })
}

fn rule(text: &str) -> Result<Rule> {
    let malformed = || Error::new(ErrorKind::InvalidInput, "expected PATTERN=FORMAT");
    let (pattern, name) = text.rsplit_once('=').ok_or_else(malformed)?;
    Ok(Rule {
        pattern: WildMatch::new(pattern),
        format: format(name)?,
        has_matched: Arc::default(),
    })
}

impl Options {
    pub fn apply(&self, mut compiler: Compiler) -> Compiler {
        if let Some(all) = self.quantize.and_then(|format| self.resolve(format)) {
            compiler = compiler.quantize(all);
        }
        if let Some(format) = self.quantize_embeddings {
            compiler = compiler.quantize_embeddings(self.resolve(format));
        }
        let rules = self.quantize_layer.iter();
        let rules: Vec<_> = rules.map(|rule| (rule.clone(), self.resolve(rule.format))).collect();
        if !rules.is_empty() {
            compiler = compiler.quantize_with(move |layer: &Layer| {
                let matching = rules.iter().filter(|(rule, _)| rule.matches(layer));
                matching.fold(layer.quantization, |_, &(_, later)| later)
            });
        }
        match self.dtype {
            Some(Float::Bf16) => compiler.dtype(DType::BF16),
            Some(Float::F16) => compiler.dtype(DType::F16),
            Some(Float::F32) => compiler.dtype(DType::F32),
            None => compiler,
        }
    }

    /// After a compile, a warning for each pattern that matched nothing.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let idle =
            self.quantize_layer.iter().filter(|rule| !rule.has_matched.load(Ordering::Relaxed));
        idle.map(|rule| {
            let pattern = rule.pattern.pattern();
            format!(
                "the pattern {pattern:?} matches the whole name of no weight that can be quantised"
            )
        })
    }

    /// Whether `--quantize` leaves fewer than 6 bits for each weight.
    pub fn is_coarse(&self) -> bool {
        let name = self.quantize.and_then(|format| format.quantization).map(|it| it.to_string());
        let bits = name.and_then(|name| name.chars().find_map(|it| it.to_digit(10)));
        bits.is_some_and(|bits| bits < 6)
    }

    fn resolve(&self, format: Format) -> Option<Quantization> {
        let quantization = format.quantization?;
        let size = self.group_size.filter(|_| format.is_open);
        size.and_then(|size| quantization.with_group_size(size).ok()).or(Some(quantization))
    }

    /// Fails if the group size fits none of the formats.
    pub fn check(&self) -> Result<(), clap::Error> {
        let Some(size) = self.group_size else { return Ok(()) };
        let by_name = self.quantize_layer.iter().map(|rule| &rule.format);
        let formats = self.quantize.iter().chain(&self.quantize_embeddings).chain(by_name);
        let mut problem = Some("--group-size applies to none of the formats given".to_owned());
        for &format in formats {
            let Some(quantization) = format.quantization else { continue };
            match quantization.with_group_size(size) {
                Err(error) if format.is_open => {
                    problem = Some(error.to_string());
                    break;
                }
                Ok(sized) if format.is_open || sized == quantization => problem = None,
                _ => {}
            }
        }
        problem.map_or(Ok(()), |problem| Err(clap::Error::raw(ArgumentConflict, problem + "\n")))
    }
}
