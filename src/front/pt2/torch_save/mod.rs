//! Recognises the tensors in what `torch.save` wrote: a zip of a pickle and raw storages.

mod samples;
mod state_dict;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use self::state_dict::state_dict;
use super::pickle::{Id, Object, Pickle};
use super::schema::DTYPES;
use super::zip::{Scratch, Zip};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, Within, ensure, invalid, over_limit, unsupported};
use crate::front::graph::{Arg, Subclass};
use crate::weights::{Storage, Weight};

const MAX_PICKLE_BYTES: u64 = 64 << 20;
const MAX_DEPTH: u32 = 32;
/// References let a short pickle describe a huge tree, so work is limited by its length.
const STEPS_PER_BYTE: usize = 16;

/// A tensor that a model holds.
#[derive(Clone)]
pub(super) enum Stored {
    Plain(Weight),
    Subclass(Arc<Subclass>),
}

pub(super) struct Saved {
    storages: Storages,
    pickle: Pickle,
    steps_left: Cell<usize>,
}

enum Storages {
    Zip(Box<Zip>),
    Listed(HashMap<String, Storage>),
}

fn malformed() -> Error {
    invalid!("a pickled tensor is malformed")
}

impl Saved {
    pub fn open(archive: &Zip, entry: &str, scratch: &mut Scratch) -> Result<Self> {
        let zip = archive.nested(entry, &["data.pkl"], scratch)?;
        zip.check_byte_order()?;
        let bytes = zip.read("data.pkl", MAX_PICKLE_BYTES.min(scratch.pickle_budget))?;
        scratch.pickle_budget -= bytes.len() as u64;
        Ok(Self::new(Storages::Zip(zip.into()), Pickle::parse(&bytes)?, bytes.len()))
    }

    fn new(storages: Storages, pickle: Pickle, pickle_len: usize) -> Self {
        Self { storages, pickle, steps_left: Cell::new(STEPS_PER_BYTE * pickle_len) }
    }

    /// PyTorch leaves the entry out, or empty, when it has nothing to save.
    pub fn open_optional(
        archive: &Zip,
        entry: &str,
        scratch: &mut Scratch,
    ) -> Result<Option<Self>> {
        if !archive.contains(entry) || archive.storage(entry)?.len() == 0 {
            return Ok(None);
        }
        Self::open(archive, entry, scratch).map(Some).within(|| entry)
    }

    pub fn single_tensor(&self) -> Result<Stored> {
        self.tensor(self.pickle.root, 0)
    }

    pub fn named_tensors(&self) -> Result<Vec<(String, Result<Stored>)>> {
        let entries = self.entries(self.pickle.root)?.into_iter();
        Ok(entries.map(|(name, tensor)| (name.to_owned(), self.tensor(tensor, 0))).collect())
    }

    fn tensor(&self, id: Id, depth: u32) -> Result<Stored> {
        let Object::Call { callee, args, .. } = self.pickle[id] else {
            return Err(invalid!("the pickled value is not a tensor"));
        };
        self.rebuild(callee, args, depth)
    }

    fn rebuild(&self, callee: Id, args: Id, depth: u32) -> Result<Stored> {
        self.step(depth, 1)?;
        match (self.global(callee)?, self.sequence(args)?) {
            (
                "torch._utils._rebuild_parameter"
                | "torch._utils._rebuild_parameter_with_state"
                | "torch._utils._rebuild_device_tensor_from_cpu_tensor",
                &[data, ..],
            ) => self.tensor(data, depth + 1),
            ("torch._utils._rebuild_meta_tensor_no_storage", _) => Err(super::no_elements()),
            (
                "torch._utils._rebuild_tensor_v2",
                &[storage, offset, shape, strides, _, _, ref flags @ ..],
            ) => {
                let (storage, dtype) = self.storage(storage)?;
                self.view(storage, dtype, [offset, shape, strides], flags)
            }
            (
                "torch._utils._rebuild_tensor_v3",
                &[storage, offset, shape, strides, _, _, dtype, ref flags @ ..],
            ) => {
                let name = self.global(dtype)?;
                let dtype = dtype_named(name)
                    .ok_or_else(|| unsupported!("the MLX delegate has no {name:?}"))?;
                self.view(self.storage(storage)?.0, dtype, [offset, shape, strides], flags)
            }
            ("torch._tensor._rebuild_from_type_v2", &[function, class, args, state]) => {
                // A subclass that has elements of its own is a plain tensor to the graph.
                if self.global(function)? != "torch._utils._rebuild_wrapper_subclass" {
                    return self.rebuild(function, args, depth + 1);
                }
                let class = self.subclass(self.global(class)?, state, depth + 1)?;
                Ok(Stored::Subclass(Arc::new(class)))
            }
            (function, _) => Err(unsupported!(
                "the pickle calls {function:?}, which does not make a dense tensor; pickled code is never run"
            )),
        }
    }

    fn view(
        &self,
        storage: Storage,
        dtype: DType,
        [offset, shape, strides]: [Id; 3],
        flags: &[Id],
    ) -> Result<Stored> {
        let is_set =
            |&flags: &Id| matches!(&self.pickle[flags], Object::Dict(set) if !set.is_empty());
        ensure!(
            !flags.iter().any(is_set),
            unsupported!(
                "the tensor is a lazy conjugate or negation; call resolve_conj() and resolve_neg() on it"
            )
        );
        let count = |&id: &Id| match self.pickle[id] {
            Object::Int(value) => usize::try_from(value).map_err(|_| malformed()),
            _ => Err(malformed()),
        };
        let counts = |id: Id| {
            let items = self.sequence(id)?;
            super::check_rank(items.len())?;
            self.step(0, items.len())?;
            items.iter().map(count).collect::<Result<Vec<_>>>()
        };
        super::stored_view(storage, dtype, &counts(shape)?, &counts(strides)?, count(&offset)?)
            .map(Stored::Plain)
    }

    fn storage(&self, id: Id) -> Result<(Storage, DType)> {
        let Object::Persistent(id) = self.pickle[id] else { return Err(malformed()) };
        let (key, dtype) = self.storage_key(id)?;
        let storage = match &self.storages {
            Storages::Zip(zip) => zip.storage(&format!("data/{key}"))?,
            Storages::Listed(all) => all.get(key).ok_or_else(malformed)?.clone(),
        };
        Ok((storage, dtype))
    }

    fn storage_key(&self, id: Id) -> Result<(&str, DType)> {
        let &[_, class, key, ..] = self.sequence(id)? else { return Err(malformed()) };
        let class = self.global(class)?;
        let dtype =
            match class.strip_prefix("torch.").and_then(|class| class.strip_suffix("Storage")) {
                Some("storage.Untyped") => Some(DType::U8),
                Some(prefix) => {
                    DTYPES.iter().find(|known| known.2 == Some(prefix)).map(|known| known.0)
                }
                None => None,
            };
        let dtype = dtype.ok_or_else(|| unsupported!("the MLX delegate has no {class:?}"))?;
        Ok((self.string(key)?, dtype))
    }

    /// The members of a subclass inside this one are listed as `outer.inner`.
    fn subclass(&self, class: &str, state: Id, depth: u32) -> Result<Subclass> {
        let mut found =
            Subclass { class: class.into(), tensors: Vec::new(), attributes: Vec::new() };
        // A class with slots saves a pair of dictionaries.
        let parts = self.sequence(state).unwrap_or(std::slice::from_ref(&state));
        self.step(depth, parts.len())?;
        for &part in parts.iter().filter(|&&part| !matches!(self.pickle[part], Object::None)) {
            for (name, value) in self.entries(part)? {
                if !self.is_tensor(value) {
                    found.attributes.push((name.into(), self.attribute(value, depth)?));
                    continue;
                }
                match self.tensor(value, depth + 1)? {
                    Stored::Plain(tensor) => found.tensors.push((name.into(), tensor)),
                    Stored::Subclass(inner) => {
                        let Subclass { class, tensors, attributes } = Arc::unwrap_or_clone(inner);
                        self.step(
                            depth,
                            name.len().saturating_mul(tensors.len() + attributes.len()),
                        )?;
                        let path = |inner: String| format!("{name}.{inner}");
                        found.attributes.push((name.into(), Arg::Str(class.into())));
                        found
                            .tensors
                            .extend(tensors.into_iter().map(|(key, value)| (path(key), value)));
                        found
                            .attributes
                            .extend(attributes.into_iter().map(|(key, value)| (path(key), value)));
                    }
                }
            }
        }
        Ok(found)
    }

    fn is_tensor(&self, id: Id) -> bool {
        let Object::Call { callee, .. } = self.pickle[id] else { return false };
        self.global(callee)
            .is_ok_and(|name| name.starts_with("torch.") && name.contains("._rebuild_"))
    }

    /// An instance, such as an enum's member, becomes a list of its class, arguments and state.
    fn attribute(&self, id: Id, depth: u32) -> Result<Arg> {
        self.step(depth, 16)?;
        let list = |items: &mut dyn Iterator<Item = &Id>| {
            items.map(|&item| self.attribute(item, depth + 1)).collect::<Result<_>>().map(Arg::List)
        };
        Ok(match &self.pickle[id] {
            Object::None => Arg::None,
            Object::Bool(value) => Arg::Bool(*value),
            Object::Int(value) => Arg::Int(*value),
            Object::Float(value) => Arg::Float(*value),
            Object::Str(text) => Arg::Str(text.clone()),
            Object::Opaque | Object::Persistent(_) => Arg::Str("<opaque>".into()),
            Object::Global(name) => {
                dtype_named(name).map_or_else(|| Arg::Str(name.clone()), Arg::DType)
            }
            Object::Sequence(items) | Object::Dict(items) => list(&mut items.iter())?,
            Object::Call { callee, args, state } => {
                match (self.global(*callee), self.sequence(*args)?) {
                    (Ok("torch.Size"), &[sizes]) => self.attribute(sizes, depth + 1)?,
                    (_, args) => list(&mut std::iter::once(callee).chain(args).chain(state))?,
                }
            }
        })
    }

    fn entries(&self, id: Id) -> Result<Vec<(&str, Id)>> {
        let Object::Dict(items) = &self.pickle[id] else {
            return Err(invalid!("the pickle has no dictionary where one belongs"));
        };
        items.as_chunks().0.iter().map(|&[key, value]| Ok((self.string(key)?, value))).collect()
    }

    fn sequence(&self, id: Id) -> Result<&[Id]> {
        let Object::Sequence(items) = &self.pickle[id] else { return Err(malformed()) };
        Ok(items)
    }

    fn string(&self, id: Id) -> Result<&str> {
        let Object::Str(text) = &self.pickle[id] else { return Err(malformed()) };
        self.step(0, 1 + text.len()).map(|()| &**text)
    }

    fn global(&self, id: Id) -> Result<&str> {
        let Object::Global(name) = &self.pickle[id] else { return Err(malformed()) };
        self.step(0, name.len() / 4).map(|()| &**name)
    }

    fn step(&self, depth: u32, cost: usize) -> Result<()> {
        ensure!(depth < MAX_DEPTH, over_limit!("the pickle nests over {MAX_DEPTH} deep"));
        let left = self.steps_left.get().checked_sub(cost);
        self.steps_left
            .set(left.ok_or_else(|| over_limit!("the pickle describes far more than it holds"))?);
        Ok(())
    }
}

pub(super) fn dtype_named(global: &str) -> Option<DType> {
    let name = global.strip_prefix("torch.")?;
    DTYPES.iter().map(|known| known.0).find(|dtype| dtype.to_string() == name)
}
