//! Runs serialized programs on any machine, as the strictest MLX runtime would.
//!
//! It works from the decoded bytes and shares no shape logic with the IR, so each checks the other.

mod chain;
mod delegate;
mod dispatch;
mod host_cache;
mod kernel_call;
mod kernels;
mod layout;
mod method;
pub(crate) mod nodes;
mod parallel;
mod slots;
mod tensor;
#[cfg(test)]
mod tests;
mod work;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt::{self, Debug, Formatter};

use crate::base::error::{Within, ensure, internal, invalid};
use crate::serialize::PteFile;
use crate::wire::{OpNode, Tid, Vid};
use crate::{Array, DType, Result};
pub(crate) use kernel_call::{Kernels, Operand};
use method::Method;
use slots::Slots;
use tensor::Tensor;
pub use work::Work;

/// Runs a `.pte` file, from this crate or from ExecuTorch's exporter, without MLX.
///
/// This is a reference for checking programs. It keeps the runtime's quirks, such as sums of halves
/// in half precision, and fails where runtimes or MLX's back ends differ or are undefined.
///
/// ```no_run
/// use aten_mlx::{Array, Interpreter};
///
/// let mut model = Interpreter::open("model.pte")?;
/// let outputs = model.run("forward", &[Array::from_slice(&[1, 2], &[0.5f32, 2.0])?])?;
/// println!("{:?}", outputs[0].to_vec::<f32>()?);
/// # Ok::<(), aten_mlx::Error>(())
/// ```
pub struct Interpreter {
    file: PteFile,
    kernels: Kernels,
    /// The methods that have been called, with their weights and state.
    loaded: HashMap<String, Method>,
    shared: method::Shared,
    last_call: Work,
}

impl Interpreter {
    pub(crate) fn new(file: PteFile, kernels: Kernels) -> Self {
        Self {
            file,
            kernels,
            loaded: HashMap::new(),
            shared: HashMap::new(),
            last_call: Work::default(),
        }
    }

    /// The names of the methods, in the file's order.
    pub fn method_names(&self) -> impl Iterator<Item = &str> {
        let plans = self.file.program().execution_plan.iter();
        plans.map(|plan| plan.name.as_deref().unwrap_or_default())
    }

    /// Calls a method. Its state carries over to its next call, also after a failure.
    ///
    /// A plain integer, in or out, is a 0-d int64 array; a plain bool or float is a 0-d array too.
    /// An input or output that is `None` or a string has no array.
    ///
    /// Fails unless the inputs have the dtypes of the method's, and shapes within its bounds.
    pub fn run(&mut self, method: &str, inputs: &[Array]) -> Result<Vec<Array>> {
        let Some(index) = self.method_names().position(|name| name == method) else {
            let names: Vec<_> = self.method_names().collect();
            return Err(invalid!("there is no method {method:?}; the file has {names:?}"));
        };
        let plan = &self.file.program().execution_plan[index];
        let place = || format!("method {method:?}");
        let loaded = match self.loaded.entry(method.into()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Method::load(&self.file, plan, self.kernels).within(place)?)
            }
        };
        let outputs = loaded.call(plan, inputs, &mut self.shared).within(place);
        self.last_call = loaded.take_work();
        outputs
    }

    /// The texts that a constant method gives, or none if the program lacks it.
    #[cfg(feature = "generate")]
    pub(crate) fn texts(&self, method: &str) -> Vec<String> {
        use crate::wire::program::KernelTypes;
        let Some(at) = self.method_names().position(|name| name == method) else { return vec![] };
        let plan = &self.file.program().execution_plan[at];
        let text = |&index: &i32| match &plan.values.get(usize::try_from(index).ok()?)?.val {
            Some(KernelTypes::String(text)) => Some(text.string_val.clone().unwrap_or_default()),
            _ => None,
        };
        plan.outputs.iter().filter_map(text).collect()
    }

    /// What the last call asked of MLX.
    pub fn last_call(&self) -> Work {
        self.last_call
    }

    /// The least precise floating type that the calls so far have computed in.
    pub(crate) fn coarsest_float(&self) -> DType {
        let is_used = |&half: &DType| self.loaded.values().any(|each| each.has_computed_in(half));
        [DType::BF16, DType::F16].into_iter().find(is_used).unwrap_or(DType::F32)
    }
}

impl Debug for Interpreter {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let methods: Vec<_> = self.method_names().collect();
        f.debug_struct("Interpreter").field("methods", &methods).finish_non_exhaustive()
    }
}

/// Runs one node, other than If and Scan, whatever slots it names.
///
/// `operands` has an array for each visit of [`OpNode::for_each_input`], then a 0-d int64 for each
/// visit of [`OpNode::for_each_vid_input`]. An integer result is a 0-d int64 too.
pub(crate) fn evaluate(node: &OpNode, operands: &[Array]) -> Result<Vec<Array>> {
    let (mut node, mut count) = (node.clone(), 0);
    node.for_each_input_mut(&mut |tid| (*tid, count) = (Tid(count), count + 1));
    let tensor_count = count;
    node.for_each_vid_input_mut(&mut |vid| (*vid, count) = (Vid(count), count + 1));
    ensure!(
        operands.len() == count as usize,
        internal!("{} takes {count} operands, not {}", node.name(), operands.len())
    );
    let mut slots = Slots::default();
    for (slot, operand) in (0..).zip(operands) {
        if slot < tensor_count {
            slots.tensors.insert(Tid(slot), Tensor::from_array(operand)?);
        } else {
            let value = kernels::scalar::to_int32(method::plain_integer(operand)?)?;
            slots.values.insert(Vid(slot), value);
        }
    }
    if node.vid_output().is_some() {
        return Ok(vec![Array::from_slice(&[], &[i64::from(dispatch::integer(&node, &slots)?)])?]);
    }
    dispatch::tensors(&node, &slots)?.iter().map(Tensor::to_array).collect()
}
