//! Opens the interpreter, with portable kernels that lower the op that they compute and run that.

use std::collections::HashSet;
use std::path::Path;

use crate::base::error::{ensure, invalid, unsupported};
use crate::base::size::{Shape, Size};
use crate::interpret::{Interpreter, Kernels, Operand};
use crate::ir::{Output, Type};
use crate::ops::portable::Signature;
use crate::ops::{Cx, Value};
use crate::serialize::{Package, PteFile, lay_out};
use crate::{Array, Compiler, DType, Result};

impl Interpreter {
    /// Opens the file at `path`. A method's weights are read on its first call.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        PteFile::open(path).map(|file| Self::new(file, PORTABLE))
    }

    /// Opens a program whose weights are in a `.ptd` file.
    pub fn open_split(program: impl AsRef<Path>, weights: impl AsRef<Path>) -> Result<Self> {
        PteFile::open_split(program.as_ref(), weights.as_ref())
            .map(|file| Self::new(file, PORTABLE))
    }

    /// Opens a file that is in memory.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        PteFile::from_bytes(bytes).map(|file| Self::new(file, PORTABLE))
    }
}

const PORTABLE: Kernels = Kernels {
    arity: |name, overload| {
        let signature = KernelProgram::new(name, overload)?.signature;
        Ok((signature.parameters.len(), signature.out_count))
    },
    run: |name, overload, operands, dtypes| {
        let mut program = KernelProgram::new(name, overload)?;
        let values = operands.into_iter().map(|x| program.value(x)).collect::<Result<_>>()?;
        program.run(values, dtypes)
    },
};

/// One kernel call, as a program of its own.
struct KernelProgram {
    op: &'static str,
    signature: &'static Signature,
    cx: Cx,
    inputs: Vec<Array>,
}

fn needs_executorch(name: &str, reason: impl std::fmt::Display) -> crate::Error {
    unsupported!(
        "cannot run {name:?}, which is outside the MLX delegate ({reason}); \
         this file needs ExecuTorch"
    )
}

impl KernelProgram {
    fn new(name: &str, overload: &str) -> Result<Self> {
        let found = Signature::of_kernel(name, overload);
        let (op, signature) = found.ok_or_else(|| needs_executorch(name, "an unknown kernel"))?;
        Ok(Self { op, signature, cx: Compiler::new().empty_program(), inputs: Vec::new() })
    }

    fn value(&mut self, operand: Operand) -> Result<Value> {
        Ok(match operand {
            Operand::None => Value::None,
            Operand::Tensor(array) => self.input(array)?,
            Operand::Bool(truth) => truth.into(),
            Operand::Int(number) => number.into(),
            Operand::Float(number) => number.into(),
            Operand::Text(text) => Value::Str(text.into()),
            Operand::List(items) => {
                Value::List(items.into_iter().map(|item| self.value(item)).collect::<Result<_>>()?)
            }
        })
    }

    fn input(&mut self, array: Array) -> Result<Value> {
        let shape: Shape = array.shape().iter().map(|&size| Size::from(size)).collect();
        let x =
            self.cx.add_input("operand", Type::new(array.dtype(), shape), &mut HashSet::new())?;
        self.inputs.push(array);
        Ok(x.into())
    }

    /// Gives a result of each of the dtypes, from a value for each of the signature's parameters.
    fn run(self, values: Vec<Value>, dtypes: &[DType]) -> Result<Vec<Array>> {
        let Self { op, signature, cx, inputs } = self;
        let mut args = Vec::new();
        for (parameter, value) in signature.parameters.iter().zip(values) {
            // Handlers expect what export writes: no defaults, and dtypes that are not numbers.
            let default = parameter.default.as_ref().and_then(Value::fixed);
            match (parameter.name.as_str(), value.fixed()) {
                (_, Some(number)) if Some(number) == default => {}
                ("dtype", Some(code)) => args.push(("dtype", DType::from_code(code as i8)?.into())),
                (name, _) => args.push((name, value)),
            }
        }
        let results =
            cx.call(op, args).map_err(|error| needs_executorch(&signature.name, error))?;
        let results: Vec<_> = results.flatten().iter().filter_map(Value::as_tensor).collect();
        ensure!(results.len() == dtypes.len(), invalid!("{op} gives {} results", results.len()));
        let mut empty = Vec::new();
        for (&x, &dtype) in results.iter().zip(dtypes) {
            let output = Output::Tensor(cx.cast(x, dtype)?);
            if cx.is_empty(x) {
                let shape: Vec<_> = cx.shape(x).iter().map(|n| n.upper_bound() as usize).collect();
                empty.push(Some(Array::new(dtype, &shape, Vec::new())?));
            } else {
                empty.push(None);
                cx.program_mut().outputs.push(output);
            }
        }
        let (target, mut bytes) = (cx.target(), Vec::new());
        Package::new(vec![lay_out(op, cx.finish().0, target)?])?.write(&mut bytes)?;
        let mut computed = Interpreter::from_bytes(bytes)?.run(op, &inputs)?.into_iter();
        Ok(empty.into_iter().filter_map(|empty| empty.or_else(|| computed.next())).collect())
    }
}
