//! Replaces the files that this crate wrote into a folder with others, all or none.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::record::{Entry, RECORD, Record};
use super::{names_in, unrecorded};
use crate::Result;
use crate::base::error::{ensure, invalid};
use crate::serialize::{Change, Draft, apply, wait_for_lock};

pub(super) enum Contents<'a> {
    /// A file that has these bytes already is left alone, whoever wrote it.
    Bytes(&'a [u8]),
    Stream(&'a dyn Fn(&mut dyn Write) -> Result<()>),
}

/// An output folder that no other save can change meanwhile.
pub(super) struct Folder<'a> {
    path: &'a Path,
    // Dropped before the lock is.
    _made: Made<'a>,
    _lock: File,
}

/// Folders that were made for a save, and go if it leaves them empty.
struct Made<'a>(Vec<&'a Path>);

impl Drop for Made<'_> {
    fn drop(&mut self) {
        self.0.iter().try_for_each(fs::remove_dir).ok();
    }
}

impl<'a> Folder<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let is_new = |path: &&Path| !path.exists() && *path != Path::new("");
        let made = Made(path.ancestors().take_while(is_new).collect());
        fs::create_dir_all(path)?;
        // Windows locks no folder.
        let lock = if cfg!(windows) {
            let key = crc32fast::hash(path.canonicalize()?.as_os_str().as_encoded_bytes());
            File::create(std::env::temp_dir().join(format!("aten-mlx-{key:08x}.lock")))?
        } else {
            File::open(path)?
        };
        wait_for_lock(&lock);
        Ok(Self { path, _made: made, _lock: lock })
    }

    /// The last of `files` is the one without which a runner will not start. Another's file may not
    /// have a `reserved` name. `check` may refuse any path that would change.
    pub fn replace(
        self,
        files: &[(&str, Contents)],
        reserved: &[&str],
        check: impl Fn(&Path) -> Result<()>,
    ) -> Result<()> {
        let (old, mut new) = (self.ours()?, Record::default());
        let is_wanted = |name: &str| files.iter().any(|(wanted, _)| *wanted == name);
        let (kept, changed): (Vec<_>, Vec<_>) = files.iter().partition(|(name, contents)| {
            matches!(contents, Contents::Bytes(bytes) if holds(&self.path.join(name), bytes))
        });
        let unwanted = reserved.iter().filter(|name| !is_wanted(name));
        let names = changed.iter().map(|(name, _)| name).chain(unwanted);
        for name in names.filter(|name| !old.has(name)) {
            check_absent(&self.path.join(name), is_wanted(name))?;
        }
        let stale = old.files.iter().filter(|entry| !is_wanted(&entry.name));
        let mut stale = Vec::from_iter(stale.map(|entry| self.path.join(&entry.name)));
        let paths = Vec::from_iter(changed.iter().map(|(name, _)| self.path.join(name)));
        for path in stale.iter().chain(&paths) {
            check(path)?;
            let is_read_only = path.metadata().is_ok_and(|it| it.permissions().readonly());
            ensure!(!is_read_only, invalid!("cannot write {}: it is read-only", path.display()));
        }

        let is_kept = |entry: &&Entry| kept.iter().any(|(name, _)| *name == entry.name);
        new.files.extend(old.files.iter().filter(is_kept).cloned());
        let mut drafts = Vec::new();
        for ((name, contents), path) in changed.into_iter().zip(&paths) {
            let draft = drafts.push_mut(Draft::new(path)?);
            new.files.push(Entry::of(name, draft, |out| match contents {
                Contents::Bytes(bytes) => Ok(out.write_all(bytes)?),
                Contents::Stream(write) => write(out),
            })?);
        }
        new.files.sort_by(|a, b| a.name.cmp(&b.name));

        // If the process is killed among the renames, no runner starts on a mix, and the next save
        // knows the files of both.
        if stale.len() + paths.len() > 1 {
            stale.splice(..0, paths.last().filter(|last| last.exists()).cloned());
        }
        let record = self.path.join(RECORD);
        let (mut during, mut after) = (Draft::new(&record)?, Draft::new(&record)?);
        new.write(&mut after)?;
        Record { files: [old.files, new.files].concat() }.write(&mut during)?;
        let mut changes = vec![Change::Place(&during)];
        changes.extend(stale.iter().map(PathBuf::as_path).map(Change::Remove));
        changes.extend(drafts.iter().chain([&after]).map(Change::Place));
        apply(&changes)
    }

    /// The files that this crate wrote, and that nobody has changed since.
    fn ours(&self) -> Result<Record> {
        let record = Record::read(self.path)?.unwrap_or_default();
        let mut known = unrecorded::ours(self.path);
        known.retain(|name| record.files.is_empty() || *name == super::PROGRAM);
        let mut files = Vec::new();
        // The folder's own listing, so that no record can name a file elsewhere.
        for name in names_in(self.path) {
            let is_known = known.contains(&&*name);
            let is_plain = self.path.join(&name).symlink_metadata().is_ok_and(|it| it.is_file());
            if is_plain && (is_known || record.has(&name)) {
                let entry = Entry::of_file(self.path, &name)?;
                files.extend(Some(entry).filter(|entry| is_known || record.files.contains(entry)));
            }
        }
        Ok(Record { files })
    }
}

fn holds(path: &Path, bytes: &[u8]) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == bytes.len() as u64)
        && fs::read(path).is_ok_and(|old| old == bytes)
}

fn check_absent(path: &Path, is_wanted: bool) -> Result<()> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
    let fate = if is_wanted { "would be replaced" } else { "would be taken for this model's" };
    let reason = match metadata.is_symlink() {
        true => "it is a symbolic link",
        false => "aten-mlx did not write it, or it was changed since",
    };
    Err(invalid!("{} {fate}, but {reason}; move it, or name another folder", path.display()))
}
