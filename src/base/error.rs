//! The crate's one error type.
//!
//! A message names the option that would help as a Rust program sets it, such as `Compiler::llm`.
//! The command and Python spell those names their own way, in `command/spelling.rs`.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose problem an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file, graph or argument is malformed.
    InvalidInput,
    /// The input is valid, but cannot be run correctly by the MLX delegate.
    Unsupported,
    /// The input is over a limit of this crate or of the runtime.
    Limit,
    /// Reading or writing failed.
    Io,
    /// A bug in this crate.
    Internal,
    /// The Hub could not be reached, refused, or sent something damaged.
    Network,
}

/// A failure, with a message that names its cause. The message is whole, so there is no `source`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    reason: Option<Box<Reason>>,
}

/// What a program may act on in an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// No family builds a checkpoint of this `model_type`, or a GGUF file of this architecture.
    UnknownFamily(String),
    /// These nodes of an exported graph cannot be compiled.
    UnsupportedOps(Vec<UnsupportedNode>),
    /// A file or folder that is needed is not there.
    MissingFile(PathBuf),
    /// A download failed, with the HTTP status if the Hub refused it.
    Network(Option<u16>),
    /// Reading or writing failed in another way.
    Io(io::ErrorKind),
}

/// A node of an exported graph that cannot be compiled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UnsupportedNode {
    /// Its name in the graph.
    pub name: String,
    /// Such as `aten.geqrf.default`.
    pub op: String,
    /// Why it is refused.
    pub reason: String,
    /// As `model.py:12: y = f(x)`, if the archive records it.
    pub source_line: Option<String>,
}

impl Error {
    /// Makes an error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), reason: None }
    }

    /// Whose problem this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What failed, if a program could act on it.
    pub fn reason(&self) -> Option<&Reason> {
        self.reason.as_deref()
    }

    pub(crate) fn with(self, reason: Reason) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    pub(crate) fn missing(self, path: impl Into<PathBuf>) -> Self {
        self.with(Reason::MissingFile(path.into()))
    }

    /// Ends the message with another error's.
    pub(crate) fn because(self, cause: impl Display) -> Self {
        Self { message: format!("{}: {cause}", self.message), ..self }
    }

    /// Prefixes the message with where the error happened.
    pub(crate) fn within(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string()).with(Reason::Io(error.kind()))
    }
}

/// Reads or opens `path`, and tells if it is missing.
pub(crate) fn reading<'a, T>(
    path: &'a Path,
    read: impl FnOnce(&'a Path) -> io::Result<T>,
) -> Result<T> {
    read(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::from(error).missing(path),
        _ => error.into(),
    })
}

/// What the user should know of a compile that succeeds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Warning {
    pub text: String,
    /// The option that decided what it tells of.
    pub of: Option<Setting>,
}

/// The options that leave no trace but a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Setting {
    DefaultBound,
    NarrowFloat64,
}

impl Setting {
    pub fn warning(self, text: impl Into<String>) -> Warning {
        Warning { text: text.into(), of: Some(self) }
    }
}

impl<T: Into<String>> From<T> for Warning {
    fn from(text: T) -> Self {
        Self { text: text.into(), of: None }
    }
}

/// Adds a place to the error of a result.
pub(crate) trait Within<T> {
    fn within<P: Display>(self, place: impl FnOnce() -> P) -> Result<T>;
}

impl<T, E: Into<Error>> Within<T> for Result<T, E> {
    fn within<P: Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(|error| error.into().within(place()))
    }
}

/// Maps a slice into a vector with no spare room. Collecting results leaves room for at least four.
pub(crate) fn try_map<'a, T, U>(
    items: &'a [T],
    mut map: impl FnMut(&'a T) -> Result<U>,
) -> Result<Vec<U>> {
    let mut mapped = Vec::with_capacity(items.len());
    for item in items {
        mapped.push(map(item)?);
    }
    Ok(mapped)
}

macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::InvalidInput, format!($($message)*)) };
}
macro_rules! unsupported {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Unsupported, format!($($message)*)) };
}
macro_rules! over_limit {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Limit, format!($($message)*)) };
}
macro_rules! internal {
    ($($message:tt)*) => { $crate::Error::new($crate::ErrorKind::Internal, format!($($message)*)) };
}

/// Returns the error unless the condition holds: `ensure!(rank == 2, invalid!("..."))`.
macro_rules! ensure {
    ($condition:expr, $error:expr $(,)?) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($error);
        }
    }};
}

pub(crate) use {ensure, internal, invalid, over_limit, unsupported};
