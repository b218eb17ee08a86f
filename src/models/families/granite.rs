//! Granite: Llama with constant factors.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["granite"],
    wrappers: &[],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "max_position_embeddings": 2048, "logits_scaling": 1}"#,
    load,
    gguf: Gguf { architecture: "granite", translate: from_gguf, ..Gguf::USUAL },
};

fn load(model: &Reader) -> Result<Decoder> {
    let (config, rope, activation) =
        (&model.config, model.rope()?, model.activation("hidden_act")?);
    let (attention_bias, mlp_bias) = (config.flag("attention_bias")?, config.flag("mlp_bias")?);
    let scale = config.or("attention_multiplier", 1.0)?;
    let decoder = model.decoder(|layer| {
        let attention =
            Attention { scale, ..model.self_attention(layer, &rope, [attention_bias; 4])? };
        weighted(model, model.block(layer, attention, model.mlp(layer, activation, mlp_bias)?)?)
    })?;
    scaled(model, decoder)
}

pub(super) fn weighted(model: &Reader, mut block: Block) -> Result<Block> {
    let share = model.config.or("residual_multiplier", 1.0)?;
    block.0.iter_mut().for_each(|part| part.share = share);
    Ok(block)
}

pub(super) fn scaled(model: &Reader, decoder: Decoder) -> Result<Decoder> {
    let embedding_scale = model.config.or("embedding_multiplier", 1.0)?;
    let logit_scale = model.config.positive("logits_scaling")?.recip();
    Ok(Decoder { embedding_scale, logit_scale, ..decoder })
}

fn from_gguf(it: &mut Translation) -> Result<()> {
    it.copy(
        "attention.scale=attention_multiplier embedding_scale=embedding_multiplier \
         residual_scale=residual_multiplier logit_scale=logits_scaling",
    )?;
    it.unpair_rope()
}
