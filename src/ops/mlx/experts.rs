//! Mixtures of experts: products with a matrix chosen for each row, and the routing around them.

use crate::base::size::shape;
use crate::ops::prelude::*;
use crate::ops::quantized::{Codes, Shift, dequantize_blocks};
use crate::wire::OpNode;

pub(super) fn register(ops: &mut Registry) {
    ops.add("mlx", "gather_mm", |cx, args| {
        by_expert(cx, args, args.tensor("a")?, args.tensor("b")?)
    });
    ops.add("mlx", "gather_qmm", gather_qmm);
    ops.add("mlx", "moe_gather_inputs", gather_inputs);
    ops.add("mlx", "moe_scatter_outputs", scatter_outputs);
}

/// `x @ experts[rhs_indices]`. Half experts stay half, which only Metal runs: widening them would
/// double the file or copy them on every call.
fn by_expert(cx: &Cx, args: &Args, x: Tensor, experts: Tensor) -> Result<Tensor> {
    ensure!(
        args.opt::<Tensor>("lhs_indices")?.is_none(),
        unsupported!("PyTorch ignores lhs_indices and MLX does not; index the rows beforehand")
    );
    // A promise that nothing checks. The `sorted` pass makes its own.
    args.ignore(&["sorted_indices"]);
    let Some(chosen) = args.opt("rhs_indices")? else { return cx.matmul(x, experts) };
    let ([count, _, _], dtype) = (cx.dims(experts)?, cx.float_dtype(x)?);
    cx.rank_at_least(x, 2)?;
    ensure!(cx.dtype(chosen).is_integer(), invalid!("the indices of experts must be integers"));
    ensure!(cx.dtype(experts) == dtype, invalid!("the experts are not {dtype}, as the rows are"));
    let rhs_indices = Some(match cx.lies_in(chosen, &Size::ZERO, &count) {
        true => chosen,
        false => cx.wrap_indices(cx.wrapping_index(chosen, &count, args.op())?, &count)?,
    });
    cx.emit(node!(GatherMmNode { a: x, b: experts, rhs_indices }))
}

/// The codes are signed: one in each int8, or two in each uint8 that are raised by 8.
fn gather_qmm(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, w, bits) = (args.tensor("x")?, args.tensor("w")?, args.or("bits", 4)?);
    let mode = args.or("mode", String::from("affine"))?;
    ensure!(mode == "affine", unsupported!("PyTorch computes only the affine mode, not {mode:?}"));
    let codes = match (cx.dtype(w), bits) {
        (DType::U8, 4) => Codes::from_nibbles(cx, w, 8)?,
        (DType::I8, 1..=8) => Codes::from_bytes(cx, w, -(1 << (bits - 1)), (1 << (bits - 1)) - 1)?,
        (dtype, _) => return Err(unsupported!("{dtype} cannot hold codes of {bits} bits")),
    };
    let mut block = vec![1; cx.rank_at_least(w, 2)? - 1];
    block.push(args.or("group_size", 32)?);
    let (scales, shift) =
        (args.tensor("scales")?, args.opt("biases")?.map_or(Shift::None, Shift::Bias));
    let experts = dequantize_blocks(cx, &codes, &block, scales, shift, cx.float_dtype(x)?)?;
    let experts = if args.or("transpose", true)? { cx.transposed(experts)? } else { experts };
    by_expert(cx, args, x, experts)
}

/// A row for each token and chosen expert. Above the cutoff they are sorted by expert.
fn gather_inputs(cx: &Cx, args: &Args) -> Result<[Tensor; 4]> {
    let (x, chosen) = (args.tensor("x")?, args.tensor("expert_indices")?);
    let ([tokens, _], top_k) = (cx.dims(x)?, top_k(args)?);
    let count = &tokens * top_k;
    let chosen = cx.cast(cx.reshape(chosen, &shape![&count])?, DType::I32)?;
    let is_sorted = tokens.is_ge(i64::from(args.get::<i32>("sort_cutoff")?) + 1);
    let flag = cx.full(&[], is_sorted, DType::I32)?;
    // Equal keys keep their order. The `experts` pass removes both sorts where it can.
    let order = cx.cast(cx.ascending_order(cx.mul(chosen, flag)?, 0)?, DType::I32)?;
    let inverse = cx.cast(cx.ascending_order(order, 0)?, DType::I32)?;
    let rows = cx.take(x, 0, cx.tokens_of_choices(order, &tokens, &top_k.into())?)?;
    Ok([cx.unsqueeze(rows, 1)?, cx.take(chosen, 0, order)?, flag, inverse])
}

/// Puts the rows back in the order of their tokens. Reading the flag would stall the GPU.
fn scatter_outputs(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (down, top_k) = (args.tensor("down")?, top_k(args)?);
    let (count, width) = (cx.size(down, 0), cx.size(down, cx.rank_at_least(down, 2)? - 1));
    let (flag, mut order) = (args.tensor("sort_experts")?, args.tensor("inv_order")?);
    if !is_identity_without(cx, order, flag) {
        order =
            cx.choose(cx.truth(cx.reshape(flag, &[])?)?, order, cx.iota(&count, DType::I32)?)?;
    }
    let order = cx.wrapping_index(order, &count, args.op())?;
    cx.reshape(cx.take(down, 0, order)?, &shape![count.floor_div(top_k), top_k, width])
}

/// Whether the order comes from sorting keys that are all zero when the flag is.
fn is_identity_without(cx: &Cx, order: Tensor, flag: Tensor) -> bool {
    let keys_of = |order| {
        let OpNode::AsType(cast) = &*cx.node(order)? else { return None };
        let OpNode::Argsort(sort) = &*cx.node(cast.x)? else { return None };
        (cx.dtype(order) == DType::I32 && cx.rank(order) == 1).then_some(sort.x)
    };
    let keys = keys_of(order).and_then(keys_of).and_then(|keys| cx.node(keys));
    cx.dtype(flag).is_integer()
        && matches!(keys.as_deref(), Some(OpNode::Multiply(n)) if n.b == flag)
}

fn top_k(args: &Args) -> Result<i32> {
    let top_k = args.get("top_k")?;
    ensure!(top_k > 0, invalid!("top_k must be positive, not {top_k}"));
    Ok(top_k)
}
