//! The grouped products of mixture-of-experts models. `offs` holds the end of each group.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("_grouped_mm", grouped_mm);
    ops.add("transformers", "grouped_mm_fallback", |cx, args| {
        rows_by_group(cx, args.tensor("input")?, args.tensor("weight")?, args.tensor("offs")?)
    });
}

fn grouped_mm(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (a, b) = (args.tensor("self")?, args.tensor("mat2")?);
    let dtype = args.or("out_dtype", cx.float_dtype(a)?)?;
    let (a, b) = (cx.cast(a, dtype)?, cx.cast(b, dtype)?);
    match (cx.rank(a), cx.rank(b), args.opt("offs")?) {
        (3, 3, None) => cx.matmul(a, b),
        (2, 3, Some(ends)) => rows_by_group(cx, a, b, ends),
        (3, 2, Some(ends)) => {
            cx.transposed(rows_by_group(cx, cx.transposed(b)?, cx.transposed(a)?, ends)?)
        }
        (2, 2, Some(_)) => Err(unsupported!("groups along the summed axis serve only training")),
        _ => Err(invalid!("it takes two stacks of matrices, or a stack, a matrix and offsets")),
    }
}

/// Multiplies each row by the matrix of its group. Rows past the last group give zeros.
fn rows_by_group(cx: &Cx, rows: Tensor, matrices: Tensor, ends: Tensor) -> Result<Tensor> {
    let ([count, depth], [groups, _, width], [listed]) =
        (cx.dims(rows)?, cx.dims(matrices)?, cx.dims(ends)?);
    let dtype = cx.float_dtype(rows)?;
    ensure!(!listed.known_ne(&groups), invalid!("there are {listed} offsets for {groups} groups"));
    if groups == 0 || depth == 0 {
        return cx.full(&[count, width], 0, dtype);
    }
    let group = cx.groups_of_rows(&count, ends)?;
    let products = cx.emit(node!(GatherMmNode {
        a: cx.unsqueeze(rows, 1)?,
        b: cx.cast(matrices, dtype)?,
        rhs_indices: Some(cx.minimum(group, &groups - 1)?),
        sorted_indices: !cx.target().has(MlxBug::SortedGather),
    }))?;
    cx.choose(cx.unsqueeze(cx.lt(group, groups)?, 1)?, cx.squeeze(products, 1)?, 0)
}
