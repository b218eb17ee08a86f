//! Reads `torch.export` archives into a [`Graph`].

mod assumptions;
mod bounds;
mod convert;
mod expression;
mod guards;
mod identify;
mod in_memory;
mod payload;
mod pickle;
mod schema;
mod scope;
mod signature;
#[cfg(test)]
mod tests;
mod torch_save;
mod zip;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use crate::base::array::Array;
use crate::base::dtype::DType;
use crate::base::error::{Result, Within, ensure, invalid, over_limit, reading, unsupported};
use crate::front::graph::Graph;
use crate::weights::{Storage, Weight};
pub(crate) use in_memory::graph_in_memory;
use payload::Payloads;
pub(crate) use torch_save::state_dict;
use torch_save::{Saved, Stored};
use zip::{Scratch, Zip};

/// The one graph of an archive from torch 2.6 or 2.7.
const FLAT_PROGRAM: &str = "serialized_exported_program.json";
/// What `torch.export.save` calls its model.
const DEFAULT_MODEL: &str = "model";
const MAX_JSON_BYTES: u64 = 2 << 30;
const MAX_MODELS: usize = 4096;

/// Choices in how a graph is read.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReadOptions {
    /// The upper bound of input sizes and integer inputs that were exported without one.
    pub default_bound: Option<i64>,
}

/// An open `.pt2` file.
pub(crate) struct Archive {
    zip: Zip,
    /// Whether the entries are named as torch 2.6 and 2.7 name them.
    flat: bool,
    models: Vec<String>,
}

impl Archive {
    /// Reads the list of entries, or says what else the file is.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::open_unnamed(path).within(|| path.display())
    }

    fn open_unnamed(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Err(identify::directory());
        }
        // Opening a pipe would block, and a zip is read from its end.
        ensure!(reading(path, Path::metadata)?.is_file(), invalid!("this is not a regular file"));
        let file = Arc::new(File::open(path)?);
        let len = file.metadata()?.len();
        identify::check_start(&file, path)?;
        let markers = ["archive_format", FLAT_PROGRAM];
        let zip = Zip::open(file, 0, len, &markers).map_err(identify::unreadable_zip)?;
        zip.check_byte_order()?;
        let flat = zip.contains(FLAT_PROGRAM);
        let models: Vec<String> = if flat {
            vec![DEFAULT_MODEL.into()]
        } else if zip.contains("archive_format") {
            let names = zip.names();
            names
                .filter_map(|name| name.strip_prefix("models/")?.strip_suffix(".json"))
                .map(String::from)
                .collect()
        } else {
            Vec::new()
        };
        ensure!(!models.is_empty(), identify::other_zip(&zip));
        ensure!(
            models.len() <= MAX_MODELS,
            over_limit!("the archive holds {} models; the limit is {MAX_MODELS}", models.len())
        );
        Ok(Self { zip, flat, models })
    }

    /// The names of the models, in the order of the archive. There is at least one.
    pub fn model_names(&self) -> Vec<String> {
        self.models.clone()
    }

    /// Reads a model's graph. Its weights stay in the file.
    pub fn graph(&self, name: &str, options: &ReadOptions) -> Result<Graph> {
        self.check_model(name)?;
        let entry: String =
            if self.flat { FLAT_PROGRAM.into() } else { format!("models/{name}.json") };
        let json = self.zip.unpacked(&entry, MAX_JSON_BYTES)?;
        let payloads = Payloads::open(&self.zip, (!self.flat).then_some(name));
        let weight = |name: &str| payloads.as_ref().map_err(Clone::clone)?.get(name);
        let graph = read_program(&json, &weight, options).within(|| entry)?;
        payloads.map(|_| graph)
    }

    /// The arguments with which a model was exported, flattened; none if they were not saved.
    ///
    /// There is one for each user or frozen input. A number or truth value is a 0-d array, and a
    /// string or Python's `None` is `None`.
    pub fn sample_inputs(&self, name: &str) -> Result<Vec<Option<Array>>> {
        self.check_model(name)?;
        let entry = match self.flat {
            true => "serialized_example_inputs.pt".into(),
            false => format!("data/sample_inputs/{name}.pt"),
        };
        match Saved::open_optional(&self.zip, &entry, &mut Scratch::new(&self.zip))? {
            Some(saved) => saved.leaves().within(|| &entry),
            None => Ok(Vec::new()),
        }
    }

    fn check_model(&self, name: &str) -> Result<()> {
        ensure!(
            self.models.iter().any(|model| model == name),
            invalid!("the archive has no model named {name:?}; it has {:?}", self.models)
        );
        Ok(())
    }
}

/// Finds a held tensor by its name in the model.
type Weights<'a> = dyn Fn(&str) -> Result<Stored> + 'a;

fn read_program(json: &Storage, weights: &Weights, options: &ReadOptions) -> Result<Graph> {
    let text = String::from_utf8(json.read_all()?)
        .map_err(|error| invalid!("not UTF-8 text").because(error.utf8_error()))?;
    let program = schema::parse_program(&text);
    if program.is_err()
        && let Some(quoted) = schema::quote_non_finite(&text)
    {
        return read_program(&Storage::in_memory(quoted), weights, options);
    }
    signature::read(&program?, (json, &text), weights, options)
}

/// Refuses a rank that no real tensor has, before anything is allocated for it.
fn check_rank(rank: usize) -> Result<()> {
    const MAX_RANK: usize = 64;
    ensure!(rank <= MAX_RANK, over_limit!("a tensor has {rank} axes; the limit is {MAX_RANK}"));
    Ok(())
}

/// A view of a stored tensor. Zero strides can repeat a few bytes without end, so that is limited.
fn stored_view(
    storage: Storage,
    dtype: DType,
    shape: &[usize],
    strides: &[usize],
    offset: usize,
) -> Result<Weight> {
    const MAX_REPEATED_BYTES: u64 = 1 << 30;
    let stored = storage.len();
    let view = Weight::from_storage(storage, dtype, shape, strides, offset)?;
    ensure!(
        view.byte_len() as u64 <= stored.saturating_add(MAX_REPEATED_BYTES),
        over_limit!(
            "a tensor of shape {shape:?} repeats {stored} stored bytes to over 1 GiB; \
             call expand() in forward instead"
        )
    );
    Ok(view)
}

fn no_elements() -> crate::Error {
    invalid!(
        "the tensor has no data, as when a model is exported with meta or fake tensors; \
         export it with its real weights"
    )
}

fn custom_object(class: &str) -> crate::Error {
    unsupported!("the model uses the custom object {class:?}, which runs only in PyTorch")
}
