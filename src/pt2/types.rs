//! The types that export recorded for the tensors of one graph.

use std::fmt;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::schema::{SymInt, TensorMeta, Text};
use super::window;
use crate::error::{Result, ensure, invalid, try_map};
use crate::graph::{Layout, TensorRecord};
use crate::size::{Shape, Size};

/// Most types repeat one of this many before them, and comparing is far quicker than parsing.
const RECENT: usize = 12;
/// A name and the type of a matrix.
const USUAL_TEXT_LEN: u64 = 224;

/// By the tensors' names, in the order of the text.
#[derive(Default)]
pub(super) struct Types {
    by_name: IndexMap<Arc<str>, Type, RandomState>,
    /// With their texts, the last used first.
    recent: Vec<(String, Type)>,
}

#[derive(Clone)]
pub(super) enum Type {
    Fixed(Arc<TensorRecord>),
    /// The JSON of one that needs the bounds of symbols, or whose fault matters only if it is used.
    Deferred(Arc<str>),
}

impl Types {
    /// Has room for about as many as there are in `len` bytes of JSON.
    pub fn for_text_of(len: u64) -> Self {
        let mut types = Self::default();
        types.by_name.reserve((len / USUAL_TEXT_LEN) as usize);
        types
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Type> {
        self.by_name.get(name)
    }

    /// Where the name is listed. The likely places are tried first, which spares a search.
    pub fn position(&self, name: &str, likely: impl IntoIterator<Item = usize>) -> Option<usize> {
        let is_there = |&at: &usize| self.at(at).is_some_and(|(listed, _)| **listed == *name);
        likely.into_iter().find(is_there).or_else(|| self.by_name.get_index_of(name))
    }

    pub fn at(&self, position: usize) -> Option<(&Arc<str>, &Type)> {
        self.by_name.get_index(position)
    }

    /// Adds the type that `text` starts with, if it starts with one, and returns what follows.
    pub fn add<'t>(&mut self, name: &str, text: &'t str) -> Option<&'t str> {
        let repeated = self.recent.iter().position(|(known, _)| text.starts_with(known));
        let place = match repeated {
            Some(place) => place,
            None => {
                let (meta, left) = window::value::<TensorMeta>(text)?;
                let own = &text[..text.len() - left.len()];
                let ty = fixed_record(&meta).map_or_else(
                    || Type::Deferred(own.into()),
                    |record| Type::Fixed(record.into()),
                );
                self.recent.truncate(RECENT - 1);
                self.recent.push((own.into(), ty));
                self.recent.len() - 1
            }
        };
        self.recent[..=place].rotate_right(1);
        let (own, ty) = &self.recent[0];
        self.by_name.insert(name.into(), ty.clone());
        Some(&text[own.len()..])
    }
}

fn fixed_record(meta: &TensorMeta) -> Option<TensorRecord> {
    let fixed = |size: &SymInt| match *size {
        SymInt::Int(value) => Some(Size::from(value)),
        SymInt::Expression { .. } => None,
    };
    let mut sizes = meta.sizes.iter().chain(&meta.strides).chain([&meta.storage_offset]);
    sizes.all(|size| fixed(size).is_some()).then(|| record(meta, |size| Ok(fixed(size))).ok())?
}

/// `evaluate` gives `None` for a size that no integer expression describes.
pub(super) fn record(
    meta: &TensorMeta,
    mut evaluate: impl FnMut(&SymInt) -> Result<Option<Size>>,
) -> Result<TensorRecord> {
    let dtype = meta.checked_dtype()?;
    let shape = try_map(&meta.sizes, &mut evaluate)?;
    let is_negative = shape.iter().flatten().any(|size| size.upper_bound() < 0);
    ensure!(!is_negative, invalid!("a size is negative"));
    let strides: Option<Shape> = meta.strides.iter().map(&mut evaluate).collect::<Result<_>>()?;
    let layout = strides
        .filter(|strides| strides.len() == shape.len())
        .zip(evaluate(&meta.storage_offset)?)
        .map(|(strides, offset)| Layout { strides, offset });
    Ok(TensorRecord { dtype, shape, layout })
}

impl<'de> Deserialize<'de> for Types {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Types {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((name, text)) = map.next_entry::<Text, &RawValue>()? {
            if self.add(&name, text.get()).is_none() {
                self.by_name.insert((*name).into(), Type::Deferred(text.get().into()));
            }
        }
        Ok(self)
    }
}
