//! Redoes work that treats each row by itself, on rows that are laid out in another way.

use foldhash::HashMap;

use super::sorted::fills_tiles;
use crate::Result;
use crate::ir::{Tensor, kinds};
use crate::ops::Cx;
use crate::wire::IntOrVidOrTid;
use crate::wire::OpNode::{self, *};

/// The most values that are redone, which bounds the recursion.
pub(super) const MAX_VALUES: usize = 96;

/// Gives the new form of the values at which the work starts.
type Start<'a> = dyn FnMut(Tensor) -> Result<Option<Tensor>> + 'a;

pub(super) struct Rowwise<'a> {
    cx: &'a Cx,
    /// How many leading axes count the rows, before and after. There are never fewer after.
    old_axes: usize,
    new_axes: usize,
    start: &'a mut Start<'a>,
    done: HashMap<Tensor, Option<Tensor>>,
    /// Whether the ids of experts ascend in the new layout.
    pub is_sorted: bool,
}

impl<'a> Rowwise<'a> {
    pub fn new(cx: &'a Cx, old_axes: usize, new_axes: usize, start: &'a mut Start<'a>) -> Self {
        Self { cx, old_axes, new_axes, start, done: HashMap::default(), is_sorted: false }
    }

    /// The value in the new layout, unless something on the way mixes rows.
    pub fn redo(&mut self, x: Tensor) -> Result<Option<Tensor>> {
        if let Some(&known) = self.done.get(&x) {
            return Ok(known);
        }
        if self.done.len() > MAX_VALUES {
            return Ok(None);
        }
        self.done.insert(x, None);
        let new = match ((self.start)(x)?, self.cx.node(x)) {
            (None, Some(node)) => self.redo_node(&node, x)?,
            (new, _) => new,
        };
        self.done.insert(x, new);
        Ok(new)
    }

    fn redo_node(&mut self, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
        let (cx, shift) = (self.cx, self.new_axes - self.old_axes);
        let Some(operands) = row_operands(cx, node, out, self.old_axes) else { return Ok(None) };
        let mut redone = HashMap::default();
        for x in operands {
            let Some(new) = self.redo(x)? else { return Ok(None) };
            redone.insert(x, new);
        }
        let mut node = node.with_inputs(|x| redone.get(&x).copied().unwrap_or(x));
        match &mut node {
            Reshape(n) => {
                let row = &cx.shape(out)[self.old_axes..];
                return cx.reshape_axes(n.x, self.new_axes..cx.rank(n.x), row).map(Some);
            }
            Split(n) => {
                let (axis, earlier) = (n.axis as usize, n.outs.iter().take_while(|&&x| x != out));
                let start = earlier.fold(0.into(), |sum, &x| cx.size(x, axis) + &sum);
                return cx.slice(n.x, axis + shift, &start, cx.size(out, axis) + &start).map(Some);
            }
            Slice(n) => n.axis = cx.operand(cx.literal(&n.axis).unwrap_or(0) + shift)?,
            GatherMm(n) => n.sorted_indices = self.is_sorted,
            GatherQmm(n) => n.sorted_indices = self.is_sorted && fills_tiles(cx, n.x),
            _ => {}
        }
        cx.emit(node).map(Some)
    }
}

/// The rows and the ids of a product with one expert for each row.
pub(super) fn gathered(cx: &Cx, node: &OpNode) -> Option<[Tensor; 2]> {
    let (rows, left, ids) = match node {
        GatherMm(n) => (n.a, n.lhs_indices, n.rhs_indices?),
        GatherQmm(n) => (n.x, n.lhs_indices, n.rhs_indices?),
        _ => return None,
    };
    (left.is_none() && cx.rank(rows) == cx.rank(ids) + 2).then_some([rows, ids])
}

/// The operands that have rows, of a node that treats each by itself. All rows share the others.
pub(super) fn row_operands(
    cx: &Cx,
    node: &OpNode,
    out: Tensor,
    axes: usize,
) -> Option<Vec<Tensor>> {
    let rank = cx.rank(out);
    (rank >= axes).then_some(())?;
    let operands = match node {
        Reshape(n) if cx.shape(n.x).starts_with(&cx.shape(out)[..axes]) => vec![n.x],
        Slice(n) if cx.literal(&n.axis)? >= axes => vec![n.x],
        Split(n) if n.axis as usize >= axes => vec![n.x],
        Take(n) if let (0, IntOrVidOrTid::Tid(ids)) = (n.axis, &n.index) => {
            (cx.rank(*ids) >= axes && *ids != n.x).then(|| vec![*ids])?
        }
        _ if let Some([rows, ids]) = gathered(cx, node) => {
            let is_own_stack = node.inputs().iter().filter(|&&x| x == rows).count() > 1;
            (cx.rank(ids) == axes && !is_own_stack).then(|| vec![rows, ids])?
        }
        _ if kinds::is_pointwise(node) || matches!(node, Silu(_) | Gelu(_) | Clip(_)) => {
            let is_shared =
                |x| (0..(cx.rank(x) + axes).saturating_sub(rank)).all(|axis| cx.size(x, axis) == 1);
            let own: Vec<_> = node.inputs().into_iter().filter(|&x| !is_shared(x)).collect();
            own.iter().all(|&x| cx.rank(x) == rank).then_some(own)?
        }
        _ => return None,
    };
    (!operands.is_empty()).then_some(operands)
}
