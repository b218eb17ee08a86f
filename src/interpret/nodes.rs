//! The interpreter's kernels, for code that walks a program in an order of its own.

pub(crate) use super::dispatch::{integer, tensors};
pub(crate) use super::host_cache::update_and_attend;
pub(crate) use super::kernels::index::take_one;
pub(crate) use super::kernels::join::stack;
pub(crate) use super::kernels::matmul::Pairing;
pub(crate) use super::kernels::quantized::{Format, Quantized as Packed};
pub(crate) use super::slots::{Slots, saturate};
pub(crate) use super::tensor::Tensor as Value;
