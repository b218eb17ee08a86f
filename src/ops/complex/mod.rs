//! Complex values, which the runtime lacks, as pairs of float32 values.
//!
//! Every op that meets one comes to [`lower`] in place of its own handler. Most are linear or
//! bilinear, and then that handler does the work on the parts.

mod arithmetic;
mod dft;
mod fft;
mod linear;
mod stft;

use std::sync::Arc;

use super::args::FromValue;
use super::prelude::*;
use crate::front::graph::split_overload;

/// The ops that make complex values from real ones.
pub(super) fn register(ops: &mut Registry) {
    fft::register(ops);
    stft::register(ops);
    ops.aten("view_as_complex", |cx, args| {
        let x = args.tensor("self")?;
        let last = cx.rank_at_least(x, 1)? - 1;
        ensure!(cx.size(x, last) == 2, invalid!("the last axis must have size 2"));
        pair(cx, cx.select(x, last, 0)?, cx.select(x, last, 1)?)
    });
    ops.aten("complex", |cx, args| pair(cx, args.tensor("real")?, args.tensor("imag")?));
    ops.aten("polar", |cx, args| arithmetic::polar(cx, args.tensor("abs")?, args.tensor("angle")?));
}

/// Whether an argument is complex, or asks for a complex result.
pub(super) fn is_involved(args: &Args) -> bool {
    fn is_complex(value: &Value) -> bool {
        match value {
            Value::Complex(_) => true,
            Value::DType(dtype) => dtype.is_complex(),
            Value::List(items) => items.iter().any(is_complex),
            _ => false,
        }
    }
    args.op().starts_with("aten.") && args.any(is_complex)
}

pub(super) fn lower(cx: &Cx, args: &Args) -> Result<Value> {
    let name = split_overload(args.op()).0.trim_start_matches("aten.");
    match linear::lower(cx, args, name)? {
        Some(result) => Ok(result),
        None if name.contains("fft_") || name.ends_with("stft") => {
            cx.registry().find(args.op())?(cx, args)
        }
        None => arithmetic::lower(cx, args, name),
    }
}

/// The real and imaginary parts of a tensor or a number, complex or not.
fn parts(cx: &Cx, value: &Value) -> Result<[Value; 2]> {
    Ok(match value {
        Value::Complex(parts) => (**parts).clone(),
        Value::Tensor(x) => {
            [cx.cast(*x, DType::F32)?.into(), cx.full_like(*x, 0, DType::F32)?.into()]
        }
        Value::List(items) => {
            let pairs = items.iter().map(|item| parts(cx, item)).collect::<Result<Vec<_>>>()?;
            [0, 1].map(|part| Value::List(pairs.iter().map(|pair| pair[part].clone()).collect()))
        }
        Value::None => [Value::None, Value::None],
        number => [number.clone(), 0.0.into()],
    })
}

/// A complex tensor from parts that broadcast.
fn pair(cx: &Cx, real: Tensor, imaginary: Tensor) -> Result<Value> {
    let shape = cx.common_shape(&[real, imaginary])?;
    Ok(Value::complex(cx.full(&shape, real, DType::F32)?, cx.full(&shape, imaginary, DType::F32)?))
}

/// Runs the op's own handler on real arguments.
fn on_reals(cx: &Cx, args: &Args, values: Vec<(Arc<str>, Value)>) -> Result<Value> {
    let args = args.with_values(values);
    // The call would come back here without end.
    ensure!(!is_involved(&args), invalid!("an argument that must be real is complex"));
    cx.dispatch(&args)
}

fn tensor(value: Result<Value>) -> Result<Tensor> {
    Tensor::from_value(&value?)
}
