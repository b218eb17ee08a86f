//! What can be proved about sizes from their bounds. `false` means "not proved".

use super::arithmetic::floor_div;
use super::{Atom, Size, Term};

/// How many atoms a proof may eliminate; each can double the work.
const PROOF_DEPTH: u32 = 4;
/// Past this many atoms only the bounds are consulted.
const PROOF_COMPLEXITY: usize = 32;

impl Size {
    pub(crate) fn known_ge(&self, other: impl Into<Size>) -> bool {
        let other = other.into();
        self.bounds().0 >= other.upper_bound() || non_negative(&(self - other), PROOF_DEPTH)
    }

    pub(crate) fn known_le(&self, other: impl Into<Size>) -> bool {
        other.into().known_ge(self)
    }

    pub(crate) fn known_lt(&self, other: impl Into<Size>) -> bool {
        let other = other.into();
        self.upper_bound() < other.bounds().0 || non_negative(&(other - self - 1), PROOF_DEPTH)
    }

    /// Whether the two differ on every call.
    pub(crate) fn known_ne(&self, other: impl Into<Size>) -> bool {
        let other = other.into();
        *self != other && (self.known_lt(&other) || other.known_lt(self))
    }

    /// Whether the runtime can compute it on every call, in any order of its terms and factors.
    pub(crate) fn fits_32_bits(&self) -> bool {
        self.reach().is_some()
    }

    /// A bound on the magnitude of every partial result, if that is within 32 bits.
    fn reach(&self) -> Option<i64> {
        let fitting = |reach: i64| (reach < i32::MAX.into()).then_some(reach);
        self.terms().iter().try_fold(0, |sum, term| {
            let first = fitting(term.coefficient.saturating_abs())?;
            let times = |product: i64, atom: &Atom| {
                match atom {
                    Atom::Symbol(_) => 0,
                    Atom::Overgrown { .. } => return None,
                    Atom::NonNegative(a) => a.reach()?,
                    Atom::FloorDiv(a, b) | Atom::Mod(a, b) => a.reach().and(b.reach())?,
                    Atom::Min(a, b) | Atom::Max(a, b) => fitting(a.reach()? + b.reach()?)?,
                };
                let (min, max) = atom.bounds();
                let magnitude = min.saturating_abs().max(max.saturating_abs()).max(1);
                fitting(product.saturating_mul(magnitude))
            };
            fitting(sum + term.factors.iter().try_fold(first, times)?)
        })
    }
}

/// Writes `size` as `slope * atom + rest` and replaces the atom by its worst case.
fn non_negative(size: &Size, depth: u32) -> bool {
    let (min, max) = size.bounds();
    if min >= 0 || max < 0 || depth == 0 || size.complexity() > PROOF_COMPLEXITY {
        return min >= 0;
    }
    let terms = size.terms();
    // Compound atoms sort last, and must go first: their operands may cancel other terms.
    let Some(atom) = terms.iter().flat_map(|term| &term.factors).max() else { return false };
    let (mut slope, mut rest) = (Vec::new(), Vec::new());
    for mut term in terms.iter().cloned() {
        match term.factors.iter().position(|factor| factor == atom) {
            Some(position) => {
                term.factors.remove(position);
                slope.push(term);
            }
            None => rest.push(term),
        }
    }
    let (slope, rest) = (Size::from_terms(slope), Size::from_terms(rest));
    let rising = non_negative(&slope, depth - 1);
    if !rising && !non_negative(&-&slope, depth - 1) {
        return false;
    }
    let holds_at = |value: &Size| non_negative(&(&slope * value + &rest), depth - 1);
    let (low, high) = atom.bounds();
    holds_at(&Size::from(if rising { low } else { high }))
        || match (atom, rising) {
            (Atom::Min(a, b), true) | (Atom::Max(a, b), false) => holds_at(a) && holds_at(b),
            (Atom::Min(a, b), false) | (Atom::Max(a, b), true) => holds_at(a) || holds_at(b),
            (Atom::FloorDiv(a, b), _) if b.bounds().0 >= 1 => {
                // Scaled by the divisor. The sum is an integer, so it is enough that it is above -1.
                let multiple = if rising { a - b + 1 } else { a.clone() };
                non_negative(&(&slope * multiple + (&rest + 1) * b - 1), depth - 1)
            }
            (Atom::Mod(a, b), false) if b.bounds().0 >= 1 => {
                holds_at(&(b - 1)) || a.bounds().0 >= 0 && holds_at(a)
            }
            _ => false,
        }
}

fn hull(corners: [i64; 4]) -> (i64, i64) {
    corners
        .into_iter()
        .fold((i64::MAX, i64::MIN), |(min, max), corner| (min.min(corner), max.max(corner)))
}

pub(super) fn product_bounds((a, b): (i64, i64), (c, d): (i64, i64)) -> (i64, i64) {
    hull([a.saturating_mul(c), a.saturating_mul(d), b.saturating_mul(c), b.saturating_mul(d)])
}

impl Term {
    pub(super) fn bounds(&self) -> (i64, i64) {
        let constant = (self.coefficient, self.coefficient);
        self.factors.iter().map(Atom::bounds).fold(constant, product_bounds)
    }
}

impl Atom {
    fn bounds(&self) -> (i64, i64) {
        match self {
            Atom::Symbol(symbol) => (symbol.min, symbol.max),
            Atom::Overgrown { min, max, .. } => (*min, *max),
            Atom::NonNegative(_) => (0, 1),
            Atom::Min(a, b) => {
                (a.bounds().0.min(b.bounds().0), a.upper_bound().min(b.upper_bound()))
            }
            Atom::Max(a, b) => {
                (a.bounds().0.max(b.bounds().0), a.upper_bound().max(b.upper_bound()))
            }
            Atom::FloorDiv(a, b) => match (a.bounds(), b.bounds()) {
                // A divisor of zero fails the call, so it need not be covered.
                ((a, b), (c @ 0.., d @ 1..)) => hull([
                    floor_div(a, c.max(1)),
                    floor_div(a, d),
                    floor_div(b, c.max(1)),
                    floor_div(b, d),
                ]),
                ((a, b), _) => {
                    let magnitude = a.saturating_abs().max(b.saturating_abs()).max(1);
                    (-magnitude, magnitude)
                }
            },
            Atom::Mod(a, b) => match (a.bounds(), b.bounds()) {
                ((0.., dividend), (0.., divisor @ 1..)) => (0, dividend.min(divisor - 1)),
                (_, (0.., divisor @ 1..)) => (0, divisor - 1),
                (_, (low, high)) => (low.min(-1), high.max(1)),
            },
        }
    }
}
