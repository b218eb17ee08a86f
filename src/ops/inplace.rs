//! The ops that `functionalize` puts in place of writes.

use super::prelude::*;
use crate::error::internal;

pub(super) const NAMESPACE: &str = "inplace";

pub(super) fn register(ops: &mut Registry) {
    ops.add(NAMESPACE, "result", |cx, args| {
        let (computed, dtype) = (args.value("self")?, args.value("dtype")?);
        // After a refusal this is a stand-in, and the user need not hear of that.
        let is_tensor = matches!(computed, Value::Tensor(_) | Value::Complex(_));
        ensure!(is_tensor, internal!("an op gave {} to store", computed.kind()));
        cx.call("aten._to_copy.default", [("self", computed), ("dtype", dtype)])
    });
    ops.add(NAMESPACE, "view_again", |cx, args| {
        by_parts(args, ["source", "view", "base"], |[source, view, base]| {
            cx.view_again(source, view, base)
        })
    });
    ops.add(NAMESPACE, "write_back", |cx, args| {
        by_parts(args, ["source", "view", "base", "update"], |[source, view, base, update]| {
            cx.write_back(source, view, base, update)
        })
    });
}

/// Computes on real tensors, or on the real and then the imaginary parts of complex ones.
fn by_parts<const N: usize>(
    args: &Args,
    names: [&str; N],
    compute: impl Fn([Tensor; N]) -> Result<Tensor>,
) -> Result<Value> {
    let values = names.iter().map(|name| args.value(name)).collect::<Result<Vec<_>>>()?;
    let is_complex = matches!(values[0], Value::Complex(_));
    let part = |index: usize| {
        let mut tensors = [Tensor::default(); N];
        for (tensor, value) in tensors.iter_mut().zip(&values) {
            let found = match value {
                Value::Complex(parts) if is_complex => parts[index].as_tensor(),
                Value::Tensor(x) if !is_complex => Some(*x),
                _ => return Err(unsupported!("it writes memory that is both real and complex")),
            };
            *tensor = found.ok_or_else(|| internal!("a view is not a tensor"))?;
        }
        compute(tensors).map(Value::from)
    };
    if is_complex { Ok(Value::Complex(Box::new([part(0)?, part(1)?]))) } else { part(0) }
}
