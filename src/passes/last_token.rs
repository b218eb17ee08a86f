//! Gives a language model's logits for its last token alone, and computes that row alone from as
//! early as nothing needs the others.

use foldhash::HashMap;

use super::Options;
use super::matching::{Trail, whole_axis};
use super::rewrite::{Rewriter, rewrite};
use crate::ir::{Inst, Output, Tensor, kinds};
use crate::ops::Cx;
use crate::wire::OpNode::{self, *};
use crate::{DType, Result};

/// The axis of tokens, in logits and in attention.
const IN_LOGITS: usize = 1;
const IN_ATTENTION: usize = 2;

/// For each operand that has a row for each token, the axis of those rows.
type Rows = Vec<(Tensor, usize)>;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    let is_wanted = cx.notes().language.as_ref().is_some_and(|language| !language.has_all_logits);
    let Some(logits) = cx.program().results().next().filter(|_| is_wanted) else { return Ok(()) };
    if cx.rank(logits) < 3 || cx.size(logits, IN_LOGITS) == 1 {
        return Ok(());
    }
    cx.program_mut().remove_dead_code();
    let plan = plan(cx, logits);
    // A planned value is replaced by its last row repeated, which is all that its readers take.
    rewrite(cx, &mut |cx, node, out| {
        let Some(&axis) = plan.get(&out) else { return Ok(None) };
        let row = for_last_row(cx, node, out, axis)?;
        cx.broadcast_to(row, &cx.shape(out)).map(Some)
    })?;
    let logits = cx.program().results().next().unwrap_or(logits);
    cx.program_mut().outputs[0] = Output::Tensor(last_row(cx, logits, IN_LOGITS)?);
    Ok(())
}

/// The type of a model's last layer, whose result it may widen.
pub(crate) fn computed_type(cx: &Cx, logits: Tensor) -> DType {
    cx.dtype(Trail::through(cx, logits, |node| matches!(node, AsType(_))).source)
}

fn last_row(cx: &Cx, x: Tensor, axis: usize) -> Result<Tensor> {
    let length = cx.size(x, axis);
    match cx.node(x).as_deref() {
        Some(BroadcastTo(n)) if cx.shape(n.x) == cx.resized(x, axis, 1) => Ok(n.x),
        _ => cx.slice(x, axis, &length - 1, length),
    }
}

/// The results of which only the last row is read, and whose nodes can compute that alone.
fn plan(cx: &Cx, logits: Tensor) -> HashMap<Tensor, usize> {
    // `None` asks for the whole value.
    let mut wanted: HashMap<Tensor, Option<usize>> = HashMap::default();
    let want = |wanted: &mut HashMap<Tensor, Option<usize>>, x, axis| {
        let so_far = wanted.entry(x).or_insert(axis);
        *so_far = so_far.filter(|_| *so_far == axis);
    };
    let (program, mut plan) = (cx.program(), HashMap::default());
    want(&mut wanted, logits, Some(IN_LOGITS));
    program.states.iter().for_each(|state| want(&mut wanted, state.after, None));
    for inst in program.body.iter().rev() {
        let mut by_row = Rows::new();
        if let (Inst::Node(node), &[out]) = (inst, &*inst.results())
            && let Some(&Some(axis)) = wanted.get(&out)
            && let Some(rows) = rows(cx, node, out, axis)
        {
            plan.insert(out, axis);
            // Queries stay in one product with the keys and values.
            by_row = rows.into_iter().filter(|_| !matches!(**node, Sdpa(_))).collect();
        }
        inst.for_each_read(&mut |x| {
            want(&mut wanted, x, by_row.iter().find(|(own, _)| *own == x).map(|&(_, axis)| axis));
        });
    }
    plan
}

/// `None` unless each row of the result depends on that row of the operands alone.
fn rows(cx: &Cx, node: &OpNode, out: Tensor, axis: usize) -> Option<Rows> {
    let from_end = cx.rank(out) - axis;
    let aligned = |operands: &[Tensor]| {
        let axes = operands.iter().filter_map(|&x| Some((x, cx.rank(x).checked_sub(from_end)?)));
        axes.filter(|&(x, axis)| cx.size(x, axis) != 1).collect::<Rows>()
    };
    let spares = |other: i32| other as usize != axis;
    let (rows, whole) = match node {
        _ if kinds::is_pointwise(node) => (aligned(&node.inputs()), vec![]),
        Addmm(n) if from_end > 1 && cx.rank(n.mat2) == 2 => {
            (aligned(&Vec::from_iter([n.mat1].into_iter().chain(n.bias))), vec![n.mat2])
        }
        RMSNorm(_) | LayerNorm(_) if from_end > 1 => (aligned(&node.inputs()), vec![]),
        Mean(n) if n.keepdims && n.axes.iter().copied().all(spares) => (aligned(&[n.x]), vec![]),
        Concatenate(n) if spares(n.axis) => (aligned(&n.tensors), vec![]),
        Slice(n) if spares(cx.literal(&n.axis)? as i32) => (aligned(&[n.x]), vec![]),
        Contiguous(n) => (aligned(&[n.x]), vec![]),
        Transpose(n) => (vec![(n.x, n.perm[axis] as usize)], vec![]),
        Reshape(n) => (vec![(n.x, whole_axis(&cx.shape(out), axis, &cx.shape(n.x))?)], vec![]),
        Sdpa(n) if axis == IN_ATTENTION => {
            (aligned(&Vec::from_iter([n.q].into_iter().chain(n.mask))), vec![n.k, n.v])
        }
        _ => return None,
    };
    rows.iter().all(|(x, _)| !whole.contains(x)).then_some(rows)
}

fn for_last_row(cx: &Rewriter, node: &OpNode, out: Tensor, axis: usize) -> Result<Tensor> {
    let rows = rows(cx, node, out, axis).unwrap_or_default();
    let row =
        |x| rows.iter().find(|(own, _)| *own == x).map_or(Ok(x), |&(_, at)| last_row(cx, x, at));
    match node.try_with_inputs(row)? {
        Reshape(n) => cx.reshape(n.x, &cx.resized(out, axis, 1)),
        Sdpa(mut n) => {
            // The last query sees every key.
            n.causal = false;
            cx.emit(Sdpa(n))
        }
        other => cx.emit(other),
    }
}
