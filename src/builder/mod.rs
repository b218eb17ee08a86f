//! Builds programs op by op, with every operand checked: for users' code, and for the layers.

mod arg;
mod constant;
mod data;
mod metal;
mod ops;
mod primitives;
mod regions;
mod typed;

pub use self::arg::{Arg, Tensor};
pub use self::constant::Constant;
pub use self::data::{Safetensors, TensorData};
pub use self::metal::MetalKernel;
pub use self::ops::Ops;
pub(crate) use self::ops::{checked_shape, dotted};
