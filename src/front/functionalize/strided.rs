//! The `as_strided` ops count in PyTorch's storage, and their handlers in row-major elements.

use super::layout::{Axes, both};
use super::views::Link;
use super::{Pass, call, first_value};
use crate::Result;
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::graph::{Arg, Node, ValueId, split_overload};
use crate::ir::inverse_order;

impl Pass<'_> {
    /// Makes the node read the owner of its operand's memory, with axes in the order of memory.
    pub(super) fn strided(&mut self, mut node: Node) -> Result<()> {
        let (Some(x), &[Some(result)]) = (first_value(&node), &*node.results) else {
            return Err(invalid!("it must take a tensor and give one"));
        };
        if self.is_empty(result) {
            return self.pure(node);
        }
        let name = split_overload(&node.op).0;
        let (is_view, is_scatter) = (name == "aten.as_strided", name == "aten.as_strided_scatter");
        let unknown = || unsupported!("its operand does not fill a known block of memory");
        let owner = if is_scatter { x } else { self.aliases.owner(x).ok_or_else(unknown)? };
        let axes = self.record(owner).and_then(Axes::of).ok_or_else(unknown)?;
        let (order, is_dense) = axes.memory_order();
        let is_known = both(is_dense, self.aliases.has_recorded_strides(owner));
        ensure!(is_known != 0, unknown());
        if is_known != 1 {
            let truth = Arg::Value(self.truth(is_known, &node.source));
            self.emit_effect("inplace.require_dense", ("is_dense", truth), &node.source);
        }
        let offset = self.offset_within(owner, x, node.arg("storage_offset"))?;
        node.args.retain(|(name, _)| &**name != "storage_offset");
        node.args.push(("storage_offset".into(), offset));

        let (storage, source) = (self.untyped(owner), node.source.clone());
        let permute = |x, order: &[usize], result| {
            let dims = Arg::List(order.iter().map(|&axis| Arg::Int(axis as i64)).collect());
            call("aten.permute.default", [("self", Arg::Value(x)), ("dims", dims)], result, &source)
        };
        let latest = self.read(owner);
        self.nodes.push(permute(latest, &order, storage));
        self.read_args(&mut node);
        node.args[0].1 = Arg::Value(storage);
        if is_scatter {
            let written = self.untyped(result);
            node.results = vec![Some(written)];
            self.nodes.extend([node, permute(written, &inverse_order(&order), result)]);
            return Ok(());
        }
        self.nodes.push(node);
        if is_view {
            self.add_view(Link {
                parent: owner,
                view: result,
                may_overlap: true,
                sharing: true.into(),
            });
        }
        Ok(())
    }

    /// The given offset, or else that of `x`, counted from the first element of `owner`.
    fn offset_within(&self, owner: ValueId, x: ValueId, given: Option<&Arg>) -> Result<Arg> {
        let recorded = |value| self.record(value)?.layout.as_ref()?.offset.fixed();
        let offset = match (given, recorded(owner)) {
            (Some(dynamic @ Arg::Value(_)), Some(0)) => Some(dynamic.clone()),
            (Some(Arg::Int(offset)), Some(start)) => offset.checked_sub(start).map(Arg::Int),
            (None | Some(Arg::None), Some(start)) => {
                recorded(x).and_then(|offset| offset.checked_sub(start)).map(Arg::Int)
            }
            _ => None,
        };
        offset
            .ok_or_else(|| unsupported!("its operand's place in memory changes from call to call"))
    }
}
