//! Gemma 2: norms on both sides of each block, and soft caps on attention's scores and the logits.

use super::gemma3;
use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["gemma2"],
    wrappers: &[],
    spellings: "",
    defaults: r#"{"vocab_size": 256000, "num_hidden_layers": 26, "hidden_size": 2304,
        "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "rope_theta": 10000.0,
        "max_position_embeddings": 8192, "rms_norm_eps": 1e-06, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}"#,
    load,
    gguf: Gguf {
        architecture: "gemma2",
        names: gemma3::GGUF_NAMES,
        translate: from_gguf,
        ..Gguf::USUAL
    },
};

fn load(model: &Reader) -> Result<Decoder> {
    let config = &model.config;
    // transformers reads neither for this family.
    config.ignore("hidden_act sliding_window_size");
    model.add_one_to_norms();
    let (rope, windows) = (model.rope()?, model.windows(|layer| layer % 2 == 0)?);
    let (activation, has_bias) =
        (model.activation("hidden_activation")?, config.flag("attention_bias")?);
    let scale = config.positive("query_pre_attn_scalar")?.powf(-0.5);
    let soft_cap = config.opt_positive("attn_logit_softcapping")?;
    let decoder = model.decoder(|layer| {
        let attention = model.self_attention(layer, &rope, [has_bias; 4])?;
        let attention = Attention { window: windows[layer], scale, soft_cap, ..attention };
        gemma3::block(model, layer, attention, model.mlp(layer, activation, false)?)
    })?;
    gemma3::scaled(model, decoder)
}

fn from_gguf(it: &mut Translation) -> Result<()> {
    // The file does not say how queries are scaled, and llama.cpp tells this size by its layers.
    const LAYERS_OF_27B: usize = 46;
    let width = match it.from.size("block_count")? {
        LAYERS_OF_27B => {
            it.from.size("embedding_length")? / it.from.size("attention.head_count")?
        }
        _ => it.head_width()?,
    };
    it.set("query_pre_attn_scalar", width);
    it.copy(
        "attention.sliding_window=sliding_window attn_logit_softcapping=attn_logit_softcapping \
         final_logit_softcapping=final_logit_softcapping",
    )
}
