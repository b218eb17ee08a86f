//! `auto_functionalized` runs a writing op on copies, and returns them after the op's own results.

use super::effects::hidden_writes;
use super::{Pass, call};
use crate::Result;
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::graph::{Arg, Node, ValueId};

impl Pass<'_> {
    pub(super) fn unwrap(&mut self, mut node: Node) -> Result<()> {
        let Some((_, Arg::Str(op))) = node.args.first().cloned() else {
            return Err(invalid!("it names no op"));
        };
        node.args.remove(0);
        node.op = op;
        // The second version lists the owners of the memory, and describes each argument as a view.
        if let Some(listed) = take(&mut node, "_all_bases") {
            let bases = Vec::from_iter(listed.values());
            let copies = self.copy_into_results(&mut node, &bases)?;
            let written = node.args.iter().filter_map(|(name, _)| {
                Some(name.strip_prefix('_')?.strip_suffix("_base_index")?.to_owned())
            });
            for name in written.collect::<Vec<_>>() {
                let view = self.described_view(&mut node, &name, &copies)?;
                node.args.push((name.into(), view));
            }
        } else {
            for name in hidden_writes(&node).unwrap_or_default().iter().rev() {
                let Some(base) = take(&mut node, name).as_ref().and_then(Arg::as_value) else {
                    continue;
                };
                let copy = self.copy_into_results(&mut node, &[base])?[0];
                node.args.push(((*name).into(), Arg::Value(copy)));
            }
        }
        ensure!(hidden_writes(&node).is_some(), unsupported!("no handler lowers {}", node.op));
        self.node(node)
    }

    /// Turns the node's last results into copies of the bases.
    fn copy_into_results(&mut self, node: &mut Node, bases: &[ValueId]) -> Result<Vec<ValueId>> {
        let own = node.results.len().checked_sub(bases.len());
        let results = node.results.split_off(own.ok_or_else(|| invalid!("it lacks results"))?);
        let mut copies = Vec::new();
        for (&base, result) in bases.iter().zip(results) {
            let copy = self.fresh_like(base);
            self.node(call(
                "aten.clone.default",
                [("self", Arg::Value(base))],
                copy,
                &node.source,
            ))?;
            result.inspect(|&result| self.rename(result, copy));
            copies.push(copy);
        }
        Ok(copies)
    }

    fn described_view(&mut self, node: &mut Node, name: &str, bases: &[ValueId]) -> Result<Arg> {
        let mut field = |field: &str| take(node, &format!("_{name}_{field}"));
        field("alias");
        let Some(Arg::Int(index)) = field("base_index") else { return Ok(Arg::None) };
        let base = usize::try_from(index).ok().and_then(|index| bases.get(index));
        let base = *base.ok_or_else(|| invalid!("it has no base {index}"))?;
        let slice = [field("slice_dim"), field("slice_start"), field("slice_end")];
        let strided = [field("size"), field("stride"), field("storage_offset")];
        let (op, names, values) = match (&slice[0], &strided[0]) {
            (Some(_), _) => ("aten.slice.Tensor", ["dim", "start", "end"], slice),
            (_, Some(_)) => {
                ("aten.as_strided.default", ["size", "stride", "storage_offset"], strided)
            }
            _ => return Ok(Arg::Value(base)),
        };
        let args = names.into_iter().zip(values.map(|value| value.unwrap_or(Arg::None)));
        let args = [("self", Arg::Value(base))].into_iter().chain(args);
        let view = self.untyped(base);
        self.node(call(op, args, view, &node.source))?;
        Ok(Arg::Value(view))
    }
}

fn take(node: &mut Node, name: &str) -> Option<Arg> {
    let position = node.args.iter().position(|(key, _)| &**key == name)?;
    Some(node.args.remove(position).1)
}
