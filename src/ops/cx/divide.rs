//! Whole quotients and remainders, exact for every integer.
//!
//! The runtime divides only in float32, but its remainders and products of integers are exact.
//! A handler passes its caller's divisor through [`Cx::nonzero_divisor`].

use super::spans::Span;
use crate::ops::prelude::*;

/// Keeps a rounded quotient inside the range of its integer type.
const JUST_UNDER_ONE: f64 = 1.0 - 1.0 / (1 << 22) as f64;

impl Cx {
    /// The remainder with the sign of the divisor, as Python's `%`.
    pub fn remainder(&self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Tensor> {
        let (a, b) = (a.into(), b.into());
        let dtype = self.division_type(&a, &b)?;
        let harmless = matches!(&b, Value::Int(size) if size.known_ge(0));
        let [a, mut b] = self.cast_each([a, b], dtype)?;
        // The least integer modulo -1 traps on some processors.
        if matches!(dtype, DType::I32 | DType::I64) && !harmless {
            b = self.choose(self.eq(b, -1)?, 1, b)?;
        }
        // Halves get the wrong sign on some back ends.
        self.cast(self.emit(node!(RemainderNode { a: self.widen(a)?, b: self.widen(b)? }))?, dtype)
    }

    /// The remainder with the sign of the dividend, as C's `%`.
    pub fn fmod(&self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Tensor> {
        let (a, b) = (a.into(), b.into());
        let dtype = self.division_type(&a, &b)?;
        let a = self.cast(a, dtype)?;
        if dtype.is_float() {
            let rest = self.remainder(self.abs(a)?, self.abs(self.cast(b, dtype)?)?)?;
            return self.choose(self.lt(a, 0)?, self.neg(rest)?, rest);
        }
        let rest = self.remainder(a, &b)?;
        self.choose(self.was_floored(a, rest)?, self.sub(rest, self.cast(b, dtype)?)?, rest)
    }

    /// The quotient rounded down, as Python's `//`.
    pub fn floor_divide(&self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Tensor> {
        let (a, b) = (a.into(), b.into());
        let dtype = self.division_type(&a, &b)?;
        if dtype.is_float() {
            let may_be_zero = b.fixed().is_none_or(|divisor| divisor as f32 == 0.0);
            return self.in_float32_all([a, b], |[a, b]| self.floor_floats(a, b, may_be_zero));
        }
        let a = self.cast(a, dtype)?;
        let fixed = if let Value::Int(size) = &b { size.fixed() } else { None };
        let (least, greatest) = dtype.integer_range();
        let fixed = fixed.filter(|divisor| (least..=greatest).contains(divisor));
        let quotient = match fixed {
            Some(1) => return Ok(a),
            // A multiple of an odd number is divided by multiplying with its modular inverse.
            Some(odd) if odd % 2 != 0 && dtype.size() >= 4 => {
                self.mul(self.sub(a, self.remainder(a, odd)?)?, modular_inverse(odd))
            }
            _ => self.floor_integers(a, b),
        }?;
        if let (Some(divisor @ 1..), Some((low, high))) = (fixed, self.span(a).both()) {
            self.note_span(quotient, Span::new(low.floor_div(divisor), high.floor_div(divisor)));
        }
        Ok(quotient)
    }

    /// The quotient rounded towards zero.
    pub fn trunc_divide(&self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Tensor> {
        let (a, b) = (a.into(), b.into());
        let dtype = self.division_type(&a, &b)?;
        if dtype.is_float() {
            return self.trunc(self.div(a, b)?);
        }
        let a = self.cast(a, dtype)?;
        if self.span(a).is_at_least(0)
            && b.fixed().is_some_and(|divisor| divisor > 0.0)
            && dtype == DType::I64
        {
            return self.floor_divide(a, b);
        }
        self.add(self.floor_divide(a, &b)?, self.was_floored(a, self.remainder(a, &b)?)?)
    }

    fn division_type(&self, a: &Value, b: &Value) -> Result<DType> {
        let dtype = self.result_type(&[a, b])?;
        ensure!(dtype != DType::Bool, invalid!("bool tensors have no whole quotient or remainder"));
        ensure!(
            dtype.is_float() || b.fixed() != Some(0.0),
            invalid!("it divides integers by zero")
        );
        Ok(dtype)
    }

    /// Where rounding down and rounding towards zero differ.
    fn was_floored(&self, dividend: Tensor, remainder: Tensor) -> Result<Tensor> {
        self.lt(self.mul(self.sign(dividend)?, self.sign(remainder)?)?, 0)
    }

    /// Flooring the rounded quotient would make `1.0 // 0.1` ten, not nine.
    fn floor_floats(&self, a: Tensor, b: Tensor, may_be_zero: bool) -> Result<Tensor> {
        let rest = self.fmod(a, b)?;
        let truncated = self.round(self.div(self.sub(a, rest)?, b)?)?;
        let floored = self.sub(truncated, self.was_floored(b, rest)?)?;
        if may_be_zero {
            self.choose(self.eq(b, 0)?, self.div(a, b)?, floored)
        } else {
            Ok(floored)
        }
    }

    /// Long division, in which each float32 estimate gives 21 more bits of the quotient.
    fn floor_integers(&self, a: Tensor, b: Value) -> Result<Tensor> {
        let dtype = self.dtype(a);
        let divisor = self.cast(&b, dtype)?;
        let rounded_divisor = self.cast(divisor, DType::F32)?;
        let estimate = |dividend| self.div(self.cast(dividend, DType::F32)?, rounded_divisor);
        if dtype.size() <= 2 {
            return self.cast(self.cast(self.floor(estimate(a)?)?, DType::I32)?, dtype);
        }
        if dtype.is_unsigned() {
            return self
                .cast(self.floor_integers(self.cast(a, DType::I64)?, divisor.into())?, dtype);
        }
        let multiple = self.sub(a, self.remainder(a, b)?)?;
        let mut quotient =
            self.cast(self.floor(self.mul(estimate(a)?, JUST_UNDER_ONE)?)?, dtype)?;
        for _ in 0..dtype.size() / 4 {
            let left = self.sub(multiple, self.mul(quotient, divisor)?)?;
            quotient = self.add(quotient, self.cast(self.round(estimate(left)?)?, dtype)?)?;
        }
        Ok(quotient)
    }
}

/// The number whose product with `odd` wraps to 1. Each Newton step doubles the correct bits.
fn modular_inverse(odd: i64) -> i64 {
    (0..5).fold(odd, |guess, _| guess.wrapping_mul(2i64.wrapping_sub(odd.wrapping_mul(guess))))
}
