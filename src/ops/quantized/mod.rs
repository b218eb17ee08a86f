//! Graphs that were quantised in PyTorch. Each weight becomes a Dequantize node on repacked constants.

mod activations;
mod affine;
mod classes;
mod gguf;
mod ranges;
mod small_floats;

pub(super) use self::affine::{Codes, Shift, dequantize_blocks};
pub(super) use self::classes::{MEMBER_OP, dequantize_class, rounds_activations};
use super::prelude::*;
use crate::ir::Def;
use crate::weights::Weight;

pub(super) fn register(ops: &mut Registry) {
    activations::register(ops);
    ranges::register(ops);
    affine::register(ops);
    classes::register(ops);
    gguf::register(ops);
    small_floats::register(ops);
}

/// The data of an argument that must be a weight.
pub(super) fn stored(cx: &Cx, x: Tensor) -> Result<Weight> {
    cx.weight(x).ok_or_else(|| unsupported!("packed codes and their scales must be weights"))
}

/// A constant that is named after the one that it was made from.
fn derived(cx: &Cx, from: Tensor, suffix: &str, data: Weight) -> Tensor {
    let name = match cx.program().def(from) {
        Def::Constant(constant) => format!("{}.{suffix}", constant.name),
        _ => suffix.into(),
    };
    cx.program_mut().add_constant(name.into(), data)
}
