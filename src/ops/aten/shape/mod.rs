//! Ops that move or convert elements without computing on them.
//!
//! The handler of a view emits only nodes that [`Cx::write_back`] can undo.

mod axes;
mod copies;
mod diagonals;
mod joins;
mod rearrange;
mod slices;
mod splits;
mod strided;
mod views;

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    axes::register(ops);
    copies::register(ops);
    diagonals::register(ops);
    joins::register(ops);
    rearrange::register(ops);
    slices::register(ops);
    splits::register(ops);
    strided::register(ops);
    views::register(ops);
}

/// Checks that the source of a `*_scatter` op has the shape of the view that it replaces.
fn same_shape(cx: &Cx, view: Tensor, source: Tensor) -> Result<()> {
    let (wanted, given) = (cx.shape(view), cx.shape(source));
    ensure!(
        wanted.len() == given.len() && !wanted.iter().zip(&given).any(|(a, b)| a.known_ne(b)),
        invalid!("a source of shape {given:?} cannot replace a view of shape {wanted:?}")
    );
    Ok(())
}

/// The handler of the op that gives `self` with `src` in place of a view of it.
fn scatter(view: fn(&Cx, &Args) -> Result<Tensor>) -> impl Fn(&Cx, &Args) -> Result<Tensor> {
    move |cx, args| {
        let (x, view, source) = (args.tensor("self")?, view(cx, args)?, args.tensor("src")?);
        same_shape(cx, view, source)?;
        cx.write_back(x, view, x, cx.cast(source, cx.dtype(x))?)
    }
}
