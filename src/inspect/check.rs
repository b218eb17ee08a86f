//! Says whether an archive compiles, and what stands in the way.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::text::{by_frequency, counted, json, list, plain, row};
use crate::error::Within;
use crate::graph::{Arg, Graph, Input, Output, Recorded, Source, ValueId};
use crate::pt2::Archive;
use crate::pt2::trace::Metadata;
use crate::{Compiler, Error, ErrorKind, Result, Size};

/// What [`Compiler::check`] found. It displays as text for people.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The archive's models, in its order.
    pub models: Vec<CheckedModel>,
}

/// One model of a [`Check`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CheckedModel {
    /// Its name in the archive.
    pub name: String,
    /// Each input, for people: `x: float32[1..=8, 3]`.
    pub inputs: Vec<String>,
    /// Each output, likewise.
    pub outputs: Vec<String>,
    /// How often it calls each op.
    pub ops: BTreeMap<String, usize>,
    /// Every node that cannot be compiled, in order. A refused write through an alias ends the
    /// check, and is then the only one.
    pub unsupported: Vec<UnsupportedNode>,
    /// Any other cause of a refusal, such as an input's type. It ends the check, so it may hide
    /// unsupported nodes.
    pub error: Option<String>,
    /// The warnings of a compile that succeeds.
    pub warnings: Vec<String>,
}

/// A node of an exported graph that cannot be compiled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UnsupportedNode {
    /// Its name in the graph.
    pub name: String,
    /// Such as `aten.geqrf.default`.
    pub op: String,
    /// Why it is refused.
    pub reason: String,
    /// As `model.py:12: y = f(x)`, if the archive records it.
    pub source_line: Option<String>,
}

impl UnsupportedNode {
    pub(crate) fn new(op: &str, source: &Source, error: &Error) -> Self {
        Self {
            name: source.name.to_string(),
            op: op.into(),
            reason: error.to_string(),
            source_line: Metadata::of(source).python_line(),
        }
    }
}

impl Check {
    pub(crate) fn new(compiler: &Compiler, archive: &Archive) -> Result<Self> {
        let check = |name: String| {
            CheckedModel::new(compiler, archive, &name).within(|| format!("model {name:?}"))
        };
        Ok(Self { models: archive.model_names().into_iter().map(check).collect::<Result<_>>()? })
    }

    /// Whether every model compiles.
    pub fn compiles(&self) -> bool {
        self.models.iter().all(CheckedModel::compiles)
    }

    /// The unsupported nodes of all the models.
    pub fn unsupported(&self) -> impl Iterator<Item = &UnsupportedNode> {
        self.models.iter().flat_map(|model| &model.unsupported)
    }

    /// The same facts as the text, as one JSON object.
    pub fn to_json(&self) -> Result<String> {
        #[derive(Serialize)]
        struct Json<'a> {
            compiles: bool,
            models: &'a [CheckedModel],
        }
        json(&Json { compiles: self.compiles(), models: &self.models })
    }
}

impl CheckedModel {
    fn new(compiler: &Compiler, archive: &Archive, name: &str) -> Result<Self> {
        let graph = archive.graph(name, &compiler.read)?;
        let inputs = graph.inputs.iter().filter_map(|input| match input {
            Input::User(id) => Some(format!("{}: {}", graph.value(*id).name, value(&graph, *id))),
            Input::Frozen(arg) => Some(argument(&graph, arg)),
            Input::Held { .. } | Input::Subclass { .. } => None,
        });
        let outputs = graph.outputs.iter().filter_map(|output| match output {
            Output::User(arg) => Some(argument(&graph, arg)),
            Output::Update { .. } => None,
        });
        let mut model = Self {
            name: name.into(),
            inputs: inputs.collect(),
            outputs: outputs.collect(),
            ops: BTreeMap::new(),
            unsupported: Vec::new(),
            error: None,
            warnings: Vec::new(),
        };
        graph.count_ops(&mut model.ops);
        let mut methods = compiler.methods();
        match methods.add_graph(name, graph).and_then(|()| methods.finish()) {
            Ok(compiled) => model.warnings = compiled.report.warnings,
            Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Internal) => {
                return Err(error);
            }
            Err(error) if !error.nodes.is_empty() => model.unsupported = error.nodes.into(),
            Err(error) => model.error = Some(error.to_string()),
        }
        Ok(model)
    }

    fn compiles(&self) -> bool {
        self.unsupported.is_empty() && self.error.is_none()
    }
}

fn argument(graph: &Graph, arg: &Arg) -> String {
    match arg {
        Arg::Value(id) => value(graph, *id),
        Arg::None => "None (fixed)".into(),
        Arg::Bool(truth) => format!("{truth} (fixed)"),
        Arg::Int(number) => format!("{number} (fixed)"),
        Arg::Float(number) => format!("{number:?} (fixed)"),
        Arg::Str(text) => format!("{text:?} (fixed)"),
        _ => "unknown".into(),
    }
}

fn value(graph: &Graph, id: ValueId) -> String {
    match &graph.value(id).recorded {
        Recorded::Tensor(record) => {
            let sizes: Vec<_> = record.shape.iter().map(|size| range(size.as_ref())).collect();
            format!("{}[{}]", record.dtype, sizes.join(", "))
        }
        Recorded::Int(size) => format!("int {}", range(Some(size))),
        Recorded::Unknown => "unknown".into(),
    }
}

fn range(size: Option<&Size>) -> String {
    let is_bound = |end: i64| end.unsigned_abs() < i32::MAX as u64;
    match size.map(Size::bounds) {
        Some((min, max)) if min == max => min.to_string(),
        Some((min, max)) if is_bound(min) && is_bound(max) => format!("{min}..={max}"),
        _ => "?".into(),
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, model) in self.models.iter().enumerate() {
            write!(f, "{}{model}", if index == 0 { "" } else { "\n" })?;
        }
        Ok(())
    }
}

impl Display for CheckedModel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "model {}", plain(&self.name))?;
        for (side, values) in [("input", &self.inputs), ("output", &self.outputs)] {
            for (index, value) in values.iter().enumerate() {
                row(f, &format!("  {side} {index}"), plain(value))?;
            }
        }
        list(f, "  ops", by_frequency(&self.ops))?;
        self.warnings.iter().try_for_each(|warning| row(f, "  warning", plain(warning)))?;
        match (&self.error, self.unsupported.len()) {
            (Some(error), _) => row(f, "  compiles", format!("no: {}", plain(error)))?,
            (None, 0) => row(f, "  compiles", "yes")?,
            (None, count) => {
                row(f, "  compiles", format!("no: {}", counted(count, "unsupported node")))?;
            }
        }
        for UnsupportedNode { name, op, reason, source_line } in &self.unsupported {
            writeln!(f, "    {}", plain(&format!("{op} (node {name}): {reason}")))?;
            source_line.iter().try_for_each(|line| writeln!(f, "      at {}", plain(line)))?;
        }
        Ok(())
    }
}
