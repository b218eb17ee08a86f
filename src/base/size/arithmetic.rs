//! Operations on sizes, each of which returns the canonical form.

use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::smallvec;

use super::proof::product_bounds;
use super::{Atom, MAX_ATOMS, Polynomial, Repr, Size, Term};

impl Size {
    /// The sum of the terms.
    pub(super) fn from_terms(mut unsorted: Vec<Term>) -> Size {
        unsorted.sort_unstable();
        let mut terms: Vec<Term> = Vec::with_capacity(unsorted.len());
        for term in unsorted {
            match terms.last_mut() {
                Some(last) if last.factors == term.factors => {
                    last.coefficient = last.coefficient.saturating_add(term.coefficient);
                }
                _ => terms.push(term),
            }
        }
        terms.retain(|term| term.coefficient != 0);
        let (min, max) =
            terms.iter().map(Term::bounds).fold((0, 0), |(min, max): (i128, i128), (low, high)| {
                (min + i128::from(low), max + i128::from(high))
            });
        let saturate = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let (min, max) = (saturate(min), saturate(max));
        if min == max {
            return min.into();
        }
        let atoms = terms.iter().flat_map(|term| &term.factors);
        let atom_count =
            atoms.fold(0, |count: usize, atom| count.saturating_add(atom.complexity()));
        if atom_count > MAX_ATOMS {
            return Size::overgrown((min, max));
        }
        Size(Repr::Dynamic(Arc::new(Polynomial { terms, min, max, atom_count })))
    }

    fn overgrown((min, max): (i64, i64)) -> Size {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let atom = Atom::Overgrown { id: COUNT.fetch_add(1, Ordering::Relaxed), min, max };
        let atom_count = atom.complexity();
        let terms = vec![Term { factors: smallvec![atom], coefficient: 1 }];
        Size(Repr::Dynamic(Arc::new(Polynomial { terms, min, max, atom_count })))
    }

    /// Division that rounds down, as Python's `//`.
    pub(crate) fn floor_div(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        if let (Some(a), Some(b @ (..=-1 | 1..))) = (self.fixed(), divisor.fixed()) {
            return floor_div(a, b).into();
        }
        if *self == divisor && divisor != 0 {
            return Size::ONE;
        }
        if divisor.upper_bound() < 0 && divisor.bounds().0 > i64::MIN {
            return (-self).floor_div(-divisor);
        }
        let (quotient, rest) = self.divide_terms(&divisor);
        if rest == 0 && divisor != 0 || rest.known_ge(0) && rest.known_lt(&divisor) {
            return quotient;
        }
        quotient + Size::from(Atom::FloorDiv(rest, divisor))
    }

    /// Division that rounds up.
    pub(crate) fn ceil_div(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        if divisor.known_ge(1) {
            (self + &divisor - 1).floor_div(divisor)
        } else {
            -(-self).floor_div(divisor)
        }
    }

    /// The remainder with the sign of the divisor, as Python's `%`.
    pub(crate) fn modulo(&self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        if let (Some(a), Some(b @ (..=-1 | 1..))) = (self.fixed(), divisor.fixed()) {
            return (i128::from(a) - i128::from(floor_div(a, b)) * i128::from(b))
                .try_into()
                .unwrap_or(0i64)
                .into();
        }
        let (_, rest) = self.divide_terms(&divisor);
        if rest == 0 && divisor != 0 || rest.known_ge(0) && rest.known_lt(&divisor) {
            return rest;
        }
        Atom::Mod(rest, divisor).into()
    }

    /// `(q, r)` with `self == q * divisor + r`, taking out all that plainly divides.
    fn divide_terms(&self, divisor: &Size) -> (Size, Size) {
        let divisor_terms = divisor.terms();
        let order = |term: &&Term| (term.factors.len(), term.factors.clone());
        let Some(lead) = divisor_terms.iter().max_by_key(order) else {
            return (Size::ZERO, self.clone());
        };
        let (mut quotient, mut rest) = (Size::ZERO, self.clone());
        // Long division. Each step is exact, so stopping early loses only simplicity.
        for _ in 0..2 * self.terms().len() + 2 {
            let terms = rest.terms();
            let Some(step) =
                terms.iter().filter(|term| term.divided_by(lead).is_some()).max_by_key(order)
            else {
                break;
            };
            let step = Size::from_terms(step.divided_by(lead).into_iter().collect());
            rest = &rest - &step * divisor;
            quotient = quotient + step;
        }
        if let (Some(divisor @ 1..), Some(constant)) = (divisor.fixed(), rest.constant_term()) {
            let whole = constant.div_euclid(divisor);
            return (quotient + whole, rest - whole.saturating_mul(divisor));
        }
        if divisor_terms.len() > 1 && rest != 0 {
            (Size::ZERO, self.clone())
        } else {
            (quotient, rest)
        }
    }

    fn constant_term(&self) -> Option<i64> {
        self.terms().first().filter(|term| term.factors.is_empty()).map(|term| term.coefficient)
    }

    /// The smaller of the two.
    pub(crate) fn at_most(&self, other: impl Into<Size>) -> Size {
        let (a, b) = sorted(self.clone(), other.into());
        match () {
            _ if a.known_le(&b) => a,
            _ if b.known_le(&a) => b,
            _ => Atom::Min(a, b).into(),
        }
    }

    /// The larger of the two.
    pub(crate) fn at_least(&self, other: impl Into<Size>) -> Size {
        let (a, b) = sorted(self.clone(), other.into());
        match () {
            _ if a.known_le(&b) => b,
            _ if b.known_le(&a) => a,
            _ => Atom::Max(a, b).into(),
        }
    }

    /// 1 on the calls where `self >= other`, else 0.
    pub(crate) fn is_ge(&self, other: impl Into<Size>) -> Size {
        let other = other.into();
        match () {
            _ if self.known_ge(&other) => Size::ONE,
            _ if self.known_lt(&other) => Size::ZERO,
            _ => Atom::NonNegative(self - other).into(),
        }
    }

    /// 1 on the calls where `self <= other`, else 0.
    pub(crate) fn is_le(&self, other: impl Into<Size>) -> Size {
        other.into().is_ge(self)
    }

    /// 1 on the calls where the two are equal, else 0.
    pub(crate) fn is_eq(&self, other: impl Into<Size>) -> Size {
        let other = other.into();
        self.is_ge(&other) * self.is_le(other)
    }

    /// The negation of a truth value.
    pub(crate) fn negated(&self) -> Size {
        Size::ONE - self
    }
}

impl Term {
    fn divided_by(&self, divisor: &Term) -> Option<Term> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut factors = self.factors.clone();
        for atom in &divisor.factors {
            factors.remove(factors.iter().position(|factor| factor == atom)?);
        }
        Some(Term { factors, coefficient: self.coefficient / divisor.coefficient })
    }
}

impl Atom {
    fn complexity(&self) -> usize {
        match self {
            Atom::Symbol(_) => 1,
            Atom::Overgrown { .. } => MAX_ATOMS + 1,
            Atom::NonNegative(a) => a.complexity().saturating_add(1),
            Atom::FloorDiv(a, b) | Atom::Mod(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                a.complexity().saturating_add(b.complexity()).saturating_add(1)
            }
        }
    }
}

fn sorted(a: Size, b: Size) -> (Size, Size) {
    if a <= b { (a, b) } else { (b, a) }
}

/// `divisor` is not zero.
pub(super) fn floor_div(dividend: i64, divisor: i64) -> i64 {
    let truncated = dividend.saturating_div(divisor);
    let inexact = dividend.wrapping_rem(divisor) != 0;
    truncated - i64::from(inexact && (dividend < 0) != (divisor < 0))
}

impl From<Atom> for Size {
    fn from(atom: Atom) -> Self {
        Size::from_terms(vec![Term { factors: smallvec![atom], coefficient: 1 }])
    }
}

fn add(a: &Size, b: &Size) -> Size {
    match (a.fixed(), b.fixed()) {
        (Some(a), Some(b)) => a.saturating_add(b).into(),
        (Some(0), _) => b.clone(),
        (_, Some(0)) => a.clone(),
        _ => Size::from_terms([a.terms(), b.terms()].concat()),
    }
}

fn subtract(a: &Size, b: &Size) -> Size {
    match (a.fixed(), b.fixed()) {
        (Some(a), Some(b)) => a.saturating_sub(b).into(),
        _ => add(a, &-b),
    }
}

fn multiply(a: &Size, b: &Size) -> Size {
    match (a.fixed(), b.fixed()) {
        (Some(a), Some(b)) => return a.saturating_mul(b).into(),
        (Some(1), _) => return b.clone(),
        (_, Some(1)) => return a.clone(),
        _ => {}
    }
    let (lefts, rights) = (a.terms(), b.terms());
    // Like terms merge, so the result may have fewer atoms than this.
    if a.complexity() * rights.len() + b.complexity() * lefts.len() > 2 * MAX_ATOMS {
        return Size::overgrown(product_bounds(a.bounds(), b.bounds()));
    }
    let mut terms = Vec::new();
    for left in lefts.iter() {
        for right in rights.iter() {
            let mut factors = left.factors.clone();
            factors.extend(right.factors.iter().cloned());
            factors.sort_unstable();
            factors.dedup_by(|a, b| a == b && matches!(a, Atom::NonNegative(_)));
            terms.push(Term {
                factors,
                coefficient: left.coefficient.saturating_mul(right.coefficient),
            });
        }
    }
    Size::from_terms(terms)
}

macro_rules! operators {
    ($($operator:ident $method:ident $function:ident;)*) => {$(
        impl<T: Into<Size>> $operator<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                $function(&self, &other.into())
            }
        }
        impl<T: Into<Size>> $operator<T> for &Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                $function(self, &other.into())
            }
        }
    )*};
}
operators! { Add add add; Sub sub subtract; Mul mul multiply; }

impl Neg for &Size {
    type Output = Size;
    fn neg(self) -> Size {
        multiply(self, &Size::from(-1))
    }
}

impl Neg for Size {
    type Output = Size;
    fn neg(self) -> Size {
        -&self
    }
}
