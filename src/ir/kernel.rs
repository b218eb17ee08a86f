//! A call of a CPU kernel, which the passes see only as operands and results.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Literal, Tensor};
use crate::base::size::Size;

/// Short lists are inline, since every pass reads them.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    /// As in `aten::add`.
    pub name: Arc<str>,
    pub overload: Arc<str>,
    /// In the schema's order, without the `out` arguments.
    pub args: SmallVec<[KernelArg; 2]>,
    pub results: SmallVec<[Tensor; 4]>,
    /// Whether the results are passed as one list.
    pub gives_list: bool,
    pub cause: Fallback,
}

#[derive(Clone, Debug)]
pub(crate) enum KernelArg {
    Literal(Literal),
    Int(Size),
    Ints(Vec<Size>),
    Floats(Vec<f64>),
    Bools(Vec<bool>),
    Tensor(Tensor),
    Tensors(Vec<Tensor>),
    OptionalTensors(Vec<Option<Tensor>>),
}

impl Kernel {
    pub fn operands(&self) -> impl Iterator<Item = Tensor> {
        self.args.iter().flat_map(|arg| -> SmallVec<[_; 4]> {
            match arg {
                KernelArg::Tensor(x) => smallvec![*x],
                KernelArg::Tensors(all) => all.as_slice().into(),
                KernelArg::OptionalTensors(all) => all.iter().flatten().copied().collect(),
                _ => SmallVec::new(),
            }
        })
    }

    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.args.iter_mut().flat_map(|arg| -> SmallVec<[_; 2]> {
            match arg {
                KernelArg::Tensor(x) => smallvec![x],
                KernelArg::Tensors(all) => all.iter_mut().collect(),
                KernelArg::OptionalTensors(all) => all.iter_mut().flatten().collect(),
                _ => SmallVec::new(),
            }
        })
    }

    pub fn sizes(&self) -> impl Iterator<Item = &Size> {
        self.args.iter().flat_map(|arg| match arg {
            KernelArg::Int(size) => std::slice::from_ref(size),
            KernelArg::Ints(sizes) => sizes.as_slice(),
            _ => &[],
        })
    }
}

/// A call of an op that runs on the CPU, outside the MLX delegate.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fallback {
    /// Such as `aten.add.Tensor`.
    pub op: String,
    /// Why it is not in the delegate.
    pub reason: String,
    /// Its node in the graph, with its source line if the archive records one.
    pub place: String,
}
