//! Contractions of tensors whose axes carry labels, as in Einstein's notation.

use std::collections::HashMap;

use crate::ops::prelude::*;

pub(super) type Label = usize;

/// Multiplies the operands, and sums over the labels that `output` lacks. `path` lists the pairs
/// to contract, each result going to the end of the list; without one they go from left to right.
pub(super) fn contract(
    cx: &Cx,
    operands: Vec<(Tensor, Vec<Label>)>,
    output: &[Label],
    path: &[usize],
) -> Result<Tensor> {
    let dtype = operands.iter().map(|(x, _)| cx.dtype(*x)).reduce(DType::promote);
    let dtype = dtype.ok_or_else(|| invalid!("the list of tensors is empty"))?;
    let mut sizes = HashMap::<Label, Size>::new();
    let mut terms = Vec::new();
    for (x, labels) in operands {
        for (&label, size) in labels.iter().zip(cx.shape(x)) {
            let known = sizes.entry(label).or_insert(Size::ONE);
            *known = broadcast_shapes(std::slice::from_ref(known), &[size])?.remove(0);
        }
        terms.push(Term::new(cx, cx.cast(x, dtype)?, labels)?);
    }
    let shape: Option<Shape> = output.iter().map(|label| sizes.get(label).cloned()).collect();
    let shape = shape.ok_or_else(|| invalid!("the result has an axis that no operand has"))?;
    let mut pairs = path.chunks_exact(2);
    while terms.len() > 1 {
        let pair = pairs.next();
        let (i, j) = pair.map_or((0, 1), |pair| (pair[0].min(pair[1]), pair[0].max(pair[1])));
        ensure!(i < j && j < terms.len(), invalid!("{path:?} is not an order of contractions"));
        let (right, left) = (terms.remove(j), terms.remove(i));
        let later = terms.iter().flat_map(|term| &term.labels);
        let needed: Vec<Label> = later.chain(output).copied().collect();
        let product = left.times(cx, right, &needed)?;
        terms.insert(if pair.is_some() { terms.len() } else { 0 }, product);
    }
    let result = terms.remove(0).keeping(cx, output)?;
    cx.reshape(result.aligned(cx, output)?, &shape)
}

/// A tensor with distinct labels and no axis of size 1, so that nothing is left to broadcast.
struct Term {
    x: Tensor,
    labels: Vec<Label>,
}

impl Term {
    fn new(cx: &Cx, x: Tensor, labels: Vec<Label>) -> Result<Self> {
        let axes = labels.into_iter().zip(cx.shape(x)).filter(|(_, size)| *size != 1);
        let (mut labels, shape): (Vec<Label>, Shape) = axes.unzip();
        let mut x = cx.reshape(x, &shape)?;
        while let Some((first, second)) = repeated(&labels) {
            let size = cx.size(x, first);
            let square = cx.merge_axes(cx.move_axis(x, second, first + 1)?, first..first + 2)?;
            let diagonal = cx.arange(&Size::ZERO, &(&size * &size), &(&size + 1), DType::I32)?;
            x = cx.reshape_axes(cx.take(square, first, diagonal)?, first..first + 1, &[size])?;
            labels.remove(second);
        }
        Ok(Self { x, labels })
    }

    fn axis(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|own| own == label)
    }

    fn sizes(&self, cx: &Cx, labels: &[Label]) -> Shape {
        let size = |label| self.axis(label).map_or(Size::ONE, |axis| cx.size(self.x, axis));
        labels.iter().map(size).collect()
    }

    /// Sums over the other labels.
    fn keeping(self, cx: &Cx, needed: &[Label]) -> Result<Self> {
        let (labels, others): (Vec<Label>, Vec<Label>) =
            self.labels.iter().partition(|label| needed.contains(label));
        if others.is_empty() {
            return Ok(self);
        }
        let axes: Vec<usize> = others.iter().filter_map(|label| self.axis(label)).collect();
        Ok(Self { x: cx.cast(cx.sum(self.x, &axes, false)?, cx.dtype(self.x))?, labels })
    }

    /// The tensor with its axes in the order of `labels`.
    fn ordered(&self, cx: &Cx, labels: &[Label]) -> Result<Tensor> {
        cx.permute(self.x, &labels.iter().filter_map(|label| self.axis(label)).collect::<Vec<_>>())
    }

    /// As [`Term::ordered`], with an axis of size 1 for each label that it lacks.
    fn aligned(&self, cx: &Cx, labels: &[Label]) -> Result<Tensor> {
        cx.reshape(self.ordered(cx, labels)?, &self.sizes(cx, labels))
    }

    fn matrices(
        &self,
        cx: &Cx,
        batch: &[Label],
        rows: &[Label],
        columns: &[Label],
    ) -> Result<Tensor> {
        let mut shape = self.sizes(cx, batch);
        shape.extend([rows, columns].map(|labels| product(&self.sizes(cx, labels))));
        cx.reshape(self.ordered(cx, &[batch, rows, columns].concat())?, &shape)
    }

    fn times(self, cx: &Cx, other: Self, needed: &[Label]) -> Result<Self> {
        let a = self.keeping(cx, &[needed, &other.labels].concat())?;
        let b = other.keeping(cx, &[needed, &a.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, summed): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<Label> =
            b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let labels = [&batch[..], &rows, &columns].concat();
        if summed.is_empty() {
            return Ok(Self {
                x: cx.mul(a.aligned(cx, &labels)?, b.aligned(cx, &labels)?)?,
                labels,
            });
        }
        let left = a.matrices(cx, &batch, &rows, &summed)?;
        let x = cx.matmul(left, b.matrices(cx, &batch, &summed, &columns)?)?;
        let sizes = [a.sizes(cx, &rows), b.sizes(cx, &columns)].concat();
        Ok(Self { x: cx.reshape_axes(x, batch.len()..batch.len() + 2, &sizes)?, labels })
    }
}

/// The first two positions that have one label.
pub(super) fn repeated(labels: &[Label]) -> Option<(usize, usize)> {
    labels.iter().enumerate().find_map(|(second, label)| {
        Some((labels[..second].iter().position(|earlier| earlier == label)?, second))
    })
}
