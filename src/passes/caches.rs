//! Writes at consecutive positions with SliceUpdate. IndexCopy makes the host wait for the GPU each
//! time; this waits once for each distinct start, which then serves the masks too.

use foldhash::{HashMap, HashSet};

use super::Options;
use super::affine::Affine;
use super::rewrite::{Rewriter, rewrite, survey};
use crate::Result;
use crate::base::size::Size;
use crate::ir::Tensor;
use crate::ir::kinds::{self, Elementwise};
use crate::ops::{Cx, Past};
use crate::wire::{IndexCopyNode, OpNode};

const BEFORE_START: &str = "a position lies before the start of the cache";

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    let mut starts = Starts::default();
    survey(cx, |cx, node, _| starts.note(cx, node))?;
    rewrite(cx, &mut |cx, node, _| match node {
        // A branch may not run, so what it checks holds nowhere else.
        _ if cx.is_in_region() => Ok(None),
        OpNode::IndexCopy(n) => starts.write(cx, n),
        _ if is_comparison(node) => starts.compare(cx, node),
        _ => Ok(None),
    })
}

/// For each write that ends at `end` plus a constant, the greatest `end` that it has room for.
pub(crate) fn cache_capacities(cx: &Cx, end: &Size) -> Result<Vec<Size>> {
    let mut capacities = Vec::new();
    survey(cx, |cx, node, _| {
        if let OpNode::IndexCopy(n) = node
            && let Some(Affine { base: None, offset, shape, .. }) = consecutive(cx, n)
        {
            capacities.push(cx.size(n.dst, n.axis as usize) - offset - &shape[0] + end);
        }
    })?;
    Ok(capacities)
}

/// By the tensors that hold them.
#[derive(Default)]
struct Starts {
    /// The bounds outside which PyTorch would refuse some write.
    bounds: HashMap<Tensor, (i64, i64)>,
    /// The size of the cache that sets the upper bound.
    capacities: HashMap<Tensor, Size>,
    /// Those that a mask compares as well.
    compared: HashSet<Tensor>,
    read: HashMap<Tensor, Size>,
}

fn full(capacity: &Size) -> String {
    format!("the cache is full: {capacity} positions")
}

fn is_comparison(node: &OpNode) -> bool {
    kinds::elementwise(node) == Some(Elementwise::Comparison)
}

fn consecutive(cx: &Rewriter, write: &IndexCopyNode) -> Option<Affine> {
    Affine::of(cx, write.indices).filter(|at| at.counts_along(Some(0)) && at.shape[0].known_ge(1))
}

/// The least position that a write accepts.
fn least_position(cx: &Rewriter, write: &IndexCopyNode) -> Size {
    match cx.notes().forward_writes.contains(&write.out) {
        true => Size::ZERO,
        false => -&cx.size(write.dst, write.axis as usize),
    }
}

impl Starts {
    fn note(&mut self, cx: &Rewriter, node: &OpNode) {
        match node {
            _ if cx.is_in_region() => {}
            OpNode::IndexCopy(n) => {
                if let Some(Affine { base: Some(base), offset, .. }) = consecutive(cx, n) {
                    let capacity = cx.size(n.dst, n.axis as usize);
                    let (least, greatest) = self.bounds.entry(base).or_insert((i64::MIN, i64::MAX));
                    *least = (least_position(cx, n) - &offset).bounds().0.max(*least);
                    let last = (&capacity - offset - 1).upper_bound();
                    if last <= *greatest {
                        *greatest = last;
                        self.capacities.insert(base, capacity);
                    }
                }
            }
            _ if is_comparison(node) => {
                let operands = node.inputs().into_iter().filter_map(|x| Affine::of(cx, x));
                let operands: Vec<Affine> = operands.collect();
                let is_keys =
                    |keys: &Affine| keys.base.is_none() && keys.strides.last() == Some(&1);
                if operands.iter().any(is_keys) {
                    self.compared.extend(operands.iter().filter_map(|at| at.base));
                }
            }
            _ => {}
        }
    }

    fn value(&mut self, cx: &Rewriter, base: Tensor) -> Result<Option<Size>> {
        let Some(&(least, greatest)) = self.bounds.get(&base) else { return Ok(None) };
        if !self.read.contains_key(&base) {
            let start = cx.item_or(base, least.min(greatest), greatest, |past| match past {
                Past::Least(_) => BEFORE_START.into(),
                Past::Greatest(_) => full(&self.capacities[&base]),
            })?;
            self.read.insert(base, start);
        }
        Ok(self.read.get(&base).cloned())
    }

    fn write(&mut self, cx: &Rewriter, n: &IndexCopyNode) -> Result<Option<Tensor>> {
        let Some(at) = consecutive(cx, n) else { return Ok(None) };
        let Some(base) = at.base.map_or(Ok(Some(Size::ZERO)), |base| self.value(cx, base))? else {
            return Ok(None);
        };
        let (axis, first, count) = (n.axis as usize, base + at.offset, &at.shape[0]);
        let (capacity, least) = (cx.size(n.dst, axis), least_position(cx, n));
        // SliceUpdate would drop what does not fit, without a word.
        let (starts_inside, ends_inside) = (first.is_ge(&least), (&first + count).is_le(&capacity));
        if starts_inside == 0 || ends_inside == 0 {
            return Ok(None);
        }
        cx.check(starts_inside, BEFORE_START)?;
        cx.check(ends_inside, full(&capacity))?;
        // Negative positions count from the end, and the ones after them from the start.
        let is_negative = if least == 0 { Size::ZERO } else { first.is_le(-1) };
        let start = &first + &capacity * &is_negative;
        let wrapped =
            if *count == 1 { Size::ZERO } else { is_negative * (&first + count).at_least(0) };
        let before = count - &wrapped;
        let head = cx.slice(n.update, axis, 0, &before)?;
        let written = cx.set_slice(n.dst, axis, &start, &(&start + &before), 1, head)?;
        let tail = cx.slice(n.update, axis, before, count)?;
        cx.set_slice(written, axis, &Size::ZERO, &wrapped, 1, tail).map(Some)
    }

    /// Restates a comparison in terms of the start as a size, of which more can be proved.
    fn compare(&mut self, cx: &Rewriter, node: &OpNode) -> Result<Option<Tensor>> {
        for operand in node.inputs() {
            if let Some(affine) = Affine::of(cx, operand)
                && let Some(base) = affine.base.filter(|base| self.compared.contains(base))
                && let Some(start) = self.value(cx, base)?
            {
                let rebuilt = affine.build(cx, &start)?;
                return cx
                    .emit(node.with_inputs(|x| if x == operand { rebuilt } else { x }))
                    .map(Some);
            }
        }
        Ok(None)
    }
}
