//! The result of a compile, and the ways to write it.

use std::io::Write;
use std::path::Path;

use crate::serialize::Package;
use crate::{Report, Result};

/// A program that is ready to be written. The same input always gives the same bytes.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub(crate) package: Package,
    pub(crate) report: Report,
}

impl Compiled {
    /// Writes the `.pte` file. A failure leaves whatever was at `path` as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.package.save(path)
    }

    /// Streams the `.pte` file out. After an error, discard what was written.
    pub fn write(&self, mut out: impl Write) -> Result<()> {
        self.package.write(&mut out)
    }

    /// The bare `MLX0` blob of a method, for a container that is written elsewhere.
    pub fn blob(&self, method: &str) -> Result<Vec<u8>> {
        self.package.blob(method)
    }

    /// The constants that the blobs look up: each key, with its data read on demand.
    pub fn named_data(&self) -> impl Iterator<Item = (&str, Result<crate::Array>)> {
        self.package.named_data().map(|(key, weight)| (key, weight.read()))
    }

    /// What the user should know, such as a bound that was chosen for them.
    pub fn warnings(&self) -> &[String] {
        &self.report.warnings
    }

    /// What went into the program, and what came out.
    pub fn report(&self) -> &Report {
        &self.report
    }
}
