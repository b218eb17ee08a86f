//! gpt-oss: attention sinks, and experts with biases and a clamped activation, often in mxfp4.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["gpt_oss"],
    wrappers: &[],
    spellings: "",
    defaults: r#"{"rope_theta": 150000.0, "rms_norm_eps": 1e-05, "head_dim": 64,
        "num_key_value_heads": 8, "sliding_window": 128,
        "max_position_embeddings": 131072, "attention_bias": true,
        "num_local_experts": 128, "num_experts_per_tok": 4,
        "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
        "original_max_position_embeddings": 4096}}"#,
    load,
    gguf: Gguf {
        architecture: "gpt-oss",
        names: &[("attn_sinks.weight", "self_attn.sinks"), ("ffn_gate_inp", "mlp.router")],
        translate: from_gguf,
        ..Gguf::USUAL
    },
};

/// The weights in a group of mxfp4.
const GROUP: usize = 32;

struct ClampedMlp {
    inputs: Pair,
    limit: f64,
    slope: f64,
    down: Linear,
}

impl Layer for ClampedMlp {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let [gate, up] = self.inputs.forward(b, x, call)?;
        let gate = swish(b, b.clamp(gate, None, Some(self.limit))?, self.slope)?;
        let up = b.add(b.clamp(up, Some(-self.limit), Some(self.limit))?, 1)?;
        self.down.forward(b, b.mul(gate, up)?, call)
    }
}

fn load(model: &Reader) -> Result<Decoder> {
    // transformers reads none of these.
    model.config.ignore("experts_per_token initial_context_length hidden_act");
    let (rope, has_bias) = (model.rope()?, model.config.flag("attention_bias")?);
    let windows = model.windows(|layer| layer % 2 == 0)?;
    model.decoder(|layer| {
        let mut attention = model.self_attention(layer, &rope, [has_bias; 4])?;
        attention.sinks =
            Some(model.tensor(&format!("{}.sinks", attention.name), &[attention.heads.count])?);
        attention.window = windows[layer];
        model.block(layer, attention, experts(model, &format!("layers.{layer}.mlp"))?)
    })
}

fn experts(model: &Reader, at: &str) -> Result<Experts> {
    let (config, hidden) = (&model.config, model.hidden);
    let count = config.opt_size("num_experts")?.unwrap_or(config.size("num_local_experts")?);
    let (width, at_stack) =
        (config.size("intermediate_size")?, |name| format!("{at}.experts.{name}"));
    let (inputs, down) = if model.has(&at_stack("gate_proj.weight")) {
        let apart = |name, to, from| {
            model.shaped_linear(&at_stack(name), &[count, to, from], &[count, to], true)
        };
        (
            Pair::Apart([apart("gate_proj", width, hidden)?, apart("up_proj", width, hidden)?]),
            apart("down_proj", hidden, width)?,
        )
    } else {
        let both = stack(model, &at_stack("gate_up_proj"), [count, 2 * width, hidden])?;
        (Pair::Alternating(both), stack(model, &at_stack("down_proj"), [count, hidden, width])?)
    };
    let (limit, slope) = (config.or("swiglu_limit", 7.0)?, config.or("swiglu_alpha", 1.702)?);
    let router = model.router(&format!("{at}.router"), [hidden, count], true)?;
    Ok(Experts::new(
        router,
        config.size("num_experts_per_tok")?,
        ClampedMlp { inputs, limit, slope, down },
    ))
}

fn stack(model: &Reader, name: &str, [count, to, from]: [usize; 3]) -> Result<Linear> {
    let weight = if model.has(&format!("{name}_blocks")) {
        ensure!(from % GROUP == 0, invalid!("rows of {from} do not divide into groups of mxfp4"));
        let codes =
            model.bytes(&format!("{name}_blocks"), &[count, to, from / GROUP, GROUP / 2])?;
        let scales = model.bytes(&format!("{name}_scales"), &[count, to, from / GROUP])?.data;
        let words = codes.data.reinterpret(crate::DType::U32, codes.data.byte_len() / 4)?;
        let packing = Packing { scales, biases: None, mode: "mxfp4", bits: 4, group_size: GROUP };
        Parameter { data: words.reshape(&[count, to, from / 8])?, packing: Some(packing), ..codes }
    } else {
        let stored = model.matrix(name, &[count, from, to])?;
        Parameter { data: stored.data.permute(&[0, 2, 1])?, ..stored }
    };
    let bias = Some(model.tensor(&format!("{name}_bias"), &[count, to])?);
    Ok(Linear::new(weight, bias))
}

fn from_gguf(it: &mut Translation) -> Result<()> {
    // The converter drops this, which every release of the model has.
    if it.rope["rope_type"] == "yarn" {
        it.rope["truncate"] = false.into();
    }
    it.copy(
        "attention.sliding_window=sliding_window expert_count=num_local_experts \
         expert_used_count=num_experts_per_tok expert_feed_forward_length=intermediate_size",
    )
}
