//! One model of an archive or a checkpoint, compiled in as many ways as verifying takes.

use std::path::Path;

use super::quality::Quality;
use super::{Example, Replay};
use crate::base::error::{Within, ensure, invalid};
use crate::compile::compiler::FORWARD;
use crate::compile::measuring::Subject;
use crate::compile::pipeline::Pipeline;
use crate::front::checkpoint::Checkpoint;
use crate::front::graph::{Graph, Input};
use crate::front::pt2::Archive;
use crate::models::{self, Decoder, Whisper};
use crate::ops::Cx;
use crate::passes::Options;
use crate::serialize::Package;
use crate::{Array, Compiler, Interpreter, Progress, Result};

pub(super) struct Model<'a> {
    pub pipeline: Pipeline,
    pub method: &'a str,
    source: Source,
}

enum Source {
    /// `name` is the model's in the archive.
    Export {
        archive: Box<Archive>,
        name: String,
        graph: Box<Graph>,
    },
    Checkpoint(Box<Decoder>),
    Speech(Box<Whisper>),
}

impl<'a> Model<'a> {
    /// The model that [`Compiler::compile`] makes this method of.
    pub fn read(compiler: &Compiler, path: &Path, method: &'a str) -> Result<Self> {
        let observer = compiler.observer.clone();
        let pipeline = Pipeline::new(compiler.clone().progress(move |progress| {
            if matches!(progress, Progress::Measured { .. }) {
                observer.tell(progress);
            }
        }));
        let other = || invalid!("its one model is the method {FORWARD:?}, not {method:?}");
        let source = if Checkpoint::is_at(path) {
            match pipeline.read_checkpoint(path).within(|| path.display())? {
                models::Model::Speech(model) => Source::Speech(model),
                models::Model::Language(decoder) if method == FORWARD => {
                    Source::Checkpoint(decoder)
                }
                models::Model::Language(_) => return Err(other().within(path.display())),
            }
        } else {
            let archive = Archive::open(path)?;
            let name = match &archive.model_names()[..] {
                [only] if method == FORWARD => only.clone(),
                [_] => return Err(other().within(path.display())),
                _ => method.into(),
            };
            let graph = archive
                .graph(&name, &compiler.read)
                .and_then(|graph| pipeline.functionalize(graph));
            Source::Export {
                graph: graph.within(|| path.display())?.into(),
                archive: archive.into(),
                name,
            }
        };
        let mut model = Self { pipeline, method, source };
        let tune =
            |subject: Subject| model.pipeline.tune(method, subject, compiler, &Default::default());
        model.pipeline.compiler.passes = model.as_subject(tune).within(|| path.display())?;
        Ok(model)
    }

    fn as_subject<T>(&self, work: impl FnOnce(Subject) -> Result<T>) -> Result<T> {
        match &self.source {
            Source::Checkpoint(decoder) => work(Subject::Checkpoint(decoder)),
            _ => work(Subject::Lowered(&self.lowered(self.options())?)),
        }
    }

    pub fn is_checkpoint(&self) -> bool {
        matches!(self.source, Source::Checkpoint(_))
    }

    /// What rounding does to a language model's predictions, if it is one and is rounded or has a text.
    pub fn quality(&self) -> Result<Option<Quality>> {
        let compiler = &self.pipeline.compiler;
        let (is_llm, has_text) =
            (compiler.is_llm || self.is_checkpoint(), compiler.measuring.evaluation_text.is_some());
        ensure!(is_llm || !has_text, invalid!("--text needs --llm"));
        let is_wanted = is_llm && (has_text || !self.options().quantization.is_off());
        is_wanted.then(|| self.as_subject(|subject| Quality::measure(self, subject))).transpose()
    }

    pub fn options(&self) -> &Options {
        &self.pipeline.compiler.passes
    }

    /// The call with which the model was exported, and what the program without passes gives.
    pub fn sample_calls(&self) -> Result<Vec<Example>> {
        let Source::Export { archive, name, graph } = &self.source else {
            return Err(invalid!(
                "a checkpoint holds no inputs; give inputs and outputs with --expect, or measure --quantize"
            ));
        };
        let inputs = archive.sample_inputs(name)?.into_iter().enumerate();
        let inputs = Vec::from_iter(
            inputs.filter(|(at, _)| !graph.former_inputs.contains(at)).map(|(_, input)| input),
        );
        let is_passed = |input: &Input| matches!(input, Input::User(_) | Input::Frozen(_));
        ensure!(
            !inputs.is_empty() || !graph.inputs.iter().any(is_passed),
            invalid!("the archive holds no sample inputs; give inputs and outputs with --expect")
        );
        let sample = [Example::new(inputs.into_iter().flatten().collect(), Vec::new())];
        let plain = self.after_passes(&Options::plain())?;
        let has_state = !plain.program().states.is_empty();
        let mut plain = self.load(plain)?;
        let mut calls = plain.replay(self.method, &sample)?.calls;
        // Only a second call shows what the first left in the state. A full cache may not allow one.
        if has_state && let Ok(second) = plain.replay(self.method, &sample) {
            calls.extend(second.calls);
        }
        Ok(calls)
    }

    /// The examples, with the last token's logits alone if the program gives no others.
    pub fn as_returned(&self, examples: &[Example]) -> Result<Vec<Example>> {
        let compiler = &self.pipeline.compiler;
        let is_llm = compiler.is_llm || self.is_checkpoint();
        let mut examples = examples.to_vec();
        if is_llm && !compiler.language.has_all_logits {
            for logits in examples.iter_mut().flat_map(|example| &mut example.outputs) {
                if let &[1, rows @ (2..), width] = logits.shape() {
                    let last = &logits.bytes()[logits.bytes().len() / rows * (rows - 1)..];
                    *logits = Array::new(logits.dtype(), &[1, 1, width], last.to_vec())?;
                }
            }
        }
        Ok(examples)
    }

    /// The program before any pass.
    pub fn lowered(&self, options: &Options) -> Result<Cx> {
        // Widening is no rounding, so it holds for every program that is compared.
        let dtype = options.dtype.or(self.options().dtype.filter(|dtype| !dtype.is_half()));
        match &self.source {
            Source::Export { graph, .. } => self.pipeline.lower(graph),
            Source::Checkpoint(decoder) => self.pipeline.build(decoder, dtype),
            Source::Speech(model) => self.pipeline.build_speech(model, self.method, dtype),
        }
    }

    pub fn after_passes(&self, options: &Options) -> Result<Cx> {
        self.pipeline.run_passes(self.lowered(options)?, options)
    }

    /// Goes by way of the file's bytes, so that writing them is checked too.
    pub fn load(&self, cx: Cx) -> Result<Interpreter> {
        Interpreter::from_bytes(self.bytes(cx)?).within(|| "the compiled program")
    }

    pub fn bytes(&self, cx: Cx) -> Result<Vec<u8>> {
        let plan = self.pipeline.lay_out(self.method, cx, self.pipeline.compiler.target)?;
        let mut pte = Vec::new();
        Package::new(vec![plan])?.write(&mut pte)?;
        Ok(pte)
    }

    pub fn replay(&self, options: &Options, examples: &[Example]) -> Result<Replay> {
        self.load(self.after_passes(options)?)?.replay(self.method, examples)
    }
}
