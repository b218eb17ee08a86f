//! Saves a program with its tokenizer and chat template beside it.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::base::error::{Within, ensure, invalid};
use crate::front::companions::{self, Companions};
use crate::serialize::{Draft, commit, is_same_place};
use crate::{Compiled, Result};

/// The program's name in a folder.
pub(crate) const PROGRAM: &str = "model.pte";

impl Compiled {
    /// Writes `model.pte` into `folder`, which is made if need be, with the checkpoint's tokenizer,
    /// chat template and configuration. A failure leaves the folder as it was.
    ///
    /// Such files of a model that was saved there before are replaced or removed. A program that
    /// does not come from a checkpoint is refused, as it has no tokenizer.
    pub fn save_folder(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let place = || format!("cannot write {}", folder.display());
        let files = self.companions(folder).within(place)?;
        let stale = stale_files(folder, &files).within(place)?;
        let is_new = |path: &&Path| !path.exists() && *path != Path::new("");
        let new_folders: Vec<_> = folder.ancestors().take_while(is_new).collect();
        let saved =
            fs::create_dir_all(folder).within(place).and_then(|()| self.fill(folder, &files));
        if saved.is_err() {
            new_folders.into_iter().try_for_each(fs::remove_dir).ok();
            return saved;
        }
        stale.iter().try_for_each(|path| {
            fs::remove_file(path).within(|| format!("cannot remove the old {}", path.display()))
        })
    }

    fn companions(&self, folder: &Path) -> Result<Companions> {
        let checkpoint = self.checkpoint.as_deref().ok_or_else(|| {
            invalid!("it names a folder, which only a checkpoint can fill; name a .pte file")
        })?;
        let has_weights = ["model.safetensors", "model.safetensors.index.json"]
            .iter()
            .any(|name| folder.join(name).exists());
        ensure!(
            !has_weights || is_same_place(folder, checkpoint),
            invalid!("it holds another checkpoint; name another folder")
        );
        super::language::refuse_end(self.impossible_end)?;
        companions::for_runners(checkpoint)
    }

    fn fill(&self, folder: &Path, files: &Companions) -> Result<()> {
        let mut changed: Vec<_> =
            files.iter().map(|(name, bytes)| (folder.join(name), bytes)).collect();
        // This lets the checkpoint's own folder take the program.
        changed.retain(|(path, bytes)| !fs::read(path).is_ok_and(|old| old == **bytes));
        let draft = |path| self.check_destination(path).and_then(|()| Draft::new(path));
        let mut drafts = Vec::new();
        for (path, bytes) in &changed {
            drafts.push_mut(draft(path)?).write_all(bytes)?;
        }
        let program = folder.join(PROGRAM);
        self.write(drafts.push_mut(draft(&program)?))?;
        commit(&drafts)
    }
}

/// What an earlier model left, and a runner would take for this one's.
fn stale_files(folder: &Path, files: &Companions) -> Result<Vec<PathBuf>> {
    let absent = companions::NAMES.iter().filter(|name| companions::find(files, name).is_none());
    let stale: Vec<_> = absent.map(|name| folder.join(name)).filter(|path| path.exists()).collect();
    match stale.first() {
        Some(path) if !folder.join(PROGRAM).exists() => Err(invalid!(
            "{} would be taken for this model's; move it, or name another folder",
            path.display()
        )),
        _ => Ok(stale),
    }
}

/// Whether saving to `path` would replace the weights, tokenizer or settings of a checkpoint.
pub(super) fn is_part_of(checkpoint: &Path, path: &Path) -> bool {
    let mut entries = fs::read_dir(checkpoint).into_iter().flatten().flatten();
    entries.any(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        (companions::NAMES.contains(&&*name) || name.contains(".safetensors"))
            && is_same_place(&entry.path(), path)
    })
}

#[cfg(test)]
mod tests {
    use tempfile::{TempDir, tempdir};

    use super::*;
    use crate::{Compiler, DType, Interpreter};

    /// A program that comes from a checkpoint of these files, each of which holds `text`.
    fn compiled(names: &[&str], text: &str) -> (Compiled, TempDir) {
        let checkpoint = tempdir().unwrap();
        names.iter().for_each(|name| fs::write(checkpoint.path().join(name), text).unwrap());
        let mut builder = Compiler::new().builder();
        let x = builder.input("x", DType::F32, [2]).unwrap();
        builder.output(builder.relu(x).unwrap()).unwrap();
        let mut compiled = builder.finish().unwrap();
        compiled.checkpoint = Some(checkpoint.path().into());
        (compiled, checkpoint)
    }

    fn listing(folder: &Path) -> Vec<String> {
        let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn a_folder_gets_the_program_and_the_companions_of_the_last_model() {
        let root = tempdir().unwrap();
        let out = root.path().join("new/out");
        let names = ["tokenizer.json", "chat_template.jinja", "model.safetensors", "code.py"];
        let (first, _checkpoint) = compiled(&names, "first");
        first.save_folder(&out).unwrap();
        assert_eq!(listing(&out), ["chat_template.jinja", "model.pte", "tokenizer.json"]);
        Interpreter::open(out.join(PROGRAM)).unwrap();

        fs::write(out.join("notes.txt"), "").unwrap();
        let (second, _checkpoint) = compiled(&["tokenizer.json"], "second");
        second.save_folder(&out).unwrap();
        assert_eq!(listing(&out), ["model.pte", "notes.txt", "tokenizer.json"]);
        assert_eq!(fs::read(out.join("tokenizer.json")).unwrap(), b"second");
    }

    #[test]
    fn no_checkpoint_is_overwritten() {
        let names = ["model.safetensors", "tokenizer.json"];
        let ((ours, own), (_, other)) = (compiled(&names, "ours"), compiled(&names, "other"));
        ours.save_folder(&own).unwrap();
        assert_eq!(listing(own.path()), ["model.pte", "model.safetensors", "tokenizer.json"]);
        assert!(ours.save_folder(&other).unwrap_err().to_string().contains("another checkpoint"));
        for name in names {
            let message = ours.save(own.path().join(name)).unwrap_err().to_string();
            assert!(message.contains("the model being compiled"), "{message}");
            assert_eq!(fs::read(own.path().join(name)).unwrap(), b"ours");
            assert_eq!(fs::read(other.path().join(name)).unwrap(), b"other");
        }
    }

    #[test]
    fn a_refusal_or_a_failure_changes_nothing() {
        let out = tempdir().unwrap();
        let refusal = |names: &[&str], text| {
            let (compiled, _checkpoint) = compiled(names, text);
            compiled.save_folder(&out).unwrap_err().to_string()
        };
        assert!(refusal(&["config.json"], "").contains("has no tokenizer"));
        assert!(refusal(&["tokenizer.json"], "version https://git-lfs.").contains("LFS pointer"));
        fs::write(out.path().join("config.json"), "old").unwrap();
        assert!(refusal(&["tokenizer.json"], "").contains("config.json would be taken"));
        fs::create_dir(out.path().join(PROGRAM)).unwrap();
        assert!(refusal(&["tokenizer.json", "config.json"], "new").contains(PROGRAM));
        assert_eq!(listing(out.path()), ["config.json", PROGRAM]);
        assert_eq!(fs::read(out.path().join("config.json")).unwrap(), b"old");
    }
}
