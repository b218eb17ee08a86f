//! One model of an archive or a checkpoint, compiled in as many ways as verifying takes.

use std::path::Path;

use super::quality::Quality;
use super::{Example, Replay};
use crate::base::error::{Within, ensure, invalid};
use crate::compile::listening::{DECODER, ENCODER, Speech};
use crate::compile::pipeline::{Pipeline, Subject};
use crate::compile::sources::Source;
use crate::front::checkpoint::Checkpoint;
use crate::front::graph::Input;
use crate::front::pt2::Archive;
use crate::models::{FORWARD, Method, Request, Role, TEXT_DECODER};
use crate::ops::Cx;
use crate::passes::{Options, Tuned};
use crate::serialize::Package;
use crate::{Array, Compiler, DType, Interpreter, Progress, Result};

pub(super) struct Model {
    pub pipeline: Pipeline,
    pub method: Method,
    pub source: Source,
    samples: Option<Samples>,
}

/// Where an export has the inputs that it was made with.
struct Samples {
    archive: Archive,
    /// The model's in the archive.
    name: String,
    /// The positions of those that have become state.
    held: Vec<usize>,
    are_needed: bool,
}

impl Model {
    /// The model that [`Compiler::compile`] makes this method of.
    pub fn read(compiler: &Compiler, path: &Path, method: &str) -> Result<Self> {
        let observer = compiler.observer.clone();
        let mut pipeline = Pipeline::new(compiler.clone().progress(move |progress| {
            if matches!(progress, Progress::Measured { .. }) {
                observer.tell(progress);
            }
        }));
        let (source, samples) = if Checkpoint::is_at(path) {
            (pipeline.read_checkpoint(path).within(|| path.display())?, None)
        } else {
            let archive = Archive::open(path)?;
            let (name, own) = match &archive.model_names()[..] {
                [only] => (only.clone(), FORWARD),
                _ => (method.into(), method),
            };
            let graph = archive
                .graph(&name, &compiler.read)
                .and_then(|graph| pipeline.functionalize(graph));
            let graph = graph.within(|| path.display())?;
            let are_needed =
                graph.inputs.iter().any(|it| matches!(it, Input::User(_) | Input::Frozen(_)));
            let held = graph.former_inputs.clone();
            (pipeline.exported(own, graph)?, Some(Samples { archive, name, held, are_needed }))
        };
        let (methods, is_speech) =
            (source.model.methods(), Speech::of(&source, compiler).is_some());
        let method = match method {
            FORWARD if is_speech => DECODER,
            FORWARD if compiler.purpose.has_vision && samples.is_none() => TEXT_DECODER,
            other => other,
        };
        let listens = !compiler.measuring.evaluation_audio.is_empty();
        ensure!(
            !listens || is_speech && method == DECODER,
            invalid!(
                "Compiler::evaluation_audio is for a speech checkpoint's {DECODER:?}, not {method:?}"
            )
        );
        let Some(method) = methods.iter().find(|it| it.name == method).cloned() else {
            let error = match &methods[..] {
                [only] => invalid!("its one model is the method {:?}, not {method:?}", only.name),
                all => invalid!(
                    "it has the methods {:?}, not {method:?}",
                    Vec::from_iter(all.iter().map(|it| &it.name))
                ),
            };
            return Err(error.within(path.display()));
        };
        pipeline.compiler = pipeline.compiler.for_role(method.role);
        let mut tuned = Default::default();
        // A recording goes through the encoder too.
        for method in methods.iter().filter(|it| listens && it.name == ENCODER).chain([&method]) {
            let subject = Subject { source: &source, method };
            let options = pipeline.tune(&method.name, subject, &pipeline.compiler, &tuned);
            pipeline.compiler.passes = options.within(|| path.display())?;
            tuned = Tuned::clone(&pipeline.compiler.passes.tuned);
        }
        Ok(Self { pipeline, method, source, samples })
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject { source: &self.source, method: &self.method }
    }

    pub fn speech(&self) -> Option<Speech<'_>> {
        Speech::of(&self.source, &self.pipeline.compiler)
    }

    pub fn has_samples(&self) -> bool {
        self.samples.is_some()
    }

    /// If it is calibrated, the options for the same formats without.
    pub fn uncalibrated(&self) -> Option<Options> {
        let options = self.options();
        let formats = options.tuned.iter().map(|(weight, it)| (weight.clone(), (it.0, None)));
        (self.pipeline.compiler.measuring.calibrates && !options.tuned.is_empty())
            .then(|| Options { tuned: Tuned::from_iter(formats).into(), ..options.clone() })
    }

    /// What rounding does to a language model's predictions, if it is one and is rounded or has a text.
    pub fn quality(&self) -> Result<Vec<Quality>> {
        let compiler = &self.pipeline.compiler;
        let (is_llm, has_text) = (compiler.is_llm, compiler.measuring.evaluation_text.is_some());
        ensure!(is_llm || !has_text, invalid!("Compiler::evaluation_text needs Compiler::llm"));
        let is_wanted = is_llm && (has_text || !self.options().quantization.is_off());
        if is_wanted { Quality::measure(self) } else { Ok(Vec::new()) }
    }

    pub fn options(&self) -> &Options {
        &self.pipeline.compiler.passes
    }

    /// The call with which the model was exported, and what the program without passes gives.
    pub fn sample_calls(&self) -> Result<Vec<Example>> {
        let Some(Samples { archive, name, held, are_needed }) = &self.samples else {
            ensure!(
                self.speech().is_none(),
                invalid!(
                    "a speech model is measured on a recording; give one with \
                     Compiler::evaluation_audio, or inputs and outputs with Example::new"
                )
            );
            return Err(invalid!(
                "a checkpoint holds no inputs; give inputs and outputs with Example::new, or \
                 measure Compiler::quantize"
            ));
        };
        let inputs = archive.sample_inputs(name)?.into_iter().enumerate();
        let inputs =
            Vec::from_iter(inputs.filter(|(at, _)| !held.contains(at)).map(|(_, input)| input));
        ensure!(
            !inputs.is_empty() || !are_needed,
            invalid!(
                "the archive holds no sample inputs; give inputs and outputs with Example::new"
            )
        );
        let sample = [Example::new(inputs.into_iter().flatten().collect(), Vec::new())];
        let plain = self.after_passes(&Options::plain())?;
        let has_state = !plain.program().states.is_empty();
        let mut plain = self.load(plain)?;
        let mut calls = plain.replay(&self.method.name, &sample)?.calls;
        // Only a second call shows what the first left in the state. A full cache may not allow one.
        if has_state && let Ok(second) = plain.replay(&self.method.name, &sample) {
            calls.extend(second.calls);
        }
        Ok(calls)
    }

    /// The examples, with the last token's logits alone if the program gives no others.
    pub fn as_returned(&self, examples: &[Example]) -> Result<Vec<Example>> {
        let compiler = &self.pipeline.compiler;
        let mut examples = examples.to_vec();
        if compiler.is_llm && !compiler.language.has_all_logits {
            for logits in examples.iter_mut().flat_map(|example| &mut example.outputs) {
                if let &[1, rows @ (2..), width] = logits.shape() {
                    let last = &logits.bytes()[logits.bytes().len() / rows * (rows - 1)..];
                    *logits = Array::new(logits.dtype(), &[1, 1, width], last.to_vec())?;
                }
            }
        }
        Ok(examples)
    }

    /// Widening is no rounding, so it holds for every program that is compared.
    fn dtype(&self, options: &Options) -> Option<DType> {
        options.dtype.or(self.options().dtype.filter(|dtype| !dtype.is_half()))
    }

    /// The program before any pass, with its layers in the open.
    pub fn flat(&self, options: &Options) -> Result<Cx> {
        let mut compiler = self.pipeline.compiler.clone();
        let request = Request { dtype: self.dtype(options), is_flat: true, ..compiler.request() };
        if self.method.role == Role::Language && !compiler.language.has_all_logits {
            compiler = compiler.chunk(u32::MAX);
        }
        self.subject().build(&compiler, &request)
    }

    pub fn after_passes(&self, options: &Options) -> Result<Cx> {
        let cx =
            self.pipeline.lower(self.subject(), &self.pipeline.compiler, self.dtype(options))?;
        self.pipeline.run_passes(cx, options)
    }

    /// Goes by way of the file's bytes, so that writing them is checked too.
    pub fn load(&self, cx: Cx) -> Result<Interpreter> {
        Interpreter::from_bytes(self.bytes(cx)?).within(|| "the compiled program")
    }

    pub fn bytes(&self, cx: Cx) -> Result<Vec<u8>> {
        let plan = self.pipeline.lay_out(&self.method.name, cx, self.pipeline.compiler.target)?;
        let mut pte = Vec::new();
        Package::new(vec![plan])?.write(&mut pte)?;
        Ok(pte)
    }

    pub fn replay(&self, options: &Options, examples: &[Example]) -> Result<Replay> {
        self.load(self.after_passes(options)?)?.replay(&self.method.name, examples)
    }
}
