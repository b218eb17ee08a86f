//! Finds a model's parameters, buffers and constants, without reading their elements.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::value::RawValue;

use super::schema::{PayloadConfig, PayloadMeta, SymInt, TensorMeta};
use super::torch_save::{Saved, Stored};
use super::zip::{Scratch, Zip};
use crate::DType;
use crate::error::{Error, Result, Within, ensure, invalid};
use crate::weights::{Storage, Weight};

/// The tensors by their names in the model. One that is unreadable matters only if it is used.
pub(super) struct Payloads {
    tensors: HashMap<String, Arc<Result<Stored>>>,
    /// By entry, so that none is read twice.
    unpickled: HashMap<String, Arc<Result<Stored>>>,
    scratch: Scratch,
}

impl Payloads {
    /// `model` is `None` for the layout of torch 2.6 and 2.7.
    pub fn open(zip: &Zip, model: Option<&str>) -> Result<Self> {
        let mut payloads = Self {
            tensors: HashMap::default(),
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
        Result::clone(found).within(|| format!("{name:?}"))
    }

    /// Up to torch 2.8, all the tensors are in one pickled dictionary.
    fn add_pickled(&mut self, zip: &Zip, entry: &str) -> Result<()> {
        let Some(saved) = Saved::open_optional(zip, entry, &mut self.scratch)? else {
            return Ok(());
        };
        for (name, tensor) in saved.named_tensors().within(|| entry)? {
            self.tensors.insert(name, tensor.within(|| entry).into());
        }
        Ok(())
    }

    fn add_listed(&mut self, zip: &Zip, folder: &str, entry: &str) -> Result<()> {
        let text = super::read_text(zip, entry)?;
        let config: PayloadConfig = serde_json::from_str(&text)
            .map_err(|error| invalid!("{entry}: not a valid list of tensors: {error}"))?;
        self.tensors.reserve(config.config.len());
        let mut layouts = Layouts::default();
        for (name, meta) in &config.config {
            let path = ["data/", folder, "/", &meta.path_name].concat();
            let tensor = self.listed(zip, &path, meta, &mut layouts);
            self.tensors.insert(name.to_string(), tensor);
        }
        Ok(())
    }

    fn listed<'t>(
        &mut self,
        zip: &Zip,
        path: &str,
        meta: &PayloadMeta<'t>,
        layouts: &mut Layouts<'t>,
    ) -> Arc<Result<Stored>> {
        let placed = |tensor: Result<Stored>| Arc::new(tensor.within(|| path.escape_debug()));
        match &meta.tensor_meta {
            None => placed(Err(invalid!("this is not a tensor"))),
            Some(_) if meta.use_pickle => {
                let found = self.unpickled.entry(path.into()).or_insert_with(|| {
                    let saved = Saved::open(zip, path, &mut self.scratch);
                    placed(saved.and_then(|saved| saved.single_tensor()))
                });
                found.clone()
            }
            Some(text) => {
                let layout = layouts.entry(text.get()).or_insert_with(|| Layout::parse(text));
                let layout = layout.as_ref().map_err(Error::clone);
                placed(layout.and_then(|layout| layout.view(zip.storage(path)?)).map(Stored::Plain))
            }
        }
    }
}

/// By their JSON text, since most are repeats of a few.
type Layouts<'t> = HashMap<&'t str, Result<Layout>>;

/// Where a tensor's elements lie in its entry.
struct Layout {
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<usize>,
    offset: usize,
}

impl Layout {
    fn parse(text: &RawValue) -> Result<Self> {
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
