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

/// Metal multiplies by blocks only from this many rows, and this many for each expert.
const LEAST_ROWS: i64 = 16;
const LEAST_ROWS_EACH: i64 = 4;
/// From the M5 on, it is wrong for packed experts past this many rows, and unless their length is
/// a multiple of the tile. No release has a fix.
const MAX_PACKED_ROWS: i64 = i16::MAX as i64;
const PACKED_TILE: i64 = 64;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    if cx.target().has(MlxBug::SortedGather) {
        return Ok(());
    }
    // What this builds is offered too, and is left as it is.
    let first_new = cx.program().value_count() as u32;
    rewrite(cx, &mut |cx, node, out| {
        let Some(mlp) = Mlp::ending_in(cx, node, out).filter(|_| out.0 < first_new) else {
            return Ok(None);
        };
        let Some(is_prompt) = mlp.gains_by_sorting().filter(|truth| *truth != 0) else {
            return Ok(None);
        };
        let (sorted, plain) = (|| Ok(vec![mlp.sorted()?]), || Ok(vec![mlp.redo(false, &Ok)?]));
        Ok(Some(cx.branch(Value::Bool(is_prompt), sorted, plain)?[0]))
    })
}

/// Whether a product of these rows with packed experts may be told that its ids are sorted.
pub(super) fn suits_packed_blocks(cx: &Cx, rows: Tensor, ids: Option<Tensor>) -> bool {
    fills_tiles(cx, rows) && ids.is_some_and(|ids| cx.numel(ids).known_le(MAX_PACKED_ROWS))
}

pub(super) fn fills_tiles(cx: &Cx, rows: Tensor) -> bool {
    cx.size(rows, cx.rank(rows) - 1).modulo(PACKED_TILE) == 0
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
        let fits = !is_sorted(node) && (1..=2).contains(&cx.rank(ids));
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

    /// Whether a call's products would run by blocks, and rightly. `None` if none of them can.
    fn gains_by_sorting(&self) -> Option<Size> {
        let (cx, rows) = (self.cx, self.cx.numel(self.ids));
        let (mut most_experts, mut is_packed) = (None, false);
        for (&x, _) in self.is_inside.iter().filter(|(_, is_inside)| **is_inside) {
            let stack = match &*cx.node(x)? {
                OpNode::GatherMm(n) => n.b,
                OpNode::GatherQmm(n) if fills_tiles(cx, n.x) => {
                    is_packed = true;
                    n.w
                }
                _ => continue,
            };
            most_experts = most_experts.max(Some(cx.size(stack, 0).upper_bound()));
        }
        let is_enough = rows.is_ge(LEAST_ROWS.max(LEAST_ROWS_EACH * most_experts?));
        Some(if is_packed { is_enough * rows.is_le(MAX_PACKED_ROWS) } else { is_enough })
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
