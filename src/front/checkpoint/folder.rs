//! A folder as transformers or mlx-lm saves it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::shards::{INDEX, shards};
use super::{Checkpoint, Parameter, SafetensorsFile, Settings, open_file, quantized};
use crate::Result;
use crate::base::error::{Within, ensure, invalid, over_limit};
use crate::front::companions::{json, tokens_in};
use crate::front::pt2::state_dict;

pub(crate) const CONFIG: &str = "config.json";
/// Where older GPTQ checkpoints have their settings.
pub(crate) const GPTQ_CONFIG: &str = "quantize_config.json";
const GENERATION: &str = "generation_config.json";
const MAX_JSON_BYTES: u64 = 64 << 20;

pub(super) fn read(folder: &Path, keeps_floats: bool) -> Result<Checkpoint> {
    let config = read_json(folder, CONFIG)?.ok_or_else(|| {
        invalid!(
            "the folder has no {CONFIG}, so it is no checkpoint; a GGUF file goes by its own path"
        )
        .missing(folder.join(CONFIG))
    })?;
    let generation = read_json(folder, GENERATION)?.unwrap_or_default();
    let mut files = Vec::from([CONFIG, GENERATION, INDEX].map(|name| folder.join(name).into()));
    let mut tensors = BTreeMap::new();
    for shard in shards(folder)? {
        for (name, tensor) in read_tensors(&folder.join(&shard))? {
            let earlier = tensors.insert(name.clone(), tensor);
            ensure!(earlier.is_none(), invalid!("the tensor {name:?} is in two shards"));
        }
        files.push(folder.join(shard).into());
    }
    let notes = match quantizer(folder, &config)? {
        Some(settings) => quantized::read(settings, &mut tensors, keeps_floats)?,
        None => Vec::new(),
    };
    if let Some(name) = tensors.values().find_map(|it| it.data.e4m3_codes().and(Some(&it.name))) {
        return Err(invalid!(
            "the tensor {name:?} is FP8, but {CONFIG} does not say how it is scaled"
        ));
    }
    Ok(Checkpoint {
        config,
        generation,
        tokens: tokens_in(folder, None),
        tensors,
        modules: super::modules::read(folder, &mut files)?,
        folder: Some(folder.into()),
        adapter: None,
        is_gguf: false,
        notes,
        files,
    })
}

/// Those of a `.safetensors` file, or of a `.bin` that `torch.save` wrote.
pub(super) fn read_tensors(path: &Path) -> Result<BTreeMap<String, Parameter>> {
    let all = if path.extension().is_some_and(|end| end == "bin") {
        state_dict(path, open_file(path)?).within(|| path.display())?
    } else {
        let file = SafetensorsFile::open(path)?;
        file.names().map(|name| Ok((name.to_owned(), file.get(name)?))).collect::<Result<_>>()?
    };
    Ok(all.into_iter().map(|(name, data)| (name.clone(), Parameter::new(&name, data))).collect())
}

/// The settings of a form that is not MLX's own.
fn quantizer(folder: &Path, config: &Settings) -> Result<Option<Settings>> {
    let Some(settings) = config.get("quantization_config").and_then(|it| it.as_object()) else {
        let mut old: Option<Settings> = read_json(folder, GPTQ_CONFIG)?;
        if let Some(settings) = &mut old {
            settings.entry("quant_method").or_insert("gptq".into());
        }
        return Ok(old.filter(|_| !config.contains_key("quantization")));
    };
    let is_named = match settings.get("quant_method") {
        Some(method) => method != "mxfp4",
        None => settings.contains_key("load_in_8bit"),
    };
    // mlx-lm writes this key, and leaves the other as the source had it.
    Ok((is_named && !config.contains_key("quantization")).then(|| settings.clone()))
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
