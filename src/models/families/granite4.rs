//! Granite 4: Mamba 2 between layers of attention, and an MLP that may have experts beside it.

use serde_json::Value as Json;

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["granitemoehybrid"],
    wrappers: &[],
    spellings: ".block_sparse_moe.input_linear.=.block_sparse_moe.experts.gate_up_proj. \
        .block_sparse_moe.output_linear.=.block_sparse_moe.experts.down_proj. \
        .switch_mlp.=.experts. .router.layer.=.router.",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "max_position_embeddings": 2048, "logits_scaling": 1, "num_local_experts": 8,
        "num_experts_per_tok": 2, "shared_intermediate_size": 1024, "mamba_n_heads": 128,
        "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4, "mamba_expand": 2,
        "mamba_conv_bias": true}"#,
    load,
    gguf: Gguf::USUAL,
};

struct Mamba {
    /// For the gate; values, keys and queries; and times.
    input: Linear,
    widths: [usize; 3],
    convolution: CausalConvolution,
    activation: Activation,
    space: StateSpace,
    /// On each group of heads, which then share a weight.
    norm: Norm,
    weight: Parameter,
    output: Linear,
}

impl Layer for Mamba {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let [gate, mixed, time] = split(b, self.input.forward(b, x, call)?, self.widths)?;
        let mixed = self.activation.apply(b, self.convolution.forward(b, mixed, call)?)?;
        let y = b.merge(call.cut(b, self.space.forward(b, [mixed, time], call)?)?, 2..4)?;
        let gated = b.mul(y, b.silu(b.to(call.cut(b, gate)?, DType::F32)?)?)?;
        let groups = split_heads(b, gated, self.widths[0] / self.space.groups)?;
        let normed = b.merge(self.norm.forward(b, groups, call)?, 2..4)?;
        self.output.forward(b, b.mul(normed, call.table(b, &self.weight)?)?, call)
    }
}

fn load(model: &Reader) -> Result<Decoder> {
    let (config, activation) = (&model.config, model.activation("hidden_act")?);
    config.ignore("mamba_* intermediate_size num_experts_per_tok attention_bias time_step_m*");
    config.expect("normalization_function", "rmsnorm")?;
    let limits = config.or("time_step_limit", (0.0, Json::Null))?;
    ensure!(
        limits.0 == 0.0 && limits.1.as_f64().is_none_or(|most| most > 1e30),
        unsupported!("a \"time_step_limit\" is not built")
    );
    let (rope, heads) = (model.rope()?, model.heads()?);
    let turns = config.opt::<String>("position_embedding_type")?.is_some_and(|it| it == "rope");
    let types = config.or("layer_types", vec![String::from("mamba"); model.layer_count])?;
    ensure!(
        types.len() == model.layer_count,
        invalid!("\"layer_types\" is not one for each layer")
    );
    let scale = config.or("attention_multiplier", 1.0)?;
    let decoder = model.decoder(|layer| {
        let mlp = mlp(model, layer, activation)?;
        let block = match &*types[layer] {
            "mamba" | "linear_attention" => {
                model.block(layer, mamba(model, layer, activation)?, mlp)
            }
            "attention" | FULL => {
                let (at, biases) =
                    (format!("layers.{layer}.self_attn"), [config.flag("attention_bias")?; 4]);
                let plain = model.attention(&at, PROJECTIONS, biases, heads, model.hidden)?;
                model.block(
                    layer,
                    Attention { scale, rope: turns.then(|| rope.clone()), ..plain },
                    mlp,
                )
            }
            other => Err(unsupported!("this family has no layers of the type {other:?}")),
        };
        super::granite::weighted(model, block?)
    })?;
    super::granite::scaled(model, decoder)
}

fn mlp(model: &Reader, layer: usize, activation: Activation) -> Result<impl Layer + use<>> {
    let (config, hidden, at) =
        (&model.config, model.hidden, |name| format!("layers.{layer}.{name}"));
    let width = config.size("shared_intermediate_size")?;
    // mlx-lm takes its halves apart.
    let shared = match model.has(&at("mlp.gate_proj.weight")) {
        true => model.mlp_at(&at("mlp"), width, activation, false)?,
        false => GatedMlp {
            inputs: Pair::Halves(model.linear(
                &at("shared_mlp.input_linear"),
                [hidden, 2 * width],
                false,
            )?),
            activation,
            down: model.linear(&at("shared_mlp.output_linear"), [width, hidden], false)?,
        },
    };
    let experts = || -> Result<_> {
        let sizes = [config.size("num_local_experts")?, hidden, config.size("intermediate_size")?];
        let router = model.router(&at("block_sparse_moe.router"), [hidden, sizes[0]], false)?;
        let mlps = model.expert_mlps(&at("block_sparse_moe.experts"), sizes, activation)?;
        Ok(Experts::new(router, config.size("num_experts_per_tok")?, mlps))
    };
    let experts = (config.or("num_local_experts", 0usize)? > 0).then(experts).transpose()?;
    Ok(function(move |b, x, call| {
        let y = shared.forward(b, x, call)?;
        experts.iter().try_fold(y, |y, experts| b.add(experts.forward(b, x, call)?, y))
    }))
}

fn mamba(model: &Reader, layer: usize, activation: Activation) -> Result<Mamba> {
    let (config, at) = (&model.config, |name| format!("layers.{layer}.mamba.{name}"));
    let size = |name| config.size(&format!("mamba_{name}"));
    let (heads, groups, key_width) = (size("n_heads")?, size("n_groups")?, size("d_state")?);
    let values = size("expand")? * model.hidden;
    ensure!(
        values.is_multiple_of(heads) && heads % groups == 0,
        invalid!("{values} features are not {heads} heads in {groups} groups")
    );
    let (widths, has_bias) =
        ([values, values + 2 * groups * key_width, heads], config.flag("mamba_proj_bias")?);
    let [time_bias, log_decay, skip] =
        ["dt_bias", "A_log", "D"].map(|it| model.tensor(&at(it), &[heads]));
    let taps = [widths[1], size("d_conv")?];
    Ok(Mamba {
        input: model.linear(&at("in_proj"), [model.hidden, widths.iter().sum()], has_bias)?,
        widths,
        convolution: model.causal_convolution(
            &at("conv1d"),
            taps,
            config.flag("mamba_conv_bias")?,
        )?,
        activation,
        space: StateSpace {
            groups,
            key_width,
            value_width: values / heads,
            time_bias: time_bias?,
            log_decay: log_decay?,
            skip: skip?,
        },
        norm: Norm { epsilon: model.epsilon, ..Norm::default() },
        weight: model.tensor(&at("norm.weight"), &[values])?,
        output: model.linear(&at("out_proj"), [values, model.hidden], has_bias)?,
    })
}
