//! Sorts a prompt's rows by expert, so that Metal multiplies whole blocks of them, and not one at a
//! time. It follows `cast` and `quantized`, which then need not see through the branch.

use foldhash::HashMap;

use super::Options;
use super::rewrite::{Rewriter, rewrite};
use super::rowwise::{MAX_VALUES, Rowwise, gathered, row_operands};
use crate::Result;
use crate::base::error::internal;
use crate::base::size::Size;
use crate::base::target::MlxBug;
use crate::ir::Tensor;
use crate::ops::{Cx, Value};
use crate::wire::OpNode;

/// With fewer rows the sort costs more than it saves. mlx-lm draws the same line.
const LEAST_ROWS: i64 = 64;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    if cx.target().has(MlxBug::SortedGather) {
        return Ok(());
    }
    rewrite(cx, &mut |cx, node, out| {
        let Some(mlp) = Mlp::ending_in(cx, node, out) else { return Ok(None) };
        let is_prompt = cx.numel(mlp.ids).is_ge(LEAST_ROWS);
        if is_prompt == 0 {
            return Ok(None);
        }
        let (sorted, plain) = (|| Ok(vec![mlp.sorted()?]), || Ok(vec![mlp.redo(false, &Ok)?]));
        Ok(Some(cx.branch(Value::Bool(is_prompt), sorted, plain)?[0]))
    })
}

/// Two or more products by the same ids, and the work on each row between them.
struct Mlp<'a> {
    cx: &'a Cx,
    ids: Tensor,
    out: Tensor,
    /// For each value met, whether it is one of those products or follows from one.
    is_inside: HashMap<Tensor, bool>,
}

impl<'a> Mlp<'a> {
    fn ending_in(cx: &'a Rewriter, node: &OpNode, out: Tensor) -> Option<Self> {
        let [rows, ids] = gathered(cx, node)?;
        let fits = !cx.is_in_region() && !is_sorted(node) && (1..=2).contains(&cx.rank(ids));
        let mut mlp = fits.then(|| Self { cx, ids, out, is_inside: HashMap::default() })?;
        let is_mlp = mlp.explore(out) && mlp.is_inside[&rows];
        (is_mlp && mlp.is_inside.len() < MAX_VALUES).then_some(mlp)
    }

    fn explore(&mut self, x: Tensor) -> bool {
        if let Some(&known) = self.is_inside.get(&x) {
            return known;
        }
        self.is_inside.insert(x, false);
        let (cx, choices) = (self.cx, self.cx.shape(self.ids));
        let is_open = x != self.ids && self.is_inside.len() < MAX_VALUES;
        let node = cx.node(x).filter(|_| is_open && cx.shape(x).starts_with(&choices));
        let Some(node) = node else { return false };
        let Some(operands) = row_operands(cx, &node, x, choices.len()) else { return false };
        let follows = operands.into_iter().filter(|&x| self.explore(x)).count() > 0;
        let is_inside = gathered(cx, &node).map_or(follows, |[_, ids]| ids == self.ids);
        self.is_inside.insert(x, is_inside);
        is_inside
    }

    fn sorted(&self) -> Result<Tensor> {
        let (cx, choices) = (self.cx, self.cx.shape(self.ids));
        let axes = choices.len();
        let order = cx.ascending_order(cx.flatten(self.ids)?, 0)?;
        let in_order = |x| {
            let (rows, positions) = match &choices[..] {
                [tokens, k] if cx.size(x, 0) == *tokens && cx.size(x, 1) == 1 && *k != 1 => {
                    (x, cx.tokens_of_choices(order, tokens, k)?)
                }
                _ => {
                    let all: Vec<Size> =
                        choices.iter().chain(&cx.shape(x)[axes..]).cloned().collect();
                    (cx.broadcast_to(x, &all)?, order)
                }
            };
            cx.take(cx.merge_axes(rows, 0..axes)?, 0, cx.on_axis(positions, 0, axes)?)
        };
        let outputs = cx.merge_axes(self.redo(true, &in_order)?, 0..axes)?;
        cx.reshape(cx.take(outputs, 0, cx.ascending_order(order, 0)?)?, &cx.shape(self.out))
    }

    /// The same work, on what `prepare` makes of each value that comes in.
    fn redo(&self, is_sorted: bool, prepare: &dyn Fn(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let mut start = |x| (self.is_inside.get(&x) != Some(&true)).then(|| prepare(x)).transpose();
        let axes = self.cx.rank(self.ids);
        let mut rowwise = Rowwise::new(self.cx, axes, axes, &mut start);
        rowwise.is_sorted = is_sorted;
        rowwise.redo(self.out)?.ok_or_else(|| internal!("the experts' MLP mixes its rows"))
    }
}

fn is_sorted(node: &OpNode) -> bool {
    matches!(node, OpNode::GatherMm(n) if n.sorted_indices)
        || matches!(node, OpNode::GatherQmm(n) if n.sorted_indices)
}
