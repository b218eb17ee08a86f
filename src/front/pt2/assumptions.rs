//! Drops the assertions that only say what export assumed, and that eager PyTorch does not make.

use foldhash::HashSet;

use crate::front::graph::{Arg, Node, ValueId};

/// torchvision tells export that `nms` keeps two boxes or more, although it may keep one or none.
pub(super) fn drop_from(nodes: &mut Vec<Node>) {
    let mut marked: [HashSet<ValueId>; 3] = Default::default();
    nodes.retain(|node| {
        let args: Vec<&Arg> = node.args.iter().take(2).map(|(_, arg)| arg).collect();
        let [kept, counts, claims] = &mut marked;
        let marks = match (&*node.op, &args[..]) {
            ("torchvision.nms.default", _) => kept,
            ("aten.sym_size.int", [Arg::Value(x), _]) if kept.contains(x) => counts,
            ("operator.ge", [Arg::Value(count), Arg::Int(2)]) if counts.contains(count) => claims,
            ("aten._assert_scalar.default", [Arg::Value(claim), ..]) => {
                return !claims.contains(claim);
            }
            _ => return true,
        };
        marks.extend(node.results.iter().flatten());
        true
    });
}
