//! Compares a result with PyTorch's.

use aten_mlx::{Array, DType};

/// Relative and absolute.
fn tolerance(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::BF16 => (5e-2, 5e-2),
        DType::F16 => (1e-2, 1e-2),
        _ => (1e-3, 1e-4),
    }
}

/// The median finite magnitude, or 1 if that is more.
fn scale(values: &[f64]) -> f64 {
    let mut finite: Vec<_> = values.iter().map(|v| v.abs()).filter(|v| v.is_finite()).collect();
    finite.sort_by(f64::total_cmp);
    match finite.len() {
        0 => 1.0,
        len => finite[(len - 1) / 2].midpoint(finite[len / 2]).max(1.0),
    }
}

/// Describes the first difference, if there is one.
pub fn difference(got: &Array, want: &Array, exact: bool) -> Option<String> {
    let dtype = want.dtype();
    if (got.dtype(), got.shape()) != (dtype, want.shape()) {
        let (got, want) = (format!("{}{:?}", got.dtype(), got.shape()), want.shape());
        return Some(format!("is {got}, not {dtype}{want:?}"));
    }
    if !dtype.is_float() {
        return first_of(&integers(got), &integers(want), |got, want| got == want);
    }
    let (got, want) = (got.to_f64().unwrap(), want.to_f64().unwrap());
    let (relative, absolute) = tolerance(dtype);
    let absolute = absolute * scale(&want);
    first_of(&got, &want, |got, want| {
        if want.is_nan() {
            got.is_nan()
        } else if exact || want.is_infinite() {
            got.to_bits() == want.to_bits()
        } else {
            (got - want).abs() <= absolute + relative * want.abs()
        }
    })
}

/// Only int64 is too wide for `f64`, of the types that a program can return.
fn integers(array: &Array) -> Vec<i64> {
    let narrow = |_| array.to_f64().unwrap().into_iter().map(|value| value as i64).collect();
    array.to_vec().unwrap_or_else(narrow)
}

fn first_of<T: Copy + std::fmt::Debug>(
    got: &[T],
    want: &[T],
    same: impl Fn(T, T) -> bool,
) -> Option<String> {
    let mut differing = (0..want.len()).filter(|&at| !same(got[at], want[at]));
    let at = differing.next()?;
    let (count, len) = (differing.count() + 1, want.len());
    Some(format!("has {:?} at {at}, not {:?} ({count} of {len} differ)", got[at], want[at]))
}

#[test]
fn only_close_values_of_one_type_and_shape_agree() {
    let differs = |got: f32, want: f32, exact| {
        let array = |value| Array::from_slice(&[], &[value]).unwrap();
        difference(&array(got), &array(want), exact).is_some()
    };
    assert!(!differs(1.0005, 1.0, false) && differs(1.002, 1.0, false));
    assert!(!differs(f32::NAN, f32::NAN, true));
    assert!(differs(f32::NAN, 1.0, false) && differs(1.0, f32::NAN, false));
    assert!(differs(f32::MAX, f32::INFINITY, false) && differs(f32::INFINITY, f32::MAX, false));
    assert!(!differs(-0.0, 0.0, false) && differs(-0.0, 0.0, true));

    let long = |shape: &[usize], value: i64| Array::from_slice(shape, &[value]).unwrap();
    assert!(difference(&long(&[], i64::MAX - 1), &long(&[], i64::MAX), false).is_some());
    assert!(difference(&long(&[1], 1), &long(&[], 1), false).is_some());
    assert!(difference(&Array::from_slice(&[], &[1i32]).unwrap(), &long(&[], 1), false).is_some());
}
