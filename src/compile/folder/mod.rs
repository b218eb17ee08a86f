//! Saves a program with its tokenizer and chat template beside it.

mod exported;
mod files;
mod react_native;
mod record;
mod schema;
mod unrecorded;

use std::fs;
use std::path::Path;

use self::files::{Contents, Folder};
pub(crate) use self::react_native::Varying;
pub(super) use self::schema::Shapes;
use crate::base::error::{Within, ensure, invalid};
use crate::front::companions::{self, Companions, Media};
use crate::models::{Constants, Model, Role};
use crate::serialize::is_same_place;
use crate::{Compiled, Result};

/// The program's name in a folder.
pub(crate) const PROGRAM: &str = "model.pte";

impl Compiled {
    /// Writes `model.pte` into `folder`, which is made if need be, with the checkpoint's tokenizer,
    /// chat template, image settings and configuration, and any program that a host wants as a file of
    /// its own. A failure leaves the folder as it was.
    ///
    /// What an earlier save wrote there is replaced or removed. Any other file in the way is an
    /// error. A program that does not come from a checkpoint gets the files that
    /// [`Compiler::tokenizer`](crate::Compiler::tokenizer) names, which a language model needs.
    ///
    /// Where sizes vary, the folder's `model.pte` also has React Native's `get_model_schema`.
    pub fn save_folder(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let place = || format!("cannot write {}", folder.display());
        let Some(checkpoint) = &self.checkpoint else {
            return self.save_export(folder, self.tokenizer.as_deref());
        };
        let is_own = is_same_place(folder, checkpoint);
        ensure!(
            is_own || !holds_checkpoint(folder),
            invalid!("it holds another checkpoint; name another folder").within(place())
        );
        super::language::refuse_end(self.impossible_end).within(place)?;
        let adapter = self.adapter.as_deref();
        let companions =
            companions::for_runners(checkpoint, adapter, self.media, is_own).within(place)?;
        self.fill(folder, &companions, is_own)
    }

    /// `is_own` says that the companions were read from this folder, so the rest of it is no stray.
    fn fill(&self, folder: &Path, companions: &Companions, is_own: bool) -> Result<()> {
        let place = || format!("cannot write {}", folder.display());
        let described = self.varying.as_ref().map_or(Ok(Vec::new()), Varying::programs);
        let described = described.within(place)?;
        let programs = self.extracts.iter().chain(&described).map(|(name, it)| (*name, it));
        let plain = described.iter().all(|it| it.0 != PROGRAM).then_some((PROGRAM, &self.package));
        let writers = Vec::from_iter(programs.chain(plain).map(|(name, package)| {
            (name, move |out: &mut dyn std::io::Write| self.write_package(package, out))
        }));
        let programs = writers.iter().map(|(name, write)| (*name, Contents::Stream(write)));
        let small = companions.iter().map(|(name, bytes)| (*name, Contents::Bytes(bytes)));
        let files = Vec::from_iter(small.chain(programs));
        let reserved: &[&str] = if is_own { &[] } else { &companions::NAMES };
        let folder = Folder::open(folder).within(place)?;
        folder.replace(&files, reserved, |path| self.check_destination(path))
    }
}

/// An encoder has a length if it takes texts, and a second method if it takes images too.
pub(super) fn media(model: &dyn Model, constants: &Constants) -> Media {
    let methods = model.methods();
    match methods.iter().filter(|method| matches!(method.role, Role::Encoder(_))).count() {
        1 if !constants.contains_key("get_max_seq_len") => Media::Images,
        2.. => Media::Both,
        _ if methods.iter().any(|method| method.role == Role::Tower) => Media::Conversations,
        _ => Media::Texts,
    }
}

/// The path of the program in a folder that a user names.
#[cfg(feature = "generate")]
pub(crate) fn program_in(folder: &Path) -> Result<std::path::PathBuf> {
    let program = folder.join(PROGRAM);
    ensure!(
        program.exists(),
        invalid!(
            "{} is not a folder with a {PROGRAM}; compile a checkpoint to a folder first",
            folder.display()
        )
        .missing(&program)
    );
    Ok(program)
}

/// Whether it has weights under a name that transformers, mlx-lm or Meta's own code loads.
fn holds_checkpoint(folder: &Path) -> bool {
    const STARTS: [&str; 6] =
        ["model", "adapter", "pytorch_model", "tf_model", "flax_model", "consolidated"];
    const ENDS: [&str; 7] =
        [".safetensors", ".index.json", ".bin", ".pt", ".pth", ".h5", ".msgpack"];
    names_in(folder).any(|name| {
        STARTS.iter().any(|it| name.starts_with(it))
            && ENDS.iter().any(|it| name.ends_with(it))
            && !name.ends_with(".io.safetensors")
    })
}

/// Whether saving to `path` would replace the weights, tokenizer or settings of a checkpoint.
pub(super) fn is_part_of(checkpoint: &Path, path: &Path) -> bool {
    names_in(checkpoint).any(|name| {
        (companions::NAMES.contains(&&*name) || name.contains(".safetensors"))
            && is_same_place(&checkpoint.join(name), path)
    })
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
}
