//! Phi-3 and Phi-4: joined projections, and rope on a part of each head.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["phi3"],
    wrappers: &[],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-05, "rope_theta": 10000.0,
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096}"#,
    load,
    gguf: Gguf {
        architecture: "phi3",
        names: &[("attn_qkv", "self_attn.qkv_proj"), ("ffn_up", "mlp.gate_up_proj")],
        translate: from_gguf,
        ..Gguf::USUAL
    },
};

fn load(model: &Reader) -> Result<Decoder> {
    let (config, heads, hidden) = (&model.config, model.heads()?, model.hidden);
    config.expect("full_attn_mod", 1)?;
    config.expect("interpolate_factor", 1)?;
    let mut settings = Rope::settings(config)?;
    // Early checkpoints have other names for LongRoPE.
    let kind = settings.get("rope_type").or(settings.get("type"));
    if kind.is_some_and(|kind| kind == "su" || kind == "yarn") {
        settings.insert("rope_type".into(), "longrope".into());
    }
    let (rope, window) =
        (model.partial_rope(settings, heads.width)?, config.opt_size("sliding_window")?);
    let (width, activation) = (config.size("intermediate_size")?, model.activation("hidden_act")?);
    model.decoder(|layer| {
        let linear = |name, sizes| model.linear(&format!("layers.{layer}.{name}"), sizes, false);
        let inputs = Projections::Joined(linear(
            "self_attn.qkv_proj",
            [hidden, heads.widths().iter().sum()],
        )?);
        let output = linear("self_attn.o_proj", [heads.widths()[0], hidden])?;
        let attention = Attention::new(&format!("layers.{layer}.self_attn"), heads, inputs, output);
        let inputs = Pair::Halves(linear("mlp.gate_up_proj", [hidden, 2 * width])?);
        let mlp = GatedMlp { inputs, activation, down: linear("mlp.down_proj", [width, hidden])? };
        model.block(layer, Attention { window, rope: Some(rope.clone()), ..attention }, mlp)
    })
}

fn from_gguf(it: &mut Translation) -> Result<()> {
    it.set(ORIGINAL, it.rope[ORIGINAL].clone());
    let window = it.from.opt::<usize>("attention.sliding_window")?;
    it.set("sliding_window", window.filter(|&window| window > 0));
    Ok(())
}
