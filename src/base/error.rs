//! The crate's one error type.

use std::fmt::{self, Display, Formatter};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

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

/// A failure, with a message that names its cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<Cause>>,
    /// The refused nodes that the message sums up, if any.
    pub(crate) nodes: Box<[UnsupportedNode]>,
}

/// An error is only ever read, so a panic cannot leave it half changed.
type Cause = AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>;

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
        Self { kind, message: message.into(), source: None, nodes: Box::default() }
    }

    /// Whose problem this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Ends the message with another error's, which becomes the source.
    pub(crate) fn because(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        let colon = if self.message.is_empty() { "" } else { ": " };
        self.message = format!("{}{colon}{cause}", self.message);
        Self { source: Some(Arc::new(AssertUnwindSafe(Box::new(cause)))), ..self }
    }

    /// Prefixes the message with where the error happened.
    pub(crate) fn within(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_ref().map(|cause| &*cause.0 as _)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, "").because(error)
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
