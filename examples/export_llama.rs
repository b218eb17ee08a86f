//! Exports a Llama or Qwen 3 checkpoint (`config.json` and safetensors) to a `.pte` with a cache.
//!
//! ```sh
//! cargo run --release --example export_llama -- SmolLM2-135M-Instruct model.pte --quantize 4w
//! ```
//!
//! `forward` takes int64 tokens `[1, n]` and their consecutive positions `[n]`, and returns the
//! float32 logits of the last token, `[1, 1, vocabulary]`.

use std::error::Error;
use std::f64::consts::TAU;
use std::path::Path;

use aten_mlx::{Builder, Compiler, DType, Safetensors, Size, Tensor, TensorData};
use serde::Deserialize;
use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: export_llama FOLDER OUT.pte [--context TOKENS] [--quantize FORMAT] \
                     [--dtype float32|bfloat16|float16]";

#[derive(Deserialize)]
struct Config {
    model_type: String,
    hidden_act: Option<String>,
    hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    vocab_size: i64,
    rms_norm_eps: f64,
    rope_theta: Option<f64>,
    rope_scaling: Option<Value>,
    /// Newer files have this in place of the two above.
    rope_parameters: Option<Value>,
    use_sliding_window: Option<bool>,
    tie_word_embeddings: Option<bool>,
    quantization_config: Option<Value>,
    bos_token_id: Option<i64>,
    eos_token_id: Option<Value>,
}

#[cfg(not(test))]
fn main() {
    if let Err(error) = run(&std::env::args().skip(1).collect::<Vec<_>>()) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}

pub fn run(args: &[String]) -> Result<()> {
    let [folder, out, options @ ..] = args else { return Err(USAGE.into()) };
    let (mut compiler, mut context, mut dtype) = (Compiler::new(), 2048, None);
    for option in options.chunks(2) {
        match (option[0].as_str(), option.get(1).ok_or(USAGE)?.as_str()) {
            ("--context", tokens) => context = tokens.parse()?,
            ("--quantize", format) => compiler = compiler.quantize(format.parse()?),
            ("--dtype", "float32") => dtype = Some(DType::F32),
            ("--dtype", "bfloat16") => dtype = Some(DType::BF16),
            ("--dtype", "float16") => dtype = Some(DType::F16),
            _ => return Err(USAGE.into()),
        }
    }
    let (config, files) = read_checkpoint(Path::new(folder))?;
    let ends = config.eos_token_id.iter();
    let ends = ends.flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
    compiler = compiler
        .constant("get_max_context_len", context)
        .constant("get_max_seq_len", context)
        .constant("get_vocab_size", config.vocab_size)
        .constant("get_logits_to_keep_mode", 1)
        .constant("use_kv_cache", true)
        .constant("enable_dynamic_shape", true);
    if config.eos_token_id.is_some() {
        let ends: Vec<i64> = ends.filter_map(Value::as_i64).collect();
        compiler = compiler.constant("get_eos_ids", ends);
    }
    if let Some(id) = config.bos_token_id {
        compiler = compiler.constant("get_bos_id", id);
    }
    let stored = find(&files, "model.embed_tokens.weight").ok_or("there is no embedding")??;
    let dtype = dtype.unwrap_or(stored.dtype());
    let mut model = Decoder { b: compiler.builder(), config, files, dtype, context };
    model.forward()?;
    let compiled = model.b.finish()?;
    compiled.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(compiled.save(out)?)
}

fn read_checkpoint(folder: &Path) -> Result<(Config, Vec<Safetensors>)> {
    let path = folder.join("config.json");
    let within = |error: &dyn Error| format!("{}: {error}", path.display());
    let text = std::fs::read(&path).map_err(|error| within(&error))?;
    let config: Config = serde_json::from_slice(&text).map_err(|error| within(&error))?;
    if !matches!(config.model_type.as_str(), "llama" | "qwen3")
        || config.hidden_act.as_ref().is_some_and(|name| name != "silu")
        || config.use_sliding_window == Some(true)
        || config.quantization_config.is_some()
    {
        return Err("only unquantised llama and qwen3 with silu and full attention work".into());
    }
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "safetensors") {
            files.push(Safetensors::open(path)?);
        }
    }
    Ok((config, files))
}

fn find(files: &[Safetensors], name: &str) -> Option<aten_mlx::Result<TensorData>> {
    files.iter().find(|file| file.names().any(|held| held == name)).map(|file| file.get(name))
}

struct Decoder {
    b: Builder,
    config: Config,
    files: Vec<Safetensors>,
    dtype: DType,
    /// How many tokens the cache holds.
    context: i64,
}

impl Decoder {
    fn forward(&mut self) -> Result<()> {
        let count = self.b.dynamic_size("tokens", 1, self.context)?;
        let tokens = self.b.input("tokens", DType::I64, [1.into(), count.clone()])?;
        let positions = self.b.input("positions", DType::I64, [&count])?;
        let start = self.b.item(self.b.select(positions, 0, 0.into())?, 0, self.context - 1)?;

        let embedding = self.weight("model.embed_tokens")?;
        let mut x = self.b.embedding(embedding, tokens)?;
        for layer in (0..self.config.num_hidden_layers).map(|i| format!("model.layers.{i}")) {
            let normed = self.norm(x, &format!("{layer}.input_layernorm"))?;
            let attended = self.attention(normed, &start, &format!("{layer}.self_attn"))?;
            x = self.b.add(x, attended)?;
            let normed = self.norm(x, &format!("{layer}.post_attention_layernorm"))?;
            let gate = self.b.silu(self.linear(normed, &format!("{layer}.mlp.gate_proj"))?)?;
            let up = self.b.mul(gate, self.linear(normed, &format!("{layer}.mlp.up_proj"))?)?;
            x = self.b.add(x, self.linear(up, &format!("{layer}.mlp.down_proj"))?)?;
        }
        let last = self.norm(self.b.slice(x, 1, &count - 1, count)?, "model.norm")?;
        let is_tied = self.config.tie_word_embeddings == Some(true);
        let head = if is_tied { embedding } else { self.weight("lm_head")? };
        let logits = self.b.to(self.b.linear(last, head, None)?, DType::F32)?;
        Ok(self.b.output(logits)?)
    }

    fn attention(&mut self, x: Tensor, start: &Size, name: &str) -> Result<Tensor> {
        let (heads, count) = (self.config.num_attention_heads, self.b.shape(x)?.remove(1));
        let shared = self.config.num_key_value_heads.unwrap_or(heads);
        let width = self.config.head_dim.or(self.config.hidden_size.checked_div(heads));
        let width = width.ok_or("the model has no heads")?;
        let project = |part: &str, heads: usize| -> Result<Tensor> {
            let x = self.linear(x, &format!("{name}.{part}_proj"))?;
            let mut x =
                self.b.reshape(x, [1.into(), count.clone(), Size::from(heads), width.into()])?;
            if part != "v" && self.config.model_type == "qwen3" {
                x = self.norm(x, &format!("{name}.{part}_norm"))?;
            }
            let x = self.b.transpose(x, 1, 2)?;
            if part == "v" { Ok(x) } else { self.rope(x, start, width) }
        };
        let (q, k, v) = (project("q", heads)?, project("k", shared)?, project("v", shared)?);
        let shape = [1, shared as i64, self.context, width as i64];
        let mut remember = |part: &str, new: Tensor| -> Result<Tensor> {
            let cache = self.b.state(&format!("{name}.{part}_cache"), self.dtype, shape)?;
            let args =
                [("cache", cache.into()), ("new_values", new.into()), ("start_pos", start.into())];
            let filled = self.b.call_all("mlx::kv_cache_update", args)?[1];
            self.b.update(cache, filled)?;
            Ok(filled)
        };
        let args = [
            ("query", q.into()),
            ("key", remember("k", k)?.into()),
            ("value", remember("v", v)?.into()),
            ("start_pos", start.into()),
            ("is_causal", true.into()),
        ];
        let mixed = self.b.transpose(self.b.call("mlx::custom_sdpa", args)?, 1, 2)?;
        let mixed = self.b.reshape(mixed, [1.into(), count, Size::from(heads) * width])?;
        self.linear(mixed, &format!("{name}.o_proj"))
    }

    fn rope(&self, x: Tensor, start: &Size, width: usize) -> Result<Tensor> {
        let Config { rope_parameters, rope_scaling, rope_theta, .. } = &self.config;
        let rope = rope_parameters.as_ref().or(rope_scaling.as_ref()).unwrap_or(&Value::Null);
        let number = |key: &str| rope[key].as_f64().ok_or(format!("the rope has no {key}"));
        let base = number("rope_theta").unwrap_or(rope_theta.unwrap_or(10_000.0));
        let spectrum = match rope["rope_type"].as_str().or(rope["type"].as_str()) {
            None | Some("default") => ("base", base.into()),
            // Pairs that turn less than `low` times in the trained context slow down by `factor`,
            // those that turn more than `high` times stay, and those between are blended.
            Some("llama3") => {
                let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
                let (factor, trained) =
                    (number("factor")?, number("original_max_position_embeddings")?);
                let divisors = (0..width / 2).map(|pair| {
                    let divisor = base.powf(2.0 * pair as f64 / width as f64);
                    let kept = ((trained / (TAU * divisor) - low) / (high - low)).clamp(0.0, 1.0);
                    (divisor / (kept + (1.0 - kept) / factor)) as f32
                });
                let divisors = TensorData::from_values(&[width / 2], Vec::from_iter(divisors))?;
                ("freqs", self.b.constant("rope.divisors", divisors)?.into())
            }
            Some(other) => return Err(format!("{other} rope is not supported").into()),
        };
        let args = [("x", x.into()), ("dims", width.into()), ("pos", start.into()), spectrum];
        Ok(self.b.call("mlx::rope", args)?)
    }

    fn norm(&self, x: Tensor, name: &str) -> Result<Tensor> {
        let width = self.b.shape(x)?.pop().and_then(|size| size.fixed()).ok_or("no fixed width")?;
        let weight = Some(self.weight(name)?);
        Ok(self.b.rms_norm(x, &[width as usize], weight, self.config.rms_norm_eps)?)
    }

    fn linear(&self, x: Tensor, name: &str) -> Result<Tensor> {
        let bias = self.parameter(&format!("{name}.bias"))?;
        Ok(self
            .b
            .linear(x, self.weight(name)?, bias)
            .map_err(|error| format!("{name}: {error}"))?)
    }

    fn weight(&self, module: &str) -> Result<Tensor> {
        let name = format!("{module}.weight");
        Ok(self.parameter(&name)?.ok_or(format!("the checkpoint has no {name}"))?)
    }

    fn parameter(&self, name: &str) -> Result<Option<Tensor>> {
        let Some(data) = find(&self.files, name) else { return Ok(None) };
        Ok(Some(self.b.constant(name, data?.to(self.dtype)?)?))
    }
}
