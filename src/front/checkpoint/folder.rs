//! A folder as transformers or mlx-lm saves it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Checkpoint, Config, Parameter, SafetensorsFile, Settings, mlx, open_file};
use crate::Result;
use crate::base::error::{Within, ensure, invalid, over_limit, unsupported};

pub(crate) const CONFIG: &str = "config.json";
const GENERATION: &str = "generation_config.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
const MAX_JSON_BYTES: u64 = 64 << 20;

pub(super) fn read(folder: &Path) -> Result<Checkpoint> {
    let config = read_json(folder, CONFIG)?;
    let config = config.ok_or_else(|| match folder.join("adapter_config.json").exists() {
        true => {
            invalid!("it holds an adapter alone; merge that into its model, and save the result")
        }
        false => invalid!(
            "the folder has no {CONFIG}, so it is no checkpoint; a GGUF file goes by its own path"
        ),
    })?;
    check_quantizer(&config)?;
    let generation = read_json(folder, GENERATION)?.unwrap_or_default();
    let mut files = Vec::from([CONFIG, GENERATION, INDEX].map(|name| folder.join(name).into()));
    let mut tensors = BTreeMap::new();
    for shard in shards(folder)? {
        let file = SafetensorsFile::open(&folder.join(&shard))?;
        for name in file.names() {
            let earlier = tensors.insert(mlx::renamed(name), Parameter::new(name, file.get(name)?));
            ensure!(earlier.is_none(), invalid!("the tensor {name:?} is in two shards"));
        }
        files.push(file.path);
    }
    let (end_of_turn, has_whole_norms) = (tokenizer_end(folder), mlx::has_whole_norms(&tensors));
    let (dtype, notes) = (None, Vec::new());
    Ok(Checkpoint {
        config,
        generation,
        end_of_turn,
        tensors,
        has_whole_norms,
        dtype,
        notes,
        files,
    })
}

/// A program needs no tokenizer, so one that cannot be read is no error here.
fn tokenizer_end(folder: &Path) -> Option<i64> {
    #[derive(Deserialize)]
    struct Tokenizer {
        added_tokens: Vec<Token>,
    }
    #[derive(Deserialize)]
    struct Token {
        id: i64,
        content: String,
    }
    let settings: Settings = read_json(folder, "tokenizer_config.json").ok()??;
    let end = settings.get("eos_token").map(|end| end.get("content").unwrap_or(end))?;
    let Tokenizer { added_tokens } = read_json(folder, "tokenizer.json").ok()??;
    added_tokens.into_iter().find(|token| *end == token.content).map(|token| token.id)
}

fn check_quantizer(config: &Settings) -> Result<()> {
    // mlx-lm writes this key, and leaves the other as the source had it.
    let settings =
        config.get("quantization_config").filter(|_| !config.contains_key("quantization"));
    let named = settings.and_then(|all| all.get("quant_method")?.as_str());
    let method = named.or(settings.and_then(|all| all.get("load_in_8bit")).map(|_| "bitsandbytes"));
    match method.filter(|method| *method != "mxfp4") {
        None => Ok(()),
        Some(method) => Err(unsupported!(
            "it is quantised with {method:?}, which is not read; compile the model that it was made \
             from, with --quantize, or an MLX or GGUF copy"
        )),
    }
}

fn read_json<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>> {
    let path = folder.join(name);
    if !path.exists() {
        return Ok(None);
    }
    let file = open_file(&path)?;
    ensure!(file.len() <= MAX_JSON_BYTES, over_limit!("{name} is over {MAX_JSON_BYTES} bytes"));
    let bytes = file.read_all()?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(text).map_err(|error| invalid!("{name} is not valid").because(error))
}

/// As in transformers, one whole file comes before an index.
pub(crate) fn shards(folder: &Path) -> Result<BTreeSet<String>> {
    if folder.join(WEIGHTS).exists() {
        return Ok([WEIGHTS.into()].into());
    }
    let shards = indexed_shards(folder)?;
    match shards.iter().find(|shard| !folder.join(shard).exists()) {
        Some(shard) => {
            Err(invalid!("{INDEX} names {shard:?}, which is missing; download or copy it again"))
        }
        None => Ok(shards),
    }
}

/// The files that the folder's index names.
pub(crate) fn indexed_shards(folder: &Path) -> Result<BTreeSet<String>> {
    let index = read_json(folder, INDEX)?.ok_or_else(|| no_weights(folder))?;
    let places: BTreeMap<String, String> = Config::new(index).get("weight_map").within(|| INDEX)?;
    let shards: BTreeSet<String> = places.into_values().collect();
    for shard in &shards {
        ensure!(
            Path::new(shard).components().all(|part| matches!(part, Component::Normal(_))),
            invalid!("{INDEX} names {shard:?}, which is outside its folder")
        );
        ensure!(
            shard.ends_with(".safetensors"),
            invalid!("{INDEX} names {shard:?}, which is not a safetensors file")
        );
    }
    Ok(shards)
}

fn no_weights(folder: &Path) -> crate::Error {
    let is_pickle = |entry: fs::DirEntry| {
        entry.path().extension().is_some_and(|end| ["bin", "pt", "pth"].iter().any(|e| end == *e))
    };
    match fs::read_dir(folder).into_iter().flatten().flatten().any(is_pickle) {
        true => unsupported!(
            "its weights are pickled, which could run code; save them as safetensors, with \
             transformers' save_pretrained"
        ),
        false => invalid!("the folder has neither {WEIGHTS} nor {INDEX}"),
    }
}
