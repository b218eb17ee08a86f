//! Loss functions. Each computes in float32 and rounds once, after its reduction.

mod classes;
mod margins;
mod pointwise;

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    classes::register(ops);
    margins::register(ops);
    pointwise::register(ops);
}

#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    None,
    Mean,
    Sum,
}

impl Reduction {
    fn read(args: &Args) -> Result<Self> {
        match args.or::<i64>("reduction", 1)? {
            0 => Ok(Self::None),
            1 => Ok(Self::Mean),
            2 => Ok(Self::Sum),
            other => Err(invalid!("there is no reduction {other}")),
        }
    }

    fn apply(self, cx: &Cx, losses: Tensor) -> Result<Tensor> {
        let axes: Vec<usize> = (0..cx.rank(losses)).collect();
        match self {
            Self::None => Ok(losses),
            Self::Mean => cx.mean(losses, &axes, false),
            Self::Sum => cx.sum(losses, &axes, false),
        }
    }
}

/// Registers a loss that is reduced plainly, and whose dtype is that of the named operands.
fn define<const N: usize>(
    ops: &mut Registry,
    name: &str,
    operands: [&'static str; N],
    losses: fn(&Cx, &Args, [Tensor; N]) -> Result<Tensor>,
) {
    ops.aten(name, move |cx, args| {
        let mut values = [const { Value::None }; N];
        for (value, name) in values.iter_mut().zip(operands) {
            *value = args.tensor(name)?.into();
        }
        cx.in_float32_all(values, |wide| Reduction::read(args)?.apply(cx, losses(cx, args, wide)?))
    });
}

/// An optional tensor of weights, as float32.
fn weights(cx: &Cx, args: &Args, name: &str) -> Result<Option<Tensor>> {
    args.opt::<Tensor>(name)?.map(|weight| cx.cast(weight, DType::F32)).transpose()
}

fn weighted(cx: &Cx, x: Tensor, weight: Option<Tensor>) -> Result<Tensor> {
    weight.map_or(Ok(x), |weight| cx.mul(x, weight))
}

/// A tensor of class numbers, as int64.
fn labels(cx: &Cx, target: Tensor) -> Result<Tensor> {
    let dtype = cx.dtype(target);
    ensure!(dtype.is_integer(), invalid!("the target must hold integers, not {dtype}"));
    cx.cast(target, DType::I64)
}
