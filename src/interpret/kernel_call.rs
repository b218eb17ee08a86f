//! Calls of CPU kernels, which whoever opens the interpreter supplies.

use crate::{Array, DType, Result};

/// Kernels are named by an op and an overload.
#[derive(Clone, Copy)]
pub(crate) struct Kernels {
    /// How many parameters and results a kernel has. It fails for an unknown one.
    pub arity: fn(&str, &str) -> Result<(usize, usize)>,
    pub run: Run,
}

/// Gives a result of each of the dtypes, from an operand for each parameter.
type Run = fn(&str, &str, Vec<Operand>, &[DType]) -> Result<Vec<Array>>;

pub(crate) enum Operand {
    None,
    Tensor(Array),
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    List(Vec<Operand>),
}
