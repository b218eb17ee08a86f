//! The discrete Fourier transform of one axis, as matrix products.

use std::f64::consts::TAU;

use crate::ops::prelude::*;

/// A longer transform is split in two, if its length is fixed and has factors.
const SPLIT_ABOVE: i64 = 512;
const MAX_MATRIX: i64 = 4096;
const MAX_LENGTH: i64 = 1 << 22;

/// A complex tensor, or a real one without the cost of its zeros.
#[derive(Clone, Copy)]
pub(super) struct Signal {
    pub real: Tensor,
    pub imaginary: Option<Tensor>,
}

impl Signal {
    pub fn read(cx: &Cx, value: &Value) -> Result<Self> {
        let part = |part: &Value| cx.cast(super::tensor(Ok(part.clone()))?, DType::F32);
        Ok(match value {
            Value::Complex(z) => Self { real: part(&z[0])?, imaginary: Some(part(&z[1])?) },
            real => Self { real: part(real)?, imaginary: None },
        })
    }

    pub fn real_part(self) -> Self {
        Self { imaginary: None, ..self }
    }

    pub fn to_complex(self, cx: &Cx) -> Result<Value> {
        let imaginary = self.imaginary.map_or_else(|| cx.cast(0, DType::F32), Ok)?;
        super::pair(cx, self.real, imaginary)
    }

    pub fn map(self, linear: impl Fn(Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self { real: linear(self.real)?, imaginary: self.imaginary.map(linear).transpose()? })
    }

    /// The complex product, from a product of real tensors.
    pub fn times(
        self,
        cx: &Cx,
        other: Self,
        product: impl Fn(Tensor, Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        let by_real = self.map(|x| product(x, other.real))?;
        let Some(imaginary) = other.imaginary else { return Ok(by_real) };
        let turned = self.map(|x| product(x, imaginary))?;
        Ok(match by_real.imaginary.zip(turned.imaginary) {
            Some((a, b)) => {
                Self { real: cx.sub(by_real.real, b)?, imaginary: Some(cx.add(a, turned.real)?) }
            }
            None => Self { real: by_real.real, imaginary: Some(turned.real) },
        })
    }
}

/// A transform of `len` points, without scaling. A shorter input counts as padded with zeros.
pub(super) struct Dft<'a> {
    pub cx: &'a Cx,
    pub len: Size,
    pub inverse: bool,
}

impl Dft<'_> {
    /// How many frequencies determine a real signal.
    pub fn half(&self) -> Size {
        self.len.floor_div(2) + 1
    }

    /// The first `count` frequencies.
    pub fn apply(&self, x: Signal, axis: usize, count: &Size) -> Result<Signal> {
        let (cx, len) = (self.cx, &self.len);
        cx.check(len.is_ge(1), "a Fourier transform has no point")?;
        ensure!(
            len.upper_bound() <= MAX_LENGTH,
            unsupported!("a Fourier transform may have at most {MAX_LENGTH} points")
        );
        let (last, used) = (cx.rank_at_least(x.real, 1)? - 1, cx.size(x.real, axis).at_most(len));
        let x = x.map(|x| cx.move_axis(cx.slice(x, axis, 0, &used)?, axis, last))?;
        let spectrum = match len.fixed().and_then(factors) {
            Some(factors) => {
                let x = x.map(|x| cx.pad(x, &[(last, Size::ZERO, len - &used)], 0))?;
                self.in_two_steps(x, last, factors)?.map(|x| cx.slice(x, last, 0, count))?
            }
            None => {
                ensure!(
                    len.upper_bound() <= MAX_MATRIX,
                    unsupported!(
                        "a dynamic length, or a prime factor, may be at most {MAX_MATRIX}"
                    )
                );
                x.times(cx, self.roots(&used, count)?, |a, b| cx.matmul(a, b))?
            }
        };
        spectrum.map(|x| cx.move_axis(x, last, axis))
    }

    /// The real signal whose spectrum is Hermitian and begins with `x`.
    pub fn to_real(&self, x: Signal, axis: usize) -> Result<Signal> {
        let cx = self.cx;
        let used = cx.size(x.real, axis).at_most(self.half()).at_least(0);
        let x = x.map(|x| cx.slice(x, axis, 0, &used))?;
        let twice = cx.mul(cx.positions(x.real, axis, DType::I32)?, 2)?;
        let weights = cx.choose(cx.or(cx.eq(twice, 0)?, cx.eq(twice, &self.len)?)?, 1.0, 2.0)?;
        Ok(self.apply(x.map(|x| cx.mul(x, weights))?, axis, &self.len)?.real_part())
    }

    /// One step of Cooley and Tukey's method, on the last axis.
    fn in_two_steps(&self, x: Signal, last: usize, factors: [Size; 2]) -> Result<Signal> {
        let (cx, [rows, columns]) = (self.cx, &factors);
        let along = |x, axis, len: &Size| Dft { len: len.clone(), ..*self }.apply(x, axis, len);
        let x = along(x.map(|x| cx.reshape_axes(x, last..last + 1, &factors))?, last, rows)?;
        let x = x.times(cx, self.roots(rows, columns)?, |a, b| cx.mul(a, b))?;
        along(x, last + 1, columns)?.map(|x| cx.merge_axes(cx.transposed(x)?, last..last + 2))
    }

    /// The root of unity to the power `row * column`, which is reduced as an integer.
    fn roots(&self, rows: &Size, columns: &Size) -> Result<Signal> {
        let cx = self.cx;
        let turn = if self.inverse { TAU } else { -TAU };
        let rows = cx.unsqueeze(cx.iota(rows, DType::I32)?, 1)?;
        let powers = cx.remainder(cx.mul(rows, cx.iota(columns, DType::I32)?)?, &self.len)?;
        let Some(len) = self.len.fixed() else {
            let angles = cx.mul(cx.div(powers, &self.len)?, turn)?;
            return Ok(Signal { real: cx.cos(angles)?, imaginary: Some(cx.sin(angles)?) });
        };
        let table = |wave: fn(f64) -> f64| {
            // Quarter turns must give exact zeros, or a real frequency would get a phase.
            let exact = |value: f64| if value.abs() < 1e-12 { 0.0 } else { value as f32 };
            let values: Vec<f32> =
                (0..len).map(|k| exact(wave(turn * k as f64 / len as f64))).collect();
            cx.take(cx.constant(&[values.len()], &values)?, 0, powers)
        };
        Ok(Signal { real: table(f64::cos)?, imaginary: Some(table(f64::sin)?) })
    }
}

/// The two factors nearest to each other, of a length that is worth splitting.
fn factors(len: i64) -> Option<[Size; 2]> {
    let most = (len > SPLIT_ABOVE).then(|| len.isqrt())?;
    (2..=most).rev().find(|factor| len % factor == 0).map(|rows| [rows.into(), (len / rows).into()])
}
