//! Compiling, and writing the result.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use aten_mlx::{Constant, Error, ErrorKind, Result};
use clap::Parser;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::command::compile::{Options, names_a_folder};
use crate::command::spelling::Spelling;
use crate::command::{hub, progress};
use crate::tensors::{self, Given, View};
use crate::work::{Interrupt, raised};

/// Keywords are the command's own options, so they cannot drift apart.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Keywords {
    #[command(flatten)]
    hub: hub::Options,
    #[command(flatten)]
    options: Options,
}

#[derive(FromPyObject)]
pub enum Source {
    Exported(String, Vec<View>),
    #[pyo3(transparent)]
    Path(PathBuf),
}

#[derive(FromPyObject)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    Tensor(String, Vec<usize>, PyBuffer<u8>),
}

fn constant(leaves: Vec<Option<Value>>) -> Result<Constant> {
    let leaf = |leaf| {
        Ok(match leaf {
            None => Constant::None,
            Some(Value::Bool(truth)) => truth.into(),
            Some(Value::Int(number)) => number.into(),
            Some(Value::Float(number)) => number.into(),
            Some(Value::Text(text)) => text.into(),
            Some(Value::Tensor(dtype, shape, bytes)) => {
                Constant::Tensor(tensors::array((dtype, shape, bytes))?)
            }
        })
    };
    let mut all = leaves.into_iter().map(leaf).collect::<Result<Vec<_>>>()?;
    Ok(if all.len() == 1 { all.remove(0) } else { Constant::List(all) })
}

#[pyfunction]
pub fn compile(
    py: Python,
    arguments: Vec<OsString>,
    sources: Vec<(Option<String>, Source)>,
    storages: Vec<PyBuffer<u8>>,
    constants: Vec<(String, Vec<Option<Value>>)>,
    calls: Vec<(String, Vec<Vec<Given>>)>,
) -> PyResult<Compiled> {
    let keywords = Keywords::try_parse_from(arguments)
        .and_then(|it| it.options.precision.check().map(|()| it));
    let Keywords { hub, options } = keywords.map_err(|usage| {
        let text = usage.to_string();
        let reason = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        raised(py, &Error::new(ErrorKind::InvalidInput, reason.trim_end()))
    })?;
    let interrupt = Interrupt::default();
    let watcher = interrupt.clone();
    interrupt.run(py, move || {
        let (interrupt, show) = (watcher.clone(), progress::Bar::new().callback());
        let mut compiler = options.compiler()?.progress(move |progress| {
            watcher.heed();
            if matches!(progress, aten_mlx::Progress::Measured { .. }) {
                show(progress);
            }
        });
        for (name, leaves) in constants {
            compiler = compiler.constant(name, constant(leaves)?);
        }
        for (method, calls) in calls {
            compiler = compiler.calibration_calls(
                method,
                calls.into_iter().map(tensors::arrays).collect::<Result<_>>()?,
            );
        }
        let storages = storages.into_iter().map(tensors::storage).collect::<Result<Vec<_>>>()?;
        let mut methods = compiler.methods();
        for (name, source) in sources {
            methods = match (name, source) {
                (None, Source::Path(path)) => methods.archive(hub.locate(&path)?)?,
                (Some(name), Source::Path(path)) => {
                    methods.archive_as(&name, hub.locate(&path)?)?
                }
                (name, Source::Exported(json, views)) => {
                    let weights = views.into_iter().map(|view| tensors::weight(&storages, view));
                    methods.exported(
                        name.as_deref().unwrap_or("forward"),
                        json,
                        weights.collect::<Result<Vec<_>>>()?,
                    )?
                }
            };
        }
        let program = methods.finish()?;
        let warnings = program.warnings().iter().cloned().chain(options.warnings());
        let warnings = warnings.map(|warning| Spelling::Keywords.of(warning)).collect();
        let formats = program
            .report()
            .formats
            .iter()
            .map(|(name, format)| (name.clone(), format.to_string()));
        let (summary, formats) = (program.report().to_string(), formats.collect());
        Ok(Compiled { program: program.into(), options, interrupt, warnings, summary, formats })
    })
}

#[pyclass(frozen)]
pub struct Compiled {
    program: Arc<aten_mlx::Compiled>,
    options: Options,
    interrupt: Interrupt,
    #[pyo3(get)]
    warnings: Vec<String>,
    #[pyo3(get)]
    summary: String,
    #[pyo3(get)]
    formats: Vec<(String, String)>,
}

#[pymethods]
impl Compiled {
    fn save(&self, py: Python, path: PathBuf, weights: Option<PathBuf>) -> PyResult<()> {
        for output in [&path].into_iter().chain(&weights) {
            self.options.calibration.check_output(output).map_err(|error| raised(py, &error))?;
        }
        let program = self.program.clone();
        self.interrupt.run(py, move || match weights {
            Some(weights) => program.save_split(path, weights),
            None if names_a_folder(&path) => program.save_folder(path),
            None => program.save(path),
        })
    }

    fn save_folder_with(&self, py: Python, folder: PathBuf, settings: PathBuf) -> PyResult<()> {
        let program = self.program.clone();
        self.interrupt.run(py, move || program.save_folder_with(&folder, &settings))
    }

    /// Gives `write` the bytes of the whole file, or with `part` of the program or its weights.
    fn write(&self, py: Python, write: Py<PyAny>, part: Option<String>) -> PyResult<()> {
        let (program, failure) = (self.program.clone(), Arc::new(OnceLock::new()));
        let file = File { write, failure: failure.clone() };
        let outcome = self.interrupt.run(py, move || {
            let mut file = BufWriter::with_capacity(PIECE, file);
            match part.as_deref() {
                None => program.write(&mut file)?,
                Some("weights") => program.write_split(io::sink(), &mut file)?,
                // The program comes first, so refusing the weights spares reading them.
                Some(_) => match program.write_split(&mut file, &mut [][..]) {
                    Err(error) if error.kind() != ErrorKind::Io => return Err(error),
                    _ => {}
                },
            }
            Ok(file.flush()?)
        });
        failure.get().map_or(outcome, |error: &PyErr| Err(error.clone_ref(py)))
    }
}

/// The most bytes that Python is handed at a time.
const PIECE: usize = 4 << 20;

struct File {
    write: Py<PyAny>,
    failure: Arc<OnceLock<PyErr>>,
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(PIECE)];
        let taken = Python::attach(|py| {
            self.write.call1(py, (PyBytes::new(py, bytes),))?.extract::<Option<usize>>(py)
        });
        taken.map(|taken| taken.unwrap_or(bytes.len()).min(bytes.len())).map_err(|error| {
            self.failure.set(error).ok();
            io::ErrorKind::Other.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
