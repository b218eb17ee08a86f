//! What ops for complex or strided tensors say of real ones, whose layout only PyTorch knows.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten(
        "positive real conj _conj conj_physical _conj_physical resolve_conj resolve_neg",
        |_, args| args.tensor("self"),
    );
    ops.aten("isreal", |cx, args| cx.full_like(args.tensor("self")?, true, DType::Bool));
    ops.aten("sym_storage_offset sym_stride.int", |_, args| as_recorded(args));
    ops.aten("sym_is_contiguous", |_, args| as_recorded(args).map(Value::Bool));
}

fn as_recorded(args: &Args) -> Result<Size> {
    args.ignore(&["self", "dim"]);
    let recorded = args.site.and_then(|site| site.recorded_size());
    recorded.ok_or_else(|| unsupported!("the graph does not record this tensor's layout"))
}
