//! Computes at compile time what depends on constants alone.

use std::sync::Arc;

use foldhash::HashMap;

use super::constants::{byte_len, known};
use super::rewrite::Rewriter;
use super::with_clean_up;
use crate::Result;
use crate::ir::{Def, Tensor};
use crate::ops::Cx;
use crate::weights::Weight;
use crate::wire::OpNode::{self, *};

/// A result may be this much larger than the constants that it does away with.
const MAX_GROWTH: i64 = 64 << 10;
/// All the results of one pass together, which bounds both the file's growth and our memory.
const BUDGET: i64 = 16 << 20;

pub(super) fn fold_constants(cx: &Cx) -> Result<()> {
    let mut folder = Folder { budget: BUDGET, permuted: HashMap::default() };
    with_clean_up(cx, &mut |cx, node, out| {
        let folded = lazy(cx, node, out).or_else(|| folder.compute(cx, node, out));
        folded.map_or_else(|| folder.store_permuted(cx, node), |constant| Ok(Some(constant)))
    })
}

struct Folder {
    budget: i64,
    /// The constants that stand for Transposes.
    permuted: HashMap<Tensor, Tensor>,
}

fn constant(cx: &Rewriter, x: Tensor) -> Option<(Arc<str>, Weight)> {
    match cx.program().def(x) {
        Def::Constant { name, data } => Some((name.clone(), data.clone())),
        _ => None,
    }
}

/// Changes how a weight is read, if nothing else needs it as it is. The name stays.
fn transformed(
    cx: &Rewriter,
    x: Tensor,
    change: impl FnOnce(Weight) -> Result<Weight>,
) -> Option<Tensor> {
    let (name, data) = constant(cx, x).filter(|_| cx.uses(x) == 1)?;
    let data = change(data).ok()?;
    Some(cx.program_mut().add_constant(name, data))
}

/// Folds that read nothing, so they suit weights of any size.
fn lazy(cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Tensor> {
    let fixed = |size: &crate::Size| usize::try_from(size.fixed()?).ok();
    match node {
        Reshape(n) => {
            let shape: Vec<usize> = cx.shape(out).iter().map(fixed).collect::<Option<_>>()?;
            transformed(cx, n.x, |data| data.reshape(&shape))
        }
        Slice(n) if n.step == 1 => {
            let resolve = |operand| fixed(&cx.program().resolve(operand));
            let (axis, start, stop) = (resolve(&n.axis)?, resolve(&n.start)?, resolve(&n.stop)?);
            transformed(cx, n.x, |data| data.slice(axis, start, stop.saturating_sub(start)))
        }
        AsType(n) if cx.dtype(n.x).is_float() && cx.dtype(out).is_half() => {
            transformed(cx, n.x, |data| data.cast(cx.dtype(out)))
        }
        _ => None,
    }
}

/// The constant that a value is, or is one view of.
fn viewed_constant(cx: &Rewriter, x: Tensor) -> Option<Tensor> {
    let x = match cx.node(x).as_deref() {
        Some(BroadcastTo(n)) => n.x,
        Some(Transpose(n)) => n.x,
        _ => x,
    };
    cx.weight(x).map(|_| x)
}

impl Folder {
    fn compute(&mut self, cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Tensor> {
        // These cost nothing at run time, and the later passes look for them.
        if matches!(node, BroadcastTo(_) | Transpose(_)) {
            return None;
        }
        let sources = node.inputs().into_iter().map(|x| viewed_constant(cx, x));
        let sources: Vec<Tensor> = sources.collect::<Option<_>>()?;
        let spent = sources.iter().filter(|&&x| cx.uses(x) == 1).filter_map(|&x| byte_len(cx, x));
        let len = byte_len(cx, out).filter(|&len| len <= self.budget)?;
        (len <= MAX_GROWTH + spent.sum::<i64>()).then_some(())?;
        let array = known(cx, out, &mut (1 + sources.len() as u32))?;
        self.budget -= len;
        let largest = sources.into_iter().max_by_key(|&x| byte_len(cx, x));
        let name = largest.and_then(|x| constant(cx, x)).map_or("table".into(), |(name, _)| name);
        Some(cx.program_mut().add_constant(name, Weight::from_array(array)))
    }

    /// Stores a transposed weight as its reader wants it. Matrix products read either order.
    fn store_permuted(&mut self, cx: &Rewriter, node: &OpNode) -> Result<Option<Tensor>> {
        let is_transpose = |&x: &Tensor| matches!(cx.node(x).as_deref(), Some(Transpose(_)));
        if matches!(node, Addmm(_) | GatherMm(_))
            || !node.is_repeatable()
            || !node.inputs().iter().any(is_transpose)
        {
            return Ok(None);
        }
        let mut changed = node.clone();
        changed.for_each_input_mut(&mut |x| *x = self.permuted(cx, *x).unwrap_or(*x));
        (changed != *node).then(|| cx.emit(changed)).transpose()
    }

    fn permuted(&mut self, cx: &Rewriter, x: Tensor) -> Option<Tensor> {
        if let Some(&stored) = self.permuted.get(&x) {
            return Some(stored);
        }
        let Transpose(n) = &*cx.node(x)? else { return None };
        let order: Vec<usize> = n.perm.iter().map(|&axis| axis as usize).collect();
        let stored = transformed(cx, n.x, |data| data.permute(&order))?;
        self.permuted.insert(x, stored);
        Some(stored)
    }
}
