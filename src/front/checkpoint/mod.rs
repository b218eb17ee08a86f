//! Published models: a configuration and named lazy weights, as their format spells them.
//! Nothing here knows a family, and no code from a checkpoint runs.

pub(super) mod adapter;
mod config;
pub(crate) mod folder;
pub(super) mod gguf;
pub(crate) mod mlx;
pub(super) mod modules;
mod parameter;
mod quantized;
mod safetensors;
pub(crate) mod shards;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::adapter::Adapter;
pub use self::config::Config;
pub(crate) use self::config::Settings;
pub(crate) use self::modules::Module;
pub use self::parameter::Parameter;
pub(crate) use self::parameter::{Extras, Packing};
pub(crate) use self::safetensors::SafetensorsFile;
use crate::Result;
use crate::base::error::{Within, ensure, invalid, reading};
use crate::front::companions::Tokens;
use crate::weights::Storage;

/// How Git LFS begins the small file that stands for one which was not fetched.
const LFS_POINTER: &[u8] = b"version https://git-lfs";

#[derive(Clone, Debug)]
pub(crate) struct Checkpoint {
    pub config: Settings,
    /// The settings for generating, which hold the end tokens.
    pub generation: Settings,
    pub tokens: Tokens,
    pub tensors: BTreeMap<String, Parameter>,
    pub modules: Vec<Module>,
    folder: Option<PathBuf>,
    /// The folder of the adapter that has changed it.
    pub adapter: Option<PathBuf>,
    /// Whether `config` is GGUF's metadata, and the tensors have its names.
    pub is_gguf: bool,
    /// What the user should know.
    pub notes: Vec<String>,
    /// What it was read from.
    pub files: Vec<Arc<Path>>,
}

impl Checkpoint {
    /// Whether the path is meant as a checkpoint, and not as an archive.
    pub fn is_at(path: &Path) -> bool {
        path.is_dir() || gguf::is_at(path)
    }

    /// With `keeps_floats`, a quantised layer that MLX has no form for is not rounded again.
    pub fn open(path: &Path, keeps_floats: bool) -> Result<Self> {
        if path.is_dir() { folder::read(path, keeps_floats) } else { gguf::read(path) }
    }

    /// An adapter may bring a tokenizer with more tokens, and a chat template.
    fn use_tokenizer_of(&mut self, adapter: &Path) {
        if let Some(folder) = &self.folder {
            self.tokens = crate::front::companions::tokens_in(folder, Some(adapter));
        }
        self.adapter = Some(adapter.into());
    }

    /// The tokens of a short text. One that is an added token needs no tokenizer to be built.
    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        if let Some(&token) = self.tokens.added.get(text) {
            return Ok(vec![token]);
        }
        #[cfg(feature = "generate")]
        if let Some(folder) = &self.folder {
            use crate::front::{companions, vocabulary::Vocabulary};
            let vocabulary = Vocabulary::in_folder(folder, &companions::read(folder)?)?;
            return Ok(vocabulary.encode(text, false)?.into_iter().map(i64::from).collect());
        }
        Err(invalid!("that is no added token, and other texts need the generate feature"))
    }

    /// Those in another of its files, or none if it lacks that.
    pub fn settings_in(&self, name: &str) -> Result<Settings> {
        let found = self.folder.as_deref().map(|folder| folder::read_json(folder, name));
        Ok(found.transpose()?.flatten().unwrap_or_default())
    }
}

fn open_file(path: &Path) -> Result<Storage> {
    let name = path.display().to_string();
    let metadata = reading(path, Path::metadata).within(|| &name)?;
    ensure!(metadata.is_file(), invalid!("{name} is not a file"));
    let file = Arc::new(File::open(path).within(|| &name)?);
    let (whole, mut start) =
        (Storage::in_file(file, 0, metadata.len(), None, &name), [0; LFS_POINTER.len()]);
    ensure!(
        whole.read_at(0, &mut start).is_err() || start != LFS_POINTER,
        invalid!("{name} is a Git LFS pointer; run `git lfs pull`, or give the model's Hub id")
    );
    Ok(whole)
}
