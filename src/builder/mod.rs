//! Programs that Rust code describes op by op.

mod arg;

pub use self::arg::Arg;
use crate::compiler::FORWARD;
use crate::error::{Within, ensure, invalid};
use crate::ir::{Output, Type};
use crate::ops::{Cx, Value};
use crate::size::{Shape, Symbol};
use crate::weights::Weight;
use crate::{Array, Compiled, Compiler, DType, Result, Size, Tensor};

/// Builds a program from ATen ops. Each op is lowered as it is called, so a wrong call fails at once.
///
/// ```
/// use aten_mlx::{Compiler, DType};
///
/// let mut builder = Compiler::new().builder();
/// let x = builder.input("x", DType::F32, [2, 3])?;
/// let infinite = builder.call("aten.isinf", [("self", x.into())])?;
/// builder.output(infinite)?;
/// builder.finish()?.write(Vec::new())?;
/// # Ok::<(), aten_mlx::Error>(())
/// ```
pub struct Builder {
    compiler: Compiler,
    cx: Cx,
    /// The dynamic sizes that an input has given a value.
    defined: Vec<Symbol>,
}

impl Builder {
    pub(crate) fn new(compiler: Compiler) -> Self {
        Self { cx: compiler.context(), compiler, defined: Vec::new() }
    }

    /// A size from `min` to `max`, which the first input that has it sets on each call.
    pub fn dynamic_size(&mut self, name: &str, min: i64, max: i64) -> Result<Size> {
        ensure!(
            1 <= min && min <= max,
            invalid!("the size {name:?} cannot run from {min} to {max}")
        );
        Ok(self.cx.new_symbol(min, max).into())
    }

    /// Adds the method's next input.
    pub fn input(
        &mut self,
        name: &str,
        dtype: DType,
        shape: impl IntoIterator<Item = impl Into<Size>>,
    ) -> Result<Tensor> {
        let shape: Shape = shape.into_iter().map(Into::into).collect();
        ensure!(
            shape.iter().all(|size| size.known_ge(0)),
            invalid!("input {name:?}: {shape:?} is not a shape")
        );
        self.cx
            .add_input(Type::new(dtype, shape), &mut self.defined)
            .within(|| format!("input {name:?}"))
    }

    /// Adds a weight.
    pub fn constant(&mut self, name: &str, data: Array) -> Result<Tensor> {
        data.dtype().code().within(|| format!("constant {name:?}"))?;
        self.cx.program_mut().parameters.insert(name.into());
        Ok(self.cx.program_mut().add_constant(name.into(), Weight::from_array(data)))
    }

    /// Calls an op that gives one tensor, with arguments by their names in its schema.
    pub fn call<'a>(
        &mut self,
        op: &str,
        args: impl IntoIterator<Item = (&'a str, Arg)>,
    ) -> Result<Tensor> {
        match *self.call_all(op, args)? {
            [only] => Ok(only),
            ref all => Err(invalid!("{op} gives {} tensors; use call_all", all.len())),
        }
    }

    /// Calls an op that gives any number of tensors.
    pub fn call_all<'a>(
        &mut self,
        op: &str,
        args: impl IntoIterator<Item = (&'a str, Arg)>,
    ) -> Result<Vec<Tensor>> {
        let args: Vec<(&str, Value)> = args.into_iter().map(|(name, arg)| (name, arg.0)).collect();
        let operands = args.iter().flat_map(|(_, value)| value.clone().flatten());
        operands.filter_map(|value| value.as_tensor()).try_for_each(|x| self.check_own(x))?;
        Ok(self.cx.call(op, args)?.flatten().iter().filter_map(Value::as_tensor).collect())
    }

    /// Adds the method's next output.
    pub fn output(&mut self, tensor: Tensor) -> Result<()> {
        self.check_own(tensor)?;
        self.cx.program_mut().outputs.push(Output::Tensor(tensor));
        Ok(())
    }

    /// Compiles the program, as the method `forward`.
    pub fn finish(self) -> Result<Compiled> {
        self.compiler.finish(vec![(FORWARD, self.cx)])
    }

    pub(crate) fn into_parts(self) -> (Compiler, Cx) {
        (self.compiler, self.cx)
    }

    fn check_own(&self, tensor: Tensor) -> Result<()> {
        let is_known = (tensor.0 as usize) < self.cx.program().value_count();
        ensure!(is_known, invalid!("the tensor {tensor} comes from another builder"));
        Ok(())
    }
}
