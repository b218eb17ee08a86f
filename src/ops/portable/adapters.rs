//! Restates the composite ops that export writes as the ops for which kernels exist.

use std::sync::Arc;

use crate::base::error::{ensure, unsupported};
use crate::front::graph::split_overload;
use crate::ops::{Cx, Value};
use crate::{DType, Result};

const CONVOLUTION: &str = "aten.convolution.default";
const SOFTMAX: &str = "aten._softmax.default";
const LOG_SOFTMAX: &str = "aten._log_softmax.default";

/// The op whose kernel computes this one.
pub(crate) fn kernel_op(op: &str) -> &str {
    match op {
        "aten.conv1d.default"
        | "aten.conv2d.default"
        | "aten.conv_transpose1d.default"
        | "aten.conv_transpose2d.input" => CONVOLUTION,
        "aten.softmax.int" => SOFTMAX,
        "aten.log_softmax.int" => LOG_SOFTMAX,
        other => other,
    }
}

/// Completes the arguments, and names the op that takes them.
pub(crate) fn adapt(cx: &Cx, op: &str, args: &mut Vec<(Arc<str>, Value)>) -> Result<String> {
    promote_operands(cx, op, args)?;
    refuse_known_faults(cx, op, args)?;
    let find = |name: &str| args.iter().find(|(key, _)| &**key == name).map(|(_, value)| value);
    let rank = |name| find(name).and_then(Value::as_tensor).map(|x| cx.rank(x));
    let defaults: Vec<(&str, Value)> = match kernel_op(op) {
        CONVOLUTION => {
            let rank = rank("input").filter(|&own| Some(own) == rank("weight"));
            let Some(rank @ (3 | 4)) = rank else {
                return Err(unsupported!("the kernel takes only batches with 1 or 2 spatial axes"));
            };
            let each = |value: i64| Value::from(vec![value; rank - 2]);
            vec![
                ("bias", Value::None),
                ("stride", each(1)),
                ("padding", each(0)),
                ("dilation", each(1)),
                ("transposed", op.contains("transpose").into()),
                ("output_padding", each(0)),
                ("groups", 1.into()),
            ]
        }
        SOFTMAX | LOG_SOFTMAX => {
            let own = find("self").and_then(Value::as_tensor).map(|x| cx.dtype(x));
            if let Some(Value::DType(dtype)) = find("dtype") {
                ensure!(Some(*dtype) == own, unsupported!("the kernel does not change the dtype"));
            }
            vec![("half_to_float", false.into())]
        }
        // Export passes a number to the overload for tensors.
        _ if find("other").is_some_and(|other| other.as_tensor().is_none())
            && !op.ends_with("Scalar") =>
        {
            return Ok(op.replace(".Tensor", ".Scalar"));
        }
        _ => Vec::new(),
    };
    let missing: Vec<_> = defaults.into_iter().filter(|(name, _)| find(name).is_none()).collect();
    args.extend(missing.into_iter().map(|(name, value)| (name.into(), value)));
    Ok(kernel_op(op).into())
}

/// The ops whose operands PyTorch first converts to one dtype.
const PROMOTING: &str = "\
    add sub rsub mul div floor_divide remainder fmod pow atan2 maximum minimum clamp where eq ne \
    lt le gt ge bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift";

/// Converts the operands beforehand. Some kernels refuse a number of a higher kind than their
/// tensor, and none ranks a 0-d tensor below one with axes, as PyTorch does.
fn promote_operands(cx: &Cx, op: &str, args: &mut [(Arc<str>, Value)]) -> Result<()> {
    let name = split_overload(op).0.trim_start_matches("aten.");
    if !PROMOTING.split_whitespace().any(|promoting| promoting == name) {
        return Ok(());
    }
    let operands = args.iter_mut().filter(|(name, value)| {
        matches!(&**name, "self" | "other" | "exponent" | "min" | "max")
            && !matches!(value, Value::None)
    });
    let operands: Vec<&mut Value> = operands.map(|(_, value)| value).collect();
    let dtype = cx.result_type(&operands.iter().map(|value| &**value).collect::<Vec<_>>())?;
    for value in operands {
        if let Some(x) = value.as_tensor() {
            // PyTorch may use all the digits of a 0-d operand.
            ensure!(
                !(dtype.is_half() && cx.rank(x) == 0 && cx.dtype(x) != dtype),
                unsupported!("the portable kernel mishandles halves with a 0-d {}", cx.dtype(x))
            );
            *value = cx.cast(x, dtype)?.into();
        }
    }
    Ok(())
}

/// Where a portable kernel fails, or does not give PyTorch's answer.
fn refuse_known_faults(cx: &Cx, op: &str, args: &[(Arc<str>, Value)]) -> Result<()> {
    let find = |name: &str| args.iter().find(|(key, _)| &**key == name).map(|(_, value)| value);
    let tensor = |name| find(name).and_then(Value::as_tensor);
    let dtypes = || args.iter().filter_map(|(_, value)| Some(cx.dtype(value.as_tensor()?)));
    let is_integral = dtypes().all(|dtype| !dtype.is_float());
    let numbers = || ["other", "min", "max"].into_iter().filter_map(|name| find(name)?.fixed());
    let overflows = |dtype: DType| {
        let (least, greatest) = dtype.integer_range();
        numbers().any(|number| number < least as f64 || number > greatest as f64)
    };
    let is_short_shift = |dtype: DType| {
        numbers().any(|distance| (0.0..8.0 * dtype.size() as f64).contains(&distance))
    };
    let lack = match split_overload(op).0.trim_start_matches("aten.") {
        "clamp" | "fmod" if is_integral && dtypes().any(overflows) => "a number out of range",
        "bitwise_left_shift" | "bitwise_right_shift" if !dtypes().all(is_short_shift) => {
            "a shift that may be negative or too long"
        }
        "remainder" | "pow" if is_integral => "integers",
        "div" if is_integral && find("rounding_mode").is_some() => "integers",
        "gather" | "scatter" | "scatter_add"
            if tensor("index").is_some_and(|x| cx.dtype(x) != DType::I64) =>
        {
            "indices other than int64"
        }
        "roll" if find("dims").is_none_or(|dims| dims.clone().flatten().is_empty()) => {
            "a roll without axes"
        }
        "upsample_bilinear2d" | "_upsample_bilinear2d_aa" | "_upsample_bicubic2d_aa"
            if is_integral =>
        {
            "the levels of a uint8 image"
        }
        "logit" if dtypes().any(DType::is_half) => "halves",
        _ if find("dim").is_some() && tensor("self").is_some_and(|x| cx.rank(x) == 0) => {
            "an axis of a 0-d tensor"
        }
        _ => return Ok(()),
    };
    Err(unsupported!("the portable kernel mishandles {lack}"))
}
