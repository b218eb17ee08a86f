//! Writes at consecutive positions with SliceUpdate. IndexCopy makes the host wait for the GPU each
//! time; this waits once for each distinct start, which then serves the masks too.

use foldhash::{HashMap, HashSet};

use super::affine::Affine;
use super::rewrite::{Rewriter, rewrite};
use crate::Result;
use crate::ir::kinds::{self, Elementwise};
use crate::ir::{Inst, Tensor};
use crate::ops::Cx;
use crate::size::Size;
use crate::wire::{IndexCopyNode, OpNode};

pub(super) fn write_slices(cx: &Cx) -> Result<()> {
    let is_copy = |node: &OpNode| matches!(node, OpNode::IndexCopy(_));
    let is_write = |inst: &Inst| matches!(inst, Inst::Node(node) if is_copy(node));
    if !cx.program().may_have(is_copy) || !cx.program().body.iter().any(is_write) {
        return Ok(());
    }
    let mut starts = Starts::default();
    rewrite(cx, &mut |cx, node, _| {
        starts.survey(cx, node);
        Ok(None)
    })?;
    rewrite(cx, &mut |cx, node, _| match node {
        // A branch may not run, so what it checks holds nowhere else.
        _ if cx.is_in_region() => Ok(None),
        OpNode::IndexCopy(n) => starts.write(cx, n),
        _ if is_comparison(node) => starts.compare(cx, node),
        _ => Ok(None),
    })
}

/// By the tensors that hold them.
#[derive(Default)]
struct Starts {
    /// The bounds outside which some write would miss its buffer.
    bounds: HashMap<Tensor, (i64, i64)>,
    /// Those that a mask compares as well. They are token positions, which are never negative.
    compared: HashSet<Tensor>,
    read: HashMap<Tensor, Size>,
}

fn is_comparison(node: &OpNode) -> bool {
    kinds::elementwise(node) == Some(Elementwise::Comparison)
}

fn consecutive(cx: &Rewriter, write: &IndexCopyNode) -> Option<Affine> {
    Affine::of(cx, write.indices).filter(|at| at.counts_along(Some(0)) && at.shape[0].known_ge(1))
}

impl Starts {
    fn survey(&mut self, cx: &Rewriter, node: &OpNode) {
        match node {
            _ if cx.is_in_region() => {}
            OpNode::IndexCopy(n) => {
                if let Some(Affine { base: Some(base), offset, .. }) = consecutive(cx, n) {
                    let capacity = cx.size(n.dst, n.axis as usize);
                    let (least, greatest) = self.bounds.entry(base).or_insert((i64::MIN, i64::MAX));
                    *least = (-&capacity - &offset).bounds().0.max(*least);
                    *greatest = (capacity - offset - 1).upper_bound().min(*greatest);
                }
            }
            _ if is_comparison(node) => {
                let operands = node.inputs().into_iter().filter_map(|x| Affine::of(cx, x));
                let operands: Vec<Affine> = operands.collect();
                let is_keys = |keys: &Affine| {
                    keys.base.is_none() && keys.offset == 0 && keys.strides.last() == Some(&1)
                };
                if operands.iter().any(is_keys) {
                    self.compared.extend(
                        operands.iter().filter(|at| at.offset == 0).filter_map(|at| at.base),
                    );
                }
            }
            _ => {}
        }
    }

    fn value(&mut self, cx: &Rewriter, base: Tensor) -> Result<Option<Size>> {
        let Some(&(least, greatest)) = self.bounds.get(&base) else { return Ok(None) };
        if !self.read.contains_key(&base) {
            let least = if self.compared.contains(&base) { least.max(0) } else { least };
            self.read.insert(base, cx.item(base, least.min(greatest), greatest)?);
        }
        Ok(self.read.get(&base).cloned())
    }

    fn write(&mut self, cx: &Rewriter, n: &IndexCopyNode) -> Result<Option<Tensor>> {
        let Some(at) = consecutive(cx, n) else { return Ok(None) };
        let Some(base) = at.base.map_or(Ok(Some(Size::ZERO)), |base| self.value(cx, base))? else {
            return Ok(None);
        };
        let (axis, first) = (n.axis as usize, base + at.offset);
        let capacity = cx.size(n.dst, axis);
        let start = &first + &capacity * first.is_le(-1);
        let stop = &start + &at.shape[0];
        // SliceUpdate would drop what does not fit, without a word.
        for fits in [start.is_ge(0), stop.is_le(capacity)] {
            if fits == 0 {
                return Ok(None);
            }
            cx.check(fits, "that a write fits")?;
        }
        cx.set_slice(n.dst, axis, &start, &stop, 1, n.update).map(Some)
    }

    /// Restates a comparison in terms of the start as a size, of which more can be proved.
    fn compare(&mut self, cx: &Rewriter, node: &OpNode) -> Result<Option<Tensor>> {
        for operand in node.inputs() {
            if let Some(affine) = Affine::of(cx, operand)
                && let Some(base) = affine.base.filter(|base| self.compared.contains(base))
                && let Some(start) = self.value(cx, base)?
            {
                let (mut node, rebuilt) = (node.clone(), affine.build(cx, &start)?);
                node.for_each_input_mut(&mut |x| *x = if *x == operand { rebuilt } else { *x });
                return cx.emit(node).map(Some);
            }
        }
        Ok(None)
    }
}
