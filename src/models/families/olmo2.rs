//! OLMo 2 and 3: norms after each block, and on all of a token's queries and keys at once.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["olmo2"],
    wrappers: &[],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-05, "rope_theta": 10000.0,
        "max_position_embeddings": 2048}"#,
    load: |model| decoder(model, vec![None; model.layer_count], [model.rope()?, model.rope()?]),
    gguf: Gguf::USUAL,
};

/// Most layers slide, and only the others' rope is scaled.
pub(super) const OLMO3: Family = Family {
    types: &["olmo3"],
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-05, "rope_theta": 500000.0,
        "max_position_embeddings": 2048, "sliding_window": 4096}"#,
    load: load_olmo3,
    ..FAMILY
};

fn load_olmo3(model: &Reader) -> Result<Decoder> {
    let (config, width) = (&model.config, model.heads()?.width);
    let given = Config::new(config.or("rope_parameters", Settings::new())?);
    // transformers gives "rope_theta" to the full layers alone.
    let [full, sliding] =
        [(FULL, config.get("rope_theta")?), (SLIDING, 500000.0)].map(|(kind, base)| {
            let mut own = given.or(kind, Settings::new())?;
            if kind == FULL {
                own.extend(config.or("rope_scaling", Settings::new())?);
            }
            own.entry("rope_theta").or_insert(json!(base));
            own.entry("rope_type").or_insert("default".into());
            model.whole_rope(own, width)
        });
    given.refuse_unread()?;
    decoder(model, model.windows(|layer| (layer + 1) % 4 != 0)?, [full?, sliding?])
}

/// `ropes` are those of the full layers and of the sliding ones.
fn decoder(model: &Reader, windows: Vec<Option<usize>>, ropes: [Rope; 2]) -> Result<Decoder> {
    let (activation, has_bias) =
        (model.activation("hidden_act")?, model.config.flag("attention_bias")?);
    model.decoder(|layer| {
        let (window, norm) =
            (windows[layer], |name, width| model.norm(&format!("layers.{layer}.{name}"), width));
        let attention =
            model.self_attention(layer, &ropes[usize::from(window.is_some())], [has_bias; 4])?;
        let [queries, keys, _] = attention.heads.widths();
        let before_heads =
            layers![norm("self_attn.q_norm", queries)?, norm("self_attn.k_norm", keys)?];
        let attention = Residual::new(None, Attention { window, before_heads, ..attention });
        let mlp = Residual::new(None, model.mlp(layer, activation, false)?);
        Ok(Block(vec![
            Residual { after: Some(norm("post_attention_layernorm", model.hidden)?), ..attention },
            Residual { after: Some(norm("post_feedforward_layernorm", model.hidden)?), ..mlp },
        ]))
    })
}
