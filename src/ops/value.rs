//! What handlers take and give.

use std::sync::Arc;

use crate::base::size::{Shape, Size};
use crate::front::graph::Region;
use crate::ir::Tensor;
use crate::{DType, Result};

/// An argument or a result of an op.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    None,
    Tensor(Tensor),
    /// 0 or 1.
    Bool(Size),
    Int(Size),
    Float(f64),
    /// A Python float that is known only during a call, held in a 0-d float32 tensor.
    DynamicFloat(Tensor),
    /// The real and imaginary parts, of a tensor or of a number.
    Complex(Box<[Value; 2]>),
    Str(Arc<str>),
    DType(DType),
    /// Also the results of an op that has several.
    List(Vec<Value>),
    Region(Arc<Region>),
}

impl Value {
    pub fn complex(real: impl Into<Value>, imaginary: impl Into<Value>) -> Self {
        Value::Complex(Box::new([real.into(), imaginary.into()]))
    }

    /// The value of a number that is the same on every call.
    pub fn fixed(&self) -> Option<f64> {
        match self {
            Value::Bool(size) | Value::Int(size) => size.fixed().map(|value| value as f64),
            Value::Float(value) => Some(*value),
            _ => None,
        }
    }

    pub fn as_tensor(&self) -> Option<Tensor> {
        match self {
            Value::Tensor(tensor) => Some(*tensor),
            _ => None,
        }
    }

    /// The items of nested lists, in order.
    pub fn flatten(self) -> Vec<Value> {
        match self {
            Value::List(items) => items.into_iter().flat_map(Value::flatten).collect(),
            single => vec![single],
        }
    }

    /// What kind of value this is, for messages.
    pub fn kind(&self) -> &'static str {
        match self {
            Value::None => "None",
            Value::Tensor(_) => "a tensor",
            Value::Bool(_) => "a bool",
            Value::Int(_) => "an integer",
            Value::Float(_) | Value::DynamicFloat(_) => "a float",
            Value::Complex(_) => "complex",
            Value::Str(_) => "a string",
            Value::DType(_) => "a dtype",
            Value::List(_) => "a list",
            Value::Region(_) => "a function",
        }
    }
}

/// A tensor for each item, or the first failure.
pub(super) fn try_each<T, const N: usize>(
    items: [T; N],
    make: impl Fn(T) -> Result<Tensor>,
) -> Result<[Tensor; N]> {
    let mut tensors = [Tensor::default(); N];
    for (tensor, item) in tensors.iter_mut().zip(items) {
        *tensor = make(item)?;
    }
    Ok(tensors)
}

macro_rules! conversions {
    ($($source:ty => |$name:pat_param| $value:expr;)*) => {$(
        impl From<$source> for Value {
            fn from($name: $source) -> Self {
                $value
            }
        }
    )*};
}

conversions! {
    () => |()| Value::None;
    Tensor => |tensor| Value::Tensor(tensor);
    bool => |truth| Value::Bool(i64::from(truth).into());
    i32 => |number| Value::Int(number.into());
    i64 => |number| Value::Int(number.into());
    usize => |number| Value::Int(number.into());
    Size => |size| Value::Int(size);
    &Size => |size| Value::Int(size.clone());
    f64 => |number| Value::Float(number);
    &str => |text| Value::Str(text.into());
    DType => |dtype| Value::DType(dtype);
    Shape => |shape| shape.into_vec().into();
    &Value => |value| value.clone();
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::None, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Value::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}
