//! Describes and checks a `.pte` file, from this crate or from ExecuTorch's exporter, and checks a `.pt2`.

mod check;
mod cost;
mod dot;
mod footprint;
mod memory;
mod problems;
mod slot;
mod summary;
#[cfg(test)]
mod tests;
mod text;
mod visits;

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use crate::base::error::Within;
use crate::compile::folder::PROGRAM;
use crate::serialize::{PteFile, tensor_names};
use crate::{Result, Target};
pub use check::{Check, CheckedModel};
use summary::Summary;
#[cfg(feature = "generate")]
pub(crate) use summary::{Method, Value};

/// What a `.pte` file holds, and what the runtime would refuse in it. No weight is read.
///
/// It displays as a summary for people. Names from the file are escaped, so they stay plain text.
///
/// ```no_run
/// let inspection = aten_mlx::Inspection::open("model.pte")?;
/// print!("{inspection}");
/// assert!(inspection.method_names().any(|name| name == "forward"));
/// assert!(inspection.with_target(aten_mlx::Target::V1_3).problems().is_empty());
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Inspection(Summary);

impl Inspection {
    /// Reads the file at `path`, or the program of an output folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let path = &if path.is_dir() { path.join(PROGRAM) } else { path.into() };
        Summary::new(&PteFile::open(path)?).map(Self).within(|| path.display())
    }

    /// Reads a program and the `.ptd` file of its weights, which must have them all.
    pub fn open_split(program: impl AsRef<Path>, weights: impl AsRef<Path>) -> Result<Self> {
        let (program, weights) = (program.as_ref(), weights.as_ref());
        let file = PteFile::open_split(program, weights)?;
        let summary = Summary::new(&file).within(|| program.display())?;
        for mlx in summary.delegates.iter().flat_map(|delegate| &delegate.mlx) {
            let names = tensor_names(&mlx.graph).into_iter();
            let mut keys: Vec<_> = names.filter(|(tid, _)| *tid < mlx.slots.constants).collect();
            keys.sort_unstable();
            for (_, key) in keys {
                file.named_data_len(key).within(|| weights.display())?;
            }
        }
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

    /// Counts the nodes that are too new for `target` among the problems. The default is the newest.
    #[must_use]
    pub fn with_target(mut self, target: Target) -> Self {
        self.0.target = target;
        self.0.problems = self.0.common_problems.clone().with_target(target, &self.0.delegates);
        self
    }

    /// What the runtime would refuse or misread, each with its place and cause: the first 100.
    ///
    /// A constant whose data is not in the file is none, since a `.ptd` file may have it.
    pub fn problems(&self) -> &[String] {
        &self.0.problems.listed
    }

    /// The names of the methods, in the file's order.
    pub fn method_names(&self) -> impl Iterator<Item = &str> {
        self.0.methods.iter().map(|method| method.name.as_str())
    }

    /// The oldest ExecuTorch release that knows every node, and runs the file rightly on Metal.
    pub fn oldest_release(&self) -> Target {
        self.0.oldest_release
    }

    /// A few lines for people: the file's size, its methods, and the memory that they hold.
    pub fn costs(&self) -> impl Display {
        footprint::Costs(&self.0)
    }

    /// The same facts as the text, as one JSON object.
    pub fn to_json(&self) -> Result<String> {
        text::json(&self.0)
    }

    /// A picture of the data flow, in Graphviz's language.
    pub fn to_dot(&self) -> String {
        dot::draw(&self.0)
    }

    #[cfg(feature = "generate")]
    pub(crate) fn method(&self, name: &str) -> Option<&Method> {
        self.0.methods.iter().find(|method| method.name == name)
    }
}

impl Display for Inspection {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
