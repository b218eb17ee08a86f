//! Running and describing a `.pte` file.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use aten_mlx::{Inspection, Verification};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::tensors::{self, Given, Returned};
use crate::work::Interrupt;

#[derive(FromPyObject)]
pub enum Program {
    Bytes(PyBackedBytes),
    Files(PathBuf, Option<PathBuf>),
}

#[pyclass(frozen)]
pub struct Interpreter(Arc<Mutex<aten_mlx::Interpreter>>);

#[pymethods]
impl Interpreter {
    #[new]
    fn new(py: Python, program: Program) -> PyResult<Self> {
        let opened = Interrupt::default().run(py, move || match program {
            Program::Bytes(bytes) => aten_mlx::Interpreter::from_bytes(bytes.to_vec()),
            Program::Files(path, None) => aten_mlx::Interpreter::open(path),
            Program::Files(path, Some(weights)) => aten_mlx::Interpreter::open_split(path, weights),
        });
        Ok(Self(Arc::new(opened?.into())))
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        method: String,
        inputs: Vec<Given>,
    ) -> PyResult<Vec<Returned<'py>>> {
        let program = self.0.clone();
        let outputs = Interrupt::default().run(py, move || {
            let inputs = tensors::arrays(inputs)?;
            program.lock().unwrap_or_else(PoisonError::into_inner).run(&method, &inputs)
        });
        Ok(outputs?.iter().map(|array| tensors::returned(py, array)).collect())
    }
}

/// Whether the outputs agree, the largest error of any, and the text for people.
#[pyfunction]
pub fn compare(
    py: Python,
    actual: Vec<Given>,
    expected: Vec<Given>,
    coarsest: String,
) -> PyResult<(bool, f64, String)> {
    Interrupt::default().run(py, move || {
        let (actual, expected) = (tensors::arrays(actual)?, tensors::arrays(expected)?);
        let found = Verification::compare(actual, expected, tensors::dtype(&coarsest)?)?;
        let largest = found.outputs.iter().map(|output| output.largest_error).fold(0.0, f64::max);
        Ok((found.passed(), largest, found.to_string()))
    })
}

/// The text for people, and the same facts as JSON.
#[pyfunction]
pub fn inspect(py: Python, program: Program, listing: bool) -> PyResult<(String, String)> {
    Interrupt::default().run(py, move || {
        let inspection = match program {
            Program::Bytes(bytes) => Inspection::from_bytes(bytes.to_vec()),
            Program::Files(path, None) => Inspection::open(path),
            Program::Files(path, Some(weights)) => Inspection::open_split(path, weights),
        };
        let inspection = if listing { inspection?.with_listing() } else { inspection? };
        Ok((inspection.to_string(), inspection.to_json()?))
    })
}
