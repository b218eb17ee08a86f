//! Turns a GGUF file back into the checkpoint that llama.cpp's converter made it from. Codes are
//! moved, and never changed. Each family adds what is its own.

use serde_json::{Value as Json, json};

use crate::Result;
use crate::base::error::{Within, ensure, invalid, over_limit, unsupported};
use crate::front::checkpoint::{Config, Parameter, Settings};
use crate::nn::{ORIGINAL, Tensors};
use crate::weights::Weight;

const MAX_ROPE_FACTORS: usize = 1 << 15;

/// Pairs of names: another format's, and transformers'.
pub(super) type Names = &'static [(&'static str, &'static str)];

const USUAL: Names = &[
    ("token_embd", "embed_tokens"),
    ("output_norm", "norm"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("ffn_norm", "post_attention_layernorm"),
    ("post_attention_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
    ("ffn_gate_inp", "mlp.gate"),
    ("ffn_gate_exps", "mlp.experts.gate_proj"),
    ("ffn_up_exps", "mlp.experts.up_proj"),
    ("ffn_gate_up_exps", "mlp.experts.gate_up_proj"),
    ("ffn_down_exps", "mlp.experts.down_proj"),
];

/// What a family is in GGUF.
#[derive(Clone, Copy)]
pub(super) struct Gguf {
    /// Empty if it has none.
    pub architecture: &'static str,
    /// The setting that tells it from the family which gave the architecture its name.
    pub mark: Option<&'static str>,
    /// Of the tensors that are not named as usual.
    pub names: Names,
    pub translate: fn(&mut Translation) -> Result<()>,
}

pub(super) struct Translation {
    /// The architecture's own metadata.
    pub from: Config,
    to: Settings,
    pub rope: Json,
    /// By GGUF's names.
    pub tensors: Tensors,
}

impl Gguf {
    pub const USUAL: Self =
        Self { architecture: "", mark: None, names: &[], translate: |_| Ok(()) };

    /// The settings and tensors as transformers spells them.
    pub fn read(&self, metadata: &Settings, tensors: Tensors) -> Result<(Settings, Tensors)> {
        let name = self.architecture;
        let own = metadata.iter().filter_map(|(key, value)| {
            Some((key.strip_prefix(name)?.strip_prefix('.')?.to_owned(), value.clone()))
        });
        let from = Config::new(own.collect());
        let mut it = Translation { from, to: Settings::new(), rope: Json::Null, tensors };
        it.sizes()?;
        it.rope = it.rope()?;
        (self.translate)(&mut it)?;
        if let Some(key) = it.from.first_unread(|value| *value == 0 || *value == 0.0) {
            return Err(unsupported!(
                "the setting \"{name}.{key}\" is unknown, and could change the result"
            ));
        }
        it.to.insert("rope_parameters".into(), it.rope);
        let mut renamed = Tensors::new();
        for (old, tensor) in it.tensors {
            let new = self.renamed(&old).filter(|new| !renamed.contains_key(new));
            let new = new.ok_or_else(|| invalid!("the tensor {old:?} has no place in {name}"))?;
            renamed.insert(new.clone(), Parameter { name: new.into(), ..tensor });
        }
        Ok((it.to, renamed))
    }

    fn renamed(&self, name: &str) -> Option<String> {
        let (place, rest) = match name.strip_prefix("blk.").and_then(|rest| rest.split_once('.')) {
            Some((layer, rest)) => (format!("model.layers.{layer}."), rest),
            None if name == "output.weight" => return Some("lm_head.weight".into()),
            None => ("model.".into(), name),
        };
        self.names.iter().chain(USUAL).find_map(|(old, new)| {
            let ending =
                rest.strip_prefix(old).filter(|end| ["", ".weight", ".bias"].contains(end))?;
            Some(format!("{place}{new}{ending}"))
        })
    }
}

impl Translation {
    pub fn set(&mut self, key: &str, value: impl Into<Json>) {
        self.to.insert(key.into(), value.into());
    }

    /// Copies those that are there, given as `from=to from=to`.
    pub fn copy(&mut self, pairs: &str) -> Result<()> {
        for (from, to) in pairs.split_whitespace().filter_map(|pair| pair.split_once('=')) {
            self.to.extend(self.from.opt(from)?.map(|value| (to.into(), value)));
        }
        Ok(())
    }

    /// A number for each layer, which the file may give once for all.
    pub fn by_layer(&self, key: &str) -> Result<Vec<usize>> {
        let count = self.from.size("block_count")?;
        ensure!(count <= self.tensors.len(), invalid!("it has too few tensors for {count} layers"));
        let each =
            self.from.get(key).or_else(|_| self.from.get(key).map(|all| vec![all; count]))?;
        ensure!(each.len() == count, invalid!("{key:?} does not have {count} entries"));
        Ok(each)
    }

    pub fn has(&self, ending: &str) -> bool {
        self.tensors.keys().any(|name| name.ends_with(ending))
    }

    pub fn head_width(&self) -> Result<usize> {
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

    /// Replaces each layer's tensors of these kinds.
    pub fn change(
        &mut self,
        kinds: &[&str],
        change: impl Fn(&Parameter) -> Result<Parameter>,
    ) -> Result<()> {
        for (name, tensor) in &mut self.tensors {
            if name.split('.').nth(2).is_some_and(|kind| kinds.contains(&kind)) {
                *tensor = change(tensor).within(|| format!("tensor {name:?}"))?;
            }
        }
        Ok(())
    }

    /// For a family whose rope turns neighbours there. Here a pair is half a head apart.
    pub fn unpair_rope(&mut self) -> Result<()> {
        let half = self.head_width()? / 2;
        self.change(&["attn_q", "attn_k"], |it| {
            it.map_rows(|table| regroup(table, 0, [half, 2], Some(1)))
        })
    }
}

/// Splits an axis as `[any, outer, inner, run]`, and swaps the two in the middle. Without a `run`,
/// it takes all that those leave.
pub(super) fn regroup(
    table: &Weight,
    axis: usize,
    [outer, inner]: [usize; 2],
    run: Option<usize>,
) -> Result<Weight> {
    let (shape, count) = (table.shape(), outer * inner);
    ensure!(
        count > 0 && shape[axis].is_multiple_of(count),
        invalid!("its shape {shape:?} does not divide into the heads")
    );
    let run = run.unwrap_or(shape[axis] / count) * shape[axis + 1..].iter().product::<usize>();
    let any = shape.iter().product::<usize>() / (count * run).max(1);
    table.reshape(&[any, outer, inner, run])?.permute(&[0, 2, 1, 3])?.reshape(shape)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_say_that_its_rope_was_tuned() {
        let translated = |more: Option<(String, Json)>| {
            let metadata =
                json!({"granite.embedding_length": 4, "granite.attention.head_count": 1});
            let mut metadata: Settings = serde_json::from_value(metadata).unwrap();
            metadata.extend(more);
            let table = Weight::from_array(crate::Array::from_slice(&[1], &[0f32]).unwrap());
            let tensors = [("token_embd.weight".into(), Parameter::new("w", table))].into();
            Gguf { architecture: "granite", ..Gguf::USUAL }.read(&metadata, tensors).unwrap().0
        };
        let tuned = ("granite.rope.scaling.finetuned".into(), true.into());
        assert_eq!(translated(Some(tuned)), translated(None));
    }
}
