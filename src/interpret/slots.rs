//! The tensors and integers that a delegate's nodes read and write.

use std::collections::{HashMap, HashSet};

use super::host_cache::HostCache;
use super::tensor::Tensor;
use crate::base::error::invalid;
use crate::wire::{FloatOrVid, IntOrVid, Tid, Vid};
use crate::{DType, Result, Work};

#[derive(Clone, Default)]
pub struct Slots {
    pub tensors: HashMap<Tid, Tensor>,
    pub values: HashMap<Vid, i32>,
    pub host_cache: HostCache,
    /// The half types that a node has computed in.
    pub halves: HashSet<DType>,
    pub work: Work,
}

/// Literals saturate to int32.
pub fn saturate(literal: i64) -> i32 {
    literal.clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

impl Slots {
    pub fn tensor(&self, tid: Tid) -> Result<&Tensor> {
        self.tensors.get(&tid).ok_or_else(|| invalid!("{tid} is read before it is set"))
    }

    pub fn optional(&self, tid: Option<Tid>) -> Result<Option<&Tensor>> {
        tid.map(|tid| self.tensor(tid)).transpose()
    }

    pub fn list(&self, tids: &[Tid]) -> Result<Vec<Tensor>> {
        tids.iter().map(|&tid| self.tensor(tid).cloned()).collect()
    }

    pub fn value(&self, vid: Vid) -> Result<i32> {
        self.values.get(&vid).copied().ok_or_else(|| invalid!("{vid} is read before it is set"))
    }

    pub fn int(&self, operand: IntOrVid) -> Result<i32> {
        match operand {
            IntOrVid::Literal(literal) => Ok(saturate(literal)),
            IntOrVid::Vid(vid) => self.value(vid),
        }
    }

    pub fn ints(&self, operands: &[IntOrVid]) -> Result<Vec<i32>> {
        operands.iter().map(|&operand| self.int(operand)).collect()
    }

    /// Fill values pass through float32, also integers.
    pub fn float(&self, operand: FloatOrVid) -> Result<f32> {
        match operand {
            FloatOrVid::Literal(literal) => Ok(literal as f32),
            FloatOrVid::Vid(vid) => Ok(self.value(vid)? as f32),
        }
    }
}
