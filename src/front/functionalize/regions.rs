//! Writes in the bodies of higher-order ops.

use std::sync::Arc;

use super::{Pass, needs_rewriting};
use crate::Result;
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::graph::{Arg, Node, Region, ValueId, split_overload};

const AUTOCAST: &str = "higher_order.wrap_with_autocast";

/// Whether the node runs its body once on its operands themselves, as a `with` block does.
pub(super) fn is_transparent(node: &Node) -> bool {
    matches!(
        split_overload(&node.op).0,
        AUTOCAST | "higher_order.wrap_with_set_grad_enabled" | "higher_order.hints_wrapper"
    )
}

impl Pass<'_> {
    /// Puts the body of a transparent node in its place, so that aliases pass in and out.
    pub(super) fn dissolve(&mut self, mut node: Node) -> Result<()> {
        let position = node.args.iter().position(|(_, arg)| matches!(arg, Arg::Region(_)));
        let mut rest = node.args.split_off(position.unwrap_or(0)).into_iter().map(|(_, arg)| arg);
        let Some(Arg::Region(region)) = rest.next() else { return Err(invalid!("it has no body")) };
        let operands = rest.flat_map(|arg| if let Arg::List(all) = arg { all } else { vec![arg] });
        let Region { params, nodes, results } = Arc::unwrap_or_clone(region);
        params.into_iter().zip(operands).for_each(|(param, operand)| self.bind(param, &operand));
        let (names, depth) = (std::mem::take(&mut node.results), self.autocasts.len());
        if split_overload(&node.op).0 == AUTOCAST {
            self.autocasts.push(node);
        }
        self.run(nodes)?;
        self.autocasts.truncate(depth);
        for (name, result) in names.into_iter().zip(&results) {
            name.inspect(|&name| self.bind(name, result));
        }
        Ok(())
    }

    /// Appends a node, alone in a copy of each autocast region that it came from. Views and writes
    /// need none, because autocast leaves them as they are.
    pub(super) fn push_with_autocast(&mut self, mut node: Node) {
        let gives_tensor = node.results.iter().flatten().any(|&x| self.record(x).is_some());
        for depth in (0..self.autocasts.len()).rev().filter(|_| gives_tensor) {
            let mut outer = Node { source: node.source.clone(), ..self.autocasts[depth].clone() };
            let mut passed = Vec::new();
            node.args.iter_mut().for_each(|(_, arg)| self.pass_in(arg, &mut passed));
            let mut results = Vec::new();
            for result in node.results.iter_mut().flatten() {
                outer.results.push(Some(*result));
                *result = self.fresh_like(*result);
                results.push(Arg::Value(*result));
            }
            let params = passed.iter().map(|&(_, param)| param).collect();
            let body = Arg::Region(Arc::new(Region { params, nodes: vec![node], results }));
            for arg in [body].into_iter().chain(passed.iter().map(|&(x, _)| Arg::Value(x))) {
                outer.args.push((outer.args.len().to_string().into(), arg));
            }
            node = outer;
        }
        self.nodes.push(node);
    }

    /// Replaces each value with a new parameter, and notes the pairs.
    fn pass_in(&mut self, arg: &mut Arg, passed: &mut Vec<(ValueId, ValueId)>) {
        match arg {
            Arg::Value(value) => {
                let param = self.fresh_like(*value);
                passed.push((std::mem::replace(value, param), param));
            }
            Arg::List(items) => items.iter_mut().for_each(|item| self.pass_in(item, passed)),
            _ => {}
        }
    }

    /// Rewrites the bodies of a branch or a loop, which may write only their own tensors.
    pub(super) fn rewrite_regions(&mut self, node: &mut Node) -> Result<()> {
        for (_, arg) in &mut node.args {
            let Arg::Region(region) = arg else { continue };
            if !needs_rewriting(&region.nodes) {
                continue;
            }
            let region = Arc::make_mut(region);
            let mut pass = Pass::new(self.graph, &region.params, self.is_known);
            pass.run(std::mem::take(&mut region.nodes))?;
            for &param in &region.params {
                pass.read(param);
                let is_written = pass.aliases.when_written(param);
                ensure!(
                    is_written != 1,
                    unsupported!(
                        "its body writes the operand {:?}; return the new value instead",
                        pass.graph.value(param).name
                    )
                );
                if is_written != 0 {
                    let truth = Arg::Value(pass.truth(is_written.negated(), &node.source));
                    pass.emit_effect("inplace.require_copy", ("is_copy", truth), &node.source);
                }
            }
            region.results.iter_mut().for_each(|result| pass.read_arg(result));
            region.nodes = pass.nodes;
        }
        Ok(())
    }
}
