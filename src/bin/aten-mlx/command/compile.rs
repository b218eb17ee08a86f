//! `aten-mlx compile`.

use std::io::{self, IsTerminal};
use std::path::{self, Path, PathBuf};
use std::time::Instant;

use aten_mlx::{Compiler, Constant, Error, ErrorKind, Inspection, Result, Target};
use clap::builder::PossibleValuesParser;

use super::progress::Bar;

const EVERY_PASS: &str = "all";

const IDLE_TOKENIZER: &str = "Compiler::tokenizer does nothing";

const COARSE_WEIGHTS: &str = "\
Under 6 bits, results often differ from the float model's, and a fine-tune may lose what it learned.
`aten-mlx verify` with the same options measures that. To reduce it, add --calibrate or use 8w.
";

const EXAMPLES: &str = "\
Examples:
  aten-mlx compile model.pt2 -o model.pte
  aten-mlx compile HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2/ --quantize 8w
  aten-mlx compile llama.pt2 -o llama.pte --llm --quantize 8w --constant 'get_eos_ids=[2]'
  aten-mlx compile embedder.pt2 -o embedder/ --tokenizer tokenizer.json
  aten-mlx compile encode=encoder.pt2 decode=decoder.pt2 -o model.pte --weights model.ptd";

/// Compile torch.export archives or a checkpoint to a .pte file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file that torch.export.save wrote, a checkpoint's folder, a GGUF file or a Hub id; with
    /// NAME=, it becomes that method and not forward
    #[arg(value_name = "[NAME=]MODEL.pt2|FOLDER|FILE.gguf|HUB_ID", required = true)]
    models: Vec<PathBuf>,
    /// Where to write the program; a folder gets model.pte and the tokenizer
    #[arg(short, long, value_name = "MODEL.pte|FOLDER/")]
    output: PathBuf,
    #[command(flatten)]
    hub: super::hub::Options,
    /// Write the weights to this file, and leave them out of the program
    #[arg(long, value_name = "FILE.ptd")]
    weights: Option<PathBuf>,
    /// Add a method that returns a value: 2048, 0.5, true, [0,2], int32[3,3] or text
    #[arg(long, value_name = "NAME=VALUE", value_parser = named_constant)]
    constant: Vec<(String, Constant)>,
    /// Print the program after this pass, if it runs
    #[arg(long, value_name = "PASS", value_parser = pass_name())]
    dump_ir: Option<String>,
    /// Print how long each stage took
    #[arg(long)]
    timings: bool,
    #[command(flatten)]
    options: Options,
}

/// How a model is compiled.
#[derive(clap::Args)]
pub struct Options {
    /// The oldest ExecuTorch release that must run the file: 1.3, 1.4, 1.5 or 1.6
    #[arg(long, default_value_t)]
    target: Target,
    /// The upper bound of dynamic sizes that were exported without one, and of a while_loop's steps
    #[arg(long, value_name = "N")]
    default_bound: Option<i64>,
    /// Turn off every optimising pass
    #[arg(long)]
    no_optimize: bool,
    /// Refuse an op that the delegate cannot run, even if it has a CPU kernel
    #[arg(long)]
    no_fallback: bool,
    /// Run the matching ops on the CPU: add, aten.add.Tensor or 'conv*'
    #[arg(long, value_name = "PATTERN")]
    keep_on_cpu: Vec<String>,
    /// Declare a CPU kernel of your own: 'my::op.out(Tensor x, *, Tensor(a!) out)'
    #[arg(long, value_name = "SCHEMA")]
    kernel: Vec<String>,
    /// Generate Metal kernels for element-wise chains; none has run on Metal yet
    #[arg(long)]
    metal_kernels: bool,
    /// Do not check indices and integer divisors; a bad one then reads stray memory
    #[arg(long)]
    trust_indices: bool,
    /// Make one state of the methods' buffers of one name; with =false, give each its own
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    share_state: Option<bool>,
    /// Make state of the written inputs whose names match, such as 'past_*'
    #[arg(long, value_name = "PATTERN")]
    state_inputs: Vec<String>,
    /// Do not round activations where the graph does; faster, but not PyTorch's answer
    #[arg(long)]
    float_activations: bool,
    /// Compute float64 in float32, also where that can change a result
    #[arg(long)]
    narrow_float64: bool,
    /// Reserve no memory for inputs: the method reads the caller's own tensors
    #[arg(long)]
    unplanned_inputs: bool,
    /// Reserve no memory for outputs: the caller must give some
    #[arg(long)]
    unplanned_outputs: bool,
    /// Apply this LoRA adapter, as PEFT or mlx-lm saves it, to the checkpoint
    #[arg(long, value_name = "FOLDER|HUB_ID")]
    adapter: Option<PathBuf>,
    /// Keep the adapter in the program, so that every adapter shares the base's --weights file
    #[arg(long)]
    swappable: bool,
    #[command(flatten)]
    language: super::language::Options,
    #[command(flatten)]
    pub precision: super::precision::Options,
    #[command(flatten)]
    pub calibration: super::calibration::Options,
}

impl Options {
    /// What only these options know, once [`Self::compiler`] has compiled a model.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.precision.warnings()
    }

    /// Ends the process, as any wrong usage does, if the options contradict each other.
    pub fn compiler(&self) -> Result<Compiler> {
        self.precision.check().unwrap_or_else(|usage| usage.exit());
        let compiler = Compiler::new().target(self.target).optimize(!self.no_optimize);
        let compiler = self.share_state.into_iter().fold(compiler, Compiler::share_state);
        let compiler =
            compiler.float_activations(self.float_activations).narrow_float64(self.narrow_float64);
        let compiler =
            self.state_inputs.iter().fold(compiler, |it, pattern| it.state_inputs(pattern));
        let compiler = compiler.metal_kernels(self.metal_kernels).trust_indices(self.trust_indices);
        let compiler = self.keep_on_cpu.iter().fold(compiler, Compiler::keep_on_cpu);
        let compiler =
            self.kernel.iter().fold(compiler, Compiler::kernel).fallback(!self.no_fallback);
        let compiler = self
            .language
            .apply(compiler.plan_memory(!self.unplanned_inputs, !self.unplanned_outputs));
        let compiler = self.default_bound.into_iter().fold(compiler, Compiler::default_bound);
        let adapter = self.adapter.as_deref().map(super::hub::locate).transpose()?;
        let compiler =
            adapter.into_iter().fold(compiler.swappable(self.swappable), Compiler::adapter);
        self.calibration.apply(self.precision.apply(compiler))
    }
}

fn named_constant(text: &str) -> Result<(String, Constant), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.parse::<Constant>().map_err(|error| error.to_string())?))
}

fn pass_name() -> PossibleValuesParser {
    PossibleValuesParser::new(Compiler::pass_names().chain([EVERY_PASS]))
}

/// Splits `NAME=PATH`. A file that exists, or a path with a folder before its `=`, is not split.
pub fn named_path(argument: &Path) -> Option<(&str, &Path)> {
    let (name, path) = argument.to_str()?.split_once('=')?;
    (!name.contains(path::is_separator) && !argument.exists()).then_some((name, path.as_ref()))
}

pub fn names_a_folder(output: &Path) -> bool {
    output.is_dir() || output.to_string_lossy().ends_with(path::is_separator)
}

pub fn run(args: Args) -> Result<()> {
    let is_folder = names_a_folder(&args.output);
    if is_folder && args.weights.is_some() {
        let message = format!(
            "cannot write {}: it names a folder, and --weights needs a .pte file as the output",
            args.output.display()
        );
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    if args.options.swappable && args.weights.is_none() {
        let message = "--swappable needs --weights, to name the base's file";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    for output in [&args.output].into_iter().chain(&args.weights) {
        args.options.calibration.check_output(output)?;
    }
    let mut models = Vec::new();
    for model in &args.models {
        models.push(match named_path(model) {
            Some((name, path)) => (Some(name), args.hub.locate(path)?),
            None => (None, args.hub.locate(model)?),
        });
    }
    let is_export = |path: &Path| path.is_file() && path.extension().is_none_or(|it| it != "gguf");
    let takes_tokenizer = is_folder && models.iter().all(|(_, path)| is_export(path));
    let start = Instant::now();
    let bar = Bar::new();
    let mut compiler = args.options.compiler()?.progress(bar.callback());
    for (name, value) in args.constant {
        compiler = compiler.constant(name, value);
    }
    if let Some(chosen) = args.dump_ir {
        compiler = compiler.dump_ir(move |pass, program| {
            if (chosen == pass || chosen == EVERY_PASS)
                && let Err(error) = super::print(format_args!("# after {pass}\n{program}\n"))
            {
                super::eprint(format_args!("warning: cannot print the program: {error}"));
            }
        });
    }
    let mut methods = compiler.methods();
    let folder = is_folder.then_some(&*args.output);
    for ((name, path), given) in models.into_iter().zip(&args.models) {
        methods = match name {
            Some(name) => methods.archive_as(name, path)?,
            None => methods
                .archive(path)
                .map_err(|error| super::spelling::with_arguments(error, given, folder))?,
        };
    }
    let compiled = methods.finish()?;
    let compile_time = start.elapsed();
    // The compile cannot know that a folder will use the tokenizer.
    let holds = |text: &&String| !(takes_tokenizer && text.starts_with(IDLE_TOKENIZER));
    let warnings = compiled.warnings().iter().filter(holds).cloned();
    bar.suspend(|| super::warn(warnings.chain(args.options.warnings())));
    match &args.weights {
        Some(weights) => compiled.save_split(&args.output, weights)?,
        None if is_folder => compiled.save_folder(&args.output)?,
        None => compiled.save(&args.output)?,
    }
    bar.finish();
    super::calibration::print_formats(compiled.report());
    if args.timings {
        let stages =
            compiled.report().times.iter().map(|(stage, time)| (format!("{stage:?}"), *time));
        let rest =
            [("Write".into(), start.elapsed() - compile_time), ("Total".into(), start.elapsed())];
        for (name, time) in stages.chain(rest) {
            super::eprint(format_args!("{name:<14}{:>10.2} ms", time.as_secs_f64() * 1e3));
        }
    }
    if io::stderr().is_terminal() {
        let (output, report) = (args.output.display(), compiled.report());
        super::eprint(format_args!("{output}: {report} ({:.2} s)", start.elapsed().as_secs_f64()));
    }
    // A device or a pipe cannot be read back.
    if is_folder || args.output.is_file() {
        let written = match &args.weights {
            Some(weights) => Inspection::open_split(&args.output, weights)?,
            None => Inspection::open(&args.output)?,
        };
        super::print(written.costs())?;
        if args.options.precision.is_coarse() && !args.options.calibration.runs_the_model() {
            super::print(COARSE_WEIGHTS)?;
        }
    }
    // The process is about to end, which frees a large program faster.
    std::mem::forget(compiled);
    Ok(())
}
