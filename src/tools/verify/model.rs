//! One model of an archive, compiled in as many ways as verifying takes.

use super::{Example, Replay};
use crate::base::error::{Within, ensure, invalid};
use crate::compile::compiler::FORWARD;
use crate::compile::pipeline::Pipeline;
use crate::front::graph::{Graph, Input};
use crate::front::pt2::Archive;
use crate::ops::Cx;
use crate::passes::Options;
use crate::serialize::Package;
use crate::{Array, Compiler, Interpreter, Result};

pub(super) struct Model<'a> {
    pipeline: Pipeline,
    archive: &'a Archive,
    /// Its name in the archive.
    name: String,
    pub method: &'a str,
    graph: Graph,
}

impl<'a> Model<'a> {
    /// The model that [`Compiler::compile`] makes this method of.
    pub fn read(compiler: &Compiler, archive: &'a Archive, method: &'a str) -> Result<Self> {
        let name = match &archive.model_names()[..] {
            [only] if method == FORWARD => only.clone(),
            [_] => return Err(invalid!("its one model is the method {FORWARD:?}, not {method:?}")),
            _ => method.into(),
        };
        let pipeline = Pipeline::new(Compiler { observer: Default::default(), ..compiler.clone() });
        let graph = pipeline.functionalize(archive.graph(&name, &compiler.read)?)?;
        Ok(Self { pipeline, archive, name, method, graph })
    }

    pub fn options(&self) -> &Options {
        &self.pipeline.compiler.passes
    }

    /// The call with which the model was exported, and what the program without passes gives.
    pub fn sample_calls(&self) -> Result<Vec<Example>> {
        let inputs = self.archive.sample_inputs(&self.name)?;
        let is_passed = |input: &Input| matches!(input, Input::User(_) | Input::Frozen(_));
        ensure!(
            !inputs.is_empty() || !self.graph.inputs.iter().any(is_passed),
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
        let language = self.pipeline.compiler.method_context().program().language.clone();
        let mut examples = examples.to_vec();
        if language.is_some_and(|language| !language.has_all_logits) {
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
    pub fn lowered(&self) -> Result<Cx> {
        self.pipeline.lower(&self.graph)
    }

    pub fn after_passes(&self, options: &Options) -> Result<Cx> {
        self.pipeline.run_passes(self.lowered()?, options)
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
