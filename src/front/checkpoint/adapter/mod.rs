//! LoRA adapters, as PEFT and mlx-lm save them.

mod apply;
mod mlx;
mod peft;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::folder::{read_json, read_tensors};
use super::{Config, Parameter, Settings};
use crate::Result;
use crate::base::error::{Within, ensure, invalid};
use crate::weights::Weight;

pub(crate) const SETTINGS: &str = "adapter_config.json";
/// The first that a folder has holds its weights.
pub(crate) const WEIGHTS: [&str; 3] =
    ["adapter_model.safetensors", "adapters.safetensors", "adapter_model.bin"];

pub(crate) struct Adapter {
    pub folder: PathBuf,
    /// The Hub id or the path of the model that it was trained on, and its revision.
    pub base: Option<(String, Option<String>)>,
    /// By the names of the tensors that they change, in the order in which they do.
    changes: Vec<(String, Change)>,
    /// Whether a change of a tied embedding leaves the head as it was.
    unties: bool,
    /// How the name of its class in transformers ends, if it brings a classifier.
    head: Option<&'static str>,
    files: Vec<Arc<Path>>,
}

enum Change {
    Whole(Weight),
    Add(Weight),
    /// New values for the rows of these tokens.
    Rows(Vec<usize>, Weight),
    LowRank(LowRank),
}

/// Adds `scale * up @ down` to a layer `[out, in]`, or to each of a stack.
struct LowRank {
    up: Weight,
    down: Weight,
    scale: f32,
    /// DoRA's length for each output's weights.
    lengths: Option<Weight>,
    /// Whether the layer is `[in, out]`.
    is_turned: bool,
}

type Tensors = BTreeMap<String, Parameter>;

impl Adapter {
    pub fn is_at(folder: &Path) -> bool {
        folder.join(SETTINGS).is_file()
    }

    pub fn open(folder: &Path) -> Result<Self> {
        Self::read(folder).within(|| format!("the adapter {}", folder.display()))
    }

    fn read(folder: &Path) -> Result<Self> {
        let missing = |name| invalid!("it is no folder with {name}").missing(folder.join(name));
        let settings: Settings = read_json(folder, SETTINGS)?.ok_or_else(|| missing(SETTINGS))?;
        let file = WEIGHTS.iter().map(|name| folder.join(name)).find(|path| path.exists());
        let file = file.ok_or_else(|| missing(WEIGHTS[0]))?;
        let (is_peft, settings) = (settings.contains_key("peft_type"), Config::new(settings));
        let base =
            settings.opt::<String>(if is_peft { "base_model_name_or_path" } else { "model" })?;
        let mut adapter = Self {
            folder: folder.into(),
            base: base.filter(|name| !name.is_empty()).zip(Some(settings.opt("revision")?)),
            changes: Vec::new(),
            unties: is_peft,
            head: None,
            files: vec![folder.join(SETTINGS).into(), file.as_path().into()],
        };
        let read = if is_peft { peft::read } else { mlx::read };
        read(&mut adapter, &settings, read_tensors(&file)?)?;
        ensure!(!adapter.changes.is_empty(), invalid!("it holds no tensor"));
        adapter.changes.sort_by_key(|(_, change)| !matches!(change, Change::Whole(_)));
        Ok(adapter)
    }
}

/// The part of a layer's pair that goes with another.
fn partner(tensors: &mut Tensors, name: String) -> Result<Weight> {
    tensors
        .remove(&name)
        .map(|it| it.data)
        .ok_or_else(|| invalid!("the tensor {name:?} is missing"))
}

/// Whether a tensor is a language model's table of tokens, which its head may share.
fn is_embedding(name: &str) -> bool {
    matches!(name.rsplit('.').nth(1), Some("embed_tokens" | "wte"))
}
