//! Computes at compile time what depends on constants alone.

use foldhash::HashMap;

use super::constants::{byte_len, known};
use super::matching::Trail;
use super::rewrite::Rewriter;
use super::roles::role_after;
use super::stored::Stored;
use super::{Options, simplify};
use crate::Result;
use crate::ir::Tensor;
use crate::ops::Cx;
use crate::weights::Weight;
use crate::wire::OpNode::{self, *};

/// A result may be this much larger than the constants that it does away with.
const MAX_GROWTH: i64 = 64 << 10;
/// All the results of one pass together, which bounds both the file's growth and our memory.
const BUDGET: i64 = 16 << 20;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    let mut folder = Folder { budget: BUDGET, permuted: HashMap::default() };
    simplify::rewrite_and_simplify(cx, &mut |cx, node, out| {
        let folded = lazy(cx, node, out).or_else(|| folder.compute(cx, node, out));
        folded.map_or_else(|| folder.store_permuted(cx, node), |constant| Ok(Some(constant)))
    })
}

/// These cost nothing at run time, and the later passes look for them.
fn is_free(node: &OpNode) -> bool {
    matches!(node, BroadcastTo(_) | Transpose(_))
}

struct Folder {
    budget: i64,
    /// The constants that stand for Transposes.
    permuted: HashMap<Tensor, Tensor>,
}

/// Changes how a weight is read, if nothing else needs it as it is.
fn transformed(
    cx: &Rewriter,
    x: Tensor,
    change: impl FnOnce(Weight) -> Result<Weight>,
) -> Option<Tensor> {
    let stored = Stored::of(cx, x).filter(Stored::has_one_use)?;
    Some(stored.with_data(cx, change(stored.data.clone()).ok()?))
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
            let (axis, start, stop) =
                (cx.literal(&n.axis)?, cx.literal(&n.start)?, cx.literal(&n.stop)?);
            transformed(cx, n.x, |data| data.slice(axis, start, stop.saturating_sub(start)))
        }
        AsType(n) if cx.dtype(n.x).is_float() && cx.dtype(out).is_half() => {
            transformed(cx, n.x, |data| data.cast(cx.dtype(out)))
        }
        _ => None,
    }
}

impl Folder {
    fn compute(&mut self, cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Tensor> {
        if is_free(node) {
            return None;
        }
        let views: Vec<_> =
            node.inputs().into_iter().map(|x| Trail::through(cx, x, is_free)).collect();
        let sources: Vec<Tensor> = views.iter().map(|view| view.source).collect();
        let role = role_after(cx, node, |x| {
            Some(cx.program().constant(Trail::through(cx, x, is_free).source)?.role)
        })?;
        let spent = sources.iter().filter(|&&x| cx.uses(x) == 1).filter_map(|&x| byte_len(cx, x));
        let len = byte_len(cx, out).filter(|&len| len <= self.budget)?;
        (len <= MAX_GROWTH + spent.sum::<i64>()).then_some(())?;
        let steps: usize = views.iter().map(|view| view.steps.len()).sum();
        let array = known(cx, out, &mut (1 + steps as u32))?;
        self.budget -= len;
        let named = sources.into_iter().filter_map(|x| Stored::of(cx, x));
        let named = named.max_by_key(|stored| (stored.role.is_trained(), stored.data.byte_len()));
        let name = named.map_or("table".into(), |stored| stored.name);
        Some(cx.program_mut().add_constant_as(name, Weight::from_array(array), role))
    }

    /// Stores a transposed weight as its reader wants it. Matrix products read either order.
    fn store_permuted(&mut self, cx: &Rewriter, node: &OpNode) -> Result<Option<Tensor>> {
        if matches!(node, Addmm(_) | GatherMm(_)) || !node.is_repeatable() {
            return Ok(None);
        }
        let changed = node.with_inputs(|x| self.permuted(cx, x).unwrap_or(x));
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
