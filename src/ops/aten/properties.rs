//! Ops that depend on a tensor's layout in PyTorch, and complex ops applied to real tensors.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("positive real conj conj_physical resolve_conj resolve_neg", |_, args| {
        args.tensor("self")
    });
    ops.aten("isreal", |cx, args| cx.full_like(args.tensor("self")?, true, DType::Bool));
    ops.aten("sym_stride.int", |_, args| as_recorded(args));
    // Export asks for an offset that data decides only to assert that it is not negative. A symbol
    // without a value proves that, and nothing can compute with it.
    ops.aten("sym_storage_offset", |cx, args| {
        Ok(as_recorded(args).unwrap_or_else(|_| cx.new_symbol(0, i64::MAX).into()))
    });
    ops.aten("sym_is_contiguous", |_, args| {
        if is_row_major(args)? { Ok(true.into()) } else { as_recorded(args).map(Value::Bool) }
    });
    ops.aten("resize", |cx, args| resize(cx, args, &args.get::<Shape>("size")?));
    ops.aten("resize_as", |cx, args| resize(cx, args, &cx.shape(args.tensor("the_template")?)));
}

/// Keeps the first elements in memory. New ones may hold anything, so they hold zeros.
fn resize(cx: &Cx, args: &Args, shape: &[Size]) -> Result<Tensor> {
    let x = args.tensor("self")?;
    ensure!(!shape.iter().any(|size| size.known_lt(0)), invalid!("{shape:?} has a negative size"));
    ensure!(
        is_row_major(args)?,
        unsupported!("it resizes only tensors that are row-major in memory")
    );
    let kept = cx.numel(x).at_most(product(shape));
    let start = cx.slice(cx.flatten(x)?, 0, 0, &kept)?;
    cx.reshape(cx.pad(start, &[(0, Size::ZERO, product(shape) - kept)], 0)?, shape)
}

fn as_recorded(args: &Args) -> Result<Size> {
    args.ignore(&["self", "dim"]);
    let recorded = args.site.and_then(|site| site.recorded_size());
    recorded.ok_or_else(|| unsupported!("the graph does not record this tensor's layout"))
}

/// Whether `self` is known to be row-major, and the call names no other memory format.
fn is_row_major(args: &Args) -> Result<bool> {
    args.ignore(&["self"]);
    let format = args.opt::<String>("memory_format")?;
    Ok(format.is_none_or(|format| format.starts_with("contiguous"))
        && args.site.is_none_or(|site| site.is_row_major("self")))
}

#[cfg(test)]
mod tests {
    use crate::Compiler;
    use crate::front::graph::{Arg, Graph, Node, Output, Recorded, Source, ValueInfo};
    use crate::ir::{self, Literal};

    /// Today's export rewrites a stride in terms of sizes, so no recorded graph has this op.
    #[test]
    fn a_stride_is_the_one_that_pytorch_recorded() {
        let mut graph = Graph::default();
        let stride =
            graph.add_value(ValueInfo { name: "s".into(), recorded: Recorded::Int(12.into()) });
        graph.nodes.push(Node {
            op: "aten.sym_stride.int".into(),
            args: vec![("dim".into(), Arg::Int(0))],
            results: vec![Some(stride)],
            source: Source::default(),
        });
        graph.outputs.push(Output::User(Arg::Value(stride)));
        let cx = Compiler::new().empty_program();
        crate::ops::lower(&cx, &graph, &Default::default()).unwrap();
        assert!(matches!(*cx.program().outputs, [ir::Output::Fixed(Literal::Int(12))]));
    }
}
