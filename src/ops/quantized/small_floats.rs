//! Codes that are small floats, with a one-byte scale for each block. MLX lays them out alike.

use super::{derived, stored};
use crate::ops::Packed;
use crate::ops::prelude::*;
use crate::weights::Weight;

/// One of MLX's modes, and the types in which PyTorch may store its codes and scales.
struct Format {
    mode: &'static str,
    bits: usize,
    group: usize,
    codes: &'static [DType],
    scales: &'static [DType],
}

const NVFP4: Format = Format {
    mode: "nvfp4",
    bits: 4,
    group: 16,
    codes: &[DType::U32],
    scales: &[DType::U8, DType::F8E4M3],
};
const MXFP8: Format =
    Format { mode: "mxfp8", bits: 8, group: 32, codes: &[DType::F8E4M3], scales: &[DType::F8E8M0] };

pub(super) fn register(ops: &mut Registry) {
    ops.add("torchao", "dequantize_nvfp4", |cx, args| {
        let factor = cx.cast(args.tensor("per_tensor_scale")?, DType::F32)?;
        cx.dequantize_scaled(repack(cx, args, NVFP4)?, factor, args.or("output_dtype", DType::F32)?)
    });
    ops.add("torchao", "dequantize_mx", |cx, args| {
        // The codes are read by the type that they are stored in.
        args.ignore(&["elem_dtype"]);
        cx.dequantize(repack(cx, args, MXFP8)?, args.or("output_dtype", DType::F32)?)
    });
}

fn repack(cx: &Cx, args: &Args, format: Format) -> Result<Packed<'static>> {
    let Format { mode, bits, group, .. } = format;
    // The driver casts float8 weights to a type that the runtime has.
    let bytes = |x, allowed: &[DType]| -> Result<Weight> {
        let data = stored(cx, x)?.uncast().clone();
        let dtype = data.dtype();
        ensure!(allowed.contains(&dtype), unsupported!("MLX's {mode} cannot hold {dtype}"));
        Ok(data)
    };
    let source = args.tensor("qdata")?;
    let (codes, scales) =
        (bytes(source, format.codes)?, bytes(args.tensor("scale")?, format.scales)?);
    let &[rows, columns] = codes.shape() else {
        return Err(invalid!("the codes {:?} are not a matrix", codes.shape()));
    };
    let (width, block) =
        (columns * codes.dtype().size() * (8 / bits), args.get::<i32>("block_size")?);
    let block = usize::try_from(block).ok().filter(|&len| len > 0 && width.is_multiple_of(len));
    let block = block.ok_or_else(|| invalid!("rows of {width} do not divide into its blocks"))?;
    ensure!(
        block.is_multiple_of(group),
        unsupported!("MLX's {mode} has blocks of {group}, not {block}")
    );
    let codes = codes.reinterpret(DType::U32, codes.byte_len() / 4)?;
    let scales = scales.reinterpret(DType::U8, scales.byte_len())?;
    let scales = scales.reshape(&[rows, width / block])?.repeat_each(1, block / group)?;
    Ok(Packed {
        codes: derived(cx, source, "codes", codes.reshape(&[rows, width / (32 / bits)])?),
        scales: derived(cx, source, "scales", scales),
        biases: None,
        mode,
        bits: bits as i32,
        group_size: group as i32,
    })
}
