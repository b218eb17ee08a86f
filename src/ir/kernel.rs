//! A call of a CPU kernel, which the passes see only as operands and results.

use std::sync::Arc;

use super::{Literal, Tensor};
use crate::Fallback;
use crate::size::Size;

#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    /// As in `aten::add`.
    pub name: Arc<str>,
    pub overload: Arc<str>,
    /// In the schema's order, without the `out` arguments.
    pub args: Vec<KernelArg>,
    pub results: Vec<Tensor>,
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
        self.args.iter().flat_map(|arg| match arg {
            KernelArg::Tensor(x) => vec![*x],
            KernelArg::Tensors(all) => all.clone(),
            KernelArg::OptionalTensors(all) => all.iter().flatten().copied().collect(),
            _ => Vec::new(),
        })
    }

    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.args.iter_mut().flat_map(|arg| match arg {
            KernelArg::Tensor(x) => vec![x],
            KernelArg::Tensors(all) => all.iter_mut().collect(),
            KernelArg::OptionalTensors(all) => all.iter_mut().flatten().collect(),
            _ => Vec::new(),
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
