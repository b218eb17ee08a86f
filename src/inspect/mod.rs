//! Describes a `.pte` file, from this crate or from ExecuTorch's exporter, and checks a `.pt2`.

mod check;
mod cost;
mod memory;
mod summary;
#[cfg(test)]
mod tests;
mod text;
mod types;

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use crate::error::{Within, ensure, internal, invalid};
use crate::serialize::PteFile;
use crate::{Result, Target};
pub use check::{Check, CheckedModel, UnsupportedNode};
use summary::Summary;
pub(crate) use text::{bytes, counted, plain};

/// What a `.pte` file holds: its methods, delegates and weights. No weight is read.
///
/// It displays as a summary for people. Names from the file are escaped, so they stay plain text.
///
/// ```no_run
/// let inspection = aten_mlx::Inspection::open("model.pte")?;
/// print!("{inspection}");
/// assert!(inspection.method_names().any(|name| name == "forward"));
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Inspection(Summary);

impl Inspection {
    /// Reads the file at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Summary::new(&PteFile::open(path)?).map(Self).within(|| path.display())
    }

    /// Reads a program and the `.ptd` file of its weights, which must have them all.
    pub fn open_split(program: impl AsRef<Path>, weights: impl AsRef<Path>) -> Result<Self> {
        let (program, weights) = (program.as_ref(), weights.as_ref());
        let file = PteFile::open_split(program, weights)?;
        let summary = Summary::new(&file).within(|| program.display())?;
        let mut delegates = summary.delegates.iter().flat_map(|delegate| &delegate.mlx);
        ensure!(
            delegates.all(|mlx| mlx.external_constants == 0),
            invalid!("{}: weights are missing; it belongs to another program", weights.display())
        );
        Ok(Self(summary))
    }

    /// Reads a file that is in memory.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Summary::new(&PteFile::from_bytes(bytes)?).map(Self)
    }

    /// Adds every constant and instruction of the MLX delegates to the text and the JSON.
    #[must_use]
    pub fn with_listing(mut self) -> Self {
        self.0.delegates.iter_mut().flat_map(|delegate| &mut delegate.mlx).for_each(|mlx| {
            mlx.listing = Some(text::listing(&mlx.graph));
        });
        self
    }

    /// The names of the methods, in the file's order.
    pub fn method_names(&self) -> impl Iterator<Item = &str> {
        self.0.methods.iter().map(|method| method.name.as_str())
    }

    /// The oldest ExecuTorch release whose MLX delegate knows every node in the file.
    pub fn oldest_release(&self) -> Target {
        self.0.oldest_release
    }

    /// The same facts as the text, as one JSON object.
    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string_pretty(&self.0).map_err(|error| internal!("{error}"))
    }
}

impl Display for Inspection {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
