//! Nodes that run a user's own Metal source.

use std::collections::HashSet;

use super::ops::checked_shape;
use super::{Arg, Ops, Tensor};
use crate::base::error::{Within, ensure, invalid};
use crate::ops::{FromValue, Value};
use crate::wire::MetalKernelNode;
use crate::{DType, Result, Size};

/// A GPU kernel for [`Ops::metal_kernel`], in the terms of MLX's `fast::metal_kernel`: the source is
/// the body of a function whose signature MLX writes. Inputs arrive contiguous, in row-major order.
///
/// The source is compiled only when the program runs, and only Metal can run it: neither the
/// [`Interpreter`](crate::Interpreter) nor MLX on a CPU does.
///
/// ```
/// use aten_mlx::{Compiler, DType, MetalKernel};
///
/// let mut builder = Compiler::new().builder();
/// let x = builder.input("x", DType::F32, [8])?;
/// let kernel = MetalKernel::new("twice", "uint i = thread_position_in_grid.x; y[i] = 2 * x[i];")
///     .input("x", x)
///     .output("y", DType::F32, [8])
///     .threads([8, 1, 1], [8, 1, 1]);
/// let y = builder.metal_kernel(&kernel)?[0];
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MetalKernel {
    /// The fields that need no program.
    node: MetalKernelNode,
    inputs: Vec<Tensor>,
    outputs: Vec<(DType, Vec<Size>)>,
    templates: Vec<Arg>,
    threads: Option<[[Size; 3]; 2]>,
}

impl MetalKernel {
    /// A kernel that still needs inputs, outputs and threads. MLX caches kernels by name.
    pub fn new(name: &str, source: &str) -> Self {
        let node =
            MetalKernelNode { name: name.into(), source: source.into(), ..Default::default() };
        let (inputs, outputs, templates) = Default::default();
        Self { node, inputs, outputs, templates, threads: None }
    }

    /// Source that goes before the function, such as includes and helpers.
    pub fn header(mut self, header: &str) -> Self {
        self.node.header = Some(header.into());
        self
    }

    /// Adds an input, by its name in the source.
    pub fn input(mut self, name: &str, tensor: Tensor) -> Self {
        self.node.input_names.push(name.into());
        self.inputs.push(tensor);
        self
    }

    /// Adds an output, by its name in the source.
    pub fn output(
        mut self,
        name: &str,
        dtype: DType,
        shape: impl IntoIterator<Item = impl Into<Size>>,
    ) -> Self {
        self.node.output_names.push(name.into());
        self.outputs.push((dtype, shape.into_iter().map(Into::into).collect()));
        self
    }

    /// Adds a template parameter: a fixed integer, a bool or a dtype.
    pub fn template(mut self, name: &str, value: impl Into<Arg>) -> Self {
        self.node.template_arg_names.push(name.into());
        self.templates.push(value.into());
        self
    }

    /// Sets how many threads run along each axis, in all and in one group.
    pub fn threads(mut self, grid: [impl Into<Size>; 3], group: [impl Into<Size>; 3]) -> Self {
        self.threads = Some([grid.map(Into::into), group.map(Into::into)]);
        self
    }

    /// Fills the outputs with `value` before the kernel runs.
    pub fn fill_outputs(mut self, value: f32) -> Self {
        self.node.init_value = Some(value);
        self
    }

    /// Declares the outputs as `device atomic<T>`.
    pub fn atomic_outputs(mut self) -> Self {
        self.node.atomic_outputs = true;
        self
    }

    fn check_names(&self) -> Result<()> {
        let is_identifier = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c == '_' || c.is_ascii_alphanumeric())
        };
        let MetalKernelNode { name, input_names, output_names, template_arg_names, .. } =
            &self.node;
        ensure!(is_identifier(name), invalid!("its name is not an identifier"));
        let mut seen = HashSet::new();
        for name in input_names.iter().chain(output_names).chain(template_arg_names) {
            ensure!(is_identifier(name), invalid!("{name:?} is not an identifier"));
            ensure!(seen.insert(name), invalid!("{name:?} names two parameters"));
        }
        Ok(())
    }
}

impl Ops {
    /// Runs a kernel of your own, and gives its outputs.
    pub fn metal_kernel(&self, kernel: &MetalKernel) -> Result<Vec<Tensor>> {
        self.emit_kernel(kernel).within(|| format!("Metal kernel {:?}", kernel.node.name))
    }

    fn emit_kernel(&self, kernel: &MetalKernel) -> Result<Vec<Tensor>> {
        kernel.check_names()?;
        ensure!(
            !kernel.inputs.is_empty() && !kernel.outputs.is_empty(),
            invalid!("it needs an input and an output")
        );
        let [grid, group] = kernel.threads.as_ref().ok_or_else(|| invalid!("it needs threads"))?;
        ensure!(group.iter().all(|size| size.known_ge(1)), invalid!("a thread group is empty"));
        let inner = self.lock();
        let operands = |sizes: &[Size]| {
            sizes.iter().try_for_each(|size| inner.check_size(size))?;
            inner.cx.operands(&checked_shape(sizes)?)
        };
        let mut node = kernel.node.clone();
        (node.grid, node.threadgroup) = (operands(grid)?, operands(group)?);
        node.inputs = kernel.inputs.iter().map(|&x| inner.id(x)).collect::<Result<_>>()?;
        for (dtype, shape) in &kernel.outputs {
            node.outputs.push(Default::default());
            node.output_dtypes.push(dtype.code()?);
            node.output_shape_lengths.push(shape.len() as i32);
            node.output_shapes_flat.extend(operands(shape)?);
        }
        for Arg { value, .. } in &kernel.templates {
            let (kind, value) = match value {
                Value::Int(_) => (0, i32::from_value(value)?),
                Value::Bool(_) => (1, bool::from_value(value)?.into()),
                Value::DType(dtype) => (2, dtype.code()?.into()),
                other => return Err(invalid!("a template parameter cannot be {}", other.kind())),
            };
            node.template_arg_kinds.push(kind);
            node.template_arg_values.push(value);
        }
        Ok(inner.cx.emit_all(node.into())?.into_iter().map(|id| inner.tensor(id)).collect())
    }
}
