//! Scaled dot-product attention.

use super::if_used;
use crate::ops::cx::Mask;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("scaled_dot_product_attention", |cx, args| {
        Attention::read(cx, args, args.or("enable_gqa", false)?)?.result(cx)
    });
    ops.aten("_scaled_dot_product_flash_attention_for_cpu", |cx, args| {
        let attention = Attention::read(cx, args, true)?;
        let totals = if_used(args, 1, || {
            let (_, totals) = exponentiate(cx, attention.scores(cx)?)?;
            cx.squeeze(totals, cx.rank(totals) - 1)
        })?;
        Ok([attention.result(cx)?.into(), totals])
    });
    ops.aten("_scaled_dot_product_attention_math", |cx, args| {
        let mut attention = Attention::read(cx, args, args.or("enable_gqa", false)?)?;
        // This form adds any mask to the scores, even one of bools.
        attention.mask =
            attention.mask.map(|mask| cx.cast(mask, cx.dtype(mask).or_float())).transpose()?;
        let weights = if_used(args, 1, || {
            cx.cast(exponentiate(cx, attention.scores(cx)?)?.0, cx.dtype(attention.qkv[0]))
        })?;
        Ok([attention.result(cx)?.into(), weights])
    });
}

struct Attention {
    qkv: [Tensor; 3],
    mask: Option<Tensor>,
    /// The first query sees only the first key.
    causal: bool,
    scale: f64,
    grouped: bool,
}

impl Attention {
    fn read(cx: &Cx, args: &Args, grouped: bool) -> Result<Self> {
        let mut qkv = [args.tensor("query")?, args.tensor("key")?, args.tensor("value")?];
        for x in qkv {
            cx.rank_at_least(x, if grouped { 3 } else { 2 })?;
            cx.float_dtype(x)?;
        }
        let dropout = args.or("dropout_p", 0.0)?;
        ensure!(dropout == 0.0, unsupported!("it drops values; call eval() before exporting"));
        let width = cx.size(qkv[0], cx.rank(qkv[0]) - 1);
        let scale = match (args.opt::<Value>("scale")?, width.fixed()) {
            (None, Some(width)) => (width.max(1) as f64).sqrt().recip().into(),
            (None, None) => cx.rsqrt(cx.cast(width, DType::F32)?)?.into(),
            (Some(scale), _) => scale,
        };
        // The node's scale is fixed, so one that is not goes into the queries.
        if scale.fixed().is_none() {
            qkv[0] = cx.in_float32(qkv[0], |queries| cx.mul(queries, &scale))?;
        }
        let (mask, causal) = (args.opt::<Tensor>("attn_mask")?, args.or("is_causal", false)?);
        ensure!(
            !mask.is_some_and(|mask| cx.dtype(mask).is_integer()),
            invalid!("a mask holds bools or floats")
        );
        Ok(Self { qkv, mask, causal, scale: scale.fixed().unwrap_or(1.0), grouped })
    }

    /// The numbers of queries and of keys.
    fn lengths(&self, cx: &Cx) -> [Size; 2] {
        [self.qkv[0], self.qkv[1]].map(|x| cx.size(x, cx.rank(x) - 2))
    }

    /// The given mask and the causal one as one tensor.
    fn whole_mask(&self, cx: &Cx) -> Result<Option<Tensor>> {
        if !self.causal {
            return Ok(self.mask);
        }
        let [queries, keys] = self.lengths(cx).map(|len| cx.iota(len, DType::I32));
        let seen = cx.ge(cx.unsqueeze(queries?, 1)?, keys?)?;
        Ok(Some(match self.mask {
            None => seen,
            Some(mask) if cx.dtype(mask) == DType::Bool => cx.and(seen, mask)?,
            Some(mask) => cx.choose(seen, mask, f64::NEG_INFINITY)?,
        }))
    }

    fn result(&self, cx: &Cx) -> Result<Tensor> {
        let ([queries, keys], [q, k, v]) = (self.lengths(cx), self.qkv);
        // The runtime aligns its causal mask with the last key, so the keys that none sees must go.
        if self.causal && self.mask.is_none() && queries.known_le(keys) {
            let seen = |x| cx.slice(x, cx.rank(x) - 2, 0, &queries);
            return cx.attend([q, seen(k)?, seen(v)?], Mask::Causal, self.scale, self.grouped);
        }
        let mask = self.whole_mask(cx)?.map_or(Mask::None, Mask::Given);
        cx.attend(self.qkv, mask, self.scale, self.grouped)
    }

    /// What goes into the softmax, in float32.
    fn scores(&self, cx: &Cx) -> Result<Tensor> {
        let [q, mut k, _] = self.qkv;
        if self.grouped {
            k = cx.repeat_heads(k, &cx.size(q, cx.rank(q) - 3))?;
        }
        let scores = cx.mul(cx.matmul(cx.widen(q)?, cx.transposed(k)?)?, self.scale)?;
        match self.whole_mask(cx)? {
            None => Ok(scores),
            Some(mask) if cx.dtype(mask) == DType::Bool => {
                cx.choose(mask, scores, f64::NEG_INFINITY)
            }
            Some(mask) => cx.add(scores, mask),
        }
    }
}

/// The softmax of each row and the logarithm of its divisor, both zero for a row that is all masked.
fn exponentiate(cx: &Cx, scores: Tensor) -> Result<(Tensor, Tensor)> {
    let last = [cx.rank(scores) - 1];
    let greatest = cx.amax(scores, &last, true)?;
    let masked = cx.eq(greatest, f64::NEG_INFINITY)?;
    let shift = cx.choose(masked, 0, greatest)?;
    let powers = cx.exp(cx.sub(scores, shift)?)?;
    let total = cx.choose(masked, 1, cx.sum(powers, &last, true)?)?;
    Ok((cx.div(powers, total)?, cx.add(cx.log(total)?, shift)?))
}
