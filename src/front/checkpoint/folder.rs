//! A folder as transformers or mlx-lm saves it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::shards::{ADAPTER, INDEX, shards};
use super::{Checkpoint, Parameter, SafetensorsFile, Settings, open_file};
use crate::Result;
use crate::base::error::{ensure, invalid, over_limit, unsupported};
use crate::front::companions::{json, tokens_in};

pub(crate) const CONFIG: &str = "config.json";
const GENERATION: &str = "generation_config.json";
const MAX_JSON_BYTES: u64 = 64 << 20;

pub(super) fn read(folder: &Path) -> Result<Checkpoint> {
    let config = read_json(folder, CONFIG)?;
    let config = config.ok_or_else(|| match folder.join(ADAPTER).exists() {
        true => {
            invalid!("it holds an adapter alone; merge that into its model, and save the result")
        }
        false => invalid!(
            "the folder has no {CONFIG}, so it is no checkpoint; a GGUF file goes by its own path"
        )
        .missing(folder.join(CONFIG)),
    })?;
    check_quantizer(&config)?;
    let generation = read_json(folder, GENERATION)?.unwrap_or_default();
    let mut files = Vec::from([CONFIG, GENERATION, INDEX].map(|name| folder.join(name).into()));
    let mut tensors = BTreeMap::new();
    for shard in shards(folder)? {
        let file = SafetensorsFile::open(&folder.join(&shard))?;
        for name in file.names() {
            let earlier = tensors.insert(name.to_owned(), Parameter::new(name, file.get(name)?));
            ensure!(earlier.is_none(), invalid!("the tensor {name:?} is in two shards"));
        }
        files.push(file.path);
    }
    let (tokens, notes) = (tokens_in(folder), Vec::new());
    let (modules, folder) = (super::modules::read(folder, &mut files)?, Some(folder.into()));
    Ok(Checkpoint {
        config,
        generation,
        tokens,
        tensors,
        modules,
        folder,
        is_gguf: false,
        notes,
        files,
    })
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
             from, with Compiler::quantize, or an MLX or GGUF copy"
        )),
    }
}

pub(super) fn read_json<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>> {
    let path = folder.join(name);
    if !path.exists() {
        return Ok(None);
    }
    let file = open_file(&path)?;
    ensure!(file.len() <= MAX_JSON_BYTES, over_limit!("{name} is over {MAX_JSON_BYTES} bytes"));
    serde_json::from_slice(&json::standard(&file.read_all()?))
        .map_err(|error| invalid!("{name} is not valid").because(error))
}
