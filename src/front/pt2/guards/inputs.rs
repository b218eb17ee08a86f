//! The numbers that a guard reads of the caller's arguments.

use foldhash::HashMap;

use super::syntax::Expr;
use super::tree::Arguments;
use crate::base::error::{Result, unsupported};
use crate::base::size::{Shape, Size, product};
use crate::front::graph::{Arg, Graph, Input, Recorded};

/// One step from a container to an item. Keys and attributes are not told apart.
#[derive(Clone, PartialEq)]
pub(super) enum Step {
    Key(String),
    Index(i64),
}

#[derive(Clone, Copy)]
pub(super) enum Property {
    Value,
    Size(usize),
    Stride(usize),
    Offset,
}

pub(super) struct Inputs<'g> {
    graph: &'g Graph,
    arguments: Option<Arguments>,
    /// The caller's arguments, flattened.
    leaves: Vec<&'g Input>,
    by_name: HashMap<&'g str, usize>,
}

impl<'g> Inputs<'g> {
    pub fn new(graph: &'g Graph, arguments: Option<Arguments>) -> Self {
        let leaves = Vec::from_iter(graph.passed());
        let named = leaves.iter().enumerate().filter_map(|(position, input)| match input {
            Input::User(id) => Some((&*graph.value(*id).name, position)),
            _ => None,
        });
        let by_name = named.collect();
        let arguments = arguments.filter(|arguments| arguments.leaf_count() == leaves.len());
        Self { graph, arguments, leaves, by_name }
    }

    /// The number, and what to call it in a message.
    pub fn read(&self, path: &[Step], property: Property) -> Result<(Expr, String)> {
        let unknown = || unsupported!("it reads something that the method is not given");
        let leaf = self.position(path).and_then(|position| self.leaves.get(position));
        let info = match (leaf.ok_or_else(unknown)?, property) {
            (Input::User(id), _) => self.graph.value(*id),
            (Input::Frozen(Arg::Int(n)), Property::Value) => {
                return Ok((Expr::Int((*n).into()), n.to_string()));
            }
            (Input::Frozen(Arg::Float(x)), Property::Value) => {
                return Ok((Expr::Float(*x), format!("{x:?}")));
            }
            _ => return Err(unknown()),
        };
        let (size, suffix) = match (&info.recorded, property) {
            (Recorded::Int(size), Property::Value) => (Some(size.clone()), String::new()),
            (Recorded::Tensor(record), Property::Size(axis)) => {
                (record.shape.get(axis).cloned().flatten(), format!(".shape[{axis}]"))
            }
            // A call's tensors are contiguous, whatever the example was.
            (Recorded::Tensor(record), Property::Stride(axis)) => {
                let shape: Option<Shape> = record.shape.iter().cloned().collect();
                let shape = shape.filter(|shape| axis < shape.len());
                (shape.map(|shape| product(&shape[axis + 1..])), format!(".stride({axis})"))
            }
            (Recorded::Tensor(_), Property::Offset) => {
                (Some(Size::ZERO), ".storage_offset()".into())
            }
            _ => return Err(unknown()),
        };
        Ok((Expr::Int(size.ok_or_else(unknown)?), format!("{}{suffix}", info.name)))
    }

    fn position(&self, path: &[Step]) -> Option<usize> {
        let is_parameter = |name| self.arguments.as_ref().is_some_and(|all| all.has(name));
        match (path, &self.arguments) {
            // Strict export traces a function of the flattened arguments.
            ([Step::Key(name), Step::Index(position)], _)
                if name == "flat_args" && !is_parameter(name) =>
            {
                usize::try_from(*position).ok()
            }
            (_, Some(arguments)) => arguments.position(path),
            (_, None) => self.by_name.get(&*placeholder_name(path)).copied(),
        }
    }
}

/// Export names an input after the way to it.
fn placeholder_name(path: &[Step]) -> String {
    let parts = path.iter().map(|step| match step {
        Step::Key(key) => key.to_lowercase(),
        Step::Index(index) => index.to_string(),
    });
    parts.collect::<Vec<_>>().join("_")
}
