//! Hands a checkpoint's tensors to the layers, and refuses what they leave over.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use wildmatch::WildMatch;

use crate::base::error::{ensure, invalid};
use crate::front::checkpoint::{Parameter, mlx};
use crate::{DType, Error, Result};

pub(crate) type Tensors = BTreeMap<String, Parameter>;

/// A checkpoint's tensors, each of which can be taken once. None is read until the file is written.
pub struct Weights {
    unread: RefCell<Tensors>,
    /// What the checkpoint puts before the names.
    pub(crate) prefix: &'static str,
    /// Of the matrices so far. Norms and routers are often stored wider than a model computes.
    widest: Cell<Option<DType>>,
    /// For codes that have no type of their own.
    any_type: Option<DType>,
}

impl Weights {
    pub(crate) fn new(tensors: Tensors, prefix: &'static str) -> Self {
        let any_type = tensors.values().find_map(Parameter::dtype);
        Self { unread: tensors.into(), prefix, widest: None.into(), any_type }
    }

    pub(crate) fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.unread.borrow().get(name).map(Parameter::shape)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.unread.borrow().contains_key(name)
    }

    /// Replaces `from` by `to` in every name.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        for (name, tensor) in self.unread.take() {
            let twin = self.unread.borrow_mut().insert(name.replace(from, to), tensor);
            ensure!(twin.is_none(), left_over(&name));
        }
        Ok(())
    }

    /// Takes a tensor of this shape, for [`Call::table`](super::Call::table).
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Parameter> {
        let mut tensor = self.take(name)?;
        if let Some(layer) = name.strip_suffix("weight")
            && tensor.data.dtype() == DType::U32
            && tensor.packing.is_none()
        {
            let tables = ["scales", "biases"].map(|it| self.take(&format!("{layer}{it}")).ok());
            tensor = mlx::packed(tensor, tables, shape[shape.len() - 1])?;
        }
        ensure!(
            tensor.packing.is_some() || tensor.dtype().is_some(),
            invalid!("the tensor {:?} is {}, not floating", tensor.name, tensor.data.dtype())
        );
        with_shape(tensor, shape)
    }

    /// Takes one whose type counts towards the model's.
    pub(crate) fn matrix(&self, name: &str, shape: &[usize]) -> Result<Parameter> {
        let tensor = self.tensor(name, shape)?;
        self.widest
            .update(|so_far| so_far.into_iter().chain(tensor.dtype()).reduce(DType::promote));
        Ok(tensor)
    }

    pub(crate) fn bytes(&self, name: &str, shape: &[usize]) -> Result<Parameter> {
        let tensor = with_shape(self.take(name)?, shape)?;
        ensure!(tensor.data.dtype() == DType::U8, invalid!("{:?} is not uint8", tensor.name));
        Ok(tensor)
    }

    /// Sets aside the tensors whose names match a pattern, in which `*` stands for any text.
    pub fn ignore(&self, pattern: &str) {
        let pattern = WildMatch::new(pattern);
        self.unread.borrow_mut().retain(|name, _| !pattern.matches(name));
    }

    /// Gives the type that the model is stored in.
    pub(crate) fn finish(&self) -> Result<DType> {
        if let Some(tensor) = self.unread.borrow().values().next() {
            return Err(left_over(&tensor.name));
        }
        Ok(self.widest.get().or(self.any_type).unwrap_or(DType::F32))
    }

    fn take(&self, name: &str) -> Result<Parameter> {
        self.unread.borrow_mut().remove(name).ok_or_else(|| {
            let name =
                format!("{}{name}", if name.starts_with("lm_head.") { "" } else { self.prefix });
            invalid!(
                "the tensor {name:?} is missing; check that config.json belongs to these weights"
            )
        })
    }
}

pub(crate) fn left_over(name: &str) -> Error {
    if name.contains(".lora_") {
        return invalid!(
            "the tensor {name:?} is left over from an adapter; save that with PEFT's save_pretrained \
             and use Compiler::adapter, or save what merge_and_unload gives"
        );
    }
    invalid!(
        "the tensor {name:?} is left over, so the weights are not those of the model in its \
         settings; if it is a variant, export it with torch.export"
    )
}

fn with_shape(tensor: Parameter, shape: &[usize]) -> Result<Parameter> {
    ensure!(
        tensor.shape() == shape,
        invalid!(
            "the tensor {:?} has the shape {:?}, but config.json makes it {shape:?}; check that \
             they belong together",
            tensor.name,
            tensor.shape()
        )
    );
    Ok(tensor)
}
