//! Python's arithmetic on sizes.

use super::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    let table: [(&str, fn(Size, Size) -> Size); 5] = [
        ("add", |a, b| a + b),
        ("sub", |a, b| a - b),
        ("mul", |a, b| a * b),
        ("floordiv", |a, b| a.floor_div(b)),
        ("mod", |a, b| a.modulo(b)),
    ];
    for (name, compute) in table {
        ops.add("operator", name, move |_, args| Ok(compute(args.get("0")?, args.get("1")?)));
    }
    ops.aten("sym_size.int", |cx, args| {
        let x = args.tensor("self")?;
        Ok(cx.size(x, args.axis("dim", cx.rank(x))?))
    });
}
