//! Greatest and least elements, and their positions.

use super::Reduction;
use crate::ops::prelude::*;

type Reduce = fn(&Cx, Tensor, &[usize], bool) -> Result<Tensor>;
type Find = fn(&Cx, Tensor, usize, bool) -> Result<Tensor>;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("amax max.default", |cx, args| values(cx, args, Cx::amax));
    ops.aten("amin min.default", |cx, args| values(cx, args, Cx::amin));
    ops.aten("aminmax _aminmax", |cx, args| {
        Ok([values(cx, args, Cx::amin)?, values(cx, args, Cx::amax)?])
    });
    ops.aten("argmax", |cx, args| positions(cx, args, Cx::argmax));
    ops.aten("argmin", |cx, args| positions(cx, args, Cx::argmin));
    ops.aten("max.dim", |cx, args| with_positions(cx, args, Cx::amax));
    ops.aten("min.dim", |cx, args| with_positions(cx, args, Cx::amin));
}

fn values(cx: &Cx, args: &Args, reduce: Reduce) -> Result<Tensor> {
    let Reduction { x, axes, keep } = Reduction::read(cx, args)?;
    reduce(cx, x, &axes, keep)
}

/// Without `dim`, the position in the flattened tensor.
fn positions(cx: &Cx, args: &Args, find: Find) -> Result<Tensor> {
    let Reduction { x, axes, keep } = Reduction::read(cx, args)?;
    match axes[..] {
        [axis] => find(cx, x, axis, keep),
        _ => cx.reshape(find(cx, cx.flatten(x)?, 0, false)?, &cx.reduced_shape(x, &axes, keep)),
    }
}

fn with_positions(cx: &Cx, args: &Args, reduce: Reduce) -> Result<[Option<Tensor>; 2]> {
    let (x, keep) = (args.tensor("self")?, args.or("keepdim", false)?);
    let axis = args.axis("dim", cx.rank(x))?;
    if !args.is_used(1) {
        return Ok([Some(reduce(cx, x, &[axis], keep)?), None]);
    }
    let extreme = reduce(cx, x, &[axis], true)?;
    let values = cx.reshape(extreme, &cx.reduced_shape(x, &[axis], keep))?;
    Ok([Some(values), Some(cx.position_of(x, extreme, axis, keep)?)])
}
