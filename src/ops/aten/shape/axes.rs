//! Views that reorder axes.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("permute permute_copy", |cx, args| {
        let x = args.tensor("self")?;
        cx.permute(x, &args.axes("dims", cx.rank(x))?.unwrap_or_default())
    });
    ops.aten("transpose transpose_copy swapaxes swapdims", |cx, args| {
        let x = args.tensor("self")?;
        cx.swap_axes(x, args.axis("dim0|axis0", cx.rank(x))?, args.axis("dim1|axis1", cx.rank(x))?)
    });
    ops.aten("t t_copy matrix_H", |cx, args| {
        let x = args.tensor("self")?;
        ensure!(cx.rank(x) <= 2, invalid!("expected at most 2 axes, not {:?}", cx.shape(x)));
        reversed(cx, x)
    });
    ops.aten("numpy_T", |cx, args| reversed(cx, args.tensor("self")?));
    ops.aten("mT mH adjoint", |cx, args| {
        let x = args.tensor("self")?;
        if cx.rank(x) == 0 { Ok(x) } else { cx.transposed(x) }
    });
    ops.aten("movedim moveaxis", movedim);
}

fn reversed(cx: &Cx, x: Tensor) -> Result<Tensor> {
    cx.permute(x, &(0..cx.rank(x)).rev().collect::<Vec<_>>())
}

fn movedim(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let sources = args.axes("source", cx.rank(x))?.unwrap_or_default();
    let places = args.axes("destination", cx.rank(x))?.unwrap_or_default();
    ensure!(sources.len() == places.len(), invalid!("it needs a destination for each source"));
    let mut order: Vec<usize> = (0..cx.rank(x)).filter(|axis| !sources.contains(axis)).collect();
    let mut moves: Vec<_> = places.into_iter().zip(sources).collect();
    moves.sort_unstable();
    moves.into_iter().for_each(|(place, source)| order.insert(place, source));
    cx.permute(x, &order)
}
