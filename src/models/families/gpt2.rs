//! GPT-2: learned positions, LayerNorm, and an MLP without a gate.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["gpt2"],
    wrappers: &[],
    spellings: "n_embd=hidden_size n_layer=num_hidden_layers n_head=num_attention_heads \
        n_positions=max_position_embeddings layer_norm_epsilon=rms_norm_eps \
        .transformer.=. .wte.=.embed_tokens. .ln_f.=.norm.",
    defaults: r#"{"vocab_size": 50257, "hidden_size": 768, "num_hidden_layers": 12,
        "num_attention_heads": 12, "max_position_embeddings": 1024, "rms_norm_eps": 1e-05,
        "activation_function": "gelu_new", "scale_attn_weights": true}"#,
    load,
    gguf: Gguf::USUAL,
};

fn load(model: &Reader) -> Result<Decoder> {
    let (config, hidden, heads) = (&model.config, model.hidden, model.heads()?);
    config.ignore("n_ctx n_special predict_special_tokens summary_* reorder_and_upcast_attn");
    // Older releases saved the causal mask.
    ["*.attn.bias", "*.attn.masked_bias"].iter().for_each(|mask| model.ignore(mask));
    model.center_norms();
    let longest = config.size("max_position_embeddings")?;
    model.limit_length(Some(longest));
    let table = model.tensor("wpe.weight", &[longest, hidden])?;
    let mut body = layers![function(move |b, x, call| {
        let start = call.state.map_or(Size::ZERO, |state| state.start.clone());
        b.add(x, b.narrow(call.table(b, &table)?, 0, &start, &start + b.size(x, TIME)?)?)
    })];
    // transformers stores a layer with its inputs first, and mlx-lm the other way.
    let is_turned = model.shape("h.0.attn.c_attn.weight") == Some(vec![hidden, 3 * hidden]);
    let (inner, activation) = (
        config.opt_size("n_inner")?.unwrap_or(4 * hidden),
        model.activation("activation_function")?,
    );
    for layer in 0..model.layer_count {
        let at = |name| format!("h.{layer}.{name}");
        let linear = |name, [from, to]: [usize; 2]| -> Result<_> {
            let stored = model.shaped_linear(
                &at(name),
                &if is_turned { [from, to] } else { [to, from] },
                &[to],
                true,
            )?;
            Ok(if is_turned {
                Linear::new(stored.weight.transposed()?, stored.bias)
            } else {
                stored
            })
        };
        let inputs = Projections::Joined(linear("attn.c_attn", [hidden, 3 * hidden])?);
        let mut attention =
            Attention::new(&at("attn"), heads, inputs, linear("attn.c_proj", [hidden; 2])?);
        if !config.flag("scale_attn_weights")? {
            attention.scale = 1.0;
        }
        if config.flag("scale_attn_by_inverse_layer_idx")? {
            attention.scale /= (layer + 1) as f64;
        }
        let (up, down) =
            (linear("mlp.c_fc", [hidden, inner])?, linear("mlp.c_proj", [inner, hidden])?);
        body.push(Box::new(Block(vec![
            Residual::new(model.norm(&at("ln_1"), hidden)?, attention),
            Residual::new(model.norm(&at("ln_2"), hidden)?, FeedForward { up, activation, down }),
        ])));
    }
    model.decoder_of(body)
}
