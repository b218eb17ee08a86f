//! StableLM: LayerNorm and partial rope. In the larger ones, attention and the MLP run side by side.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["stablelm"],
    wrappers: &[],
    spellings: "layer_norm_eps=rms_norm_eps",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-05, "rope_theta": 10000.0,
        "num_key_value_heads": 32, "max_position_embeddings": 4096, "partial_rotary_factor": 0.25}"#,
    load,
    gguf: Gguf::USUAL,
};

fn load(model: &Reader) -> Result<Decoder> {
    let (config, heads, activation) =
        (&model.config, model.heads()?, model.activation("hidden_act")?);
    model.center_norms();
    let (rope, bias) =
        (model.partial_rope(Rope::settings(config)?, heads.width)?, config.flag("use_qkv_bias")?);
    model.decoder(|layer| {
        let mut attention = model.self_attention(layer, &rope, [bias, bias, bias, false])?;
        if config.flag("qk_layernorm")? {
            let norms = |name, count| {
                head_norms(model, &format!("{}.{name}", attention.name), [count, heads.width])
            };
            attention.before_heads =
                layers![norms("q_layernorm", heads.count)?, norms("k_layernorm", heads.shared)?];
        }
        let mlp = model.mlp(layer, activation, false)?;
        if !config.flag("use_parallel_residual")? {
            return model.block(layer, attention, mlp);
        }
        let both = function(move |b, x, call| {
            b.add(
                call.cut(b, attention.forward(b, x, call)?)?,
                mlp.forward(b, call.cut(b, x)?, call)?,
            )
        });
        let norm = model.norm(&format!("layers.{layer}.input_layernorm"), model.hidden)?;
        Ok(Block(vec![Residual::new(norm, both)]))
    })
}

/// Each head has a weight of its own. mlx-lm stacks them.
fn head_norms(model: &Reader, at: &str, [count, width]: [usize; 2]) -> Result<impl Layer + use<>> {
    let whole = format!("{at}.weight");
    let weight = if model.has(&whole) {
        model.tensor(&whole, &[count, width])?.map_rows(|it| it.reshape(&[count * width]))?
    } else {
        let each =
            (0..count).map(|head| model.tensor(&format!("{at}.norms.{head}.weight"), &[width]));
        Parameter::concat(&whole, &each.collect::<Result<Vec<_>>>()?)?
    };
    let norm = Norm { is_centered: true, epsilon: model.epsilon, ..Norm::default() };
    Ok(function(move |b, x, call| {
        let normed = b.merge(norm.forward(b, split_heads(b, x, width)?, call)?, 2..4)?;
        b.mul(normed, call.table(b, &weight)?)
    }))
}
