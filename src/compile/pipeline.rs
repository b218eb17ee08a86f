//! The stages from a graph to a laid-out method. Every compile, check and verification runs these.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::write_back;
use crate::base::error::{ensure, invalid, unsupported};
use crate::base::text::bytes;
use crate::front::functionalize::functionalize;
use crate::front::graph::Graph;
use crate::front::{holding, twins};
use crate::ir::Language;
use crate::models::{Decoder, Model, Whisper};
use crate::ops::{Cx, Registry, lower};
use crate::serialize::Plan;
use crate::{Compiler, DType, Progress, Report, Result, Stage, Target, passes};

const MUCH_HOST_MEMORY: u64 = 256 << 20;

/// A compiler's options, and the report of what has been done with them.
#[derive(Debug)]
pub(crate) struct Pipeline {
    pub compiler: Compiler,
    report: Mutex<Report>,
}

impl Pipeline {
    pub fn new(compiler: Compiler) -> Self {
        Self { compiler, report: Report::new().into() }
    }

    pub fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn stage<T>(&self, stage: Stage, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.compiler.observer.tell(Progress::Started(stage));
        let start = Instant::now();
        let result = work();
        *self.report().times.entry(stage).or_default() += start.elapsed();
        result
    }

    pub fn functionalize(&self, mut graph: Graph) -> Result<Graph> {
        graph.count_ops(&mut self.report().ops);
        let is_known = |op: &str| Registry::standard().has(op);
        holding::join_aliases(&mut graph);
        if self.compiler.shares_state == Some(true) {
            twins::join_twins(&mut graph)?;
        }
        self.stage(Stage::Functionalize, || functionalize(&mut graph, is_known))?;
        if self.compiler.shares_state != Some(false) {
            twins::refuse_twins(&graph, self.compiler.shares_state.is_some())?;
        }
        for pattern in &self.compiler.state_inputs {
            if !holding::hold_inputs(&mut graph, pattern)? {
                graph.warnings.push(format!(
                    "the pattern {:?} matches no input that the program writes",
                    pattern.pattern()
                ));
            }
        }
        Ok(graph)
    }

    pub fn lower(&self, graph: &Graph) -> Result<Cx> {
        let cx = self.method_context([graph])?;
        self.stage(Stage::Lower, || lower(&cx, graph, &self.compiler.fallback)).map(|()| cx)
    }

    pub fn method_context<'a>(&self, graphs: impl IntoIterator<Item = &'a Graph>) -> Result<Cx> {
        ensure!(
            self.compiler.context.is_none(),
            invalid!(
                "an exported model's cache has the size that it was exported with; leave out --context"
            )
        );
        ensure!(
            self.compiler.is_llm || self.compiler.language == Language::default(),
            invalid!("--chunk and --logits need --llm")
        );
        let cx = self.compiler.method_context();
        graphs.into_iter().flat_map(|graph| &graph.warnings).for_each(|warning| cx.warn(warning));
        Ok(cx)
    }

    pub fn read_checkpoint(&self, path: &Path) -> Result<Model> {
        self.stage(Stage::Read, || Model::read(path))
    }

    pub fn build(&self, decoder: &Decoder, dtype: Option<DType>) -> Result<Cx> {
        let cx = self.compiler.clone().llm(true).method_context();
        self.admit_float64(&cx, decoder.is_float64 && dtype.is_none())?;
        self.stage(Stage::Lower, || decoder.emit(&cx, self.compiler.context, dtype)).map(|()| cx)
    }

    pub fn build_speech(&self, model: &Whisper, method: &str, dtype: Option<DType>) -> Result<Cx> {
        let Compiler { is_llm, language, context, .. } = &self.compiler;
        ensure!(
            !is_llm && *language == Language::default() && context.is_none(),
            invalid!("--llm, --context, --chunk and --logits do not apply to Whisper")
        );
        let cx = self.compiler.method_context();
        self.admit_float64(&cx, model.is_float64 && dtype.is_none())?;
        self.stage(Stage::Lower, || model.emit(&cx, method, dtype)).map(|()| cx)
    }

    /// A checkpoint is built in a narrower type than its own only if the user says so.
    fn admit_float64(&self, cx: &Cx, is_narrowed: bool) -> Result<()> {
        if is_narrowed {
            ensure!(
                self.compiler.fallback.narrows_float64,
                unsupported!(
                    "its weights are float64, which the MLX delegate lacks; pass --narrow-float64 \
                     or --dtype to build it in a narrower type"
                )
            );
            cx.warn("as --narrow-float64 asks, the float64 checkpoint is built in float32");
        }
        Ok(())
    }

    pub fn run_passes(&self, cx: Cx, options: &passes::Options) -> Result<Cx> {
        cx.check_language_signature()?;
        self.stage(Stage::Passes, || passes::run(&cx, options)).map(|()| cx)
    }

    pub fn lay_out(&self, name: &str, cx: Cx, target: Target) -> Result<Plan> {
        let (program, warnings) = cx.finish();
        self.report().warnings.extend(warnings);
        self.report().fallbacks.extend(program.kernels().map(|kernel| kernel.cause.clone()));
        let way_out = match &program.language {
            Some(_) => "lower --chunk, or leave out --logits all",
            None => {
                "for a language model, pass --llm; otherwise export it with a lower Dim(max=...)"
            }
        };
        let takes_inputs = !program.inputs.is_empty();
        let mut plan = self.stage(Stage::LayOut, || write_back::plan(name, program, target))?;
        plan.leave_unplanned(self.compiler.unplanned.map(|is_asked| is_asked && takes_inputs));
        if let Some(planned) = plan.planned_bytes().filter(|&len| len > MUCH_HOST_MEMORY) {
            self.report().warnings.push(format!(
                "method {name:?} reserves {} of host memory for its inputs and outputs at their \
                 bounds; {way_out}",
                bytes(planned)
            ));
        }
        Ok(plan)
    }
}
