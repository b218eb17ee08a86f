//! Where a node came from, which is read only when a message needs it.

use std::sync::Arc;

use serde::Deserialize;

use super::Tensor;
use crate::weights::Storage;
use crate::{Error, UnsupportedNode};

const MAX_CHARS: usize = 240;

/// What became of each graph node, so that verification can name the one that goes wrong.
#[derive(Clone, Debug, Default)]
pub(crate) struct Provenance {
    /// The graph nodes that were lowered.
    pub sources: Vec<Source>,
    /// The position of the one that is being lowered.
    pub origin: Option<u32>,
    /// The tensors that they gave, in order, before any pass.
    pub node_results: Vec<(u32, Tensor)>,
    /// Each value that a pass replaced, and what took its place.
    pub replacements: Vec<(Tensor, Tensor)>,
}

impl Provenance {
    /// Starts the lowering of a graph node.
    pub fn begin(&mut self, source: Source) {
        self.origin = Some(self.sources.len() as u32);
        self.sources.push(source);
    }

    /// Notes a result of the graph node that is being lowered.
    pub fn note_result(&mut self, x: Tensor) {
        self.node_results.extend(self.origin.map(|origin| (origin, x)));
    }
}

/// Where a node came from, for messages.
#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    /// The node's name in the exported graph.
    pub name: Arc<str>,
    /// The Python stack and module path, left in the archive until a message needs them.
    pub trace: Option<Trace>,
}

/// As in `node add_3 in module layers.0, model.py:12: y = x + 1`.
impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "node {}", self.name)?;
        let metadata = Metadata::of(self);
        if let Some(module) = metadata.module_path() {
            write!(f, " in module {module}")?;
        }
        let line = metadata.python_line();
        line.map_or(Ok(()), |line| write!(f, ", {line}"))
    }
}

/// The span of the model's JSON that holds a node's `metadata` object.
#[derive(Clone, Debug)]
pub(crate) struct Trace {
    pub json: Arc<Storage>,
    pub start: u32,
    pub len: u32,
}

impl Source {
    /// The module and the line of Python, which two exports of one model have in common.
    pub fn place(&self) -> [Option<String>; 2] {
        let metadata = Metadata::of(self);
        [metadata.module_path(), metadata.python_line()]
    }

    pub fn refused(&self, op: &str, error: &Error) -> UnsupportedNode {
        UnsupportedNode {
            name: self.name.to_string(),
            op: op.into(),
            reason: error.to_string(),
            source_line: Metadata::of(self).python_line(),
        }
    }
}

#[derive(Default, Deserialize)]
pub(crate) struct Metadata {
    stack_trace: Option<String>,
    nn_module_stack: Option<String>,
}

struct Frame<'t> {
    path: &'t str,
    line: &'t str,
    code: Option<&'t str>,
}

impl Metadata {
    /// Empty if the node has none, or it cannot be read.
    pub fn of(source: &Source) -> Self {
        let read = |&Trace { ref json, start, len }| {
            let mut bytes = vec![0; len as usize];
            json.read_at(start.into(), &mut bytes).ok()?;
            serde_json::from_slice(&bytes).ok()
        };
        source.trace.as_ref().and_then(read).unwrap_or_default()
    }

    /// The innermost line of the user's code, else of torch's, as `model.py:12: code`.
    pub fn python_line(&self) -> Option<String> {
        let stack = self.stack_trace.as_ref()?;
        let mut frames = Vec::<Frame>::new();
        for line in stack.lines().map(str::trim) {
            match (Frame::parse(line), frames.last_mut()) {
                (Some(frame), _) => frames.push(frame),
                (None, Some(frame)) if !line.is_empty() => frame.code = frame.code.or(Some(line)),
                _ => {}
            }
        }
        let frame = frames.iter().rfind(|frame| !frame.is_torchs()).or(frames.last())?;
        let file = frame.path.rsplit(['/', '\\']).next()?;
        Some(printable(&match frame.code {
            Some(code) => format!("{file}:{}: {code}", frame.line),
            None => format!("{file}:{}", frame.line),
        }))
    }

    /// The innermost module, as `encoder.layers.0.attention`; `None` for the model itself.
    pub fn module_path(&self) -> Option<String> {
        let stack = self.nn_module_stack.as_ref()?;
        // Each module is `key,path,class`.
        let path = stack.rsplit(';').next()?.split(',').nth(1)?;
        (!path.is_empty() && !path.starts_with("_empty_nn_module_stack")).then(|| printable(path))
    }
}

/// Keeps an archive's text from driving the terminal.
fn printable(text: &str) -> String {
    text.chars().take(MAX_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

impl<'t> Frame<'t> {
    fn parse(line: &'t str) -> Option<Self> {
        let (path, rest) = line.strip_prefix("File \"")?.split_once("\", line ")?;
        Some(Self { path, line: rest.split(',').next()?, code: None })
    }

    fn is_torchs(&self) -> bool {
        self.path.starts_with("<eval_with_key>")
            || self.path.split(['/', '\\']).any(|part| part == "torch")
    }
}
