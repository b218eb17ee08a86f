//! The result of a compile, and the ways to write it.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::base::error::{ensure, invalid};
use crate::compile::folder::{Varying, is_part_of};
use crate::compile::report::Observer;
use crate::front::companions::Media;
use crate::serialize::{Draft, Package, commit, is_same_place};
use crate::{Report, Result, save_atomically};

/// A program that is ready to be written. The same input always gives the same bytes.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub(crate) package: Package,
    /// The programs that go beside it in a folder, by their files' names.
    pub(crate) extracts: Vec<(&'static str, Package)>,
    /// What a folder's programs are made from, if they need a schema.
    pub(crate) varying: Option<Varying>,
    pub(crate) report: Report,
    pub(crate) observer: Observer,
    /// The files and folders that it was compiled from, which saving must not replace.
    pub(crate) sources: Vec<PathBuf>,
    /// The checkpoint's folder, if it was compiled from one.
    pub(crate) checkpoint: Option<PathBuf>,
    pub(crate) adapter: Option<PathBuf>,
    /// The tokenizer that the user named.
    pub(crate) tokenizer: Option<PathBuf>,
    pub(crate) is_language: bool,
    /// The program without its swappable adapter, whose weights a split file holds.
    pub(crate) base: Option<Package>,
    pub(crate) media: Media,
    /// An end token that the checkpoint's model has no logit for.
    pub(crate) impossible_end: Option<i64>,
}

impl Compiled {
    /// Writes the `.pte` file. A failure leaves whatever was at `path` as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.check_destination(path.as_ref())?;
        save_atomically(path, |out| self.write(out))
    }

    /// Writes a `.pte` file without the weights, and a `.ptd` file of them. A failure leaves
    /// whatever was at both paths as it was.
    ///
    /// ```no_run
    /// aten_mlx::Compiler::new().compile("model.pt2")?.save_split("model.pte", "model.ptd")?;
    /// let model = aten_mlx::Interpreter::open_split("model.pte", "model.ptd")?;
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn save_split(&self, program: impl AsRef<Path>, weights: impl AsRef<Path>) -> Result<()> {
        let (program, weights) = (program.as_ref(), weights.as_ref());
        ensure!(
            !is_same_place(program, weights),
            invalid!("{} cannot be both the program and its weights", program.display())
        );
        [program, weights].into_iter().try_for_each(|path| self.check_destination(path))?;
        let (mut pte, mut ptd) = (Draft::new(program)?, Draft::new(weights)?);
        self.write_split(&mut pte, &mut ptd)?;
        commit(&[ptd, pte])
    }

    pub(super) fn check_destination(&self, path: &Path) -> Result<()> {
        let is_in = |source: &PathBuf| is_same_place(source, path) || is_part_of(source, path);
        ensure!(
            !self.sources.iter().chain(&self.checkpoint).any(is_in),
            invalid!("{} is the model being compiled; name another output", path.display())
        );
        Ok(())
    }

    /// Streams out what [`Self::save_split`] saves. After an error, discard what was written.
    pub fn write_split(&self, program: impl Write, weights: impl Write) -> Result<()> {
        let (pte, ptd) = match &self.base {
            Some(base) => self.package.split_from(base)?,
            None => self.package.split()?,
        };
        let total = pte.byte_len() + ptd.byte_len();
        pte.write(&mut self.observer.watch(program, 0, total))?;
        ptd.write(&mut self.observer.watch(weights, pte.byte_len(), total))
    }

    /// Streams the `.pte` file out. After an error, discard what was written.
    pub fn write(&self, out: impl Write) -> Result<()> {
        self.write_package(&self.package, out)
    }

    pub(super) fn write_package(&self, package: &Package, out: impl Write) -> Result<()> {
        package.write(&mut self.observer.watch(out, 0, package.byte_len()))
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
