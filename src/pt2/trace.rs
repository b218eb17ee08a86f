//! Reads where a node came from, when a message needs it.

use serde::Deserialize;

use crate::graph::{Source, Trace};

const MAX_CHARS: usize = 240;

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
