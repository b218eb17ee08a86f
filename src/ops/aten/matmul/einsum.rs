//! `einsum`, and the ops that are special cases of it.

use super::labelled::{Label, contract, repeated};
use crate::base::error::over_limit;
use crate::ops::args::wrap_axis;
use crate::ops::prelude::*;

/// Letters are labelled by their codes, and the axes of an ellipsis from here on, last axis first.
const ELLIPSIS: Label = 128;
/// Each product looks at all the operands that remain.
const MAX_OPERANDS: usize = 1024;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("einsum", einsum);
    ops.aten("tensordot", |cx, args| {
        let (a, b) = (args.tensor("self")?, args.tensor("other")?);
        let axes = |name, x| args.axes(name, cx.rank(x)).map(Option::unwrap_or_default);
        tensordot(cx, a, b, &axes("dims_self", a)?, &axes("dims_other", b)?)
    });
    ops.aten("inner", inner);
    ops.aten("linalg_vecdot", vecdot);
    ops.aten("bilinear", bilinear);
    ops.aten("_trilinear", trilinear);
}

fn einsum(cx: &Cx, args: &Args) -> Result<Tensor> {
    let equation = args.get::<String>("equation")?.replace(' ', "");
    let tensors: Vec<Tensor> = args.get("tensors")?;
    ensure!(
        tensors.len() <= MAX_OPERANDS,
        over_limit!("there are {} operands; the limit is {MAX_OPERANDS}", tensors.len())
    );
    let (inputs, output) = match equation.split_once("->") {
        Some((inputs, output)) => (inputs, Some(output)),
        None => (equation.as_str(), None),
    };
    ensure!(
        inputs.split(',').count() == tensors.len(),
        invalid!("{equation:?} does not have {} operands", tensors.len())
    );
    let (mut operands, mut widest) = (Vec::new(), 0);
    for (subscripts, x) in inputs.split(',').zip(tensors) {
        let unnamed = cx.rank(x).saturating_sub(subscripts.replace("...", "").len());
        let labels = labels(subscripts, unnamed)?;
        ensure!(
            labels.len() == cx.rank(x),
            invalid!("{subscripts:?} does not fit {:?}", cx.shape(x))
        );
        widest = widest.max(unnamed);
        operands.push((x, labels));
    }
    let once = ('A'..='Z').chain('a'..='z').filter(|&letter| inputs.matches(letter).count() == 1);
    let implied: String = "...".chars().chain(once).collect();
    let output = labels(output.unwrap_or(&implied), widest)?;
    ensure!(repeated(&output).is_none(), invalid!("{equation:?} repeats an axis of its result"));
    let path: Vec<usize> =
        args.or("path", Vec::<i64>::new())?.iter().map(|&at| at as usize).collect();
    if sums_within_an_operand(cx, &operands, &output) {
        for (x, _) in &mut operands {
            *x = if cx.dtype(*x).is_float() { *x } else { cx.cast(*x, DType::I64)? };
        }
    }
    contract(cx, operands, &output, &path)
}

/// PyTorch then calls `sum`, which gives int64 where a product of matrices keeps the dtype.
fn sums_within_an_operand(cx: &Cx, operands: &[(Tensor, Vec<Label>)], output: &[Label]) -> bool {
    let spans = |(x, labels): &(Tensor, Vec<Label>), label: &Label| {
        let mut axes = labels.iter().zip(cx.shape(*x));
        axes.any(|(own, size)| own == label && (size != 1 || operands.len() == 1))
    };
    let mut summed = operands.iter().flat_map(|(_, labels)| labels).filter(|l| !output.contains(l));
    summed.any(|label| operands.iter().filter(|operand| spans(operand, label)).count() == 1)
}

/// An ellipsis stands for `unnamed` axes.
fn labels(subscripts: &str, unnamed: usize) -> Result<Vec<Label>> {
    let (before, count, after) = match subscripts.split_once("...") {
        Some((before, after)) => (before, unnamed, after),
        None => (subscripts, 0, ""),
    };
    ensure!(
        before.bytes().chain(after.bytes()).all(|letter| letter.is_ascii_alphabetic()),
        invalid!("the subscripts {subscripts:?} are not letters and at most one ellipsis")
    );
    let (before, after) = (before.bytes().map(Label::from), after.bytes().map(Label::from));
    Ok(before.chain((ELLIPSIS..ELLIPSIS + count).rev()).chain(after).collect())
}

fn tensordot(cx: &Cx, a: Tensor, b: Tensor, a_axes: &[usize], b_axes: &[usize]) -> Result<Tensor> {
    ensure!(a_axes.len() == b_axes.len(), invalid!("the lists of axes differ in length"));
    let left: Vec<Label> = (0..cx.rank(a)).collect();
    let mut right: Vec<Label> = (left.len()..left.len() + cx.rank(b)).collect();
    a_axes.iter().zip(b_axes).for_each(|(&label, &axis)| right[axis] = label);
    let free = left.iter().chain(&right).filter(|label| !a_axes.contains(label));
    let output: Vec<Label> = free.copied().collect();
    contract(cx, vec![(a, left), (b, right)], &output, &[])
}

fn inner(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (a, b) = (args.tensor("self")?, args.tensor("other")?);
    match (cx.rank(a).checked_sub(1), cx.rank(b).checked_sub(1)) {
        (Some(a_axis), Some(b_axis)) => tensordot(cx, a, b, &[a_axis], &[b_axis]),
        _ => cx.mul(a, b),
    }
}

fn vecdot(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, y) = (args.tensor("x")?, args.tensor("y")?);
    let products = cx.mul(x, y)?;
    let axis = args.axis_or("dim", cx.rank(products), -1)?;
    cx.cast(cx.sum(products, &[axis], false)?, cx.dtype(products))
}

fn bilinear(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (a, b, weight) = (args.tensor("input1")?, args.tensor("input2")?, args.tensor("weight")?);
    cx.dims::<3>(weight)?;
    let batch = cx.rank_at_least(a, 1)? - 1;
    ensure!(cx.rank(b) == batch + 1, invalid!("the inputs differ in rank"));
    let operands =
        vec![(a, labels("...i", batch)?), (weight, labels("oij", 0)?), (b, labels("...j", batch)?)];
    let out = contract(cx, operands, &labels("...o", batch)?, &[])?;
    args.opt::<Tensor>("bias")?.map_or(Ok(out), |bias| cx.add(out, bias))
}

/// What `bilinear` decomposes to. Each operand lists the axes of the product that it lacks.
fn trilinear(cx: &Cx, args: &Args) -> Result<Tensor> {
    args.ignore(&["unroll_dim"]);
    let rank = cx.rank(args.tensor("i1")?) + args.get::<Vec<i64>>("expand1")?.len();
    let all_but = |name| {
        let dims = args.get::<Vec<i64>>(name)?.into_iter();
        let axes = dims.map(|dim| wrap_axis(dim, rank)).collect::<Result<Vec<_>>>()?;
        Result::<Vec<Label>>::Ok((0..rank).filter(|axis| !axes.contains(axis)).collect())
    };
    let mut operands = Vec::new();
    for (name, lacking) in [("i1", "expand1"), ("i2", "expand2"), ("i3", "expand3")] {
        let (x, labels) = (args.tensor(name)?, all_but(lacking)?);
        ensure!(labels.len() == cx.rank(x), invalid!("{lacking:?} does not fit {:?}", cx.shape(x)));
        operands.push((x, labels));
    }
    contract(cx, operands, &all_but("sumdim")?, &[])
}
