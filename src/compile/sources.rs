//! The models that a compile starts from: checkpoints, exported graphs, and programs that are built.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::pipeline::Pipeline;
use crate::base::error::{ensure, invalid};
use crate::front::checkpoint::Checkpoint;
use crate::front::graph::Graph;
use crate::models::{self, Method, Model, Request, Role};
use crate::ops::{Cx, lower, portable};
use crate::{Ops, Result, Stage};

#[derive(Clone)]
pub(crate) struct Source {
    pub model: Rc<dyn Model>,
    /// The checkpoint that it comes from, whose tokenizer goes with it unless the adapter has one.
    pub checkpoint: Option<PathBuf>,
    pub adapter: Option<PathBuf>,
    /// Those that hold its weights.
    pub files: Vec<PathBuf>,
    /// The model without its adapter, if that is swappable.
    pub base: Option<Box<Source>>,
}

struct Exported(String, Graph, portable::Options);

struct Built(String, Cx);

impl Source {
    fn of(model: Rc<dyn Model>) -> Self {
        Self { model, checkpoint: None, adapter: None, files: Vec::new(), base: None }
    }

    pub fn built(name: &str, cx: Cx) -> Self {
        Self::of(Rc::new(Built(name.into(), cx)))
    }
}

impl Pipeline {
    pub fn read_checkpoint(&self, path: &Path) -> Result<Source> {
        let (compiler, is_swappable) = (&self.compiler, self.compiler.is_swappable);
        self.stage(Stage::Read, || {
            let (path, adapter) = super::adapting::locate(compiler, path)?;
            let mut checkpoint = Checkpoint::open(&path, !compiler.passes.quantization.is_off())?;
            self.report().warnings.append(&mut checkpoint.notes);
            let source = |checkpoint: Checkpoint| -> Result<_> {
                let files = checkpoint.files.iter().map(|file| &**file).chain([&*path]);
                let (files, adapter) =
                    (files.map(Into::into).collect(), checkpoint.adapter.clone());
                let model = models::read(checkpoint, compiler.purpose)?.into();
                Ok(Source { checkpoint: Some(path.clone()), adapter, files, ..Source::of(model) })
            };
            let base =
                is_swappable.then(|| source(checkpoint.clone()).map(Box::new)).transpose()?;
            adapter.iter().try_for_each(|adapter| adapter.apply(&mut checkpoint, is_swappable))?;
            Ok(Source { base, ..source(checkpoint)? })
        })
    }

    /// From a graph that is functional.
    pub fn exported(&self, name: &str, graph: Graph) -> Result<Source> {
        ensure!(
            self.compiler.adapter.is_none(),
            invalid!("Compiler::adapter is for checkpoints, and not for exports")
        );
        Ok(Source::of(Rc::new(Exported(name.into(), graph, self.compiler.fallback.clone()))))
    }
}

/// Readies a program for exported graphs.
pub(super) fn admit<'a>(
    cx: &Cx,
    graphs: impl IntoIterator<Item = &'a Graph>,
    request: &Request,
) -> Result<()> {
    ensure!(
        request.context.is_none(),
        invalid!(
            "an exported model's cache has the size that it was exported with; leave out \
             Compiler::context"
        )
    );
    ensure!(
        request.guesses == 0,
        invalid!("Compiler::lookahead is for checkpoints, and not for exports")
    );
    ensure!(
        cx.notes().language.is_some() || !request.has_language_options,
        invalid!("Compiler::chunk and Compiler::all_logits need Compiler::llm")
    );
    graphs.into_iter().flat_map(|graph| &graph.warnings).for_each(|it| cx.warn(it.clone()));
    Ok(())
}

impl Model for Exported {
    fn methods(&self) -> Vec<Method> {
        Method::one(&self.0, Role::Plain)
    }

    fn build(&self, b: &Ops, _: &str, request: &Request) -> Result<()> {
        let (Self(_, graph, fallback), cx) = (self, &b.lock().cx);
        admit(cx, [graph], request).and_then(|()| lower(cx, graph, fallback))
    }
}

impl Model for Built {
    fn methods(&self) -> Vec<Method> {
        Method::one(&self.0, Role::Plain)
    }

    fn build(&self, b: &Ops, _: &str, _: &Request) -> Result<()> {
        b.lock().cx = self.1.clone();
        Ok(())
    }
}
