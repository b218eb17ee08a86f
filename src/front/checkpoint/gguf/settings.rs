//! Turns GGUF's metadata into a configuration as transformers spells it.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::Result;
use crate::base::error::{ensure, invalid, over_limit, unsupported};
use crate::front::checkpoint::{Config, Parameter, Settings};

/// Each architecture that is tested on a file from llama.cpp's converter, and its `model_type`.
const ARCHITECTURES: [(&str, &str); 14] = [
    ("gemma3", "gemma3_text"),
    ("gemma4", "gemma4_text"),
    ("gpt-oss", "gpt_oss"),
    ("granite", "granite"),
    ("lfm2", "lfm2"),
    ("llama", "llama"),
    ("mistral3", "ministral3"),
    ("phi3", "phi3"),
    ("qwen2", "qwen2"),
    ("qwen3", "qwen3"),
    ("qwen35", "qwen3_5_text"),
    ("qwen35moe", "qwen3_5_moe_text"),
    ("qwen3moe", "qwen3_moe"),
    ("smollm3", "smollm3"),
];
const ORIGINAL: &str = "original_max_position_embeddings";
const MAX_ROPE_FACTORS: usize = 1 << 15;

type Tensors = BTreeMap<String, Parameter>;

/// The architecture's own metadata, and the configuration so far.
struct Translation<'a> {
    from: Config,
    to: Settings,
    tensors: &'a mut Tensors,
}

/// Gives the architecture too. Tensors that stand for settings are taken out.
pub(super) fn translate(metadata: &Settings, tensors: &mut Tensors) -> Result<(String, Settings)> {
    let name = metadata.get("general.architecture").and_then(Json::as_str).unwrap_or_default();
    ensure!(
        metadata.get("general.type").is_none_or(|kind| kind == "model"),
        invalid!("it is an adapter or a projector; give the model's own file")
    );
    let Some((_, kind)) = ARCHITECTURES.iter().find(|(known, _)| *known == name) else {
        let known = ARCHITECTURES.map(|(name, _)| name).join(", ");
        return Err(unsupported!("the architecture {name:?} is none of {known}"));
    };
    let own = metadata.iter().filter_map(|(key, value)| {
        Some((key.strip_prefix(name)?.strip_prefix('.')?.to_owned(), value.clone()))
    });
    let mut it = Translation { from: Config::new(own.collect()), to: Settings::new(), tensors };
    it.set("model_type", *kind);
    it.sizes()?;
    it.particular(name)?;
    match it.from.first_unread(|value| *value == 0 || *value == 0.0) {
        Some(key) => Err(unsupported!(
            "the setting \"{name}.{key}\" is unknown, and could change the result"
        )),
        None => Ok((name.into(), it.to)),
    }
}

impl Translation<'_> {
    fn set(&mut self, key: &str, value: impl Into<Json>) {
        self.to.insert(key.into(), value.into());
    }

    /// Copies those that are there, given as `from=to from=to`.
    fn copy(&mut self, pairs: &str) -> Result<()> {
        for (from, to) in pairs.split_whitespace().filter_map(|pair| pair.split_once('=')) {
            self.to.extend(self.from.opt(from)?.map(|value| (to.into(), value)));
        }
        Ok(())
    }

    /// A number for each layer, which the file may give once for all.
    fn by_layer(&self, key: &str) -> Result<Vec<usize>> {
        let count = self.from.size("block_count")?;
        ensure!(count <= self.tensors.len(), invalid!("it has too few tensors for {count} layers"));
        let each =
            self.from.get(key).or_else(|_| self.from.get(key).map(|all| vec![all; count]))?;
        ensure!(each.len() == count, invalid!("{key:?} does not have {count} entries"));
        Ok(each)
    }

    fn has(&self, ending: &str) -> bool {
        self.tensors.keys().any(|name| name.ends_with(ending))
    }

    fn head_width(&self) -> Result<usize> {
        let usual = self.from.size("embedding_length")? / self.from.size("attention.head_count")?;
        Ok(self.from.opt_size("attention.key_length")?.unwrap_or(usual))
    }

    fn sizes(&mut self) -> Result<()> {
        self.copy(
            "block_count=num_hidden_layers context_length=max_position_embeddings \
             embedding_length=hidden_size feed_forward_length=intermediate_size \
             attention.head_count=num_attention_heads attention.head_count=num_key_value_heads \
             attention.head_count_kv=num_key_value_heads attention.causal=is_causal \
             attention.layer_norm_rms_epsilon=rms_norm_eps",
        )?;
        self.from.ignore("vocab_size rope.scaling.finetuned");
        let table = self.tensors.get("token_embd.weight");
        let rows = table
            .ok_or_else(|| invalid!("the tensor \"token_embd.weight\" is missing"))?
            .shape()[0];
        self.set("vocab_size", rows);
        self.set("tie_word_embeddings", !self.tensors.contains_key("output.weight"));
        self.set("head_dim", self.head_width()?);
        self.from.expect("attention.value_length", self.head_width()?)?;
        if self.has("attn_output.bias") {
            self.set("attention_bias", true);
        }
        if self.has("ffn_down.bias") {
            self.set("mlp_bias", true);
        }
        Ok(())
    }

    fn factors(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        let Some(Parameter { data, packing, .. }) = self.tensors.remove(name) else {
            return Ok(None);
        };
        let count = data.shape().iter().product();
        ensure!(packing.is_none(), invalid!("{name:?} is quantised"));
        ensure!(
            count <= MAX_ROPE_FACTORS,
            over_limit!("{name:?} has over {MAX_ROPE_FACTORS} values")
        );
        data.floats(0..count).map(Some)
    }

    /// Factors that are stored as a tensor divide the frequencies, as LongRoPE's do.
    fn rope(&mut self) -> Result<Json> {
        let mut rope = json!({"rope_theta": self.from.or("rope.freq_base", 1e4)?});
        let head = self.head_width()?.max(1);
        let turned = self.from.opt_size("rope.dimension_count")?.unwrap_or(head);
        if turned != head {
            rope["partial_rotary_factor"] = ((turned as f64 + 0.5) / head as f64).into();
        }
        let keys = [
            ("type", "rope_type"),
            ("factor", "factor"),
            ("original_context_length", ORIGINAL),
            ("attn_factor", "attention_factor"),
            ("yarn_attn_factor", "attention_factor"),
            ("yarn_beta_fast", "beta_fast"),
            ("yarn_beta_slow", "beta_slow"),
        ];
        for (from, to) in keys {
            if let Some(value) = self.from.opt::<Json>(&format!("rope.scaling.{from}"))? {
                rope[to] = if value == "none" { "default".into() } else { value };
            }
        }
        if let Some(factors) = self.factors("rope_freqs.weight")? {
            ensure!(rope["rope_type"].is_null(), unsupported!("it scales rope in two ways"));
            rope["attention_factor"] = 1.into();
            (rope["rope_type"], rope["short_factor"]) = ("longrope".into(), factors.into());
        }
        if let Some(factors) = self.factors("rope_factors_short.weight")? {
            self.tensors.remove("rope_factors_long.weight");
            (rope["rope_type"], rope["short_factor"]) = ("longrope".into(), factors.into());
        }
        Ok(rope)
    }

    fn experts(&mut self) -> Result<()> {
        self.copy(
            "expert_count=num_experts expert_used_count=num_experts_per_tok \
             expert_feed_forward_length=moe_intermediate_size",
        )?;
        self.set("norm_topk_prob", true);
        Ok(())
    }

    /// What llama.cpp takes from the architecture's name, and the settings that only it has.
    fn particular(&mut self, architecture: &str) -> Result<()> {
        let mut rope = self.rope()?;
        match architecture {
            "granite" => self.copy(
                "attention.scale=attention_multiplier embedding_scale=embedding_multiplier \
                 residual_scale=residual_multiplier logit_scale=logits_scaling",
            )?,
            "mistral3" => {
                rope["llama_4_scaling_beta"] =
                    self.from.or("attention.temperature_scale", 0.0)?.into();
                if let Some(rate) = self.from.opt::<f64>("rope.scaling.yarn_log_multiplier")? {
                    (rope["mscale"], rope["mscale_all_dim"]) = (1.into(), rate.into());
                }
            }
            "phi3" => {
                self.set(ORIGINAL, rope[ORIGINAL].clone());
                let window = self.from.opt::<usize>("attention.sliding_window")?;
                self.set("sliding_window", window.filter(|&window| window > 0));
            }
            "qwen3moe" => self.experts()?,
            "qwen35" | "qwen35moe" => self.delta_rule(architecture == "qwen35moe")?,
            "gpt-oss" => {
                self.copy(
                    "attention.sliding_window=sliding_window expert_count=num_local_experts \
                     expert_used_count=num_experts_per_tok expert_feed_forward_length=intermediate_size",
                )?;
                // The converter drops this, which every release of the model has.
                if rope["rope_type"] == "yarn" {
                    rope["truncate"] = false.into();
                }
            }
            "lfm2" => {
                let heads = self.by_layer("attention.head_count_kv")?;
                self.set(
                    "full_attn_idxs",
                    Vec::from_iter((0..heads.len()).filter(|&at| heads[at] > 0)),
                );
                self.set("num_key_value_heads", heads.into_iter().max());
                self.set("block_auto_adjust_ff_dim", false);
                self.to.remove("rms_norm_eps");
                self.copy(
                    "shortconv.l_cache=conv_L_cache attention.layer_norm_rms_epsilon=norm_eps",
                )?;
            }
            "gemma3" | "gemma4" => {
                let local = json!({"rope_theta": self.from.or("rope.freq_base_swa", 1e4)?});
                rope = json!({"full_attention": rope, "sliding_attention": local});
                self.copy("attention.sliding_window=sliding_window")?;
                let cap = self.from.opt::<f64>("final_logit_softcapping")?;
                self.set("final_logit_softcapping", cap.filter(|&cap| cap != 0.0));
                if architecture == "gemma3" { self.gemma3()? } else { self.gemma4()? }
            }
            _ => {}
        }
        self.set("rope_parameters", rope);
        Ok(())
    }

    fn delta_rule(&mut self, has_experts: bool) -> Result<()> {
        self.copy(
            "ssm.conv_kernel=linear_conv_kernel_dim ssm.state_size=linear_key_head_dim \
             ssm.group_count=linear_num_key_heads ssm.time_step_rank=linear_num_value_heads \
             full_attention_interval=full_attention_interval",
        )?;
        self.from.ignore("rope.dimension_sections");
        self.set("partial_rotary_factor", 1);
        self.set(
            "linear_value_head_dim",
            self.from.size("ssm.inner_size")? / self.from.size("ssm.time_step_rank")?,
        );
        // The last layers may only draft further tokens.
        let count =
            self.from.size("block_count")?.saturating_sub(self.from.or("nextn_predict_layers", 0)?);
        self.set("num_hidden_layers", count);
        let layer =
            |name: &str| name.strip_prefix("blk.")?.split('.').next()?.parse::<usize>().ok();
        let all = self.from.size("block_count")?;
        self.tensors
            .retain(|name, _| layer(name).is_none_or(|layer| !(count..all).contains(&layer)));
        if has_experts {
            self.experts()?;
            self.copy("expert_shared_feed_forward_length=shared_expert_intermediate_size")?;
        }
        Ok(())
    }

    fn gemma3(&mut self) -> Result<()> {
        const LAYERS_OF_27B: usize = 62;
        let width = match self.from.size("block_count")? {
            LAYERS_OF_27B => {
                self.from.size("embedding_length")? / self.from.size("attention.head_count")?
            }
            _ => self.head_width()?,
        };
        self.set("query_pre_attn_scalar", width);
        if self.from.or("attention.sliding_window", 0)? == 0 {
            self.set("sliding_window_pattern", 1);
        }
        self.copy("attention.sliding_window_pattern=sliding_window_pattern")
    }

    fn gemma4(&mut self) -> Result<()> {
        self.copy(
            "attention.shared_kv_layers=num_kv_shared_layers attention.key_length_swa=head_dim \
             embedding_length_per_layer_input=hidden_size_per_layer_input expert_count=num_experts \
             expert_used_count=top_k_experts expert_feed_forward_length=moe_intermediate_size",
        )?;
        let local = self.from.size("attention.key_length_swa")?;
        self.from.expect("attention.value_length_swa", local)?;
        self.from.expect("rope.dimension_count_swa", local)?;
        let slides: Vec<bool> = self.from.get("attention.sliding_window_pattern")?;
        let (heads, widths) =
            (self.by_layer("attention.head_count_kv")?, self.by_layer("feed_forward_length")?);
        let global = self.head_width()?;
        let layers = slides.iter().zip(&heads).enumerate().map(|(layer, (&slides, heads))| {
            let width = if slides { local } else { global };
            (layer.to_string(), json!({"head_dim": width, "num_key_value_heads": heads}))
        });
        self.set("per_layer_config", Settings::from_iter(layers));
        self.set("num_key_value_heads", heads[0]);
        let kind = |&slides: &bool| if slides { "sliding_attention" } else { "full_attention" };
        self.set("layer_types", Vec::from_iter(slides.iter().map(kind)));
        self.set("intermediate_size", widths[0]);
        self.set("use_double_wide_mlp", widths[0] != widths[widths.len() - 1]);
        self.set("enable_moe_block", self.has("ffn_gate_inp.weight"));
        let first_global = slides.iter().position(|slides| !slides).unwrap_or(0);
        self.set("attention_k_eq_v", !self.has(&format!("blk.{first_global}.attn_v.weight")));
        let rows = self.tensors.get("per_layer_token_embd.weight").map(|table| table.shape()[0]);
        self.set("vocab_size_per_layer_input", rows);
        Ok(())
    }
}
