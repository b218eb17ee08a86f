//! LFM2: short gated convolutions between layers of attention.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["lfm2"],
    wrappers: &["lfm2_vl"],
    spellings: "",
    defaults: r#"{"rope_theta": 1000000.0, "norm_eps": 1e-05, "num_key_value_heads": 8,
        "max_position_embeddings": 128000, "conv_L_cache": 3, "block_multiple_of": 256,
        "block_ffn_dim_multiplier": 1, "block_auto_adjust_ff_dim": true}"#,
    load,
    gguf: Gguf { architecture: "lfm2", names: GGUF_NAMES, translate: from_gguf, ..Gguf::USUAL },
};

const GGUF_NAMES: Names = &[
    ("token_embd_norm", "embedding_norm"),
    ("attn_norm", "operator_norm"),
    ("attn_output", "self_attn.out_proj"),
    ("attn_q_norm", "self_attn.q_layernorm"),
    ("attn_k_norm", "self_attn.k_layernorm"),
    ("ffn_norm", "ffn_norm"),
    ("ffn_gate", "feed_forward.w1"),
    ("ffn_down", "feed_forward.w2"),
    ("ffn_up", "feed_forward.w3"),
    ("shortconv.conv", "conv.conv"),
    ("shortconv.in_proj", "conv.in_proj"),
    ("shortconv.out_proj", "conv.out_proj"),
];

struct ShortConvolution {
    input: Linear,
    convolution: CausalConvolution,
    output: Linear,
}

impl Layer for ShortConvolution {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let width = b.size(x, 2)?.upper_bound() as usize;
        let [before, after, x] = split(b, self.input.forward(b, x, call)?, [width; 3])?;
        let mixed = b.mul(after, self.convolution.forward(b, b.mul(before, x)?, call)?)?;
        self.output.forward(b, call.cut(b, mixed)?, call)
    }
}

fn load(model: &Reader) -> Result<Decoder> {
    let (sizes, silu) = ([model.hidden, mlp_width(&model.config)?], Activation::named("silu")?);
    decoder(model, |_, at| {
        Ok(Box::new(model.gated_mlp(at, ["w1", "w3", "w2"], sizes, silu, false)?))
    })
}

/// `mlp` is told the layer, and where its weights lie.
pub(super) fn decoder(
    model: &Reader,
    mlp: impl Fn(usize, &str) -> Result<Box<dyn Layer>>,
) -> Result<Decoder> {
    let (config, heads, hidden) = (&model.config, model.heads()?, model.hidden);
    // Liquid's own training settings, which repeat the others or only initialise.
    config
        .ignore("block_dim block_norm_eps block_*init* conv_dim conv_dim_out conv_*init num_heads");
    config.ignore("theta");
    config.expect("block_use_swiglu", true)?;
    config.expect("use_pos_enc", true)?;
    model.rename("embedding_norm.", "norm.")?;
    let rope = model.rope()?;
    let (taps, has_bias) = (config.size("conv_L_cache")?, config.flag("conv_bias")?);
    let full: Option<Vec<usize>> = config.opt("full_attn_idxs")?;
    let convolves = model
        .layers_of_type("conv", |layer| full.as_ref().is_some_and(|full| !full.contains(&layer)))?;
    model.decoder(|layer| {
        let at = |name| format!("layers.{layer}.{name}");
        let norm = |name, width| model.norm(&at(name), width).map(Some);
        let mixer = if convolves[layer] {
            let convolution = ShortConvolution {
                input: model.linear(&at("conv.in_proj"), [hidden, 3 * hidden], has_bias)?,
                convolution: model.causal_convolution(
                    &at("conv.conv"),
                    [hidden, taps],
                    has_bias,
                )?,
                output: model.linear(&at("conv.out_proj"), [hidden, hidden], has_bias)?,
            };
            Residual::new(norm("operator_norm", hidden)?, convolution)
        } else {
            let names = ["q_proj", "k_proj", "v_proj", "out_proj"];
            let attention = model.attention(&at("self_attn"), names, [false; 4], heads, hidden)?;
            let [query, key] =
                ["self_attn.q_layernorm", "self_attn.k_layernorm"].map(|it| norm(it, heads.width));
            let attention =
                Attention { norms: [query?, key?, None], rope: Some(rope.clone()), ..attention };
            Residual::new(norm("operator_norm", hidden)?, attention)
        };
        let mlp = mlp(layer, &at("feed_forward"))?;
        Ok(Block(vec![mixer, Residual::new(norm("ffn_norm", hidden)?, mlp)]))
    })
}

fn mlp_width(config: &Config) -> Result<usize> {
    config.ignore("intermediate_size");
    let given =
        config.opt_size("block_ff_dim")?.map_or_else(|| config.size("intermediate_size"), Ok)?;
    let (factor, unit) =
        (config.opt::<f64>("block_ffn_dim_multiplier")?, config.size("block_multiple_of")?);
    let reduced = 2 * given / 3;
    Ok(match factor {
        _ if !config.flag("block_auto_adjust_ff_dim")? => given,
        Some(factor) => ((factor * reduced as f64) as u32 as usize).next_multiple_of(unit),
        None => reduced,
    })
}

fn from_gguf(it: &mut Translation) -> Result<()> {
    let heads = it.by_layer("attention.head_count_kv")?;
    it.set("full_attn_idxs", Vec::from_iter((0..heads.len()).filter(|&at| heads[at] > 0)));
    it.set("num_key_value_heads", heads.into_iter().max());
    it.set("block_auto_adjust_ff_dim", false);
    it.copy("shortconv.l_cache=conv_L_cache attention.layer_norm_rms_epsilon=norm_eps")
}
