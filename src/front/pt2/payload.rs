//! Finds a model's parameters, buffers and constants, without reading their elements.

use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::schema::{PayloadConfig, PayloadMeta, SymInt, TensorMeta};
use super::torch_save::{Saved, Stored};
use super::zip::{Scratch, Zip};
use crate::DType;
use crate::base::error::{Error, Result, Within, ensure, invalid};
use crate::weights::{Storage, Weight};

/// The tensors by their names in the model. One that is unreadable matters only if it is used.
pub(super) struct Payloads {
    tensors: IndexMap<String, Found, RandomState>,
    /// By entry, so that none is read twice.
    unpickled: HashMap<String, Found>,
    scratch: Scratch,
}

/// Many names may share one long error.
type Found = Result<Stored, Arc<Error>>;

impl Payloads {
    /// `model` is `None` for the layout of torch 2.6 and 2.7.
    pub fn open(zip: &Zip, model: Option<&str>) -> Result<Self> {
        let mut payloads = Self {
            tensors: IndexMap::default(),
            unpickled: HashMap::default(),
            scratch: Scratch::new(zip),
        };
        for (kind, flat_entry) in
            [("constants", "serialized_constants.pt"), ("weights", "serialized_state_dict.pt")]
        {
            let Some(model) = model else {
                payloads.add_pickled(zip, flat_entry)?;
                continue;
            };
            let config = format!("data/{kind}/{model}_{kind}_config.json");
            if zip.contains(&config) {
                payloads.add_listed(zip, kind, &config)?;
            } else {
                payloads.add_pickled(zip, &format!("data/{kind}/{model}.pt"))?;
            }
        }
        Ok(payloads)
    }

    pub fn get(&self, name: &str) -> Result<Stored> {
        let found = self
            .tensors
            .get(name)
            .ok_or_else(|| invalid!("the archive has no data for {name:?}"))?;
        found.clone().map_err(Arc::unwrap_or_clone).within(|| format!("{name:?}"))
    }

    /// Up to torch 2.8, all the tensors are in one pickled dictionary.
    fn add_pickled(&mut self, zip: &Zip, entry: &str) -> Result<()> {
        let Some(saved) = Saved::open_optional(zip, entry, &mut self.scratch)? else {
            return Ok(());
        };
        for (name, tensor) in saved.named_tensors().within(|| entry)? {
            self.tensors.insert(name, tensor.within(|| entry).map_err(Arc::new));
        }
        Ok(())
    }

    fn add_listed(&mut self, zip: &Zip, folder: &str, entry: &str) -> Result<()> {
        let json = zip.read(entry, super::MAX_JSON_BYTES)?;
        let config: PayloadConfig = serde_json::from_slice(&json)
            .map_err(|error| invalid!("{entry}: not a valid list of tensors").because(error))?;
        for (name, meta) in &config.config {
            let tensor = self.listed(zip, &format!("data/{folder}/{}", &*meta.path_name), meta);
            self.tensors.insert(name.to_string(), tensor);
        }
        Ok(())
    }

    fn listed(&mut self, zip: &Zip, path: &str, meta: &PayloadMeta) -> Found {
        let placed =
            |tensor: Result<Stored>| tensor.within(|| path.escape_debug()).map_err(Arc::new);
        match meta.tensor_meta.map(|text| text.get()) {
            None => placed(Err(invalid!("this is not a tensor"))),
            Some(_) if meta.use_pickle => {
                let found = self.unpickled.entry(path.into()).or_insert_with(|| {
                    let saved = Saved::open(zip, path, &mut self.scratch);
                    placed(saved.and_then(|saved| saved.single_tensor()))
                });
                found.clone()
            }
            Some(text) => {
                let layout = Layout::parse(text);
                placed(layout.and_then(|layout| layout.view(zip.storage(path)?)).map(Stored::Plain))
            }
        }
    }
}

/// Where a tensor's elements lie in its entry.
struct Layout {
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<usize>,
    offset: usize,
}

impl Layout {
    fn parse(text: &str) -> Result<Self> {
        let count = |size: &SymInt| match *size {
            SymInt::Int(value) => usize::try_from(value)
                .map_err(|_| invalid!("{value} is not a size, stride or offset")),
            SymInt::Expression { .. } => Err(invalid!("a stored tensor has a symbolic size")),
        };
        let meta = TensorMeta::parse(text)?;
        Ok(Self {
            dtype: meta.checked_dtype()?,
            shape: meta.sizes.iter().map(count).collect::<Result<_>>()?,
            strides: meta.strides.iter().map(count).collect::<Result<_>>()?,
            offset: count(&meta.storage_offset)?,
        })
    }

    fn view(&self, storage: Storage) -> Result<Weight> {
        ensure!(storage.len() > 0 || self.shape.contains(&0), super::no_elements());
        super::stored_view(storage, self.dtype, &self.shape, &self.strides, self.offset)
    }
}
