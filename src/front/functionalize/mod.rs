//! Turns writes into values.
//!
//! Afterwards no node changes a tensor, every reader of an alias reads its latest value, and each
//! input that the program writes has an [`Output::Update`]. Ops of our own do the work:
//!
//! - `inplace.result` casts what an op computed to the dtype of the tensor that it writes.
//! - `inplace.write_back` carries the new value of a view to the tensor that it was made from.
//! - `inplace.view_again` makes a view anew from that tensor's new value.
//! - `inplace.truth` computes the truth value that is recorded for its result.
//! - `inplace.require_dense` fails a call on which `as_strided` would read other memory.
//! - `inplace.require_copy` fails a call on which a branch or loop would write its operand.

mod aliases;
mod effects;
mod layout;
mod regions;
mod strided;
#[cfg(test)]
mod tests;
mod views;
mod wrapped;

use foldhash::HashSet;

use self::aliases::Aliases;
use self::effects::Effect;
use crate::Result;
use crate::base::error::{ensure, invalid, unsupported};
use crate::base::size::Size;
use crate::front::graph::{
    Arg, Graph, Input, Node, Output, Recorded, Source, TensorRecord, ValueId, ValueInfo,
};

/// `is_known` tells the ops that are ours, whose views [`views`] lists.
pub(crate) fn functionalize(graph: &mut Graph, is_known: fn(&str) -> bool) -> Result<()> {
    if !needs_rewriting(&graph.nodes) {
        return Ok(());
    }
    let (nodes, mut outputs) = (std::mem::take(&mut graph.nodes), graph.outputs.clone());
    let inputs: Vec<ValueId> = graph.inputs.iter().filter_map(input_value).collect();
    let mut pass = Pass::new(graph, &inputs, is_known);
    pass.run(nodes)?;
    let mut updated = HashSet::default();
    for output in &mut outputs {
        match output {
            Output::User(arg) => pass.read_arg(arg),
            Output::Update { target, value } => {
                *value = pass.read(*value);
                updated.insert(*target);
            }
        }
    }
    for target in inputs {
        if pass.aliases.is_written(target) && !updated.contains(&target) {
            outputs.push(Output::Update { target, value: pass.read(target) });
        }
    }
    (graph.nodes, graph.outputs) = (pass.nodes, outputs);
    Ok(())
}

fn input_value(input: &Input) -> Option<ValueId> {
    match input {
        Input::User(value) | Input::Held { value, .. } | Input::Subclass { value, .. } => {
            Some(*value)
        }
        Input::Frozen(_) => None,
    }
}

fn needs_rewriting(nodes: &[Node]) -> bool {
    nodes.iter().any(|node| {
        !matches!(Effect::of(node), Effect::None)
            || node.regions().any(|region| needs_rewriting(&region.nodes))
    })
}

/// Rewrites the nodes of one graph, or of one region that has its own tensors.
struct Pass<'a> {
    graph: &'a mut Graph,
    /// The values that come from outside.
    inputs: HashSet<ValueId>,
    aliases: Aliases,
    is_known: fn(&str) -> bool,
    /// The results of the ops that have no handler of ours.
    of_unknown_ops: HashSet<ValueId>,
    /// The autocast regions around the current node, outermost first.
    autocasts: Vec<Node>,
    nodes: Vec<Node>,
}

impl<'a> Pass<'a> {
    fn new(graph: &'a mut Graph, inputs: &[ValueId], is_known: fn(&str) -> bool) -> Self {
        let (aliases, of_unknown_ops, autocasts, nodes) = Default::default();
        Self {
            graph,
            is_known,
            inputs: inputs.iter().copied().collect(),
            aliases,
            of_unknown_ops,
            autocasts,
            nodes,
        }
    }

    fn run(&mut self, nodes: Vec<Node>) -> Result<()> {
        for node in nodes {
            let (op, source) = (node.op.clone(), node.source.clone());
            let Err(mut error) = self.node(node) else { continue };
            if error.reason().is_none() {
                let nodes = vec![source.refused(&op, &error)];
                error = error.with(crate::Reason::UnsupportedOps(nodes));
            }
            return Err(error.within(format!("{op} at {source}")));
        }
        Ok(())
    }

    fn node(&mut self, mut node: Node) -> Result<()> {
        match Effect::of(&node) {
            Effect::None if regions::is_transparent(&node) => self.dissolve(node),
            Effect::None => self.pure(node),
            Effect::Reshapes(op) => {
                let changes_input = first_value(&node).is_some_and(|x| self.inputs.contains(&x));
                ensure!(
                    !changes_input,
                    unsupported!("it changes the shape of an input or a weight in place")
                );
                node.op = op.into();
                self.node(node)
            }
            Effect::Overwrites { op, targets, are_operands } => {
                self.overwrite(node, op, targets, are_operands)
            }
            Effect::AlsoWrites(names) => self.also_write(node, names),
            Effect::ReadsStorage => self.strided(node),
            Effect::Wrapped => self.unwrap(node),
        }
    }

    fn pure(&mut self, mut node: Node) -> Result<()> {
        let links = views::links(self.graph, &self.aliases, &node);
        self.read_args(&mut node);
        self.rewrite_regions(&mut node)?;
        if links.is_empty() {
            if !(self.is_known)(&node.op) {
                self.of_unknown_ops.extend(node.results.iter().flatten());
            }
            self.push_with_autocast(node);
            return Ok(());
        }
        self.nodes.push(node);
        links.into_iter().for_each(|link| self.add_view(link));
        Ok(())
    }

    /// Lowers `op_`, `__iop__` and `out=` as `op`, whose results become the targets' values.
    fn overwrite(
        &mut self,
        mut node: Node,
        op: String,
        positions: std::ops::Range<usize>,
        are_operands: bool,
    ) -> Result<()> {
        node.op = op.into();
        if are_operands && views::is_identity(&node) {
            return self.pure(node);
        }
        let targets =
            Vec::from_iter(node.args[positions.clone()].iter().flat_map(|(_, arg)| arg.values()));
        ensure!(!targets.is_empty(), invalid!("it has no tensor to write"));
        if !are_operands {
            node.args.drain(positions);
        }
        self.read_args(&mut node);
        let computed: Vec<_> = targets.iter().map(|&target| self.untyped(target)).collect();
        let results =
            std::mem::replace(&mut node.results, computed.iter().map(|&x| Some(x)).collect());
        let source = node.source.clone();
        // Handlers expect the driver to spare them results without elements.
        let result_of = |index: usize| results.get(index).copied().flatten();
        let is_empty = |(index, &target)| self.is_empty(result_of(index).unwrap_or(target));
        if targets.iter().enumerate().all(is_empty) {
            let pairs = results.iter().zip(targets);
            pairs.for_each(|(result, target)| result.iter().for_each(|&x| self.rename(x, target)));
            return Ok(());
        }
        self.nodes.push(node);
        for (index, (target, computed)) in targets.into_iter().zip(computed).enumerate() {
            let result = result_of(index).unwrap_or_else(|| self.fresh_like(target));
            let dtype = self.record(target).ok_or_else(|| invalid!("it writes no tensor"))?.dtype;
            let args = [("self", Arg::Value(computed)), ("dtype", Arg::DType(dtype))];
            self.emit("inplace.result", args, result, &source);
            self.write(target, result, &source)?;
            self.rename(result, target);
        }
        Ok(())
    }

    /// Gives the node one more result for each of the named arguments.
    fn also_write(&mut self, mut node: Node, names: &[&str]) -> Result<()> {
        let target = |name: &&str| node.arg(name).and_then(Arg::as_value);
        let targets: Vec<Option<ValueId>> = names.iter().map(target).collect();
        let updates: Vec<_> =
            targets.iter().map(|target| target.map(|x| self.fresh_like(x))).collect();
        self.read_args(&mut node);
        node.results.resize(node.results.len().max(1), None);
        node.results.extend(&updates);
        let source = node.source.clone();
        self.nodes.push(node);
        let mut writes = targets.into_iter().flatten().zip(updates.into_iter().flatten());
        writes.try_for_each(|(target, update)| self.write(target, update, &source))
    }

    fn read_args(&mut self, node: &mut Node) {
        node.args.iter_mut().for_each(|(_, arg)| self.read_arg(arg));
    }

    fn record(&self, value: ValueId) -> Option<&TensorRecord> {
        self.graph.record(value)
    }

    fn is_empty(&self, value: ValueId) -> bool {
        self.record(value).is_some_and(|record| record.shape.contains(&Some(0.into())))
    }

    /// A new value of the same name and type.
    fn fresh_like(&mut self, value: ValueId) -> ValueId {
        self.graph.add_value(self.graph.value(value).clone())
    }

    /// A new value of the same name, whose type PyTorch did not record.
    fn untyped(&mut self, value: ValueId) -> ValueId {
        let name = self.graph.value(value).name.clone();
        self.graph.add_value(ValueInfo { name, recorded: Recorded::Unknown })
    }

    /// A value that each call computes from the graph's symbols.
    fn truth(&mut self, truth: Size, source: &Source) -> ValueId {
        let info = ValueInfo { name: "truth".into(), recorded: Recorded::Int(truth) };
        let result = self.graph.add_value(info);
        self.emit("inplace.truth", [], result, source);
        result
    }

    /// Appends a node without results, which is never dead.
    fn emit_effect(&mut self, op: &str, (name, arg): (&str, Arg), source: &Source) {
        let (op, args) = (op.into(), vec![(name.into(), arg)]);
        self.nodes.push(Node { op, args, results: Vec::new(), source: source.clone() });
    }

    fn emit<'n>(
        &mut self,
        op: &str,
        args: impl IntoIterator<Item = (&'n str, Arg)>,
        result: ValueId,
        source: &Source,
    ) {
        self.nodes.push(call(op, args, result, source));
    }
}

fn call<'a>(
    op: &str,
    args: impl IntoIterator<Item = (&'a str, Arg)>,
    result: ValueId,
    source: &Source,
) -> Node {
    let args = args.into_iter().map(|(name, arg)| (name.into(), arg)).collect();
    Node { op: op.into(), args, results: vec![Some(result)], source: source.clone() }
}

fn first_value(node: &Node) -> Option<ValueId> {
    node.args.first()?.1.as_value()
}
