//! Python's arithmetic on sizes, truth values and floats, and the ops that give them.

mod floats;
mod integers;
mod tables;

pub(super) use self::floats::{floor_divide, remainder};
pub(super) use self::tables::Floats;
use self::tables::Formula;
use super::driver::Fit;
use super::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    floats::register(ops);
    integers::register(ops);
    ops.aten("sym_size.int", |cx, args| {
        let x = args.tensor("self")?;
        Ok(cx.size(x, args.axis("dim", cx.rank(x))?))
    });
    ops.aten("sym_numel", |cx, args| Ok(cx.numel(args.tensor("self")?)));
    ops.aten("item _local_scalar_dense", item);
}

fn item(cx: &Cx, args: &Args) -> Result<Value> {
    let x = args.tensor("self")?;
    cx.check(cx.numel(x).is_eq(1), "item: the tensor does not have one element")?;
    let x = cx.reshape(x, &[])?;
    if cx.dtype(x).is_float() {
        let x = cx.cast(x, DType::F32)?;
        return Ok(match args.site.and_then(|site| site.fit_of("self")) {
            Some(fit) if !fit.is_exact => describe(args, x, fit, None),
            _ => Value::DynamicFloat(x),
        });
    }
    if cx.dtype(x) == DType::Bool {
        return cx.read_int(x, 0, 1).map(Value::Bool);
    }
    let (min, max) = args.site.map_or((i64::MIN, i64::MAX), |site| site.recorded_bounds());
    let read = cx.item(x, min, max)?;
    // Export may have learnt from an assertion that this equals another size.
    let Some(known) = args.site.and_then(|site| site.recorded_size()) else {
        return Ok(read.into());
    };
    cx.check(
        read.is_eq(&known),
        "item: the value differs from the size that export took it to equal",
    )?;
    Ok(known.into())
}

/// How well float32 holds a number.
fn fit(args: &Args, value: &Value) -> Fit {
    args.site.map_or_else(|| Floats::default().fit(value), |site| site.floats().fit(value))
}

/// The float that a tensor holds, rounded.
fn describe(args: &Args, x: Tensor, fit: Fit, formula: Option<Formula>) -> Value {
    if let Some(site) = args.site {
        site.floats().describe(x, fit, formula);
    }
    Value::DynamicFloat(x)
}

/// The integer that a value is, counting truth values as Python does.
fn integer(value: &Value) -> Option<&Size> {
    match value {
        Value::Int(size) | Value::Bool(size) => Some(size),
        _ => None,
    }
}

/// The two operands of a Python function.
fn operands(args: &Args) -> Result<[Value; 2]> {
    Ok([args.value("0")?, args.value("1")?])
}
