//! One model of an archive or a checkpoint, compiled in as many ways as verifying takes.

use std::path::Path;

use super::{Example, Replay};
use crate::base::error::{Within, ensure, invalid};
use crate::compile::compiler::FORWARD;
use crate::compile::pipeline::Pipeline;
use crate::front::checkpoint::Checkpoint;
use crate::front::graph::{Graph, Input};
use crate::front::pt2::Archive;
use crate::models::Decoder;
use crate::ops::Cx;
use crate::passes::Options;
use crate::serialize::Package;
use crate::{Array, Compiler, Interpreter, Result};

pub(super) struct Model<'a> {
    pipeline: Pipeline,
    pub method: &'a str,
    source: Source,
}

enum Source {
    /// `name` is the model's in the archive.
    Export {
        archive: Archive,
        name: String,
        graph: Box<Graph>,
    },
    Checkpoint(Decoder),
}

impl<'a> Model<'a> {
    /// The model that [`Compiler::compile`] makes this method of.
    pub fn read(compiler: &Compiler, path: &Path, method: &'a str) -> Result<Self> {
        let pipeline = Pipeline::new(Compiler { observer: Default::default(), ..compiler.clone() });
        let other = || invalid!("its one model is the method {FORWARD:?}, not {method:?}");
        let source = if Checkpoint::is_at(path) {
            ensure!(method == FORWARD, other().within(path.display()));
            Source::Checkpoint(pipeline.read_checkpoint(path).within(|| path.display())?)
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
            Source::Export { graph: graph.within(|| path.display())?.into(), archive, name }
        };
        Ok(Self { pipeline, method, source })
    }

    pub fn options(&self) -> &Options {
        &self.pipeline.compiler.passes
    }

    /// The call with which the model was exported, and what the program without passes gives.
    pub fn sample_calls(&self) -> Result<Vec<Example>> {
        let Source::Export { archive, name, graph } = &self.source else {
            return Err(invalid!(
                "a checkpoint holds no inputs; give inputs and outputs with --expect"
            ));
        };
        let inputs = archive.sample_inputs(name)?;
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
        let is_llm = compiler.is_llm || matches!(self.source, Source::Checkpoint(_));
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
        match &self.source {
            Source::Export { graph, .. } => self.pipeline.lower(graph),
            Source::Checkpoint(decoder) => {
                // Widening is no rounding, so it holds for every program that is compared.
                let wide = self.options().dtype.filter(|dtype| !dtype.is_half());
                self.pipeline.build(decoder, options.dtype.or(wide))
            }
        }
    }

    pub fn after_passes(&self, options: &Options) -> Result<Cx> {
        self.pipeline.run_passes(self.lowered(options)?, options)
    }

    /// Goes by way of the file's bytes, so that writing them is checked too.
    pub fn load(&self, cx: Cx) -> Result<Interpreter> {
        let plan = self.pipeline.lay_out(self.method, cx, self.pipeline.compiler.target)?;
        let mut pte = Vec::new();
        Package::new(vec![plan])?.write(&mut pte)?;
        Interpreter::from_bytes(pte).within(|| "the compiled program")
    }

    pub fn replay(&self, options: &Options, examples: &[Example]) -> Result<Replay> {
        self.load(self.after_passes(options)?)?.replay(self.method, examples)
    }
}
