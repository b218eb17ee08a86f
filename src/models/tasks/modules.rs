//! What sentence-transformers makes of a model's tokens: the pooling, and the layers after it.

use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::front::checkpoint::{Config, Module};
use crate::nn::*;
use crate::{DType, Ops, Result, Size, Tensor};

/// The older spelling of the modes, in the order in which their results are joined.
const SWITCHES: [(&str, Pooling); 6] = [
    ("pooling_mode_cls_token", Pooling::First),
    ("pooling_mode_max_tokens", Pooling::Max),
    ("pooling_mode_mean_tokens", Pooling::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Pooling::RootMean),
    ("pooling_mode_weightedmean_tokens", Pooling::WeightedMean),
    ("pooling_mode_lasttoken", Pooling::Last),
];

pub(super) struct Modules {
    poolings: Vec<Pooling>,
    /// Whether the tokens of a prompt are left out of the pooling.
    pub skips_prompt: bool,
    layers: Layers,
}

impl Modules {
    /// For tokens of this width. A model that has no modules is pooled in the `usual` way.
    pub fn read(modules: Vec<Module>, mut width: usize, usual: Pooling) -> Result<Self> {
        let mut all = Self { poolings: vec![usual], skips_prompt: false, layers: Layers::new() };
        for (index, Module { kind, settings, tensors }) in modules.into_iter().enumerate() {
            let (config, weights) = (Config::new(settings), Weights::new(tensors, ""));
            let mut read = || {
                ensure!(
                    (index == 0) == (kind == "Pooling"),
                    unsupported!("an embedder pools once, straight after the model")
                );
                config.expect("module_input_name", "sentence_embedding")?;
                config.expect("module_output_name", "sentence_embedding")?;
                width = all.add(&kind, &config, &weights, width)?;
                config.refuse_unread().and(weights.finish())
            };
            read().within(|| format!("the module {kind}"))?;
        }
        Ok(all)
    }

    /// Gives the width after it.
    fn add(
        &mut self,
        kind: &str,
        config: &Config,
        weights: &Weights,
        width: usize,
    ) -> Result<usize> {
        match kind {
            "Pooling" => {
                ensure!(
                    config
                        .opt_size("embedding_dimension")?
                        .or(config.opt_size("word_embedding_dimension")?)
                        .is_some(),
                    invalid!("its folder has no config.json; download or copy it again")
                );
                self.poolings = poolings(config)?;
                self.skips_prompt = !config.or("include_prompt", true)?;
                return Ok(width * self.poolings.len());
            }
            "Dense" => {
                config.expect("in_features", width)?;
                let sizes = [width, config.size("out_features")?];
                let linear = weights.linear("linear", sizes, config.or("bias", true)?)?;
                let dense = layers![
                    linear,
                    activation(&config.or("activation_function", "Tanh".to_owned())?)?
                ];
                self.layers.push(if config.flag("use_residual")? {
                    let around = (sizes[1] != width)
                        .then(|| weights.linear("residual", sizes, false))
                        .transpose()?;
                    Box::new(function(move |b, x, call| {
                        b.add(dense.forward(b, x, call)?, around.forward(b, x, call)?)
                    }))
                } else {
                    Box::new(dense)
                });
                return Ok(sizes[1]);
            }
            "LayerNorm" => {
                config.expect("dimension", width)?;
                self.layers.push(Box::new(weights.layer_norm("norm", width, 1e-5, true)?));
            }
            "Normalize" => self.layers.push(Box::new(Normalize)),
            "Dropout" => config.ignore("dropout"),
            _ => {
                return Err(unsupported!(
                    "it is none of Pooling, Dense, LayerNorm, Normalize and Dropout"
                ));
            }
        }
        Ok(width)
    }

    /// `prompts` has the length of each text's prompt.
    pub fn forward(
        &self,
        b: &Ops,
        x: Tensor,
        [mask, prompts]: [Option<Tensor>; 2],
    ) -> Result<Tensor> {
        let call = &Call { mask, ..Call::new(DType::F32) };
        let mut counted = mask.map_or_else(|| b.full(&b.shape(x)?[..2], true, DType::Bool), Ok)?;
        if let Some(prompts) = prompts {
            let first =
                b.add(b.argmax(b.to(counted, DType::I32)?, 1, true)?, b.unsqueeze(prompts, 1)?)?;
            counted =
                b.bitwise_and(counted, b.ge(b.range(&Size::ZERO, &b.size(x, TIME)?)?, first)?)?;
        }
        let pooled =
            self.poolings.iter().map(|pooling| b.to(pooling.of(b, x, counted, call)?, DType::F32));
        self.layers.forward(b, b.cat(&pooled.collect::<Result<Vec<_>>>()?, 1)?, call)
    }
}

fn poolings(config: &Config) -> Result<Vec<Pooling>> {
    let mut switched = Vec::new();
    for (key, pooling) in SWITCHES {
        switched.extend(config.flag(key)?.then_some(pooling));
    }
    let names = config
        .opt::<Vec<String>>("pooling_mode")
        .or_else(|_| config.get("pooling_mode").map(|name| Some(vec![name])))?;
    let named = names
        .map(|names| names.iter().map(|name| Pooling::named(name)).collect::<Result<Vec<_>>>());
    Ok(Some(named.transpose()?.unwrap_or(switched))
        .filter(|all| !all.is_empty())
        .unwrap_or(vec![Pooling::Mean]))
}

/// By its class in PyTorch.
fn activation(class: &str) -> Result<Option<Activation>> {
    let is_torch = class.starts_with("torch.") || !class.contains('.');
    match class.rsplit('.').next().filter(|_| is_torch) {
        Some("Identity") => Ok(None),
        Some(name @ ("Tanh" | "ReLU" | "GELU" | "SiLU" | "Sigmoid")) => {
            Activation::named(&name.to_lowercase()).map(Some)
        }
        _ => Err(unsupported!("the activation {class:?} is not built")),
    }
}
