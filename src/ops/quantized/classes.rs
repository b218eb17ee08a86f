//! The tensor subclasses in which PyTorch keeps quantised weights.

use crate::front::graph::Subclass;
use crate::ops::prelude::*;

/// The op with which a graph reads a tensor inside a subclass.
pub(in crate::ops) const MEMBER_OP: &str = "export.access_subclass_inner_tensor.default";

/// ExecuTorch's classes: the op that dequantises each, and the members that it takes.
const EXPORTABLE: [(&str, &str, &[&str]); 3] = [
    (
        "ExportableInt4Tensor",
        "torchao.dequantize_int4_tensor",
        &["qdata", "scale", "zero_point", "group_size"],
    ),
    (
        "ExportableNVFP4Tensor",
        "torchao.dequantize_nvfp4",
        &["qdata", "scale", "per_tensor_scale", "block_size"],
    ),
    ("ExportableMXTensor", "torchao.dequantize_mx", &["qdata", "scale", "block_size"]),
];

pub(super) fn register(ops: &mut Registry) {
    ops.add("export", "access_subclass_inner_tensor", |_, args| {
        let site = args.site.ok_or_else(|| invalid!("only a graph's weights have members"))?;
        site.member(args.tensor("src_subclass_tensor")?, &args.get::<String>("attr")?)
    });
}

/// The values that a subclass stands for. `member` gives one of its tensors or attributes.
pub(in crate::ops) fn dequantize_class(
    cx: &Cx,
    class: &Subclass,
    member: &dyn Fn(&str) -> Result<Value>,
    dtype: DType,
) -> Result<Value> {
    let name = class.class.rsplit('.').next().unwrap_or_default();
    let package = class.class.split('.').next().unwrap_or_default();
    let exportable = EXPORTABLE.iter().find(|known| package == "executorch" && known.0 == name);
    let (op, mut args) = match exportable {
        Some((_, op, members)) => {
            let args = members.iter().map(|&name| Ok((name, member(name)?)));
            (*op, args.collect::<Result<Vec<_>>>()?)
        }
        None if (package, name) == ("torchao", "IntxUnpackedToInt8Tensor") => {
            ("torchao.dequantize_affine", intx_arguments(member)?)
        }
        None if package == "torchao" && ["Int8Tensor", "Float8Tensor"].contains(&name) => {
            let mut args = vec![("input", member("qdata")?), ("scale", member("scale")?)];
            args.extend([
                ("block_size", member("block_size")?),
                ("zero_point", member("zero_point").unwrap_or(Value::None)),
            ]);
            ("torchao.dequantize_affine", args)
        }
        None if (package, name) == ("executorch", "ExportableGGUFTensor") => {
            let args = vec![("weight", member("raw")?), ("ggml_type", member("ggml_type")?)];
            ("torchao.dequantize_gguf", args)
        }
        None => {
            return Err(unsupported!(
                "the tensor subclass {} is not supported; quantise to IntxUnpackedToInt8Tensor, Int8Tensor, \
                 Float8Tensor, ExportableInt4Tensor, ExportableGGUFTensor, ExportableNVFP4Tensor or ExportableMXTensor",
                class.class
            ));
        }
    };
    args.push(("output_dtype", dtype.into()));
    cx.call(op, args)
}

/// Whether a product with the subclass also changes its other operand.
pub(in crate::ops) fn rounds_activations(member: &dyn Fn(&str) -> Result<Value>) -> bool {
    let settings = ["activation_quantization", "act_quant_kwargs", "act_pre_scale"];
    settings.into_iter().any(|name| !matches!(member(name), Ok(Value::None) | Err(_)))
}

fn intx_arguments(member: &dyn Fn(&str) -> Result<Value>) -> Result<Vec<(&'static str, Value)>> {
    let bits = match member("target_dtype")? {
        Value::DType(DType::I8) => Some(8),
        Value::Str(name) => name.strip_prefix("torch.int").and_then(|bits| bits.parse().ok()),
        _ => None,
    };
    let bits = bits.filter(|bits: &u32| (1..=8).contains(bits));
    let half: i64 = 1 << (bits.ok_or_else(|| invalid!("its codes are not of 1 to 8 bits"))? - 1);
    let mut args = vec![("quant_min", (-half).into()), ("quant_max", (half - 1).into())];
    args.push(("input", member("qdata")?));
    for name in ["scale", "zero_point", "block_size"] {
        args.push((name, member(name)?));
    }
    Ok(args)
}
