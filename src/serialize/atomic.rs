//! Saves a file whole or not at all.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::Result;
use crate::error::Within;

/// Replaces the file at `path` with what `write` produces, or leaves it untouched on failure.
///
/// The bytes go to a temporary file beside the target, which is then renamed; nothing is synced to
/// the disk. A symbolic link is followed, and a device or a pipe is written directly.
pub fn save_atomically(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    let place = || format!("cannot write {}", path.display());
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return write(&mut File::create(path).within(place)?);
    }
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = target.parent().unwrap_or(Path::new(""));
    // Opened here so that it gets a new file's ordinary permissions, not a temporary's private ones.
    let mut temporary = tempfile::Builder::new()
        .prefix(".aten-mlx-")
        .suffix(".tmp")
        .make_in(folder, |path| File::create_new(path))
        .within(place)?;
    if let Some(metadata) = existing {
        // Some file systems have no permissions to keep.
        temporary.as_file().set_permissions(metadata.permissions()).ok();
    }
    write(temporary.as_file_mut())?;
    temporary.persist(&target).map_err(|failure| failure.error).within(place)?;
    Ok(())
}

/// Whether saving to one path would replace what was saved to the other.
pub(crate) fn is_same_place(first: &Path, second: &Path) -> bool {
    let resolve = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        let new_file = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(new_file)
    };
    resolve(first).is_some_and(|first| Some(first) == resolve(second))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::invalid;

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
