//! Computes at compile time what depends on constants alone.

use std::sync::Arc;

use foldhash::HashMap;

use super::constants::{byte_len, known};
use super::rewrite::Rewriter;
use super::with_clean_up;
use crate::Result;
use crate::ir::{Def, Inst, Program, Tensor};
use crate::ops::Cx;
use crate::weights::Weight;
use crate::wire::OpNode::{self, *};

/// A result may be this much larger than the constants that it does away with.
const MAX_GROWTH: i64 = 64 << 10;
/// All the results of one pass together, which bounds both the file's growth and our memory.
const BUDGET: i64 = 16 << 20;

pub(super) fn fold_constants(cx: &Cx) -> Result<()> {
    let mut folder = Folder { budget: BUDGET, permuted: HashMap::default() };
    let may_match = may_fold(&cx.program(), &cx.program().body);
    with_clean_up(cx, may_match, &mut |cx, node, out| {
        let folded = lazy(cx, node, out).or_else(|| folder.compute(cx, node, out));
        folded.map_or_else(|| folder.store_permuted(cx, node), |constant| Ok(Some(constant)))
    })
}

/// Whether some node reads constants alone, or reads a Transpose that it could do without.
fn may_fold(program: &Program, insts: &[Inst]) -> bool {
    insts.iter().any(|inst| {
        let Inst::Node(node) = inst else {
            return inst.blocks().iter().any(|block| may_fold(program, &block.insts));
        };
        let inputs = node.inputs();
        let is_constant = |&x: &Tensor| viewed_constant(program, x).is_some();
        let is_permuted = |x: &Tensor| is_transpose(program, *x) && is_constant(x);
        !is_free(node) && inputs.iter().all(is_constant)
            || !reads_either_order(node) && inputs.iter().any(is_permuted)
    })
}

/// These cost nothing at run time, and the later passes look for them.
fn is_free(node: &OpNode) -> bool {
    matches!(node, BroadcastTo(_) | Transpose(_))
}

fn reads_either_order(node: &OpNode) -> bool {
    matches!(node, Addmm(_) | GatherMm(_))
}

fn is_transpose(program: &Program, x: Tensor) -> bool {
    matches!(program.def(x), Def::Node(node) if matches!(**node, Transpose(_)))
}

struct Folder {
    budget: i64,
    /// The constants that stand for Transposes.
    permuted: HashMap<Tensor, Tensor>,
}

fn constant(cx: &Rewriter, x: Tensor) -> Option<(Arc<str>, Weight)> {
    cx.program().constant(x).map(|constant| (constant.name.clone(), constant.data.clone()))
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
fn viewed_constant(program: &Program, x: Tensor) -> Option<Tensor> {
    let x = match program.def(x) {
        Def::Node(node) if let BroadcastTo(n) = &**node => n.x,
        Def::Node(node) if let Transpose(n) = &**node => n.x,
        _ => x,
    };
    matches!(program.def(x), Def::Constant(_)).then_some(x)
}

impl Folder {
    fn compute(&mut self, cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Tensor> {
        if is_free(node) {
            return None;
        }
        let sources = node.inputs().into_iter().map(|x| viewed_constant(&cx.program(), x));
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
        if reads_either_order(node)
            || !node.is_repeatable()
            || !node.inputs().iter().any(|&x| is_transpose(&cx.program(), x))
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
