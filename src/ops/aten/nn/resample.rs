//! Resamples one axis. Positions are computed in float32, and so round as PyTorch's do.

use std::f64::consts::PI;

use crate::ops::prelude::*;

pub(super) struct Resize {
    pub axis: usize,
    pub from: Size,
    pub to: Size,
    /// Places the samples in place of `to / from`.
    pub factor: Option<f64>,
    pub align_corners: bool,
}

impl Resize {
    /// The distance between samples, in elements of the input.
    fn step(&self, cx: &Cx) -> Result<Value> {
        if let Some(factor) = self.factor {
            return Ok(factor.recip().into());
        }
        let (from, to) = match self.align_corners {
            true => ((&self.from - 1) * self.to.is_ge(2), (&self.to - 1).at_least(1)),
            false => (self.from.clone(), self.to.clone()),
        };
        Ok(match (from.fixed(), to.fixed()) {
            (Some(from), Some(to)) => f64::from(from as f32 / to as f32).into(),
            _ => cx.div(from, to)?.into(),
        })
    }

    /// Some kernels disregard the factor if the size comes out as `multiple` times the input's.
    fn snapped(&self, cx: &Cx, step: Value, multiple: i32, applies: &Size) -> Result<Value> {
        let snaps = self.to.is_eq(&self.from * multiple) * applies;
        let even = f64::from(multiple).recip();
        Ok(match snaps.fixed() {
            _ if self.factor.is_none() => step,
            Some(0) => step,
            Some(_) => even.into(),
            None => cx.choose(cx.truth(snaps)?, even, step)?.into(),
        })
    }

    /// `(i + offset) * step` for each element `i` of the result.
    fn samples(&self, cx: &Cx, offset: f64, step: &Value) -> Result<Tensor> {
        cx.mul(cx.add(cx.iota(&self.to, DType::F32)?, offset)?, step)
    }

    /// Where the samples lie among the centres of the input's elements.
    fn centres(&self, cx: &Cx, step: &Value) -> Result<Tensor> {
        let offset = if self.align_corners { 0.0 } else { 0.5 };
        cx.sub(self.samples(cx, offset, step)?, offset)
    }

    /// The elements at these positions, or the nearest that there are.
    fn read(&self, cx: &Cx, x: Tensor, positions: Tensor) -> Result<Tensor> {
        let (positions, last) = (cx.cast(positions, DType::I32)?, &self.from - 1);
        cx.take(x, self.axis, cx.clamp(positions, Some(0.into()), Some(last.into()))?)
    }

    fn is_identity(&self, step: &Value) -> bool {
        self.from == self.to && (self.factor.is_none() || step.fixed() == Some(1.0))
    }

    pub fn nearest(&self, cx: &Cx, x: Tensor, offset: f64, snaps: &Size) -> Result<Tensor> {
        let step = self.snapped(cx, self.snapped(cx, self.step(cx)?, 1, snaps)?, 2, snaps)?;
        if self.is_identity(&step) {
            return Ok(x);
        }
        self.read(cx, x, self.samples(cx, offset, &step)?)
    }

    pub fn linear(&self, cx: &Cx, x: Tensor) -> Result<Tensor> {
        if self.from == self.to {
            return Ok(x);
        }
        let step = self.snapped(cx, self.step(cx)?, 1, &Size::ONE)?;
        self.blend(cx, x, cx.maximum(self.centres(cx, &step)?, 0)?, 1, |distance| {
            cx.sub(1, distance)
        })
    }

    pub fn cubic(&self, cx: &Cx, x: Tensor) -> Result<Tensor> {
        let step = self.step(cx)?;
        if self.is_identity(&step) {
            return Ok(x);
        }
        self.blend(cx, x, self.centres(cx, &step)?, 2, |distance| cubic(cx, distance, -0.75))
    }

    /// Weighs the `radius` elements on each side of each sample by their distance from it.
    fn blend(
        &self,
        cx: &Cx,
        x: Tensor,
        centres: Tensor,
        radius: i32,
        weigh: impl Fn(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let below = cx.floor(centres)?;
        let term = |offset: i32| {
            let positions = cx.add(below, offset)?;
            let weights = weigh(cx.abs(cx.sub(positions, centres)?)?)?;
            cx.mul(self.read(cx, x, positions)?, cx.on_axis(weights, self.axis, cx.rank(x))?)
        };
        (2 - radius..=radius).try_fold(term(1 - radius)?, |sum, offset| cx.add(sum, term(offset)?))
    }

    /// When shrinking, stretches the filter so that every element counts.
    pub fn antialiased(&self, cx: &Cx, x: Tensor, filter: Filter) -> Result<Tensor> {
        if self.from == self.to {
            return Ok(x);
        }
        let step = self.snapped(cx, self.step(cx)?, 1, &Size::ONE)?;
        let radius = filter.radius();
        let widest = match step.fixed() {
            Some(step) => Size::from((step * f64::from(radius)).ceil().min(1e9) as i64),
            None => (&self.from * radius).ceil_div((&self.to - 1).at_least(1)),
        };
        let taps = (widest.at_least(radius) * 2 + 1).at_most(&self.from);
        let stretch = cx.maximum(cx.cast(&step, DType::F32)?, 1)?;
        let support = cx.mul(stretch, radius)?;
        let centres = cx.unsqueeze(self.samples(cx, 0.5, &step)?, 1)?;
        let rounded = |edge| cx.floor(cx.add(edge, 0.5)?);
        let starts = cx.maximum(rounded(cx.sub(centres, support)?)?, 0)?;
        let stops = cx.minimum(rounded(cx.add(centres, support)?)?, &self.from)?;
        let positions = cx.add(starts, cx.iota(taps, DType::F32)?)?;
        let distances = cx.abs(cx.div(cx.add(cx.sub(positions, centres)?, 0.5)?, stretch)?)?;
        let weights = cx.choose(cx.lt(positions, stops)?, filter.weigh(cx, distances)?, 0)?;
        let totals = cx.sum(weights, &[1], true)?;
        let weights = cx.div(weights, cx.choose(cx.eq(totals, 0)?, 1, totals)?)?;
        let weights =
            cx.reshape_axes(weights, 2..2, &vec![Size::ONE; cx.rank(x) - self.axis - 1])?;
        // Spare taps repeat the last, so that a NaN outside the window stays outside.
        let members = self.read(cx, x, cx.minimum(positions, cx.sub(stops, 1)?)?)?;
        cx.sum(cx.mul(members, weights)?, &[self.axis + 1], false)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Filter {
    Triangle,
    Cubic,
    Lanczos,
}

impl Filter {
    /// The distance from which the weight is zero.
    pub fn radius(self) -> i32 {
        match self {
            Filter::Triangle => 1,
            Filter::Cubic => 2,
            Filter::Lanczos => 3,
        }
    }

    fn weigh(self, cx: &Cx, distance: Tensor) -> Result<Tensor> {
        let distance = cx.minimum(distance, self.radius())?;
        match self {
            Filter::Triangle => cx.sub(1, distance),
            Filter::Cubic => cubic(cx, distance, -0.5),
            Filter::Lanczos => {
                let angle = cx.maximum(cx.mul(distance, PI)?, 1e-10)?;
                let sinc = |angle| cx.div(cx.sin(angle)?, angle);
                cx.mul(sinc(angle)?, sinc(cx.div(angle, self.radius())?)?)
            }
        }
    }
}

/// Keys' cubic convolution kernel for distances up to 2, whose slope at 1 is `slope`.
fn cubic(cx: &Cx, distance: Tensor, slope: f64) -> Result<Tensor> {
    let polynomial = |[leading, rest @ ..]: [f64; 4]| {
        let leading = cx.cast(leading, DType::F32)?;
        rest.into_iter().try_fold(leading, |sum, next| cx.add(cx.mul(sum, distance)?, next))
    };
    let near = polynomial([slope + 2.0, -slope - 3.0, 0.0, 1.0])?;
    let far = polynomial([1.0, -5.0, 8.0, -4.0].map(|coefficient| coefficient * slope))?;
    cx.choose(cx.le(distance, 1)?, near, far)
}
