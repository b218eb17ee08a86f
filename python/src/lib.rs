//! `aten_mlx._native`, which only the package itself calls.

#[path = "../../src/bin/aten-mlx/command/mod.rs"]
mod command;
mod compile;
mod run;
mod tensors;
mod work;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::compile::{Compiled, compile};
    #[pymodule_export]
    use super::run::{Interpreter, compare, inspect};

    /// Runs the command, and gives its exit status.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| super::command::main(arguments))
    }
}
