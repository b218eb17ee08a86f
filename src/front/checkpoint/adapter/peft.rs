//! PEFT's settings and names.

use indexmap::IndexMap;
use regex_lite::Regex;
use serde_json::Value as Json;

use super::{Adapter, Change, LowRank, Tensors, partner};
use crate::Result;
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::checkpoint::Config;

/// Settings for training, and those that the tensors show anyway.
const HARMLESS: &str = "peft_version auto_mapping inference_mode r rank_pattern target_modules \
    exclude_modules lora_dropout fan_in_fan_out bias lora_bias modules_to_save layers_to_transform \
    layers_pattern megatron_* eva_config qalora_group_size use_dora runtime_config unsloth* \
    ensure_weight_tying enable_lora merge_weights";

/// Ways to start training that leave the base as it is.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

pub(super) fn read(adapter: &mut Adapter, settings: &Config, tensors: Tensors) -> Result<()> {
    check_method(settings)?;
    adapter.head = match settings.opt::<String>("task_type")?.as_deref() {
        Some("SEQ_CLS") => Some("ForSequenceClassification"),
        Some("TOKEN_CLS") => Some("ForTokenClassification"),
        _ => None,
    };
    let (scale, tokens) = (scales(settings)?, settings.or("trainable_token_indices", Json::Null)?);
    settings.ignore(HARMLESS);
    if let Some(key) =
        settings.first_unread(|value| value.as_object().is_some_and(|it| it.is_empty()))
    {
        return Err(unsupported!("its setting {key:?} is not built; {MERGE}"));
    }
    let short = |(name, tensor): (String, _)| {
        (
            name.strip_prefix("base_model.model.").unwrap_or(&name).replace(".base_layer.", "."),
            tensor,
        )
    };
    // With its embeddings, PEFT saves a module's two versions again.
    let is_copy =
        |name: &str| [".modules_to_save.", ".original_module."].iter().any(|it| name.contains(it));
    let kept = |name: &str| {
        tensors
            .contains_key(&name.replace(".modules_to_save.", ".").replace(".original_module.", "."))
    };
    let own = tensors.clone().into_iter().filter(|(name, _)| !(is_copy(name) && kept(name)));
    let mut tensors = Tensors::from_iter(own.map(short));
    for name in Vec::from_iter(tensors.keys().cloned()) {
        let pair =
            [(".lora_A.weight", ".lora_B.weight"), (".lora_embedding_A", ".lora_embedding_B")];
        let Some((at, second)) = pair.iter().find_map(|(a, b)| name.strip_suffix(a).zip(Some(b)))
        else {
            continue;
        };
        let (down, up) =
            (partner(&mut tensors, name.clone())?, partner(&mut tensors, format!("{at}{second}"))?);
        ensure!(
            down.shape().len() >= 2 && up.shape().len() >= 2,
            invalid!("{name:?} is no matrix")
        );
        // A convolution's have axes for its taps.
        let (rows, rank) = (up.shape()[0], down.shape()[0]);
        let down = down.reshape(&[rank, down.shape()[1..].iter().product()])?;
        let scale = scale(at, rank);
        let lengths = ["", ".weight"]
            .iter()
            .find_map(|end| tensors.remove(&format!("{at}.lora_magnitude_vector{end}")));
        if let Some(bias) = tensors.remove(&format!("{at}.lora_B.bias")) {
            let bias =
                bias.data.cast(crate::DType::F32)?.reshape(&[1, rows])?.scale(0, &[scale])?;
            adapter.changes.push((format!("{at}.bias"), Change::Add(bias.reshape(&[rows])?)));
        }
        let (up, lengths) = (up.reshape(&[rows, rank])?, lengths.map(|it| it.data));
        let change = LowRank { up, down, scale, lengths, is_turned: second.contains("embedding") };
        adapter.changes.push((format!("{at}.weight"), Change::LowRank(change)));
    }
    for (name, tensor) in tensors {
        ensure!(
            !name.contains(".lora_"),
            unsupported!("its tensor {name:?} is not LoRA's; {MERGE}")
        );
        adapter.changes.push(match name.strip_suffix(".token_adapter.trainable_tokens_delta") {
            Some(at) => {
                (format!("{at}.weight"), Change::Rows(token_rows(&tokens, at)?, tensor.data))
            }
            None => (name.replace(".token_adapter.", "."), Change::Whole(tensor.data)),
        });
    }
    Ok(())
}

const MERGE: &str = "merge it with PEFT's merge_and_unload, and compile what that saves";

fn check_method(settings: &Config) -> Result<()> {
    let method: String = settings.get("peft_type")?;
    ensure!(
        method == "LORA",
        unsupported!("its method is {method}, and only LORA is built; {MERGE}")
    );
    match settings.or("init_lora_weights", Json::Null)? {
        Json::String(start) if !PLAIN_STARTS.contains(&&*start.to_lowercase()) => Err(
            unsupported!("its init_lora_weights is {start:?}, which changes the base too; {MERGE}"),
        ),
        _ => Ok(()),
    }
}

/// From a layer's name and rank to the factor on its product.
fn scales(settings: &Config) -> Result<impl Fn(&str, usize) -> f32 + use<>> {
    let (usual, is_stabilized) = (settings.or("lora_alpha", 8.0)?, settings.flag("use_rslora")?);
    let mut alphas = Vec::new();
    for (pattern, alpha) in settings.or("alpha_pattern", IndexMap::<String, f64>::new())? {
        let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$"));
        alphas.push((
            regex.map_err(|error| invalid!("alpha_pattern has {pattern:?}").because(error))?,
            alpha,
        ));
    }
    Ok(move |layer: &str, rank: usize| {
        let alpha = alphas.iter().find(|(regex, _)| regex.is_match(layer)).map_or(usual, |it| it.1);
        (alpha / if is_stabilized { (rank as f64).sqrt() } else { rank as f64 }) as f32
    })
}

/// The setting is a list, or one for each layer. A tied head has its embedding's.
fn token_rows(setting: &Json, layer: &str) -> Result<Vec<usize>> {
    let own = setting.as_object().and_then(|all| {
        all.iter().find(|(name, _)| layer.ends_with(*name)).map(|it| it.1).or(all.values().next())
    });
    serde_json::from_value(own.unwrap_or(setting).clone()).map_err(|error| {
        invalid!("trainable_token_indices has no tokens for {layer}").because(error)
    })
}
