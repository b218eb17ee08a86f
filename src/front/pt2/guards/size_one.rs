//! Export assumes that no input has a dynamic size of 1, since strides are then ambiguous. The
//! handlers do not need that, and one token is the usual call of a language model.
//!
//! A branch on such a size leaves no guard, so none is lost here. A branch on a size like `n - 1`
//! leaves the very guard that export's own assumption does, so those stay, as they do in PyTorch.

use foldhash::HashSet;

use super::symbolic::integer;
use super::syntax::Expr;
use super::syntax::Function::*;
use crate::base::size::{Size, Symbol};
use crate::front::graph::{Graph, Input, Recorded};

/// The symbols of the inputs' axes.
pub(super) struct Axes(HashSet<Symbol>);

impl Axes {
    pub fn of(graph: &Graph) -> Self {
        let mut symbols = HashSet::default();
        for input in &graph.inputs {
            if let Input::User(id) = input
                && let Recorded::Tensor(record) = &graph.value(*id).recorded
            {
                symbols.extend(record.shape.iter().flatten().filter_map(Size::as_symbol));
            }
        }
        Self(symbols)
    }

    pub fn contains(&self, symbol: Symbol) -> bool {
        self.0.contains(&symbol)
    }

    /// Makes true each part of a guard that follows from no axis being 1.
    pub fn allow_one(&self, guard: &mut Expr) {
        if let Expr::Apply(And | Or, parts) = guard {
            parts.iter_mut().for_each(|part| self.allow_one(part));
        } else if said_not_to_be_one(guard).and_then(integer).is_some_and(|n| self.is_plural(&n)) {
            *guard = Expr::Int(Size::ONE);
        }
    }

    /// Whether a size is 2 or more when all axes are.
    fn is_plural(&self, size: &Size) -> bool {
        let raise = |symbol: Symbol| {
            let min = if self.contains(symbol) { symbol.min.max(2) } else { symbol.min };
            Some(Symbol { min: min.min(symbol.max), ..symbol }.into())
        };
        size.substitute(&raise).is_some_and(|size| size.bounds().0 >= 2)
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
