//! The arguments that a builder's caller passes to an op.

use crate::ops::Value;
use crate::{DType, Size, Tensor};

/// An argument of an op: a tensor, number, size, string or dtype, or a list or option of them.
#[derive(Clone, Debug)]
pub struct Arg(pub(super) Value);

impl Arg {
    /// Python's `None`.
    pub const NONE: Arg = Arg(Value::None);
}

macro_rules! conversions {
    ($($source:ty),*) => {$(
        impl From<$source> for Arg {
            fn from(value: $source) -> Self {
                Arg(value.into())
            }
        }
    )*};
}
conversions!(Tensor, bool, i32, i64, usize, f64, &str, DType, Size, &Size);

impl<T: Into<Arg>> From<Option<T>> for Arg {
    fn from(value: Option<T>) -> Self {
        value.map_or(Arg::NONE, Into::into)
    }
}

impl<T: Into<Arg>> From<Vec<T>> for Arg {
    fn from(items: Vec<T>) -> Self {
        Arg(Value::List(items.into_iter().map(|item| item.into().0).collect()))
    }
}

impl<T: Into<Arg>, const N: usize> From<[T; N]> for Arg {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}
