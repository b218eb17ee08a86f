//! Runs Rust's work on a thread of its own, while Python's thread watches for Ctrl-C.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use aten_mlx::{Error, ErrorKind, Result};
use pyo3::prelude::*;

use crate::command::spelling::Spelling;

const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
/// How long interrupted work gets to remove its temporary files. After that it ends by itself.
const GRACE: Duration = Duration::from_secs(2);
/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Ends the work if it was interrupted. Unwinding drops what it holds, and prints nothing.
    pub fn heed(&self) {
        if self.0.load(Relaxed) {
            resume_unwind(Box::new("interrupted"));
        }
    }

    /// Releases the GIL until the work ends. A panic becomes an `InternalError`.
    pub fn run<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        self.0.store(false, Relaxed);
        let (sender, mut receiver) = mpsc::channel();
        let worker = thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || _ = sender.send(work()))?;
        let mut wait = |time| {
            let receiver = &mut receiver;
            py.detach(move || receiver.recv_timeout(time))
        };
        loop {
            match wait(BETWEEN_LOOKS) {
                Ok(result) => return result.map_err(|error| raised(py, &error)),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => py.check_signals().inspect_err(|_| {
                    self.0.store(true, Relaxed);
                    wait(GRACE).ok();
                })?,
            }
        }
        let cause = py.detach(|| worker.join()).err();
        let message = cause.as_ref().and_then(|cause| {
            cause
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(cause.downcast_ref::<&str>().copied())
        });
        Err(raised(py, &Error::new(ErrorKind::Internal, message.unwrap_or("a panic"))))
    }
}

pub fn raised(py: Python, error: &Error) -> PyErr {
    let name = match error.kind() {
        ErrorKind::InvalidInput => "InvalidInputError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::Limit => "LimitError",
        ErrorKind::Io | ErrorKind::Network => "FileError",
        _ => "InternalError",
    };
    let made = py
        .import("aten_mlx.errors")
        .and_then(|errors| errors.call_method1(name, (Spelling::Keywords.of(error),)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}
