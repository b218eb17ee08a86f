//! Maps ATen ops to nodes, through one handler function per op.
//!
//! A handler reads its [`Args`], builds values with a [`Cx`], and returns them. It supports
//! whatever it does not refuse. The driver runs the handlers over a graph.

mod args;
mod aten;
mod complex;
mod control;
mod cx;
mod driver;
mod inplace;
mod libraries;
mod mlx;
pub(crate) mod portable;
mod python;
mod quantized;
mod registry;
mod value;

pub(crate) use self::args::{Args, FromValue};
pub(crate) use self::cx::{
    Capacity, Cx, FIRST_CAPACITY, LAST_POSITION, Language, MAX_INT, Mask, Packed, Past, Settings,
    unbounded,
};
pub(crate) use self::driver::{Together, lower, lower_together};
pub(crate) use self::registry::Registry;
pub use self::registry::supported_ops;
pub(crate) use self::value::Value;

/// What a file of handlers needs.
mod prelude {
    pub(super) use super::value::try_each;
    pub(super) use super::{Args, Cx, Registry, Value};
    pub(super) use crate::base::error::{ensure, invalid, unsupported};
    pub(super) use crate::base::size::{Shape, Size, product};
    pub(super) use crate::base::target::MlxBug;
    pub(super) use crate::ir::{Tensor, broadcast_shapes, inverse_order, node};
    pub(super) use crate::{DType, Result, Target};
}
