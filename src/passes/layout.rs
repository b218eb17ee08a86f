//! Carries channels-last from one convolution to the next.
//!
//! The Transpose that follows a convolution sinks past every node that can work in either layout,
//! until it meets its inverse. Transposes that stem from no convolution stay where they are.

use std::ops::Range;

use foldhash::HashSet;

use super::rewrite::{Rewriter, rewrite};
use super::stored::Stored;
use super::{Options, simplify};
use crate::Result;
use crate::ir::kinds::{self, is_pointwise};
use crate::ir::{Tensor, inverse_order};
use crate::ops::Cx;
use crate::wire::OpNode::{self, *};

pub(super) fn run(cx: &Cx, options: &Options) -> Result<()> {
    let mut carried = HashSet::default();
    rewrite(cx, &mut |cx, node, out| {
        if cx.is_empty(out) {
            return Ok(None);
        }
        let operands = node.inputs();
        let mut views = operands.iter().filter_map(|&x| View::of(cx, x));
        let leads = |view: &View| !is_pointwise(node) || cx.shape(view.out) == cx.shape(out);
        if let Some(view) = views.find(|view| carried.contains(&view.source) && leads(view))
            && let Some((result, order)) = view.sink(cx, node, &operands, out)?
        {
            carried.insert(result);
            return cx.permute(result, &order).map(Some);
        }
        let follows = || keeps_layout(cx, node) && operands.iter().any(|x| carried.contains(x));
        if kinds::convolution_weight(node).is_some() || follows() {
            carried.insert(out);
        }
        Ok(None)
    })?;
    simplify::run(cx, options)
}

/// Whether a channels-last operand makes a channels-last result.
fn keeps_layout(cx: &Cx, node: &OpNode) -> bool {
    match node {
        Pad(_) | Slice(_) | LayerNorm(_) | RMSNorm(_) => true,
        // A linear layer over the channels of an image.
        Addmm(n) => cx.rank(n.mat1) > 3 && cx.rank(n.mat2) == 2,
        _ => is_pointwise(node),
    }
}

/// A Transpose: axis `i` of `out` is axis `order[i]` of `source`.
struct View {
    source: Tensor,
    order: Vec<usize>,
    out: Tensor,
}

/// A value, and the order of its axes that gives the result wanted.
type Sunk = Option<(Tensor, Vec<usize>)>;

impl View {
    fn of(cx: &Rewriter, out: Tensor) -> Option<Self> {
        let Transpose(n) = &*cx.node(out)? else { return None };
        Some(Self { source: n.x, order: n.perm.iter().map(|&axis| axis as usize).collect(), out })
    }

    /// Redoes a node on the source.
    fn sink(&self, cx: &Rewriter, node: &OpNode, operands: &[Tensor], out: Tensor) -> Result<Sunk> {
        let (mut node, mut order) = (node.clone(), self.order.clone());
        let moved = |axis: i32| self.order[axis as usize] as i32;
        match &mut node {
            Transpose(n) => {
                let merged = n.perm.iter().map(|&axis| self.order[axis as usize]);
                return Ok(Some((self.source, merged.collect())));
            }
            Reshape(_) | ExpandDims(_) | Squeeze(_) => return self.reshape(cx, out),
            // MLX has a single kernel only for the last axis.
            Softmax(n) if n.axis as usize + 1 < order.len() || moved(n.axis) == n.axis => {
                n.axis = moved(n.axis)
            }
            Repeat(n) => n.axis = moved(n.axis),
            BroadcastTo(n) if n.shape.len() == order.len() => {
                n.shape = inverse_order(&self.order).iter().map(|&axis| n.shape[axis]).collect()
            }
            Pad(n) => {
                let widths = |axis: usize| [n.pad_width[2 * axis], n.pad_width[2 * axis + 1]];
                n.pad_width = inverse_order(&self.order).into_iter().flat_map(widths).collect();
            }
            Slice(n) => {
                let Some(axis) = cx.program().resolve(&n.axis).fixed() else { return Ok(None) };
                n.axis = cx.operand(moved(axis as i32))?;
            }
            Take(n) if n.x == self.out => {
                let (axis, count) = (n.axis as usize, cx.rank(out) + 1 - order.len());
                order = self.regrouped(axis..axis + 1, order[axis], count);
                (n.x, n.axis) = (self.source, moved(n.axis));
                return Ok(Some((cx.emit(node)?, order)));
            }
            Concatenate(n) => {
                let axis = n.axis as usize;
                let is_smaller = |x| cx.size(x, axis).known_lt(cx.size(self.out, axis));
                if !operands.iter().all(|&x| self.is_free(cx, x) || is_smaller(x)) {
                    return Ok(None);
                }
                n.axis = moved(n.axis);
            }
            other if is_pointwise(other) => {
                if !operands.iter().all(|&x| self.is_free(cx, x) || self.stretches(cx, x)) {
                    return Ok(None);
                }
            }
            other => {
                let Some((axes, keeps)) = kinds::reduction(other) else { return Ok(None) };
                axes.iter_mut().for_each(|axis| *axis = moved(*axis));
                axes.sort_unstable();
                if !keeps {
                    order = without(&order, axes);
                }
            }
        }
        Ok(Some((cx.emit(node.try_with_inputs(|x| self.undo(cx, x))?)?, order)))
    }

    /// Whether an operand can be had in the source's layout for nothing.
    fn is_free(&self, cx: &Rewriter, x: Tensor) -> bool {
        cx.weight(x).is_some() || Self::of(cx, x).is_some_and(|view| view.order == self.order)
    }

    /// Whether an operand is broadcast along some axis.
    fn stretches(&self, cx: &Cx, x: Tensor) -> bool {
        let (own, full) = (cx.shape(x), cx.shape(self.out));
        own.len() < full.len() || own.iter().zip(&full).any(|(own, full)| *own == 1 && *full != 1)
    }

    /// An operand in the source's layout.
    fn undo(&self, cx: &Rewriter, x: Tensor) -> Result<Tensor> {
        if let Some(view) = Self::of(cx, x).filter(|view| view.order == self.order) {
            return Ok(view.source);
        }
        if cx.rank(x) == 0 {
            return Ok(x);
        }
        let rank = self.order.len();
        let is_vector = cx.shape(x).iter().filter(|size| **size != 1).count() <= 1;
        match Stored::of(cx, x).filter(|stored| stored.has_one_use() || is_vector) {
            Some(stored) => {
                let shape = [&vec![1; rank - cx.rank(x)], stored.data.shape()].concat();
                let data = stored.data.reshape(&shape)?.permute(&inverse_order(&self.order))?;
                Ok(stored.with_data(cx, data))
            }
            None => cx.permute(cx.with_rank(x, rank)?, &inverse_order(&self.order)),
        }
    }

    /// Sinks past a reshape that changes only axes which are neighbours in the source too.
    fn reshape(&self, cx: &Cx, out: Tensor) -> Result<Sunk> {
        let (from, to) = (cx.shape(self.out), cx.shape(out));
        let start = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let tails = from[start..].iter().rev().zip(to[start..].iter().rev());
        let kept = tails.take_while(|(a, b)| a == b).count();
        let (run, sizes) = (start..from.len() - kept, &to[start..to.len() - kept]);
        if !self.order[run.clone()].is_sorted_by(|a, b| a + 1 == *b) {
            return Ok(None);
        }
        let at = match run.is_empty() {
            true => self.order[..start].last().map_or(0, |axis| axis + 1),
            false => self.order[start],
        };
        let result = cx.reshape_axes(self.source, at..at + run.len(), sizes)?;
        Ok(Some((result, self.regrouped(run, at, sizes.len()))))
    }

    /// The order once a run of axes, which starts at axis `at` of the source, is `count` axes.
    fn regrouped(&self, run: Range<usize>, at: usize, count: usize) -> Vec<usize> {
        let shift = |&axis: &usize| if axis < at { axis } else { axis + count - run.len() };
        let (before, after) = (&self.order[..run.start], &self.order[run.end..]);
        before.iter().map(shift).chain(at..at + count).chain(after.iter().map(shift)).collect()
    }
}

/// An order of axes, once the source has lost some.
fn without(order: &[usize], lost: &[i32]) -> Vec<usize> {
    let kept = order.iter().filter(|&&axis| !lost.contains(&(axis as i32)));
    kept.map(|&axis| axis - lost.iter().filter(|&&gone| (gone as usize) < axis).count()).collect()
}
