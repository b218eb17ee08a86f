mod methods;
mod nodes;

use std::fmt::Debug;

use crate::{Array, Element, ErrorKind, Result};

fn vector<T: Element>(values: &[T]) -> Array {
    Array::from_slice(&[values.len()], values).unwrap()
}

fn scalar<T: Element>(value: T) -> Array {
    Array::from_slice(&[], &[value]).unwrap()
}

fn ones(shape: &[usize]) -> Array {
    Array::from_slice(shape, &vec![1f32; shape.iter().product()]).unwrap()
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() != ErrorKind::Internal && error.to_string().contains(cause), "{error}");
}
