//! GGUF's blocks, as ExecuTorch wraps them.

use super::{derived, stored};
use crate::ops::Packed;
use crate::ops::prelude::*;
use crate::weights::Block;

pub(super) fn register(ops: &mut Registry) {
    ops.add("torchao", "dequantize_gguf", dequantize);
}

fn dequantize(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (source, dtype) = (args.tensor("weight")?, args.or("output_dtype", DType::BF16)?);
    let block = match &*args.get::<String>("ggml_type")? {
        "q4_k" => Block::Q4_K,
        "q5_k" => Block::Q5_K,
        "q6_k" => Block::Q6_K,
        other => return Err(unsupported!("the GGUF type {other:?} is not q4_k, q5_k or q6_k")),
    };
    if !block.keeps_codes() {
        cx.warn("q6_k weights are rounded to 8 bits, since MLX cannot multiply by groups of 16");
    }
    let (parts, format) = (stored(cx, source)?.unblock("a q6_k weight", block)?, block.format());
    let table = |name, data: crate::weights::Weight| {
        Ok::<_, crate::Error>(derived(cx, source, name, data.cast(dtype)?))
    };
    let packed = Packed {
        codes: derived(cx, source, "codes", parts.codes),
        scales: table("scales", parts.scales)?,
        biases: parts.biases.map(|biases| table("biases", biases)).transpose()?,
        mode: format.mode(),
        bits: format.codes.bits() as i32,
        group_size: format.group_size() as i32,
    };
    cx.dequantize(packed, dtype)
}
