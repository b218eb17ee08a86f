//! Finds the calls that a method is measured on, and has it calibrated.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::language::runner_constants;
use super::listening::{DECODER, ENCODER, Speech};
use super::pipeline::{Pipeline, Subject};
use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::calibrate::encoders::Takes;
use crate::calibrate::texts::{CALIBRATION, Limits, WINDOW};
use crate::calibrate::{self, Samples};
use crate::front::companions;
use crate::interpret::Kernels;
use crate::ir::Input;
use crate::models::{FORWARD, Request, Role};
use crate::ops::Cx;
use crate::passes::{self, Tuned};
use crate::serialize::{Package, PteFile};
use crate::{Array, Compiler, Constant, DType, Interpreter, Progress, Quantization, Result, Stage};

/// How many windows of text or sound calibrate a model. Sampling one costs several times as much.
const WINDOWS: usize = 32;
const SAMPLED_WINDOWS: usize = 8;
/// How many passages calibrate an encoder.
const PASSAGES: usize = 320;
/// How many recorded calls each layer's sensitivity is measured on.
const TRIALS: usize = 4;
const PASSAGE_TRIALS: usize = 10;

/// What the user has given to run a model on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub calibrates: bool,
    pub text: Option<Arc<str>>,
    pub calls: HashMap<String, Arc<[Vec<Array>]>>,
    pub audio: Vec<PathBuf>,
    pub tokenizer: Option<PathBuf>,
    pub evaluation_text: Option<Arc<str>>,
    pub evaluation_audio: Vec<PathBuf>,
    pub evaluation_image: Option<PathBuf>,
    /// Whether the passes' options hold all that measuring would settle.
    pub is_done: bool,
}

impl<'a> Subject<'a> {
    /// The user's, or else the checkpoint's.
    fn tokenizer(self, compiler: &'a Compiler) -> Option<&'a Path> {
        let all = self.source.adapter.iter().chain(&self.source.checkpoint);
        let own = || all.map(PathBuf::as_path).find(|path| has_tokenizer(path));
        compiler.measuring.tokenizer.as_deref().or_else(own)
    }

    pub fn needed_tokenizer(self, compiler: &'a Compiler) -> Result<&'a Path> {
        self.tokenizer(compiler)
            .ok_or_else(|| invalid!("a text needs the model's tokenizer; use Compiler::tokenizer"))
    }
}

impl Pipeline {
    /// The compiler's options for the passes, with what running the method adds to `tuned`.
    pub fn tune(
        &self,
        name: &str,
        subject: Subject,
        compiler: &Compiler,
        tuned: &Tuned,
    ) -> Result<passes::Options> {
        let (given, mut options) = (&compiler.measuring, compiler.passes.clone());
        if given.is_done {
            return Ok(options);
        }
        options.tuned = tuned.clone().into();
        let bits = options.quantization.bits;
        if !given.calibrates && bits.is_none() {
            return Ok(options);
        }
        ensure!(
            !options.quantization.is_off(),
            invalid!("there is nothing to calibrate; use Compiler::quantize or Compiler::bits")
        );
        if let Some(bits) = bits.filter(|bits| !(bits.is_finite() && *bits > 0.0)) {
            return Err(invalid!("{bits} is not a positive number for Compiler::bits"));
        }
        let mut cx = self.with_all_logits(subject, compiler, options.dtype)?;
        let mut is_language = cx.notes().language.is_some();
        let speech =
            Speech::of(subject.source, compiler).filter(|_| [ENCODER, DECODER].contains(&name));
        ensure!(
            speech.is_some() || given.audio.is_empty(),
            invalid!(
                "Compiler::calibration_audio is for a speech model's {ENCODER:?} and {DECODER:?}, \
                 not {name:?}"
            )
        );
        let takes = match subject.method.role {
            Role::Encoder(task) => Some(Takes::of(&cx, task == crate::Task::Classify)),
            _ => None,
        };
        let samples = match (given.calls.get(name), takes) {
            (Some(calls), _) => {
                ensure!(!calls.is_empty(), invalid!("there is no call to calibrate {name:?} on"));
                Samples {
                    calls: calls.to_vec(),
                    trials: calls.iter().rev().take(TRIALS).cloned().collect(),
                }
            }
            (None, _)
                if let Some(speech) = speech
                    && (given.calls.is_empty() || !given.audio.is_empty()) =>
            {
                let calls;
                (cx, calls) = speech.calibration(name, WINDOWS, options.dtype)?;
                is_language = name == DECODER;
                Samples { trials: calls.iter().take(TRIALS).cloned().collect(), calls }
            }
            (None, Some(Takes::Texts(texts))) => {
                let text = given.text.as_deref().unwrap_or(CALIBRATION);
                let calls = texts.calls(text, subject.needed_tokenizer(compiler)?, PASSAGES)?;
                Samples {
                    trials: calls.iter().rev().take(PASSAGE_TRIALS).cloned().collect(),
                    calls,
                }
            }
            // Beside a tower for texts, it may stay as it is.
            (None, Some(_))
                if bits.is_some()
                    || given.calls.is_empty() && subject.source.model.methods().len() == 1 =>
            {
                return Err(invalid!(
                    "{name:?} takes images, and none are built in; give some as pixel values with \
                     Compiler::calibration_calls"
                ));
            }
            (None, None) if is_language => {
                let (text, counts) = (given.text.as_deref(), [WINDOWS, SAMPLED_WINDOWS]);
                limits(&cx)?.samples(&self.windows(
                    subject,
                    compiler,
                    (text, CALIBRATION),
                    counts,
                )?)?
            }
            (None, None) if given.calls.is_empty() || bits.is_some() => {
                return Err(invalid!(
                    "there is nothing to run {name:?} on; use Compiler::calibration_calls, or \
                     Compiler::llm if it is a language model"
                ));
            }
            (None, _) => {
                self.report()
                    .warnings
                    .push(format!("method {name:?} has no calls, so it is not calibrated"));
                return Ok(options);
            }
        };
        let run = || {
            calibrate::run(cx, is_language, &options, &samples, given.calibrates, &self.measured())
        };
        let outcome = self.stage(Stage::Passes, run).within(|| "calibrating")?;
        self.report().warnings.extend(outcome.warnings);
        self.report().formats.extend(outcome.formats);
        Arc::make_mut(&mut options.tuned).extend(outcome.tuned);
        Ok(options)
    }

    fn measured(&self) -> impl Fn(u64, u64) + Sync {
        let observer = self.compiler.observer.clone();
        move |done, total| observer.tell(Progress::Measured { done, total })
    }

    /// A copy of the method. A language model's gives logits for each token of a window.
    pub fn with_all_logits(
        &self,
        subject: Subject,
        compiler: &Compiler,
        dtype: Option<DType>,
    ) -> Result<Cx> {
        let (mut compiler, request) = (
            compiler.clone(),
            Request { dtype, is_measured: true, is_flat: true, ..compiler.request() },
        );
        if subject.method.role == Role::Language {
            compiler = compiler.chunk(WINDOW as u32).all_logits(true);
        }
        let cx = subject.build(&compiler, &Request { has_language_options: false, ..request })?;
        cx.check_language_signature()?;
        let given = cx.notes().language.clone();
        cx.notes_mut().language.iter_mut().for_each(|language| language.has_all_logits = true);
        // An export may give the last token's alone, whatever is asked.
        if cx.check_language_signature().is_err() {
            cx.notes_mut().language = given;
        }
        Ok(cx)
    }

    /// Windows of the user's text, or else of the usual one, or with no tokenizer sampled ones.
    pub fn windows(
        &self,
        subject: Subject,
        compiler: &Compiler,
        (text, usual): (Option<&str>, &str),
        [cut, sampled]: [usize; 2],
    ) -> Result<Vec<Vec<u32>>> {
        let cx = self.with_all_logits(subject, compiler, None)?;
        let limits = limits(&cx)?;
        if text.is_some() || subject.tokenizer(compiler).is_some() {
            return limits.cut(text.unwrap_or(usual), subject.needed_tokenizer(compiler)?, cut);
        }
        // Eight bits keep the model small, and change little of what it says.
        let mut options = passes::Options::default();
        options.quantization.all = Some(Quantization::affine(8, 32));
        let mut model = Self::aside(FORWARD, cx, &options)?;
        limits.sample(&mut model, sampled, usual.len() as u64, &self.measured())
    }

    /// Readies a method to run, and leaves nothing of that in a report.
    pub(super) fn aside(name: &str, cx: Cx, options: &passes::Options) -> Result<Interpreter> {
        let (aside, mut pte) = (Pipeline::new(Compiler::new()), Vec::new());
        let plan = aside.lay_out(name, aside.run_passes(cx, options)?, aside.compiler.target)?;
        Package::new(vec![plan])?.write(&mut pte)?;
        Ok(Interpreter::new(PteFile::from_bytes(pte)?, NO_KERNELS))
    }
}

const NO_KERNELS: Kernels = Kernels {
    arity: |op, _| Err(unsupported!("cannot measure a model in which {op} runs on the CPU")),
    run: |op, _, _, _| Err(unsupported!("cannot measure a model in which {op} runs on the CPU")),
};

fn has_tokenizer(checkpoint: &Path) -> bool {
    let has_json = |files| companions::find(&files, "tokenizer.json").is_some();
    cfg!(feature = "generate") && companions::read(checkpoint).map_or(true, has_json)
}

fn limits(cx: &Cx) -> Result<Limits> {
    let constants = runner_constants(cx, None)?;
    let [longest, vocabulary] =
        ["get_max_seq_len", "get_vocab_size"].map(|name| match constants.get(name) {
            Some(&Constant::Int(number)) => number as usize,
            _ => 0,
        });
    let Some(Input::Tensor(tokens)) = cx.program().inputs.first().cloned() else {
        unreachable!("the signature was checked");
    };
    let least = (cx.size(tokens, 1).bounds().0 as usize).max(2);
    ensure!(
        longest >= least && vocabulary > 0,
        unsupported!(
            "it takes one token in a call, so it cannot be measured; export it with a dynamic length"
        )
    );
    Ok(Limits { lengths: least..=longest.min(WINDOW).max(least), vocabulary })
}
