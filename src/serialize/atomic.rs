//! Saves a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::{NamedTempFile, TempPath};

use crate::Result;
use crate::base::error::Within;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// The temporaries being written. Each is made, renamed and removed under this lock.
static UNFINISHED: Mutex<Vec<TempPath>> = Mutex::new(Vec::new());

fn unfinished() -> MutexGuard<'static, Vec<TempPath>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Replaces the file at `path` with what `write` produces, or leaves it untouched on failure.
///
/// The bytes go to a temporary file beside the target, which is then renamed; nothing is synced to
/// the disk. A symbolic link is followed, even to a file that does not exist yet. A device or a
/// pipe is written directly, and a read-only file is refused.
pub fn save_atomically(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut draft = Draft::new(path.as_ref())?;
    write(&mut draft)?;
    commit(&[draft])
}

/// Removes the temporary files of all saves in progress, which then fail and replace nothing.
///
/// It is for a program that a signal is about to end; this crate installs no signal handler. Call
/// it from an ordinary thread. While the result is held, no save can begin or return.
#[must_use = "other saves go on once this is dropped"]
pub fn abandon_saves() -> impl Sized {
    let mut temporaries = unfinished();
    temporaries.clear();
    temporaries
}

/// A file being written, which leaves no trace unless it is committed.
pub(crate) struct Draft<'a> {
    path: &'a Path,
    file: File,
    /// `None` for a device or a pipe.
    rename: Option<Rename>,
}

struct Rename {
    temporary: PathBuf,
    target: PathBuf,
}

impl Drop for Rename {
    fn drop(&mut self) {
        unfinished().retain(|path| **path != self.temporary);
    }
}

impl<'a> Draft<'a> {
    pub fn new(path: &'a Path) -> Result<Self> {
        Self::create(path).within(|| cannot_write(path))
    }

    fn create(path: &'a Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Ok(Self { path, file: File::create(path)?, rename: None });
        }
        let permissions = existing.map(|metadata| metadata.permissions());
        // A rename would not ask.
        if permissions.as_ref().is_some_and(|permissions| permissions.readonly()) {
            return Err(io::Error::other("it is read-only"));
        }
        let target = follow_links(path)?;
        if names_a_folder(path) || names_a_folder(&target) {
            return Err(io::Error::other("it names a folder, not a file"));
        }
        let mut temporaries = unfinished();
        // Opened here so that it gets a new file's ordinary permissions, not private ones.
        let (file, temporary) = beside(&target, |path| File::create_new(path))?.into_parts();
        if let Some(permissions) = permissions {
            // Some file systems have no permissions to keep.
            file.set_permissions(permissions).ok();
        }
        let rename = Rename { temporary: temporary.to_path_buf(), target };
        temporaries.push(temporary);
        Ok(Self { path, file, rename: Some(rename) })
    }
}

impl Write for Draft<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", cannot_write(self.path)))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Makes a file of an unused name in the folder of `target`.
fn beside<T>(
    target: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    let folder = target.parent().unwrap_or(target);
    tempfile::Builder::new().prefix(".aten-mlx-").suffix(".tmp").make_in(folder, make)
}

/// One step of [`apply`].
pub(crate) enum Change<'a> {
    Place(&'a Draft<'a>),
    Remove(&'a Path),
}

/// Gives complete files their names, all or none.
pub(crate) fn commit(drafts: &[Draft]) -> Result<()> {
    apply(&Vec::from_iter(drafts.iter().map(Change::Place)))
}

/// Makes the changes in order, all or none. [`abandon_saves`] cannot come between two.
pub(crate) fn apply(changes: &[Change]) -> Result<()> {
    let (mut temporaries, mut replaced) = (unfinished(), Vec::new());
    let outcome = changes.iter().enumerate().try_for_each(|(index, change)| match *change {
        Change::Place(Draft { rename: None, .. }) => Ok(()),
        Change::Place(Draft { rename: Some(Rename { temporary, target }), path, .. }) => {
            let mut rename = || {
                let at = temporaries.iter().position(|path| **path == **temporary);
                let at = at.ok_or_else(|| io::Error::other("the save was abandoned"))?;
                if index + 1 < changes.len() {
                    replaced.push(Previous::keep(target)?);
                }
                temporaries.swap_remove(at).persist(target).map_err(io::Error::from)
            };
            rename().within(|| cannot_write(path))
        }
        Change::Remove(path) => Previous::set_aside(path)
            .map(|previous| replaced.push(previous))
            .within(|| format!("cannot remove the old {}", path.display())),
    });
    if outcome.is_err() {
        replaced.into_iter().rev().try_for_each(Previous::restore)?;
    }
    outcome
}

/// Waits until nobody else holds `file`, and holds it until it is closed.
pub(crate) fn wait_for_lock(file: &File) {
    // Any other error means that the file system has no locks.
    while file.lock().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
}

/// What was at a path, for as long as a later rename may fail.
struct Previous<'a> {
    target: &'a Path,
    /// `None` if there was no file.
    spare: Option<TempPath>,
}

impl<'a> Previous<'a> {
    fn keep(target: &'a Path) -> io::Result<Self> {
        if !target.is_file() {
            return Ok(Self { target, spare: None });
        }
        // A link leaves the file in place meanwhile, but not every file system has links.
        match beside(target, |spare| fs::hard_link(target, spare)) {
            Ok(spare) => Ok(Self { target, spare: Some(spare.into_temp_path()) }),
            Err(_) => Self::set_aside(target),
        }
    }

    fn set_aside(target: &'a Path) -> io::Result<Self> {
        let spare = beside(target, |spare| File::create_new(spare).map(drop))?.into_temp_path();
        fs::rename(target, &spare)?;
        Ok(Self { target, spare: Some(spare) })
    }

    fn restore(self) -> Result<()> {
        let Some(mut spare) = self.spare else {
            fs::remove_file(self.target).ok();
            return Ok(());
        };
        let restored = fs::rename(&spare, self.target);
        spare.disable_cleanup(restored.is_err());
        restored.within(|| {
            format!(
                "the save failed, and the old {} is now {}",
                self.target.display(),
                spare.display()
            )
        })
    }
}

/// `Path` itself overlooks a last `/` or `/.`.
fn names_a_folder(path: &Path) -> bool {
    matches!(path.to_string_lossy().rsplit(std::path::is_separator).next(), Some("" | "." | ".."))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The absolute path of the file that `path` leads to, which need not exist.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MAX_LINKS {
        let Ok(next) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(next);
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

/// Whether saving to one path would replace what was saved to the other.
pub(crate) fn is_same_place(first: &Path, second: &Path) -> bool {
    let resolve = |path: &Path| {
        let path = follow_links(path).ok()?;
        let new_file = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(new_file)
    };
    resolve(first).is_some_and(|first| Some(first) == resolve(second))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::invalid;

    #[test]
    fn a_failure_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.pte");
        save_atomically(&path, |out| Ok(out.write_all(b"old")?)).unwrap();
        let outcome = save_atomically(&path, |out| {
            out.write_all(b"partial")?;
            Err(invalid!("corrupt weight"))
        });
        assert_eq!(outcome.unwrap_err().to_string(), "corrupt weight");
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn a_failed_rename_undoes_the_ones_before_it() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["old", "new", "blocked"].map(|name| folder.path().join(name));
        fs::write(&paths[0], "old").unwrap();
        let drafts = paths.each_ref().map(|path| Draft::new(path).unwrap());
        fs::create_dir(&paths[2]).unwrap();
        assert!(commit(&drafts).unwrap_err().to_string().contains("blocked"));
        assert_eq!(fs::read(&paths[0]).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }

    #[test]
    fn a_failure_undoes_removals_and_a_file_that_was_placed_twice() {
        let folder = tempfile::tempdir().unwrap();
        let [twice, gone, missing] = ["twice", "gone", "missing"].map(|it| folder.path().join(it));
        [&twice, &gone].iter().for_each(|path| fs::write(path, "old").unwrap());
        let [first, second] = [&twice; 2].map(|path| Draft::new(path).unwrap());
        let (place, remove) = (Change::Place, Change::Remove);
        apply(&[place(&first), remove(&gone), place(&second), remove(&missing)]).unwrap_err();
        assert_eq!([twice, gone].map(|path| fs::read(path).unwrap()), [b"old"; 2]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }

    #[test]
    fn a_missing_folder_or_a_folder_as_target_is_named() {
        let folder = tempfile::tempdir().unwrap();
        for path in [folder.path().join("missing/model.pte"), folder.path().to_owned()] {
            let message = save_atomically(&path, |_| Ok(())).unwrap_err().to_string();
            assert!(message.starts_with(&format!("cannot write {}", path.display())), "{message}");
        }
    }

    #[cfg(unix)]
    #[test]
    fn permissions_are_ordinary_and_links_are_followed() {
        let folder = tempfile::tempdir().unwrap();
        let [plain, saved, link] = ["plain", "saved", "link"].map(|name| folder.path().join(name));
        fs::write(&plain, "").unwrap();
        save_atomically(&saved, |_| Ok(())).unwrap();
        let permissions = |path| fs::metadata(path).unwrap().permissions();
        assert_eq!(permissions(&saved), permissions(&plain));

        std::os::unix::fs::symlink(&saved, &link).unwrap();
        save_atomically(&link, |out| Ok(out.write_all(b"new")?)).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&saved).unwrap(), b"new");
    }
}
