//! Symbolic sizes: canonical integer expressions with bounds.
//!
//! A size is a polynomial over atoms, so equal polynomials compare equal. Truth values are sizes
//! too, 0 or 1. Arithmetic saturates: a result that large is refused where it is used. So is one
//! with too many atoms, of which only the bounds are kept.

mod arithmetic;
mod proof;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

/// Each product or quotient can double a size's atoms, so past this many they are dropped.
pub(crate) const MAX_ATOMS: usize = 4096;

/// The sizes of a tensor's axes.
pub(crate) type Shape = SmallVec<[Size; 4]>;

/// An integer that is either fixed or computed from the dynamic sizes of a call.
///
/// Two sizes are `==` when they are provably equal on every call.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Size(Repr);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    Fixed(i64),
    Dynamic(Arc<Polynomial>),
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Polynomial {
    /// Sorted by factors, which are distinct, with no zero coefficient.
    terms: Vec<Term>,
    min: i64,
    max: i64,
    atom_count: usize,
}

/// A coefficient times a sorted product of atoms.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Term {
    pub factors: SmallVec<[Atom; 2]>,
    pub coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Atom {
    Symbol(Symbol),
    FloorDiv(Size, Size),
    /// Has the sign of the divisor.
    Mod(Size, Size),
    Min(Size, Size),
    Max(Size, Size),
    /// 1 if the operand is at least zero, else 0.
    NonNegative(Size),
    /// Stands for over [`MAX_ATOMS`] atoms. No two have the same `id`.
    Overgrown {
        id: usize,
        min: i64,
        max: i64,
    },
}

/// An integer that is known only during a call, within inclusive bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Symbol {
    pub id: u32,
    pub min: i64,
    pub max: i64,
}

impl Size {
    pub(crate) const ZERO: Self = Self(Repr::Fixed(0));
    pub(crate) const ONE: Self = Self(Repr::Fixed(1));

    /// The value, if it is the same on every call.
    pub fn fixed(&self) -> Option<i64> {
        match self.0 {
            Repr::Fixed(value) => Some(value),
            Repr::Dynamic(_) => None,
        }
    }

    /// Inclusive bounds on the value. They may be loose.
    pub fn bounds(&self) -> (i64, i64) {
        match &self.0 {
            Repr::Fixed(value) => (*value, *value),
            Repr::Dynamic(polynomial) => (polynomial.min, polynomial.max),
        }
    }

    pub(crate) fn upper_bound(&self) -> i64 {
        self.bounds().1
    }

    /// How many atoms it takes to write this down.
    pub(crate) fn complexity(&self) -> usize {
        match &self.0 {
            Repr::Fixed(_) => 0,
            Repr::Dynamic(polynomial) => polynomial.atom_count,
        }
    }

    /// The terms whose sum this is.
    pub(crate) fn terms(&self) -> std::borrow::Cow<'_, [Term]> {
        match &self.0 {
            Repr::Fixed(0) => Vec::new().into(),
            Repr::Fixed(value) => {
                vec![Term { factors: SmallVec::new(), coefficient: *value }].into()
            }
            Repr::Dynamic(polynomial) => polynomial.terms.as_slice().into(),
        }
    }

    /// The symbol, if this is nothing more than one.
    pub(crate) fn as_symbol(&self) -> Option<Symbol> {
        match self.as_linear()? {
            (1, symbol, 0) => Some(symbol),
            _ => None,
        }
    }

    /// `(scale, symbol, offset)` if this is `scale * symbol + offset`.
    pub(crate) fn as_linear(&self) -> Option<(i64, Symbol, i64)> {
        let terms = self.terms();
        let (offset, term) = match &*terms {
            [term] => (0, term),
            [constant, term] if constant.factors.is_empty() => (constant.coefficient, term),
            _ => return None,
        };
        match *term.factors {
            [Atom::Symbol(symbol)] => Some((term.coefficient, symbol, offset)),
            _ => None,
        }
    }

    pub(crate) fn for_each_symbol(&self, visit: &mut dyn FnMut(Symbol)) {
        let Repr::Dynamic(polynomial) = &self.0 else { return };
        for atom in polynomial.terms.iter().flat_map(|term| &term.factors) {
            match atom {
                Atom::Symbol(symbol) => visit(*symbol),
                Atom::Overgrown { .. } => {}
                Atom::NonNegative(a) => a.for_each_symbol(visit),
                Atom::FloorDiv(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                    a.for_each_symbol(visit);
                    b.for_each_symbol(visit);
                }
            }
        }
    }

    /// Replaces every symbol, or gives `None` if `replace` does for one.
    pub(crate) fn substitute(&self, replace: &dyn Fn(Symbol) -> Option<Size>) -> Option<Size> {
        let Repr::Dynamic(polynomial) = &self.0 else { return Some(self.clone()) };
        let mut sum = Size::ZERO;
        for term in &polynomial.terms {
            let mut product = Size::from(term.coefficient);
            for atom in &term.factors {
                product = product
                    * match atom {
                        Atom::Symbol(symbol) => replace(*symbol)?,
                        Atom::FloorDiv(a, b) => {
                            a.substitute(replace)?.floor_div(b.substitute(replace)?)
                        }
                        Atom::Mod(a, b) => a.substitute(replace)?.modulo(b.substitute(replace)?),
                        Atom::Min(a, b) => a.substitute(replace)?.at_most(b.substitute(replace)?),
                        Atom::Max(a, b) => a.substitute(replace)?.at_least(b.substitute(replace)?),
                        Atom::NonNegative(a) => a.substitute(replace)?.is_ge(0),
                        Atom::Overgrown { .. } => return None,
                    };
            }
            sum = sum + product;
        }
        Some(sum)
    }

    /// The value when each symbol is as `value` says; `None` after a division by zero.
    pub(crate) fn evaluate(&self, value: impl Fn(Symbol) -> i64) -> Option<i64> {
        self.substitute(&|symbol| Some(value(symbol).into()))?.fixed()
    }
}

/// The number of elements of a shape.
pub(crate) fn product(sizes: &[Size]) -> Size {
    sizes.iter().fold(Size::ONE, |product, size| product * size)
}

/// Builds a [`Shape`] from integers and sizes: `shape![batch, 3, -1]`.
macro_rules! shape {
    ($($size:expr),* $(,)?) => { $crate::base::size::Shape::from_iter([$($crate::base::size::Size::from($size)),*]) };
}
pub(crate) use shape;

impl From<i64> for Size {
    fn from(value: i64) -> Self {
        Self(Repr::Fixed(value))
    }
}

impl From<i32> for Size {
    fn from(value: i32) -> Self {
        i64::from(value).into()
    }
}

impl From<usize> for Size {
    fn from(value: usize) -> Self {
        i64::try_from(value).unwrap_or(i64::MAX).into()
    }
}

impl From<&Size> for Size {
    fn from(size: &Size) -> Self {
        size.clone()
    }
}

impl From<Symbol> for Size {
    fn from(symbol: Symbol) -> Self {
        Atom::Symbol(symbol).into()
    }
}

impl PartialEq<i64> for Size {
    fn eq(&self, other: &i64) -> bool {
        self.fixed() == Some(*other)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_names(&numbered))
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_names(&numbered))
    }
}

fn numbered(symbol: Symbol) -> String {
    format!("s{}", symbol.id)
}

impl Size {
    /// As text, with these names for the symbols.
    pub(crate) fn with_names(&self, name: &dyn Fn(Symbol) -> String) -> String {
        let polynomial = match &self.0 {
            Repr::Fixed(value) => return value.to_string(),
            Repr::Dynamic(polynomial) => polynomial,
        };
        let mut text = String::new();
        for (position, term) in polynomial.terms.iter().rev().enumerate() {
            text += match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            };
            let magnitude = term.coefficient.unsigned_abs();
            let mut parts: Vec<_> = term.factors.iter().map(|atom| atom.with_names(name)).collect();
            if magnitude != 1 || parts.is_empty() {
                parts.insert(0, magnitude.to_string());
            }
            text += &parts.join("*");
        }
        text
    }
}

impl Atom {
    fn with_names(&self, name: &dyn Fn(Symbol) -> String) -> String {
        let (function, a, b) = match self {
            Atom::Symbol(symbol) => return name(*symbol),
            Atom::NonNegative(a) => return format!("({} >= 0)", a.with_names(name)),
            Atom::Overgrown { .. } => return format!("(a size of over {MAX_ATOMS} parts)"),
            Atom::FloorDiv(a, b) => ("floordiv", a, b),
            Atom::Mod(a, b) => ("mod", a, b),
            Atom::Min(a, b) => ("min", a, b),
            Atom::Max(a, b) => ("max", a, b),
        };
        format!("{function}({}, {})", a.with_names(name), b.with_names(name))
    }
}
