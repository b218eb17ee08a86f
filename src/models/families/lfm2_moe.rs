//! LFM2's mixture of experts, which are chosen by sigmoids and a bias.

use super::lfm2;
use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["lfm2_moe"],
    wrappers: &[],
    spellings: ".switch_mlp.=.experts. .w1.=.gate_proj. .w2.=.down_proj. .w3.=.up_proj.",
    defaults: r#"{"rope_theta": 1000000.0, "norm_eps": 1e-05, "num_key_value_heads": 8,
        "max_position_embeddings": 128000, "conv_L_cache": 3, "num_dense_layers": 2,
        "num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 1792,
        "use_expert_bias": true, "norm_topk_prob": true, "routed_scaling_factor": 1.0}"#,
    load,
    gguf: Gguf::USUAL,
};

fn load(model: &Reader) -> Result<Decoder> {
    let (config, silu) = (&model.config, Activation::named("silu")?);
    let (dense, width): (usize, _) =
        (config.get("num_dense_layers")?, config.size("intermediate_size")?);
    let sizes = [config.size("num_experts")?, model.hidden, config.size("moe_intermediate_size")?];
    let (chosen, scale) =
        (config.size("num_experts_per_tok")?, config.get("routed_scaling_factor")?);
    let (has_bias, is_normalized) =
        (config.flag("use_expert_bias")?, config.flag("norm_topk_prob")?);
    lfm2::decoder(model, |layer, at| {
        if layer < dense {
            return Ok(Box::new(model.mlp_at(at, width, silu, false)?));
        }
        let router = model.router(&format!("{at}.gate"), [model.hidden, sizes[0]], false)?;
        let bias = has_bias
            .then(|| model.tensor(&format!("{at}.expert_bias"), &sizes[..1]))
            .transpose()?;
        let mut experts =
            Experts::new(router, chosen, model.expert_mlps(&format!("{at}.experts"), sizes, silu)?);
        experts.choice = Some(Box::new(move |b, logits| {
            let (scores, wide) = (b.sigmoid(logits)?, Call::new(DType::F32));
            // The bias only steers the choice.
            let steered =
                bias.iter().try_fold(scores, |it, bias| b.add(it, wide.table(b, bias)?))?;
            let [_, ids] = b.top_k(steered, chosen)?;
            let mut shares = b.pick(scores, ids, 1)?;
            if is_normalized {
                shares = b.div(shares, b.add(b.sum(shares, &[1], true)?, 1e-6)?)?;
            }
            Ok([b.scale(shares, scale)?, ids])
        }));
        Ok(Box::new(experts))
    })
}
