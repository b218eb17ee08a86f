//! The ops that `functionalize` puts in place of writes.

use super::prelude::*;
use crate::base::error::internal;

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
        let kept = if args.opt::<Size>("when")?.is_some() { "kept" } else { "view" };
        by_parts(args, ["source", "view", "base", kept], |[source, view, base, kept]| {
            where_shared(cx, args, || cx.view_again(source, view, base), kept)
        })
    });
    ops.add(NAMESPACE, "write_back", |cx, args| {
        by_parts(args, ["source", "view", "base", "update"], |[source, view, base, update]| {
            where_shared(cx, args, || cx.write_back(source, view, base, update), base)
        })
    });
    ops.add(NAMESPACE, "truth", |_, args| {
        let truth = args.site.and_then(|site| site.recorded_size());
        truth.ok_or_else(|| unsupported!("{UNDECIDED}"))
    });
    ops.add(NAMESPACE, "require_dense", |cx, args| {
        cx.check(args.get("is_dense")?, "the operand of as_strided has gaps in memory")
    });
    ops.add(NAMESPACE, "require_copy", |cx, args| {
        cx.check(args.get("is_copy")?, "at these sizes a branch or loop writes its operand")
    });
}

const UNDECIDED: &str =
    "it is unknown whether a written tensor is a view or a copy; clone it first";

/// What `follow` gives on the calls where the view shares memory, and `kept` on the others.
fn where_shared(
    cx: &Cx,
    args: &Args,
    follow: impl FnOnce() -> Result<Tensor>,
    kept: Tensor,
) -> Result<Tensor> {
    cx.check(args.or("is_decided", Size::ONE)?, UNDECIDED)?;
    let when = args.or("when", Size::ONE)?;
    let followed = || {
        let x = follow()?;
        // The branches must state their sizes alike.
        Ok(vec![if when == 1 { x } else { cx.reshape(x, &cx.shape(kept))? }])
    };
    Ok(cx.branch(Value::Bool(when.clone()), followed, || Ok(vec![kept]))?[0])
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
