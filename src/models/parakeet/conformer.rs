//! FastConformer: convolutions that shorten a spectrogram, then blocks of attention and convolution.

use crate::base::error::{ensure, invalid, over_limit};
use crate::front::checkpoint::Config;
use crate::ir::Role;
use crate::nn::settings::{HARMLESS, MAX_LAYERS};
use crate::nn::*;
use crate::{DType, Ops, Result};

const EPSILON: f64 = 1e-5;
/// Scores take memory by the square of this.
const MAX_POSITIONS: usize = 5000;
const DEFAULTS: &str = r#"{"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 8,
    "intermediate_size": 4096, "hidden_act": "silu", "attention_bias": true, "scale_input": true,
    "convolution_bias": true, "conv_kernel_size": 9, "subsampling_factor": 8, "num_mel_bins": 80,
    "subsampling_conv_channels": 256, "max_position_embeddings": 5000}"#;

pub(super) struct Conformer {
    pub layers: Layers,
    pub bins: usize,
    pub width: usize,
    /// How many frames make a position.
    pub factor: usize,
    pub most_frames: usize,
}

impl Conformer {
    pub fn load(outer: &Config, weights: &Weights) -> Result<Self> {
        let defaults = serde_json::from_str(DEFAULTS).expect("the defaults are JSON");
        let config =
            &Config::new(outer.or("encoder_config", Default::default())?).with_defaults(defaults);
        config.ignore(HARMLESS);
        config.ignore("layerdrop");
        let (bins, width) = (config.size("num_mel_bins")?, config.size("hidden_size")?);
        let (count, factor) =
            (config.size("num_hidden_layers")?, config.size("subsampling_factor")?);
        ensure!(count <= MAX_LAYERS, over_limit!("it has over {MAX_LAYERS} layers"));
        ensure!(
            [2, 4, 8, 16].contains(&factor) && bins % factor == 0,
            invalid!("subsampling_factor must be 2, 4, 8 or 16, and divide num_mel_bins")
        );
        let mut layers = subsampling(config, weights, [bins, factor, width])?;
        for layer in 0..count {
            layers.extend(block(config, weights, &format!("encoder.layers.{layer}"), width)?);
        }
        let most_frames = config.size("max_position_embeddings")?.min(MAX_POSITIONS) * factor;
        config.refuse_unread()?;
        Ok(Self { layers, bins, width, factor, most_frames })
    }
}

/// Takes the spectrogram as an image, and halves its sides again and again.
fn subsampling(config: &Config, weights: &Weights, sizes: [usize; 3]) -> Result<Layers> {
    let ([bins, factor, width], channels) = (sizes, config.size("subsampling_conv_channels")?);
    config.expect("subsampling_conv_kernel_size", 3)?;
    config.expect("subsampling_conv_stride", 2)?;
    config.expect("subsampler_hidden_act", "relu")?;
    let convolution = |number: u32, [from, taps]: [usize; 2], stride: i64| -> Result<_> {
        let (at, shape) =
            (format!("encoder.subsampling.layers.{number}"), [channels, from, taps, taps]);
        let Linear { weight, bias, .. } = weights.shaped_linear(&at, &shape, &[channels], true)?;
        Ok(function(move |b, x, call| {
            let bias = bias.as_ref().map(|bias| call.table(b, bias)).transpose()?;
            let arguments = [
                ("input", x.into()),
                ("weight", call.table(b, &weight)?.into()),
                ("bias", bias.into()),
                ("stride", [stride; 2].into()),
                ("padding", [taps as i64 / 2; 2].into()),
                ("groups", (b.size(x, 1)?.upper_bound() / from as i64).into()),
            ];
            b.call("aten.conv2d", arguments)
        }))
    };
    let relu = Activation::named("relu")?;
    let mut layers =
        layers![function(|b, x, _| b.unsqueeze(x, 1)), convolution(0, [1, 3], 2)?, relu];
    for step in 1..factor.ilog2() {
        let halving = convolution(3 * step - 1, [1, 3], 2)?;
        layers.extend(layers![halving, convolution(3 * step, [channels, 1], 1)?, relu]);
    }
    let scale = if config.flag("scale_input")? { (width as f64).sqrt() } else { 1.0 };
    layers.extend(layers![
        function(|b, x, _| b.merge(b.transpose(x, 1, 2)?, 2..4)),
        weights.linear("encoder.subsampling.linear", [channels * bins / factor, width], true)?,
        function(move |b, x, _| b.scale(x, scale)),
    ]);
    Ok(layers)
}

fn block(config: &Config, weights: &Weights, at: &str, width: usize) -> Result<Layers> {
    let (heads, inner) = (config.size("num_attention_heads")?, config.size("intermediate_size")?);
    config.expect("num_key_value_heads", heads)?;
    ensure!(
        width.is_multiple_of(heads) && width.is_multiple_of(2),
        invalid!("{width} features do not divide into {heads} heads, and into pairs")
    );
    let activation = Activation::named(&config.get::<String>("hidden_act")?)?;
    let has_bias = config.flag("attention_bias")?;
    let norm = |name: &str| weights.layer_norm(&format!("{at}.norm_{name}"), width, EPSILON, true);
    let half_step = |name: &str| -> Result<_> {
        let linear =
            |number, sizes| weights.linear(&format!("{at}.{name}.linear{number}"), sizes, has_bias);
        let (up, down) = (linear(1, [width, inner])?, linear(2, [inner, width])?);
        Ok(Residual {
            share: 0.5,
            ..Residual::new(norm(name)?, FeedForward { up, activation, down })
        })
    };
    let attention =
        weights.relative_attention(&format!("{at}.self_attn"), [heads, width], has_bias)?;
    let convolution = convolution(config, weights, &format!("{at}.conv"), width, activation)?;
    Ok(layers![
        half_step("feed_forward1")?,
        Residual::new(norm("self_att")?, attention),
        Residual::new(norm("conv")?, convolution),
        half_step("feed_forward2")?,
        norm("out")?,
    ])
}

fn convolution(
    config: &Config,
    weights: &Weights,
    at: &str,
    width: usize,
    activation: Activation,
) -> Result<Layers> {
    let (taps, has_bias) = (config.size("conv_kernel_size")?, config.flag("convolution_bias")?);
    ensure!(taps % 2 == 1, invalid!("conv_kernel_size is {taps}, and must be odd"));
    let pointwise = |number, to| {
        weights.pointwise(&format!("{at}.pointwise_conv{number}"), [width, to], has_bias)
    };
    let gate = function(move |b, x, _| {
        let [x, gate] = split(b, x, [width; 2])?;
        b.mul(x, b.sigmoid(gate)?)
    });
    let (name, shape) = (format!("{at}.depthwise_conv"), [width, 1, taps]);
    let linear = Linear::exact(
        weights.tensor(&format!("{name}.weight"), &shape)?,
        weights.bias(&name, &[width], has_bias)?,
    );
    Ok(layers![
        pointwise(1, 2 * width)?,
        gate,
        Convolution { linear, stride: 1 },
        batch_norm(weights, &format!("{at}.norm"), width)?,
        activation,
        pointwise(2, width)?,
    ])
}

fn batch_norm(weights: &Weights, at: &str, width: usize) -> Result<impl Layer + use<>> {
    weights.ignore(&format!("{at}.num_batches_tracked"));
    let [mean, variance, weight, bias] = ["running_mean", "running_var", "weight", "bias"]
        .map(|name| weights.tensor(&format!("{at}.{name}"), &[width]));
    let tables = [mean?, variance?, weight?, bias?];
    Ok(function(move |b: &Ops, x, call| {
        let [mean, variance, weight, bias] =
            tables.each_ref().map(|table| b.weight(table, Role::Table, DType::F32));
        let factor = b.mul(weight?, b.rsqrt(b.add(variance?, EPSILON)?)?)?;
        let centred = b.sub(b.to(x, DType::F32)?, mean?)?;
        b.to(b.add(b.mul(centred, factor)?, bias?)?, call.dtype)
    }))
}
