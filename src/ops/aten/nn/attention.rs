//! Scaled dot-product attention.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("scaled_dot_product_attention", attention);
}

fn attention(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (q, mut k, mut v) = (args.tensor("query")?, args.tensor("key")?, args.tensor("value")?);
    let dropout = args.or("dropout_p", 0.0)?;
    ensure!(dropout == 0.0, unsupported!("it drops values; call eval() before exporting"));
    let from_end = |x, back: usize| Ok::<_, crate::Error>(cx.rank_at_least(x, 2)? - back);
    let (queries, keys) = (cx.size(q, from_end(q, 2)?), cx.size(k, from_end(k, 2)?));
    let scale = match (args.opt::<f64>("scale")?, cx.size(q, from_end(q, 1)?).fixed()) {
        (Some(scale), _) => scale,
        (None, Some(width)) => (width.max(1) as f64).sqrt().recip(),
        (None, None) => return Err(unsupported!("the width of a head changes from call to call")),
    };
    let mut mask = match args.opt("attn_mask")? {
        Some(mask) => Mask::Given(mask),
        None => Mask::None,
    };
    if args.or("is_causal", false)? {
        ensure!(matches!(mask, Mask::None), invalid!("it is both causal and masked"));
        // PyTorch aligns the mask top-left, and the runtime bottom-right.
        mask = if queries.known_le(&keys) {
            k = cx.slice(k, from_end(k, 2)?, 0, &queries)?;
            v = cx.slice(v, from_end(v, 2)?, 0, &queries)?;
            Mask::Causal
        } else {
            let rows = cx.unsqueeze(cx.iota(queries, DType::I32)?, 1)?;
            Mask::Given(cx.ge(rows, cx.iota(keys, DType::I32)?)?)
        };
    }
    attend(cx, [q, k, v], mask, scale, args.or("enable_gqa", false)?)
}

#[derive(Clone, Copy)]
enum Mask {
    None,
    /// The last query sees every key.
    Causal,
    Given(Tensor),
}

/// Attention at any rank. With `grouped`, keys and values may have fewer heads than queries.
fn attend(cx: &Cx, qkv: [Tensor; 3], mask: Mask, scale: f64, grouped: bool) -> Result<Tensor> {
    let dtype = cx.float_dtype(qkv[0])?;
    let given = if let Mask::Given(mask) = mask { Some(mask) } else { None };
    let rank = qkv.iter().chain(&given).map(|&x| cx.rank(x)).max().unwrap_or(0);
    // A float32 mask may hold values that a half cannot.
    let inner = given.map_or(dtype, |mask| dtype.promote(cx.dtype(mask)));
    let heads_axis = rank.max(4) - 3;
    let mut padded = qkv;
    let mut batch = Shape::new();
    for x in &mut padded {
        *x = cx.with_rank(cx.cast(*x, inner)?, heads_axis + 3)?;
        batch = broadcast_shapes(&batch, &cx.shape(*x)[..heads_axis])?;
    }
    let [q, k, v] = padded;
    let heads = |x| [cx.size(x, heads_axis)];
    let key_heads = broadcast_shapes(&heads(k), &heads(v))?;
    let query_heads = if grouped {
        heads(q).into_iter().collect()
    } else {
        broadcast_shapes(&heads(q), &key_heads)?
    };
    let to_rank_4 = |x, heads: &[Size]| {
        let shape = [&batch, heads, &cx.shape(x)[heads_axis + 1..]].concat();
        cx.merge_axes(cx.broadcast_to(x, &shape)?, 0..heads_axis)
    };
    let given = given.map(|mask| match heads_axis > 1 && cx.rank(mask) > 3 {
        true => cx.with_rank(mask, heads_axis + 3).and_then(|mask| to_rank_4(mask, &heads(mask))),
        false => cx.with_rank(mask, 1),
    });
    let given = given.transpose()?;
    let (q, k, v) =
        (to_rank_4(q, &query_heads)?, to_rank_4(k, &key_heads)?, to_rank_4(v, &key_heads)?);
    let mut out = if cx.size(k, 2) == 0 {
        cx.full(&cx.resized(q, 3, cx.size(v, 3)), 0, inner)?
    } else {
        let (causal, scale) = (matches!(mask, Mask::Causal), scale as f32);
        let mask = given.map(|mask| runtime_mask(cx, mask, inner)).transpose()?;
        let out = cx.emit(node!(SdpaNode { q, k, v, mask, causal, scale }))?;
        given.map_or(Ok(out), |mask| zero_masked_rows(cx, out, mask))?
    };
    out = cx.reshape_axes(out, 0..1, &batch)?;
    cx.cast(cx.reshape(out, &cx.shape(out)[heads_axis + 3 - rank..])?, dtype)
}

/// Metal scales an additive mask by log2(e), which would turn the least float into -inf.
fn runtime_mask(cx: &Cx, mask: Tensor, dtype: DType) -> Result<Tensor> {
    if cx.dtype(mask) == DType::Bool {
        return Ok(mask);
    }
    let mask = cx.cast(mask, dtype)?;
    if dtype == DType::F16 {
        return Ok(mask);
    }
    cx.choose(cx.lt(mask, -dtype.float_max() / 2.0)?, cx.mul(mask, 0.5)?, mask)
}

/// PyTorch gives zeros for a query that may see no key. The runtime's kernels each give their own.
fn zero_masked_rows(cx: &Cx, out: Tensor, mask: Tensor) -> Result<Tensor> {
    let visible =
        if cx.dtype(mask) == DType::Bool { mask } else { cx.ne(mask, f64::NEG_INFINITY)? };
    cx.choose(cx.any(visible, &[cx.rank(mask) - 1], true)?, out, 0)
}
