//! Checks on elements, for the indices and divisors that PyTorch refuses and the runtime does not.
//!
//! Each gives a harmless value to go on with, so that the `verdicts` pass may read them all at once.

use std::fmt::Display;

use crate::ops::prelude::*;

impl Cx {
    /// Fails the call unless every element is true. Until then, nothing may rely on that.
    pub fn require(&self, holds: Tensor, what: impl Display) -> Result<()> {
        if self.settings.trusts_indices { Ok(()) } else { self.require_always(holds, what) }
    }

    /// As [`Cx::require`], for what trusting the indices does not cover.
    pub fn require_always(&self, holds: Tensor, what: impl Display) -> Result<()> {
        if self.is_empty(holds) {
            return Ok(());
        }
        let all = self.all(holds, &Vec::from_iter(0..self.rank(holds)), false)?;
        let verdict = self.read_int(all, 0, 1)?;
        self.notes_mut().verdicts.extend(verdict.as_symbol().map(|symbol| symbol.id));
        self.check(verdict.is_ge(1), what)
    }

    /// Indices for an axis of this size, of an op that counts negative ones from its end.
    pub fn wrapping_index(&self, index: Tensor, size: &Size, op: &str) -> Result<Tensor> {
        self.in_range(index, &-size, size, op)
    }

    /// Indices for an axis of this size, of an op that refuses negative ones.
    pub fn forward_index(&self, index: Tensor, size: &Size, op: &str) -> Result<Tensor> {
        self.in_range(index, &Size::ZERO, size, op)
    }

    /// Whether every element is proved to lie in `least..end`.
    pub fn lies_in(&self, x: Tensor, least: &Size, end: &Size) -> bool {
        let span = self.span(x);
        span.is_at_least(least) && span.is_below(end)
    }

    /// The indices, clamped. The call fails unless they lie in `least..end`.
    pub fn in_range(&self, index: Tensor, least: &Size, end: &Size, op: &str) -> Result<Tensor> {
        let dtype = self.dtype(index);
        ensure!(dtype.is_integer(), invalid!("indices must be integers, not {dtype}"));
        if self.settings.trusts_indices || self.is_empty(index) || self.lies_in(index, least, end) {
            return Ok(index);
        }
        let (span, is_empty, last) = (self.span(index), self.numel(index).is_le(0), end - 1);
        let op = op.trim_start_matches("aten.").split('.').next().unwrap_or(op);
        let what = match (least.fixed(), last.fixed()) {
            (Some(least), Some(last)) => format!("{op}: an index is outside {least} to {last}"),
            _ => format!("{op}: an index is outside its axis"),
        };
        // The host knows the ends of a range, at no cost.
        let ends = span.both().filter(|_| span.is_tight);
        let fits = ends.map(|(low, high)| &is_empty + low.is_ge(least) * high.is_le(&last));
        if let Some(fits) = fits.filter(|fits| fits.fixed().is_none()) {
            return self.check(fits, what).map(|()| index);
        }
        self.check(is_empty + last.is_ge(least), &what)?;
        let wide = if dtype == DType::I32 { index } else { self.cast(index, DType::I64)? };
        let clamped = self.clamp(wide, Some(least.into()), Some(last.into()))?;
        self.require(self.eq(clamped, wide)?, what)?;
        Ok(clamped)
    }

    /// The divisor of `a`, with 1 for 0. The call fails if integers would be divided by zero.
    pub fn nonzero_divisor(&self, a: &Value, b: Value) -> Result<Value> {
        const WHAT: &str = "an integer is divided by zero";
        let dtype = self.result_type(&[a, &b])?;
        if self.settings.trusts_indices || !dtype.is_integer() || b.fixed() == Some(0.0) {
            return Ok(b);
        }
        let is_idle = a.as_tensor().map_or(Size::ZERO, |a| self.numel(a).is_le(0));
        let (least, greatest) = dtype.integer_range();
        if let Value::Int(size) = &b
            && size.known_ge(least)
            && size.known_le(greatest)
        {
            return self.check(is_idle + size.is_eq(0).negated(), WHAT).map(|()| b);
        }
        let divisor = self.cast(&b, dtype)?;
        let span = self.span(divisor);
        if span.is_at_least(1) || span.is_below(0) {
            return Ok(b);
        }
        let is_nonzero = self.ne(divisor, 0)?;
        let holds =
            if is_idle == 0 { is_nonzero } else { self.or(is_nonzero, Value::Bool(is_idle))? };
        self.require(holds, WHAT)?;
        Ok(self.choose(is_nonzero, divisor, 1)?.into())
    }
}
