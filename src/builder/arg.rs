//! The tensors and other values that pass between a user's code and ops.

use std::fmt;

use super::ops::Scope;
use crate::base::error::invalid;
use crate::ops::{FromValue, Value};
use crate::{DType, Error, Result, Size, ir};

/// Names a tensor of a program under construction. [`Ops`](super::Ops) knows its dtype and shape.
///
/// It is valid only with the builder, or in the call of a handler, that gave it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub(crate) scope: Scope,
    pub(crate) id: ir::Tensor,
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

/// An argument of an op: a tensor, number, size, string or dtype, or a list or option of them.
#[derive(Clone, Debug)]
pub struct Arg {
    pub(crate) value: Value,
    /// Where its tensors come from.
    pub(crate) scopes: Vec<Scope>,
}

impl Arg {
    /// Python's `None`.
    pub const NONE: Arg = Arg { value: Value::None, scopes: Vec::new() };

    fn tensor(&self, id: ir::Tensor) -> Result<Tensor> {
        match *self.scopes {
            [scope, ..] if self.scopes.iter().all(|&other| other == scope) => {
                Ok(Tensor { scope, id })
            }
            _ => Err(invalid!("the tensors come from several builders")),
        }
    }
}

macro_rules! conversions {
    ($($source:ty),*) => {$(
        impl From<$source> for Arg {
            fn from(value: $source) -> Self {
                Arg { value: value.into(), scopes: Vec::new() }
            }
        }
    )*};
}
conversions!(bool, i32, i64, usize, f64, &str, DType, Size, &Size);

impl From<Tensor> for Arg {
    fn from(tensor: Tensor) -> Self {
        Arg { value: tensor.id.into(), scopes: vec![tensor.scope] }
    }
}

impl<T: Into<Arg>> From<Option<T>> for Arg {
    fn from(value: Option<T>) -> Self {
        value.map_or(Arg::NONE, Into::into)
    }
}

impl<T: Into<Arg>> From<Vec<T>> for Arg {
    fn from(items: Vec<T>) -> Self {
        let (values, scopes): (Vec<_>, Vec<_>) =
            items.into_iter().map(Into::into).map(|item: Arg| (item.value, item.scopes)).unzip();
        Arg { value: Value::List(values), scopes: scopes.concat() }
    }
}

impl<T: Into<Arg>, const N: usize> From<[T; N]> for Arg {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

impl<T: Into<Arg> + Clone> From<&[T]> for Arg {
    fn from(items: &[T]) -> Self {
        items.to_vec().into()
    }
}

macro_rules! readers {
    ($($target:ty),*) => {$(
        impl TryFrom<Arg> for $target {
            type Error = Error;

            fn try_from(arg: Arg) -> Result<Self> {
                Self::from_value(&arg.value)
            }
        }
    )*};
}
readers!(bool, i64, f64, String, DType, Size, Vec<bool>, Vec<i64>, Vec<f64>, Vec<Size>);

impl TryFrom<Arg> for Tensor {
    type Error = Error;

    fn try_from(arg: Arg) -> Result<Self> {
        arg.tensor(FromValue::from_value(&arg.value)?)
    }
}

impl TryFrom<Arg> for Vec<Tensor> {
    type Error = Error;

    fn try_from(arg: Arg) -> Result<Self> {
        Vec::<ir::Tensor>::from_value(&arg.value)?.into_iter().map(|id| arg.tensor(id)).collect()
    }
}
