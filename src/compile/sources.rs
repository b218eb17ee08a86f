//! The models that a compile starts from: checkpoints, exported graphs, and programs that are built.

use std::path::{Path, PathBuf};

use super::pipeline::Pipeline;
use crate::base::error::{ensure, invalid};
use crate::front::checkpoint::Checkpoint;
use crate::front::graph::Graph;
use crate::models::{self, Method, Model, Request, Role};
use crate::ops::{Cx, lower, portable};
use crate::{Ops, Result, Stage};

pub(crate) struct Source {
    pub model: Box<dyn Model>,
    /// The checkpoint that it comes from, whose tokenizer goes with it.
    pub checkpoint: Option<PathBuf>,
    /// Those that hold its weights.
    pub files: Vec<PathBuf>,
}

struct Exported(String, Graph, portable::Options);

struct Built(String, Cx);

impl Source {
    pub fn built(name: &str, cx: Cx) -> Self {
        Self { model: Box::new(Built(name.into(), cx)), checkpoint: None, files: Vec::new() }
    }
}

impl Pipeline {
    pub fn read_checkpoint(&self, path: &Path) -> Result<Source> {
        self.stage(Stage::Read, || {
            let mut checkpoint = Checkpoint::open(path)?;
            self.report().warnings.append(&mut checkpoint.notes);
            let files =
                checkpoint.files.iter().map(|file| &**file).chain([path]).map(Into::into).collect();
            Ok(Source {
                model: models::read(checkpoint, self.compiler.purpose)?,
                checkpoint: Some(path.into()),
                files,
            })
        })
    }

    /// From a graph that is functional.
    pub fn exported(&self, name: &str, graph: Graph) -> Source {
        let model = Box::new(Exported(name.into(), graph, self.compiler.fallback.clone()));
        Source { model, checkpoint: None, files: Vec::new() }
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
