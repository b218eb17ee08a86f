//! Activation functions.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("relu", |cx, args| cx.maximum(args.tensor("self")?, 0));
    ops.aten("tanh", |cx, args| cx.tanh(args.tensor("self")?));
    ops.aten("sigmoid", |cx, args| cx.sigmoid(args.tensor("self")?));
    ops.aten("gelu", gelu);
    ops.aten("dropout", dropout);
}

fn gelu(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    cx.float_dtype(x)?;
    let approximate = args.or("approximate", String::from("none"))?;
    ensure!(matches!(&*approximate, "none" | "tanh"), invalid!("no approximation {approximate:?}"));
    cx.emit(node!(GeluNode { x, approximate }))
}

fn dropout(_: &Cx, args: &Args) -> Result<Tensor> {
    let (rate, train): (f64, bool) = (args.get("p")?, args.get("train")?);
    ensure!(!train || rate == 0.0, unsupported!("it drops values; call eval() before exporting"));
    args.tensor("input")
}
