//! The stages from a model to a laid-out method. Every compile, check and verification runs these.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::sources::Source;
use super::write_back;
use crate::base::text::bytes;
use crate::front::functionalize::functionalize;
use crate::front::graph::Graph;
use crate::front::{holding, twins};
use crate::models::{Method, Request};
use crate::ops::{Cx, Registry};
use crate::serialize::Plan;
use crate::{Compiler, DType, Ops, Progress, Report, Result, Stage, Target, passes};

const MUCH_HOST_MEMORY: u64 = 256 << 20;

/// A compiler's options, and the report of what has been done with them.
#[derive(Debug)]
pub(crate) struct Pipeline {
    pub compiler: Compiler,
    report: Mutex<Report>,
}

/// One method of a model.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub source: &'a Source,
    pub method: &'a Method,
}

impl Subject<'_> {
    pub fn build(self, compiler: &Compiler, request: &Request) -> Result<Cx> {
        let cx = compiler.method_context();
        cx.notes_mut().language.iter_mut().for_each(|language| language.is_flat = request.is_flat);
        let b = Ops::new(cx);
        self.source.model.build(&b, &self.method.name, request).map(|()| b.into_context())
    }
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
                graph.warnings.push(
                    format!(
                        "the pattern {:?} matches no input that the program writes",
                        pattern.pattern()
                    )
                    .into(),
                );
            }
        }
        Ok(graph)
    }

    /// A method before any pass. `compiler` has the options for its role.
    pub fn lower(&self, subject: Subject, compiler: &Compiler, dtype: Option<DType>) -> Result<Cx> {
        self.stage(Stage::Lower, || {
            subject.build(compiler, &Request { dtype, ..self.compiler.request() })
        })
    }

    pub fn run_passes(&self, cx: Cx, options: &passes::Options) -> Result<Cx> {
        cx.check_language_signature()?;
        self.stage(Stage::Passes, || passes::run(&cx, options)).map(|()| cx)
    }

    pub fn lay_out(&self, name: &str, cx: Cx, target: Target) -> Result<Plan> {
        let way_out = match &cx.notes().language {
            Some(_) => "lower Compiler::chunk, or leave out Compiler::all_logits",
            None => {
                "for a language model, use Compiler::llm; otherwise export it with a lower \
                 Dim(max=...)"
            }
        };
        let mut unplanned = self.compiler.unplanned;
        unplanned[0] |= cx.notes().has_unplanned_inputs;
        let (program, warnings) = cx.finish();
        self.report().taken.extend(warnings.iter().filter_map(|warning| warning.of));
        self.report().warnings.extend(warnings.into_iter().map(|warning| warning.text));
        self.report().fallbacks.extend(program.kernels().map(|kernel| kernel.cause.clone()));
        let takes_inputs = !program.inputs.is_empty();
        let mut plan = self.stage(Stage::LayOut, || write_back::plan(name, program, target))?;
        plan.leave_unplanned(unplanned.map(|is_asked| is_asked && takes_inputs));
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
