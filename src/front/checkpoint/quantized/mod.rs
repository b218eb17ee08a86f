//! Checkpoints that were quantised for other runtimes. Their tensors' names say each layer's form.

mod bitsandbytes;
mod floats;
mod integers;

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::{Config, Parameter, Settings};
use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::base::text::{bytes, counted};
use crate::weights::{Inputs, Weight};
use crate::{DType, Quantization, Result};

const METHODS: [&str; 7] =
    ["awq", "bitsandbytes", "compressed-tensors", "fbgemm_fp8", "fp8", "gptq", "modelopt"];

/// The scales of activations and caches, which MLX does not round.
const FOR_ACTIVATIONS: [&str; 7] = [
    ".input_scale",
    ".input_global_scale",
    ".input_zero_point",
    "activation_scale",
    ".output_scale",
    ".k_scale",
    ".v_scale",
];

/// How many layers the error of a conversion is measured on.
const SAMPLED_LAYERS: usize = 64;

/// A checkpoint's tensors, while its layers' parts are taken from among them.
struct Parts<'a> {
    settings: Config,
    tensors: &'a mut BTreeMap<String, Parameter>,
}

/// A layer's weight, and the bytes in which it came.
type Layer = (Parameter, usize);

/// Makes one tensor of each layer's parts, and gives notes for the user. A layer for which MLX has no
/// form is rounded to 8 bits, unless `keeps_floats`.
pub(super) fn read(
    settings: Settings,
    tensors: &mut BTreeMap<String, Parameter>,
    keeps_floats: bool,
) -> Result<Vec<String>> {
    let (block, mut notes) = (block_size(&settings), Vec::new());
    let mut parts = Parts { settings: Config::new(settings), tensors };
    let method = parts.method()?;
    let count = parts.tensors.len();
    parts.tensors.retain(|name, _| !FOR_ACTIVATIONS.iter().any(|end| name.ends_with(end)));
    if parts.tensors.len() < count || method.ends_with("fp8") || parts.rounds_activations()? {
        notes.push(
            "only its weights stay quantised: MLX does not round activations or caches".into(),
        );
    }
    let (meant, mut converted) = (parts.float_type(), Vec::new());
    for name in Vec::from_iter(parts.tensors.keys().cloned()) {
        let layer = parts.layer(&method, &name, block).within(|| format!("tensor {name:?}"))?;
        let Some((mut layer, stored)) = layer else { continue };
        layer.meant = Some(meant);
        if layer.packing.as_ref().is_none_or(|it| it.mode == "affine" && it.group_size % 32 != 0) {
            layer = layer.holding(layer.values()?);
            converted.push((layer.name.clone(), stored));
        }
        let twin = parts.tensors.insert(layer.name.to_string(), layer);
        ensure!(twin.is_none(), invalid!("the layer of {name:?} is stored in two forms"));
    }
    if !keeps_floats && !converted.is_empty() {
        notes.push(round(&method, parts.tensors, &converted, meant)?);
    }
    Ok(notes)
}

/// Gives the note that says what this costs.
fn round(
    method: &str,
    tensors: &mut BTreeMap<String, Parameter>,
    layers: &[(std::sync::Arc<str>, usize)],
    dtype: DType,
) -> Result<String> {
    let (mut sums, mut sizes) = ([0.0; 2], [0; 2]);
    for (index, (name, stored)) in layers.iter().enumerate() {
        let layer = tensors.get_mut(&**name).expect("it was put there");
        let (values, width) = (layer.data.cast(dtype)?, layer.data.width());
        let mut size = values.byte_len();
        if let Some(group) = [64, 32].into_iter().find(|group| width % group == 0) {
            let format = Quantization::affine(8, group);
            if index % layers.len().div_ceil(SAMPLED_LAYERS) == 0 {
                let [error, all] = layer.data.rounding_error(format, dtype)?;
                sums = [sums[0] + error, sums[1] + all];
            }
            let parts = values.quantize(name, format, Inputs::default())?;
            size = parts.codes.byte_len() + 2 * parts.scales.byte_len();
            *layer = Parameter::packed(name, parts, format);
        }
        sizes = [sizes[0] + stored, sizes[1] + size];
    }
    Ok(format!(
        "MLX lacks the {method} form of {}, which become 8w: this adds {:.2}% RMS error to those \
         weights, and they take {} in place of {}; Compiler::quantize chooses another format",
        counted(layers.len(), "layer"),
        100.0 * (sums[0] / sums[1].max(f64::MIN_POSITIVE)).sqrt(),
        bytes(sizes[1] as u64),
        bytes(sizes[0] as u64),
    ))
}

/// The rows and columns that share a scale, where the settings give them.
fn block_size(settings: &Settings) -> Option<[usize; 2]> {
    let groups = settings.get("config_groups").and_then(Json::as_object).into_iter().flatten();
    let given = groups.map(|(_, group)| &group["weights"]["block_structure"]);
    let mut all = settings.get("weight_block_size").into_iter().chain(given);
    all.find_map(|block| serde_json::from_value(block.clone()).ok())
}

impl Parts<'_> {
    fn method(&self) -> Result<String> {
        let settings = &self.settings;
        let method = settings.or("quant_method", String::from("bitsandbytes"))?.to_lowercase();
        ensure!(
            METHODS.contains(&&*method),
            unsupported!(
                "it is quantised with {method:?}, which is none of {}; compile the model that it was \
                 made from, with Compiler::quantize, or an MLX or GGUF copy",
                METHODS.join(", ")
            )
        );
        // These change what the stored numbers mean.
        settings.expect("quantization_status", "compressed")?;
        settings.expect("transform_config", Settings::new())?;
        Config::new(settings.or("sparsity_config", Settings::new())?).expect("format", "dense")?;
        Ok(method)
    }

    fn rounds_activations(&self) -> Result<bool> {
        let groups = self.settings.or("config_groups", Settings::new())?;
        Ok(groups.values().any(|group| group["input_activations"].is_object()))
    }

    /// That of the tensors which were not quantised.
    fn float_type(&self) -> DType {
        let plain = self.tensors.values().filter(|it| it.data.e4m3_codes().is_none());
        let plain = plain.filter(|it| it.name.ends_with("weight") && it.dtype().is_some());
        plain.max_by_key(|it| it.data.byte_len()).map_or(DType::BF16, |it| it.data.dtype())
    }

    /// The layer whose codes have this name, if they are codes.
    fn layer(
        &mut self,
        method: &str,
        name: &str,
        block: Option<[usize; 2]>,
    ) -> Result<Option<Layer>> {
        let Some(codes) = self.tensors.get(name).map(|it| it.data.clone()) else { return Ok(None) };
        let (at, last) = name.rsplit_once('.').unwrap_or_default();
        let has = |end: &str| self.tensors.contains_key(&format!("{at}.{end}"));
        let is_e4m3 = codes.e4m3_codes().is_some() && !last.contains("scale");
        let read = match (last, codes.dtype()) {
            ("qweight", DType::I32) if method == "awq" => integers::awq,
            ("qweight", DType::I32) if method == "gptq" => integers::gptq,
            ("weight_packed", DType::I32) => integers::packed,
            ("weight", DType::I8) if has("SCB") => bitsandbytes::eight_bits,
            ("weight", DType::I8) => integers::plain,
            ("weight", _) if has("weight.absmax") => bitsandbytes::four_bits,
            ("weight" | "weight_packed", DType::U8) => floats::four_bits,
            _ if is_e4m3 => {
                self.tensors.remove(name);
                return Ok(Some((
                    floats::eight_bits(self, name, &codes, block)?,
                    codes.byte_len() / 4,
                )));
            }
            _ => return Ok(None),
        };
        ensure!(
            codes.shape().len() == 2 && codes.byte_len() > 0,
            invalid!("its shape {:?} is no matrix", codes.shape())
        );
        self.tensors.remove(name);
        Ok(Some((read(self, at, &codes)?, codes.byte_len())))
    }

    fn opt(&mut self, at: &str, end: &str) -> Option<Weight> {
        self.tensors.remove(&format!("{at}.{end}")).map(|it| it.data)
    }

    fn take(&mut self, at: &str, end: &str) -> Result<Weight> {
        self.opt(at, end).ok_or_else(|| invalid!("its {end} is missing"))
    }
}

/// The same rows of bytes or of 32-bit integers, as uint32.
fn words(codes: &Weight) -> Result<Weight> {
    let row = codes.width() * codes.dtype().size();
    ensure!(row.is_multiple_of(4), unsupported!("its rows of {row} bytes fill no whole words"));
    codes.reinterpret(DType::U32, codes.byte_len() / 4)?.reshape(&codes.rows_of(row / 4))
}
