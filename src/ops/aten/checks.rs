//! Assertions. One that does not hold fails the call.
//!
//! An op that export wrapped as an effect has its arguments by position.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    // The driver checks every value against its recorded type already.
    ops.aten("_assert_tensor_metadata", |_, args| {
        args.all();
        Ok(())
    });
    ops.aten("_assert_scalar", |cx, args| assert(cx, args, args.value("self|0")?));
    ops.aten("_assert_async", |cx, args| {
        let x = args.tensor("self|0")?;
        cx.check(cx.numel(x).is_eq(1), "an asserted tensor does not have one element")?;
        assert(cx, args, x.into())
    });
    ops.aten("sym_constrain_range", |cx, args| constrain(cx, args, None));
    ops.aten("sym_constrain_range_for_size", |cx, args| constrain(cx, args, Some(0)));
    ops.aten("_print", |cx, args| {
        args.ignore(&["s", "0"]);
        cx.warn("the model prints, but the compiled program prints nothing");
        Ok(())
    });
}

fn assert(cx: &Cx, args: &Args, condition: Value) -> Result<()> {
    let truth = match condition {
        Value::Bool(truth) | Value::Int(truth) => truth,
        Value::Float(number) => i64::from(number != 0.0).into(),
        other => cx.read_int(cx.reshape(cx.truth(other)?, &[])?, 0, 1)?,
    };
    let message: String = args.or("assert_msg|1", String::new())?;
    cx.check(truth, if message.is_empty() { "an assertion is false" } else { &message })
}

fn constrain(cx: &Cx, args: &Args, least: Option<i64>) -> Result<()> {
    let size: Size = args.get("size|0")?;
    if let Some(min) = args.opt::<i64>("min")?.or(least) {
        cx.check(size.is_ge(min), format_args!("a constrained size is under {min}"))?;
    }
    match args.opt::<i64>("max")? {
        Some(max) => cx.check(size.is_le(max), format_args!("a constrained size is over {max}")),
        None => Ok(()),
    }
}
