//! Scaled dot-product attention.

use crate::ops::prelude::*;

/// Which keys each query sees.
#[derive(Clone, Copy)]
pub(crate) enum Mask {
    None,
    /// The last query sees every key. There may not be more queries than keys.
    Causal,
    /// True where a key is seen, or a float to add to its score.
    Given(Tensor),
}

impl Cx {
    /// Attention at any rank. With `grouped`, keys and values may have fewer heads than queries.
    pub fn attend(
        &self,
        qkv: [Tensor; 3],
        mask: Mask,
        scale: f64,
        grouped: bool,
    ) -> Result<Tensor> {
        let dtype = self.float_dtype(qkv[0])?;
        let given = if let Mask::Given(mask) = mask { Some(mask) } else { None };
        qkv.iter().try_for_each(|&x| self.rank_at_least(x, 2).map(drop))?;
        let rank = qkv.iter().chain(&given).map(|&x| self.rank(x)).max().unwrap_or(0);
        // A float32 mask may hold values that a half cannot.
        let inner = given.map_or(dtype, |mask| dtype.promote(self.dtype(mask)));
        let heads_axis = rank.max(4) - 3;
        let mut padded = qkv;
        let mut batch = Shape::new();
        for x in &mut padded {
            *x = self.with_rank(self.cast(*x, inner)?, heads_axis + 3)?;
            batch = broadcast_shapes(&batch, &self.shape(*x)[..heads_axis])?;
        }
        let [q, mut k, mut v] = padded;
        if grouped && self.size(k, heads_axis) != self.size(v, heads_axis) {
            let count = self.size(q, heads_axis);
            (k, v) = (self.repeat_heads(k, &count)?, self.repeat_heads(v, &count)?);
        }
        let heads = |x| [self.size(x, heads_axis)];
        let key_heads = broadcast_shapes(&heads(k), &heads(v))?;
        let query_heads = if grouped {
            heads(q).into_iter().collect()
        } else {
            broadcast_shapes(&heads(q), &key_heads)?
        };
        let to_rank_4 = |x, heads: &[Size]| {
            let shape = [&batch, heads, &self.shape(x)[heads_axis + 1..]].concat();
            self.merge_axes(self.broadcast_to(x, &shape)?, 0..heads_axis)
        };
        let given = given.map(|mask| match heads_axis > 1 && self.rank(mask) > 3 {
            true => {
                self.with_rank(mask, heads_axis + 3).and_then(|mask| to_rank_4(mask, &heads(mask)))
            }
            false => self.with_rank(mask, 1),
        });
        let given = given.transpose()?;
        let (q, k, v) =
            (to_rank_4(q, &query_heads)?, to_rank_4(k, &key_heads)?, to_rank_4(v, &key_heads)?);
        let mut out = if self.size(k, 2) == 0 {
            self.full(&self.resized(q, 3, self.size(v, 3)), 0, inner)?
        } else {
            let (causal, scale) = (matches!(mask, Mask::Causal), scale as f32);
            let mask = given.map(|mask| runtime_mask(self, mask, inner)).transpose()?;
            let out = self.emit(node!(SdpaNode { q, k, v, mask, causal, scale }))?;
            given.map_or(Ok(out), |mask| self.fill_masked_rows(out, mask, 0.0))?
        };
        out = self.reshape_axes(out, 0..1, &batch)?;
        self.cast(self.reshape(out, &self.shape(out)[heads_axis + 3 - rank..])?, dtype)
    }

    /// Fills the result of each query that may see no key: the runtime's kernels differ on those.
    pub fn fill_masked_rows(
        &self,
        out: Tensor,
        mask: Tensor,
        fill: impl Into<Value>,
    ) -> Result<Tensor> {
        let visible =
            if self.dtype(mask) == DType::Bool { mask } else { self.ne(mask, f64::NEG_INFINITY)? };
        self.choose(self.any(visible, &[self.rank(mask) - 1], true)?, out, fill)
    }

    /// Repeats each head of keys or values until there are `count`.
    pub fn repeat_heads(&self, x: Tensor, count: &Size) -> Result<Tensor> {
        let axis = self.rank_at_least(x, 3)? - 3;
        let heads = self.size(x, axis);
        if heads == *count {
            return Ok(x);
        }
        ensure!(
            heads != 0 && !count.modulo(&heads).known_ne(0),
            invalid!("{count} heads of queries cannot share {heads} heads")
        );
        let x = self.unsqueeze(x, axis + 1)?;
        let x = self.broadcast_to(x, &self.resized(x, axis + 1, count.floor_div(heads)))?;
        self.merge_axes(x, axis..axis + 2)
    }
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
