//! Export assumes that no tensor has a dynamic size of 1, since strides are then ambiguous. The
//! handlers do not need that, and one token is the usual call of a language model.

use std::cell::OnceCell;

use foldhash::HashSet;

use super::symbolic::integer;
use super::syntax::Expr;
use super::syntax::Function::*;
use crate::base::size::{Shape, Size, product};
use crate::front::graph::{Graph, Recorded};

/// The sizes, strides and element counts of a graph's tensors.
pub(super) struct Extents<'g> {
    graph: &'g Graph,
    /// `None` stands for those that no integer expression describes.
    all: OnceCell<HashSet<Option<Size>>>,
}

impl<'g> Extents<'g> {
    pub fn of(graph: &'g Graph) -> Self {
        Self { graph, all: OnceCell::new() }
    }

    pub fn contains(&self, size: Option<Size>) -> bool {
        self.all.get_or_init(|| self.collect()).contains(&size)
    }

    fn collect(&self) -> HashSet<Option<Size>> {
        let (mut all, mut seen) = (HashSet::default(), HashSet::default());
        for value in &self.graph.values {
            let Recorded::Tensor(record) = &value.recorded else { continue };
            if seen.insert(std::sync::Arc::as_ptr(record)) {
                let shape: Option<Shape> = record.shape.iter().cloned().collect();
                all.insert(shape.map(|shape| product(&shape)));
                all.extend(record.shape.iter().cloned());
                all.extend(record.layout.iter().flat_map(|own| &own.strides).cloned().map(Some));
            }
        }
        all.retain(|size| size.as_ref().is_none_or(|size| size.fixed().is_none()));
        all
    }

    /// Makes true each part of a guard that only says that an extent is not 1. The same words about
    /// any other number come from a branch in the model.
    pub fn allow_one(&self, guard: &mut Expr) {
        if let Expr::Apply(And | Or, parts) = guard {
            parts.iter_mut().for_each(|part| self.allow_one(part));
        } else if said_not_to_be_one(guard).is_some_and(|subject| self.contains(integer(subject))) {
            *guard = Expr::Int(Size::ONE);
        }
    }
}

/// The `n` of `n != 1`, `n > 1`, `n >= 2` or `1 % n != 0`.
fn said_not_to_be_one(guard: &Expr) -> Option<&Expr> {
    let is = |expr: &Expr, number: i64| matches!(expr, Expr::Int(size) if *size == number);
    let Expr::Apply(function, operands) = guard else { return None };
    match (function, &operands[..]) {
        (Unequal, [subject, one]) if is(one, 1) => Some(subject),
        (Unequal | Less, [one, subject]) if is(one, 1) => Some(subject),
        (AtMost, [two, subject]) if is(two, 2) => Some(subject),
        (Unequal, [Expr::Apply(Modulo, parts), zero]) if is(zero, 0) => match &parts[..] {
            [one, subject] if is(one, 1) => Some(subject),
            _ => None,
        },
        _ => None,
    }
}
