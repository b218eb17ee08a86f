//! How well a float32 value stands in for a float64 one, and what arithmetic leaves of that.

use crate::DType;

/// Every integer up to this is a float32.
const MAX_WHOLE: f64 = (1 << 24) as f64;
/// A power multiplies the relative error of its base by its exponent.
const MAX_EXPONENT: f64 = 8.0;

/// Says that each element is the float64 one but for float32's rounding, which includes overflow
/// and underflow. An operation gives `None` if it could make more of that than rounding.
#[derive(Clone, Copy, Debug)]
pub(in crate::ops) struct Fit {
    pub is_exact: bool,
    /// Exact unless it has overflowed or underflowed, as `2 * x` is.
    has_all_digits: bool,
    is_whole: bool,
    may_be_negative: bool,
    /// Bounds on the magnitudes that are finite and not zero.
    least: f64,
    greatest: f64,
}

impl Fit {
    pub const ROUNDED: Self = Self::rounded(true, 0.0, f64::INFINITY);
    pub const EXACT: Self = Self::exact(f32::from_bits(1) as f64, f32::MAX as f64);

    const fn rounded(may_be_negative: bool, least: f64, greatest: f64) -> Self {
        Self {
            is_exact: false,
            has_all_digits: false,
            is_whole: false,
            may_be_negative,
            least,
            greatest,
        }
    }

    const fn exact(least: f64, greatest: f64) -> Self {
        Self { is_exact: true, ..Self::rounded(true, least, greatest) }
    }

    pub fn of_number(x: f64) -> Self {
        let is_ordinary = x.is_finite() && x != 0.0;
        let (least, greatest) = if is_ordinary { (x.abs(), x.abs()) } else { (f64::INFINITY, 0.0) };
        Self {
            is_exact: x.is_nan() || f64::from(x as f32) == x,
            is_whole: x.fract() == 0.0,
            ..Self::rounded(x < 0.0, least, greatest)
        }
    }

    pub fn of_integers((min, max): (i64, i64)) -> Self {
        if min == max && min.unsigned_abs() < 1 << 53 {
            return Self::of_number(min as f64);
        }
        Self::rounded(min < 0, 1.0, (min as f64).abs().max((max as f64).abs())).whole_if(true)
    }

    /// Of any value of a type that the runtime has.
    pub fn of_dtype(dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self::exact(1.0 / MAX_WHOLE, dtype.float_max()),
            _ if dtype.is_float() || dtype.is_complex() => Self::EXACT,
            _ => Self::of_integers(dtype.integer_range()),
        }
    }

    /// Of elements that each come from one of these.
    pub fn of_any(fits: impl IntoIterator<Item = Self>) -> Self {
        fits.into_iter().fold(Self::of_number(0.0), |a, b| Self {
            is_exact: a.is_exact && b.is_exact,
            has_all_digits: [a, b].iter().all(|it| it.is_exact || it.has_all_digits),
            is_whole: a.is_whole && b.is_whole,
            may_be_negative: a.may_be_negative || b.may_be_negative,
            least: a.least.min(b.least),
            greatest: a.greatest.max(b.greatest),
        })
    }

    /// Of `start`, `start + step` and so on up to `end`.
    pub fn of_range(start: Self, end: Self, step: Self) -> Option<Self> {
        let all = Self::of_any([start, end, step]);
        all.is_whole.then(|| Self::rounded(all.may_be_negative, 1.0, all.greatest).whole_if(true))
    }

    fn whole_if(self, is_whole: bool) -> Self {
        Self { is_whole, is_exact: is_whole && self.greatest <= MAX_WHOLE, ..self }
    }

    /// Nothing has overflowed or underflowed that a product could bring back into range.
    fn is_in_range(self) -> bool {
        self.is_exact || self.least >= f32::MIN_POSITIVE.into() && self.greatest <= f32::MAX.into()
    }

    pub fn negated(self) -> Self {
        Self { may_be_negative: true, ..self }
    }

    pub fn magnitude(self) -> Self {
        Self { may_be_negative: false, ..self }
    }

    /// Terms that cancel would leave little but their errors.
    pub fn plus(self, other: Self) -> Option<Self> {
        let Self { is_exact, is_whole, may_be_negative, least, .. } = Self::of_any([self, other]);
        let least = if may_be_negative { least / MAX_WHOLE } else { least };
        let sum = Self::rounded(may_be_negative, least, self.greatest + other.greatest);
        // A moderate term brings back no overflow, and hides any underflow.
        let is_shift = |a: Self, b: Self| {
            a.has_all_digits && b.is_exact && b.least >= 1.0 / MAX_WHOLE && b.greatest <= MAX_WHOLE
        };
        (is_exact || !may_be_negative || is_shift(self, other) || is_shift(other, self))
            .then(|| sum.whole_if(is_whole))
    }

    /// Of a sum of at most `count` elements.
    pub fn total(self, count: f64) -> Option<Self> {
        let sum = Self::rounded(self.may_be_negative, self.least, self.greatest * count.max(1.0))
            .whole_if(self.is_whole);
        (sum.is_exact || !self.may_be_negative).then_some(sum)
    }

    pub fn times(self, other: Self) -> Option<Self> {
        let has_all_digits = self.is_scaled_by(other) || other.is_scaled_by(self);
        (self.is_in_range() && other.is_in_range())
            .then(|| Self { has_all_digits, ..self.product(other) })
    }

    pub fn over(self, other: Self) -> Option<Self> {
        let inverse = other.power(-1.0)?;
        let has_all_digits = self.is_scaled_by(other);
        self.is_in_range().then(|| Self { has_all_digits, ..self.product(inverse) })
    }

    /// Whether both are exact, and the factor is a power of two.
    fn is_scaled_by(self, factor: Self) -> bool {
        let is_power = factor.least == factor.greatest && libm::frexp(factor.least).0 == 0.5;
        self.is_exact && factor.is_exact && is_power
    }

    fn product(self, other: Self) -> Self {
        let (least, greatest) = (self.least * other.least, self.greatest * other.greatest);
        Self::rounded(self.may_be_negative || other.may_be_negative, least, greatest)
            .whole_if(self.is_whole && other.is_whole)
    }

    pub fn power(self, exponent: f64) -> Option<Self> {
        let is_mild = exponent.abs() <= MAX_EXPONENT && Self::of_number(exponent).is_exact;
        let [a, b] = [self.least, self.greatest].map(|bound| bound.powf(exponent));
        let (least, greatest) = if exponent < 0.0 { (b, a) } else { (a, b) };
        let may_be_negative = self.may_be_negative && exponent.abs() % 2.0 == 1.0;
        (is_mild && self.is_in_range()).then(|| Self::rounded(may_be_negative, least, greatest))
    }

    /// Of a function that float32 computes to within its rounding, given the very operands.
    pub fn function(operands: impl IntoIterator<Item = Self>) -> Option<Self> {
        Self::of_any(operands).is_exact.then_some(Self::ROUNDED)
    }
}
