//! Ops that make a tensor from numbers.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("arange", arange);
    ops.aten("new_ones", |cx, args| {
        let dtype = args.or("dtype", cx.dtype(args.tensor("self")?))?;
        cx.full(&args.get::<Shape>("size")?, 1, dtype)
    });
}

fn arange(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (start, step) = (args.or("start", Size::ZERO)?, args.or("step", Size::ONE)?);
    cx.arange(&start, &args.get("end")?, &step, args.or("dtype", DType::I64)?)
}
