//! How far one array lies from another.

use std::fmt::{self, Display, Formatter};

use super::{Example, Replay};
use crate::base::error::{ensure, invalid};
use crate::{Array, DType, Result};

/// An error below this share of the absolute tolerance is noise, however small the output is.
const NOISE: f64 = 0.01;

/// How far one output lies from what it should be.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// Which call gave it, from 0.
    pub call: usize,
    /// Which of the call's outputs it is.
    pub position: usize,
    dtype: DType,
    shape: Vec<usize>,
    /// The expected type, if that is another. Then no element is compared.
    other_type: Option<String>,
    /// The type whose tolerance applies.
    precision: DType,
    /// How many elements lie outside the tolerance.
    pub outside: usize,
    /// How many of those differ by a NaN or an infinity. The errors leave them out.
    unsound: usize,
    pub(super) nans: usize,
    /// The largest difference between finite elements.
    pub largest_error: f64,
    squared_error: f64,
    squared_size: f64,
}

/// Every output of every call.
pub(super) fn calls(replay: &Replay, expected: &[Example]) -> Result<Vec<Comparison>> {
    let mut all = Vec::new();
    for (call, (actual, expected)) in replay.calls.iter().zip(expected).enumerate() {
        let (given, wanted) = (actual.outputs.len(), expected.outputs.len());
        ensure!(
            given == wanted,
            invalid!("the number of outputs is {given}, but call{call} holds {wanted}")
        );
        for (position, pair) in actual.outputs.iter().zip(&expected.outputs).enumerate() {
            all.push(Comparison {
                call,
                position,
                ..Comparison::of(pair.0, pair.1, replay.coarsest)?
            });
        }
    }
    Ok(all)
}

/// The relative and the absolute tolerance.
fn tolerance(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::F16 => (1e-2, 1e-2),
        DType::BF16 => (5e-2, 5e-2),
        _ => (1e-3, 1e-4),
    }
}

/// The median magnitude, or 1 if that is more.
fn scale(values: &[f64]) -> f64 {
    let mut sizes: Vec<f64> = values.iter().map(|x| x.abs()).filter(|x| x.is_finite()).collect();
    match sizes.len() {
        0 => 1.0,
        count => sizes.select_nth_unstable_by(count / 2, f64::total_cmp).1.max(1.0),
    }
}

impl Comparison {
    /// A float is held to the tolerance of `coarsest`, the type that it was computed in, if that is
    /// wider than that of its own.
    pub(super) fn of(actual: &Array, expected: &Array, coarsest: DType) -> Result<Self> {
        let (dtype, shape) = (actual.dtype(), actual.shape());
        let is_coarser = dtype.is_float() && tolerance(coarsest) > tolerance(dtype);
        let mut found = Self {
            call: 0,
            position: 0,
            dtype,
            shape: shape.to_vec(),
            other_type: None,
            precision: if is_coarser { coarsest } else { dtype },
            outside: 0,
            unsound: 0,
            nans: 0,
            largest_error: 0.0,
            squared_error: 0.0,
            squared_size: 0.0,
        };
        if (dtype, shape) != (expected.dtype(), expected.shape()) {
            found.other_type = Some(format!("{}{:?}", expected.dtype(), expected.shape()));
            return Ok(found);
        }
        let (got, want) = (actual.to_f64()?, expected.to_f64()?);
        let ((relative, absolute), scale) = (tolerance(found.precision), scale(&want));
        // Large integers can differ where their floats do not.
        let [got_bytes, want_bytes] = [actual, expected].map(|x| x.bytes().chunks(dtype.size()));
        let same_bits = got_bytes.zip(want_bytes).map(|(got, want)| got == want);
        for ((got, want), is_same) in got.into_iter().zip(want).zip(same_bits) {
            found.nans += usize::from(got.is_nan());
            if !(got.is_finite() && want.is_finite()) {
                let differs = usize::from(!(is_same || got.is_nan() && want.is_nan()));
                found.unsound += differs;
                found.outside += differs;
                continue;
            }
            let error = (got - want).abs();
            let is_close = dtype.is_float() && error <= relative * want.abs() + absolute * scale;
            found.outside += usize::from(!is_same && !is_close);
            found.largest_error = found.largest_error.max(error);
            found.squared_error += error * error;
            found.squared_size += want * want;
        }
        Ok(found)
    }

    /// Whether it is within the tolerance.
    pub fn agrees(&self) -> bool {
        self.other_type.is_none() && self.outside == 0 && !self.is_off_as_a_whole()
    }

    /// Small values, such as probabilities, lie within the absolute tolerance whatever they are.
    fn is_off_as_a_whole(&self) -> bool {
        let (relative, absolute) = tolerance(self.precision);
        self.largest_error > NOISE * absolute && self.relative_rms() > relative + absolute
    }

    fn relative_rms(&self) -> f64 {
        relative_rms(self.squared_error, self.squared_size)
    }

    fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether both have their NaNs and infinities in the same places. Rounding may change a shape
    /// that depends on data.
    pub(super) fn is_sound(&self) -> bool {
        self.unsound == 0
    }

    /// The error's root mean square as a share of the output's, or the share of integers that
    /// differ. It is infinite if types, shapes, NaNs or infinities differ.
    pub fn relative_error(&self) -> f64 {
        match self.other_type {
            None if !self.dtype.is_float() => self.outside as f64 / self.count().max(1) as f64,
            None if self.is_sound() => self.relative_rms(),
            _ => f64::INFINITY,
        }
    }

    /// What ends the line of a comparison that must agree.
    pub(super) fn verdict(&self) -> String {
        let verdict = match self.outside {
            _ if self.agrees() => ", agrees".into(),
            _ if self.other_type.is_some() || !self.dtype.is_float() => return String::new(),
            0 => ", differs as a whole".into(),
            outside => format!(", {outside} of {} differ", self.count()),
        };
        let Self { dtype, precision, .. } = self;
        if precision == dtype { verdict } else { format!("{verdict} at {precision}'s precision") }
    }
}

pub(super) fn relative_rms(squared_error: f64, squared_size: f64) -> f64 {
    if squared_error == 0.0 { 0.0 } else { (squared_error / squared_size).sqrt() }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { call, position, dtype, shape, largest_error, nans, unsound, outside, .. } = self;
        write!(f, "call{call}.output{position}: {dtype}{shape:?}")?;
        if let Some(wanted) = &self.other_type {
            return write!(f, ", but {wanted} is expected");
        }
        if !dtype.is_float() {
            return write!(
                f,
                ", largest error {largest_error}, {outside} of {} differ",
                self.count()
            );
        }
        write!(f, ", largest error {largest_error:.2e}, {:.2}% RMS", 100.0 * self.relative_rms())?;
        match (nans, unsound) {
            (0, 0) => Ok(()),
            (_, 0) => write!(f, ", {nans} NaN"),
            _ => write!(f, ", {unsound} not finite on one side only"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare<T: crate::Element>(actual: &[T], expected: &[T]) -> Comparison {
        let [actual, expected] =
            [actual, expected].map(|values| Array::from_slice(&[values.len()], values).unwrap());
        Comparison::of(&actual, &expected, DType::F32).unwrap()
    }

    #[test]
    fn floats_may_be_close_but_integers_and_special_values_must_be_equal() {
        assert!(compare(&[1.0005f32, f32::NAN, 0.0], &[1.0, -f32::NAN, -0.0]).agrees());
        let far = compare(&[1.01f32, f32::NAN, 1.0], &[1.0, 1.0, f32::INFINITY]);
        assert_eq!((far.outside, far.unsound, far.nans), (3, 2, 1));
        assert!(!compare(&[i64::MAX], &[i64::MAX - 1]).agrees());
        assert!(!compare(&[1f32], &[1.0, 1.0]).agrees());
    }

    #[test]
    fn small_values_must_agree_as_a_whole_unless_they_are_noise() {
        assert!(!compare(&[1e-5f32, 9e-5], &[8e-5, 2e-5]).agrees());
        assert!(compare(&[1.0001e-5f32, 9e-5], &[1e-5, 9e-5]).agrees());
        assert!(compare(&[1e-7f32], &[-2e-7]).agrees());
    }

    #[test]
    fn the_relative_error_is_a_ratio_of_root_mean_squares() {
        let found = compare(&[3f32, 5.0], &[3.0, 4.0]);
        assert_eq!((found.largest_error, found.relative_error()), (1.0, 0.2));
        assert_eq!(compare(&[0f32], &[0.0]).relative_error(), 0.0);
    }
}
