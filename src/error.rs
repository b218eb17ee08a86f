//! The crate's one error type.

use std::fmt::Display;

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
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// The refused nodes that the message sums up, if any.
    pub(crate) nodes: Box<[crate::UnsupportedNode]>,
}

impl Error {
    /// Makes an error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), nodes: Box::default() }
    }

    /// Whose problem this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Prefixes the message with where the error happened.
    pub(crate) fn within(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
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
