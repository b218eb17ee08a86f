//! Restates the composite ops that export writes as the ops for which kernels exist.

use std::sync::Arc;

use crate::error::{ensure, unsupported};
use crate::graph::split_overload;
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

/// Where a portable kernel fails, or does not give PyTorch's answer.
fn refuse_known_faults(cx: &Cx, op: &str, args: &[(Arc<str>, Value)]) -> Result<()> {
    let find = |name: &str| args.iter().find(|(key, _)| &**key == name).map(|(_, value)| value);
    let tensor = |name| find(name).and_then(Value::as_tensor);
    let dtypes = || args.iter().filter_map(|(_, value)| Some(cx.dtype(value.as_tensor()?)));
    let is_integral = dtypes().all(|dtype| !dtype.is_float());
    let lack = match split_overload(op).0.trim_start_matches("aten.") {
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
        "logit" if dtypes().any(DType::is_half) => "halves",
        _ if find("dim").is_some() && tensor("self").is_some_and(|x| cx.rank(x) == 0) => {
            "an axis of a 0-d tensor"
        }
        _ => return Ok(()),
    };
    Err(unsupported!("the portable kernel mishandles {lack}"))
}
