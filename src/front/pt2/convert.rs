//! Converts the archive's nodes and arguments, resolving names to values.

use std::sync::Arc;

use foldhash::HashSet;

use super::bounds::Sizes;
use super::schema::{self, Argument, Named};
use super::scope::Scope;
use crate::base::error::{Result, Within, invalid, try_map, unsupported};
use crate::front::graph::{Arg, Graph, Node, Recorded, Region, Source, ValueId, ValueInfo};
use crate::ir::Trace;
use crate::weights::Storage;

pub(super) struct Converter {
    pub graph: Graph,
    sizes: Sizes,
    json: Arc<Storage>,
    /// Where the text that the nodes borrow from is in memory.
    address: usize,
    interned: HashSet<Arc<str>>,
}

impl Converter {
    pub fn new((json, text): (&Storage, &str), sizes: Sizes) -> Self {
        let (graph, interned) = Default::default();
        Self { graph, sizes, json: json.clone().into(), address: text.as_ptr().addr(), interned }
    }

    pub fn nodes(&mut self, scope: &mut Scope) -> Result<Vec<Node>> {
        let mut nodes = Vec::with_capacity(scope.source.nodes.len());
        for node in &scope.source.nodes {
            let place =
                || format!("node {:?} ({})", node_name(node), op_name(&node.target).escape_debug());
            nodes.push(self.node(scope, node).within(place)?);
        }
        super::assumptions::drop_from(&mut nodes);
        Ok(nodes)
    }

    fn node(&mut self, scope: &mut Scope, node: &schema::Node) -> Result<Node> {
        let (mut target, mut inputs, mut outputs) = (&*node.target, &*node.inputs, &*node.outputs);
        // Tokens only keep effects in order, which the order of the nodes does already.
        if let (
            "torch.ops.higher_order.with_effects",
            [token, op, arguments @ ..],
            [next, results @ ..],
        ) = (target, inputs, outputs)
            && let (Some(token), Argument::AsOperator(op), Some(next)) =
                (token.arg.name(), &op.arg, next.name())
        {
            scope.define(&next.into(), scope.get(token)?)?;
            (target, inputs, outputs) = (op, arguments, results);
        }
        // Python's functions have no schema, so the names of their parameters mean nothing.
        let is_function = !target.starts_with("torch.ops.");
        let mut args = Vec::with_capacity(inputs.len());
        for (position, input) in inputs.iter().enumerate() {
            let name = match input.name.is_empty() || is_function {
                true => self.intern(&position.to_string()),
                false => self.intern(&input.name),
            };
            args.push((name, self.argument(scope, &input.arg)?));
        }
        let mut results = Vec::with_capacity(outputs.len());
        for output in outputs {
            self.define_all(scope, output, &mut results)?;
        }
        let name = node_name(node);
        let first = results.iter().flatten().next().map(|&value| &self.graph.value(value).name);
        let name = first.filter(|first| &***first == name).map_or_else(|| name.into(), Arc::clone);
        let trace = node.metadata.and_then(|metadata| self.trace(metadata.get()));
        Ok(Node { op: self.intern(op_name(target)), args, results, source: Source { name, trace } })
    }

    fn trace(&self, metadata: &str) -> Option<Trace> {
        let start = metadata.as_ptr().addr().checked_sub(self.address)?;
        let (start, len) = (start.try_into().ok()?, metadata.len().try_into().ok()?);
        Some(Trace { json: self.json.clone(), start, len })
    }

    pub fn argument(&mut self, scope: &Scope, argument: &Argument) -> Result<Arg> {
        let ints = |values: &Vec<i64>| list(values, |&value| Ok(Arg::Int(value)));
        let floats = |values: &Vec<schema::Float>| list(values, |value| Ok(Arg::Float(value.0)));
        let tensors = |all: &Vec<Named>| list(all, |x| scope.get(&x.name).map(Arg::Value));
        Ok(match argument {
            Argument::AsNone(_) => Arg::None,
            Argument::AsTensor(Named { name }) | Argument::AsName(name) => {
                Arg::Value(scope.get(name)?)
            }
            Argument::AsTensors(names) => tensors(names)?,
            Argument::AsNestedTensors(lists) => list(lists, tensors)?,
            Argument::AsBool(value) => Arg::Bool(*value),
            Argument::AsBools(values) => list(values, |&value| Ok(Arg::Bool(value)))?,
            Argument::AsInt(value) => Arg::Int(integer(value)?),
            Argument::AsInts(values) => ints(values)?,
            Argument::AsIntLists(lists) => list(lists, ints)?,
            Argument::AsFloat(value) => Arg::Float(value.0),
            Argument::AsFloats(values) => floats(values)?,
            Argument::AsFloatLists(lists) => list(lists, floats)?,
            Argument::AsComplex { real, imag } => Arg::Complex(real.0, imag.0),
            Argument::AsString(text) | Argument::AsDevice { r#type: text } => self.string(text),
            Argument::AsStrings(texts) => list(texts, |text| Ok(self.string(text)))?,
            Argument::AsScalarType(code) => Arg::DType(schema::dtype(*code)?),
            Argument::AsMemoryFormat(code) => self.string(schema::memory_format_name(*code)?),
            Argument::AsLayout(code) => self.string(schema::layout_name(*code)?),
            Argument::AsOperator(target) => self.string(op_name(target)),
            Argument::AsGraph { graph } => Arg::Region(Arc::new(self.region(graph)?)),
            Argument::AsCustomObj { class_fqn } => return Err(super::custom_object(class_fqn)),
            Argument::AsStringToArgument(entries) => {
                let pairs = entries.iter().map(|(key, value)| {
                    Ok(Arg::List(vec![self.string(key), self.argument(scope, value)?]))
                });
                Arg::List(pairs.collect::<Result<_>>()?)
            }
            Argument::AsOne(inner) => self.argument(scope, inner)?,
            Argument::AsMany(items) => list(items, |item| self.argument(scope, item))?,
        })
    }

    /// The JSON parser's own depth limit bounds this recursion.
    fn region(&mut self, source: &schema::Graph) -> Result<Region> {
        let mut scope = Scope::new(source);
        let mut params = Vec::new();
        for input in &source.inputs {
            self.define_all(&mut scope, input, &mut params)?;
        }
        let params = params
            .into_iter()
            .map(|param| param.unwrap_or_else(|| self.nameless(Recorded::Unknown)));
        let params = params.collect();
        let nodes = self.nodes(&mut scope)?;
        let mut results = Vec::new();
        for output in &source.outputs {
            match self.argument(&scope, output)? {
                Arg::List(items) => results.extend(items),
                result => results.push(result),
            }
        }
        Ok(Region { params, nodes, results })
    }

    /// Defines every value that a result or parameter names.
    fn define_all(
        &mut self,
        scope: &mut Scope,
        argument: &Argument,
        values: &mut Vec<Option<ValueId>>,
    ) -> Result<()> {
        match argument {
            Argument::AsNone(_) => values.push(None),
            Argument::AsTensor(tensor) => {
                values.push(Some(self.define_tensor(scope, &tensor.name)?))
            }
            Argument::AsName(name) => values.push(Some(self.define_scalar(scope, name)?)),
            Argument::AsTensors(tensors) => {
                for tensor in tensors {
                    values.push(Some(self.define_tensor(scope, &tensor.name)?));
                }
            }
            Argument::AsOne(inner) => self.define_all(scope, inner, values)?,
            Argument::AsMany(items) => {
                items.iter().try_for_each(|item| self.define_all(scope, item, values))?;
            }
            Argument::AsInt(value) => {
                values.push(Some(self.nameless(Recorded::Int(integer(value)?.into()))))
            }
            Argument::AsCustomObj { class_fqn } => return Err(super::custom_object(class_fqn)),
            _ => values.push(Some(self.nameless(Recorded::Unknown))),
        }
        Ok(())
    }

    pub fn define_tensor(&mut self, scope: &mut Scope, name: &str) -> Result<ValueId> {
        let ty = scope.source.tensor_values.get(name);
        let ty = ty.ok_or_else(|| invalid!("the tensor {name:?} has no recorded type"))?;
        let record = self.sizes.record(ty).within(|| format!("{name:?}"))?;
        self.define(scope, name.into(), Recorded::Tensor(record.into()))
    }

    pub fn define_scalar(&mut self, scope: &mut Scope, name: &str) -> Result<ValueId> {
        let size = match scope.source.sym_int_values.get(name) {
            Some(size) => self.sizes.get(size).within(|| format!("{name:?}"))?,
            None => None,
        };
        self.define(scope, name.into(), size.map_or(Recorded::Unknown, Recorded::Int))
    }

    pub fn define(
        &mut self,
        scope: &mut Scope,
        name: Arc<str>,
        recorded: Recorded,
    ) -> Result<ValueId> {
        let value = self.graph.add_value(ValueInfo { name, recorded });
        scope.define(&self.graph.value(value).name, value).map(|()| value)
    }

    fn nameless(&mut self, recorded: Recorded) -> ValueId {
        self.graph.add_value(ValueInfo { name: Arc::default(), recorded })
    }

    fn string(&mut self, text: &str) -> Arg {
        Arg::Str(self.intern(text))
    }

    fn intern(&mut self, text: &str) -> Arc<str> {
        self.interned.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.interned.insert(text.clone());
            text
        })
    }
}

fn list<'p, T>(items: &'p [T], convert: impl FnMut(&'p T) -> Result<Arg>) -> Result<Arg> {
    try_map(items, convert).map(Arg::List)
}

fn integer(number: &serde_json::Number) -> Result<i64> {
    number.as_i64().ok_or_else(|| unsupported!("the integer {number} does not fit in int64"))
}

fn op_name(target: &str) -> &str {
    match target.strip_prefix("torch.ops.") {
        Some(op) => op,
        None if target.starts_with("_operator.") => &target[1..],
        None => target,
    }
}

/// Older releases do not record a node's name, which is that of its result.
fn node_name<'p>(node: &'p schema::Node) -> &'p str {
    let of_result = || match node.outputs.first()? {
        Argument::AsTensors(tensors) => Some(&*tensors.first()?.name),
        output => output.name(),
    };
    node.name.as_deref().or_else(of_result).unwrap_or_default()
}
