//! Ops on the bits of integers and bool.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("bitwise_not", |cx, args| cx.bit_not(args.tensor("self")?));
    ops.aten("bitwise_and __and__", |cx, args| {
        cx.bit_and(args.value("self")?, args.value("other")?)
    });
    ops.aten("bitwise_or __or__", |cx, args| cx.bit_or(args.value("self")?, args.value("other")?));
    ops.aten("bitwise_xor __xor__", |cx, args| {
        cx.bit_xor(args.value("self")?, args.value("other")?)
    });
}
