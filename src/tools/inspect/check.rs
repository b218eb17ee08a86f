//! Says whether an archive compiles, and what stands in the way.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::Path;

use serde::Serialize;

use super::text::{by_frequency, json, list, row};
use crate::base::error::Within;
use crate::base::text::{counted, plain};
use crate::front::graph::{Arg, Graph, Input, Output, Recorded, ValueId};
use crate::front::pt2::Archive;
use crate::{Compiler, ErrorKind, Result, Size, UnsupportedNode};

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

impl Compiler {
    /// Finds every node of an archive that cannot be compiled with these options, and writes
    /// nothing. It fails only if the archive cannot be read.
    ///
    /// ```
    /// let check = aten_mlx::Compiler::new().check("examples/circle.pt2")?;
    /// for node in check.unsupported() {
    ///     println!("{}: {} at {:?}", node.op, node.reason, node.source_line);
    /// }
    /// assert!(check.compiles());
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn check(&self, path: impl AsRef<Path>) -> Result<Check> {
        Check::new(self, &Archive::open(&path)?).within(|| path.as_ref().display())
    }
}

impl Check {
    fn new(compiler: &Compiler, archive: &Archive) -> Result<Self> {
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
            Err(ref error) if let Some(crate::Reason::UnsupportedOps(nodes)) = error.reason() => {
                model.unsupported.clone_from(nodes)
            }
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
