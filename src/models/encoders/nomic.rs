//! Nomic BERT: BERT's order of norms, with rope and gated MLPs.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["nomic_bert"],
    prefix: "nomic_bert.",
    defaults: r#"{"hidden_act": "silu", "layer_norm_eps": 1e-12, "max_position_embeddings": 2048,
        "type_vocab_size": 2, "rope_theta": 1000.0}"#,
    // Its makers' own configurations are spelled as GPT-2's.
    aliases: "n_embd=hidden_size n_head=num_attention_heads n_layer=num_hidden_layers \
        n_inner=intermediate_size layer_norm_epsilon=layer_norm_eps rotary_emb_base=rope_theta",
    load,
};

fn load(model: &Reader) -> Result<Vec<Tower>> {
    let (config, stack) = (&model.config, model.stack(&model.config)?);
    config.ignore("fused_* summary_* dense_seq_output use_xentropy pad_vocab_size_multiple n_positions max_trained_positions");
    config.expect("activation_function", "swiglu")?;
    config.expect("rotary_emb_fraction", 1.0)?;
    config.expect("scale_attn_weights", true)?;
    let (width, heads, inner) = (stack.width, stack.heads, config.size("intermediate_size")?);
    let longest = config.size("max_position_embeddings")?;
    let rope = Rope::new(Rope::settings(config)?, heads.width, longest as f64)?;
    let longest = rope.limit.map_or(longest, |limit| limit.min(longest));
    let activation = super::reader::activation(config, "hidden_act")?;
    let mut layers = layers![
        model.embedding("embeddings.word_embeddings", [config.size("vocab_size")?, width])?,
        model.token_types(width)?,
        stack.norm("emb_ln")?,
    ];
    layers.extend(stack.blocks(|layer| {
        let (at, all) = (|name| format!("encoder.layers.{layer}.{name}"), heads.widths()[0]);
        let inputs =
            Projections::Joined(model.linear(&at("attn.Wqkv"), [width, 3 * all], false)?);
        let output = model.linear(&at("attn.out_proj"), [all, width], false)?;
        let attention = Attention {
            rope: Some(rope.clone()),
            ..Attention::new(&at("attn"), heads, inputs, output)
        };
        let mlp = model.gated_mlp(
            &at("mlp"),
            ["fc12", "fc11", "fc2"],
            [width, inner],
            activation,
            false,
        )?;
        Ok(layers![
            Residual::new(None, attention),
            stack.norm(&at("norm1"))?,
            Residual::new(None, mlp),
            stack.norm(&at("norm2"))?
        ])
    })?);
    model.text_tower(layers, [width, longest], || {
        model.head_on_start(["pooler.dense", "classifier"], "tanh", width)
    })
}
