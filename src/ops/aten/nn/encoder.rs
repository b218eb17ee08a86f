//! The fused forms of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`.

use crate::ops::cx::Mask;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("_native_multi_head_attention", multi_head_attention);
    ops.aten("_transformer_encoder_layer_fwd", encoder_layer);
}

fn linear(cx: &Cx, args: &Args, x: Tensor, weight: &str, bias: &str) -> Result<Tensor> {
    cx.matmul_add(x, cx.transposed(args.tensor(weight)?)?, args.opt(bias)?)
}

struct Heads {
    /// Each is `[batch, heads, positions, width]`.
    qkv: [Tensor; 3],
    seen: Option<Tensor>,
    scale: f64,
}

impl Heads {
    fn project(cx: &Cx, args: &Args, mut qkv: [Tensor; 3]) -> Result<Self> {
        let (features, heads) =
            (args.get::<i32>("embed_dim")?, args.get::<i32>("num_head|num_heads")?);
        ensure!(
            features > 0 && heads > 0 && features % heads == 0,
            invalid!("{features} features do not fill {heads} heads")
        );
        let thirds = |name| cx.split(args.tensor(name)?, 0, &vec![features.into(); 3]);
        for ((x, weight), bias) in
            qkv.iter_mut().zip(thirds("qkv_weight")?).zip(thirds("qkv_bias")?)
        {
            cx.dims::<3>(*x)?;
            let projected = cx.matmul_add(*x, cx.transposed(weight)?, Some(bias))?;
            let split =
                cx.reshape_axes(projected, 2..3, &[heads, features / heads].map(Size::from))?;
            *x = cx.swap_axes(split, 1, 2)?;
        }
        // Any value but zero hides a key. Type 1 has a row for each sample, not for each query.
        let per_sample = args.opt::<i64>("mask_type")? == Some(1);
        let seen = args.opt::<Tensor>("mask")?.map(|mask| match per_sample && cx.rank(mask) == 2 {
            true => cx.not(cx.reshape_axes(mask, 1..1, &[Size::ONE, Size::ONE])?),
            false => cx.not(mask),
        });
        Ok(Self { qkv, seen: seen.transpose()?, scale: f64::from(features / heads).sqrt().recip() })
    }

    fn attend(&self, cx: &Cx, args: &Args) -> Result<Tensor> {
        let out =
            cx.attend(self.qkv, self.seen.map_or(Mask::None, Mask::Given), self.scale, false)?;
        linear(cx, args, cx.merge_axes(cx.swap_axes(out, 1, 2)?, 2..4)?, "proj_weight", "proj_bias")
    }

    fn weights(&self, cx: &Cx) -> Result<Tensor> {
        let scores = cx.matmul(cx.mul(self.qkv[0], self.scale)?, cx.transposed(self.qkv[1])?)?;
        let hide = |seen| cx.choose(seen, scores, f64::NEG_INFINITY);
        cx.softmax(self.seen.map_or(Ok(scores), hide)?, 3)
    }
}

fn multi_head_attention(cx: &Cx, args: &Args) -> Result<[Tensor; 2]> {
    let qkv = [args.tensor("query")?, args.tensor("key")?, args.tensor("value")?];
    let heads = Heads::project(cx, args, qkv)?;
    let weights = match (args.or("need_weights", true)?, args.or("average_attn_weights", true)?) {
        (false, _) => cx.full(&[Size::ZERO], 0, cx.dtype(qkv[0]))?,
        (true, false) => heads.weights(cx)?,
        (true, true) => cx.mean(heads.weights(cx)?, &[1], false)?,
    };
    Ok([heads.attend(cx, args)?, weights])
}

fn encoder_layer(cx: &Cx, args: &Args) -> Result<Tensor> {
    let norm_first: bool = args.get("norm_first")?;
    let residual = |x: Tensor, number: u8, branch: &dyn Fn(Tensor) -> Result<Tensor>| {
        let norm = |x: Tensor| {
            let operands = [
                ("input", x.into()),
                ("normalized_shape", args.value("embed_dim")?),
                ("weight", args.value(&format!("norm_weight_{number}"))?),
                ("bias", args.value(&format!("norm_bias_{number}"))?),
                ("eps", args.value("eps")?),
            ];
            cx.call_tensor("aten.layer_norm.default", operands)
        };
        if norm_first { cx.add(x, branch(norm(x)?)?) } else { norm(cx.add(x, branch(x)?)?) }
    };
    let x =
        residual(args.tensor("src")?, 1, &|x| Heads::project(cx, args, [x; 3])?.attend(cx, args))?;
    let activation = if args.get("use_gelu")? { "aten.gelu.default" } else { "aten.relu.default" };
    residual(x, 2, &|x| {
        let wide = linear(cx, args, x, "ffn_weight_1", "ffn_bias_1")?;
        linear(
            cx,
            args,
            cx.call_tensor(activation, [("self", wide.into())])?,
            "ffn_weight_2",
            "ffn_bias_2",
        )
    })
}
