//! A checkpoint's tensor, which may be stored as packed codes.

use std::sync::Arc;

use crate::base::error::{ensure, invalid};
use crate::weights::Weight;
use crate::{DType, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Parameter {
    pub name: Arc<str>,
    /// The values, or else their codes in uint32 words.
    pub data: Weight,
    pub packing: Option<Packing>,
}

/// What turns each group of codes along the last axis into values, in MLX's terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    pub scales: Weight,
    pub biases: Option<Weight>,
    pub mode: &'static str,
    pub bits: usize,
    pub group_size: usize,
}

impl Parameter {
    pub fn new(name: &str, data: Weight) -> Self {
        Self { name: name.into(), data, packing: None }
    }

    /// The shape of the values.
    pub fn shape(&self) -> Vec<usize> {
        let mut shape = self.data.shape().to_vec();
        if let (Some(packing), Some(words)) = (&self.packing, shape.last_mut()) {
            *words = *words * 32 / packing.bits;
        }
        shape
    }

    /// The type of the values, where the format says.
    pub fn dtype(&self) -> Option<DType> {
        let typed = self.packing.as_ref().map_or(&self.data, |packing| &packing.scales);
        Some(typed.dtype()).filter(|dtype| dtype.is_float())
    }

    fn tables(&self) -> impl Iterator<Item = &Weight> {
        let packed = self.packing.iter().flat_map(|p| [&p.scales].into_iter().chain(&p.biases));
        [&self.data].into_iter().chain(packed)
    }

    fn format(&self) -> impl PartialEq {
        let packing = self.packing.as_ref().map(|p| (p.mode, p.bits, p.group_size));
        (packing, Vec::from_iter(self.tables().map(Weight::dtype)))
    }

    /// Makes a new one with `table`, which is told the position of each of this one's tables.
    fn rebuilt(&self, table: impl Fn(usize, &Weight) -> Result<Weight>) -> Result<Self> {
        let packing = self.packing.as_ref().map(|packing| -> Result<_> {
            let biases = packing.biases.as_ref().map(|biases| table(2, biases)).transpose()?;
            Ok(Packing { scales: table(1, &packing.scales)?, biases, ..*packing })
        });
        let (data, packing) = (table(0, &self.data)?, packing.transpose()?);
        Ok(Self { name: self.name.clone(), data, packing })
    }

    /// Moves whole rows, or whole groups within them: `change` must leave the last axis its size.
    pub fn map_rows(&self, change: impl Fn(&Weight) -> Result<Weight>) -> Result<Self> {
        self.rebuilt(|_, table| change(table))
    }

    /// The same rows under other leading axes.
    pub fn with_rows(&self, rows: &[usize]) -> Result<Self> {
        self.map_rows(|table| {
            table.reshape(&[rows, &table.shape()[table.shape().len() - 1..]].concat())
        })
    }

    /// Joins parts of one width along their first axis. There must be at least one.
    pub fn concat(name: &str, parts: &[Self]) -> Result<Self> {
        let first = &parts[0];
        for part in parts {
            ensure!(
                part.format() == first.format(),
                invalid!("{:?} and {:?} are stored in different types", first.name, part.name)
            );
        }
        let joined = first.rebuilt(|position, _| {
            Weight::concat(parts.iter().filter_map(|p| p.tables().nth(position).cloned()).collect())
        })?;
        Ok(Self { name: name.into(), ..joined })
    }

    /// Whether the two hold the same values in the same form. This may read both.
    pub fn is_copy_of(&self, other: &Self) -> Result<bool> {
        let is_alike = self.format() == other.format() && self.shape() == other.shape();
        let mut pairs = self.tables().zip(other.tables());
        pairs.try_fold(is_alike, |same, (a, b)| Ok(same && a.same_bytes(b)?))
    }
}
