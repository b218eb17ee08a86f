//! Steps on a finished program, one file each.

mod anchor;
mod cast_model;
mod quantize;
mod quantized;
mod rewrite;

use crate::ops::Cx;
use crate::quantization::Policy;
use crate::{DType, Result};

/// The steps that change a program's results, as far as the user asked for them.
pub(crate) fn reduce_precision(cx: &Cx, dtype: Option<DType>, policy: &Policy) -> Result<()> {
    dtype.map_or(Ok(()), |dtype| cast_model::cast_model(cx, dtype))?;
    quantize::quantize(cx, policy)
}

pub(crate) fn run(cx: &Cx) -> Result<()> {
    quantized::use_packed_weights(cx)?;
    anchor::anchor_states(&mut cx.program_mut())
}
