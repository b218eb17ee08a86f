//! A repository's place in the cache, laid out as Hugging Face's own tools do.
//!
//! `refs/REVISION` names a commit, and `snapshots/COMMIT/NAME` is a link to `blobs/ETAG`.

use std::fs::{self, File};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Component, Path, PathBuf};

use super::client::Outcome;
use super::remote::is_hash;
use super::settings;
use crate::base::error::Within;
use crate::serialize::{Draft, commit, wait_for_lock};
use crate::{Result, save_atomically};

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

/// Whether a name stays inside the folder that it is joined to.
pub(super) fn is_inside(name: &str) -> bool {
    !name.is_empty() && Path::new(name).components().all(|it| matches!(it, Component::Normal(_)))
}

pub(super) fn has_size(path: &Path, size: u64) -> bool {
    fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.len() == size)
}

impl Cache {
    pub fn of(id: &str) -> Result<Self> {
        let (root, name) = (settings::cache()?, format!("models--{}", id.replace('/', "--")));
        Ok(Self { folder: root.join(&name), locks: root.join(".locks").join(name) })
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// What a revision stood for when it was last fetched.
    pub fn commit(&self, revision: &str) -> Option<String> {
        let noted = fs::read_to_string(self.folder.join("refs").join(revision));
        Some(noted.as_deref().unwrap_or(revision).trim().to_owned()).filter(|it| is_hash(it))
    }

    pub fn note(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit(revision).is_some_and(|noted| noted == commit) {
            return Ok(());
        }
        let path = self.folder.join("refs").join(revision);
        make_parent(&path)?;
        save_atomically(path, |out| Ok(out.write_all(commit.as_bytes())?))
    }

    /// Puts a file into a snapshot. `download` is called unless some commit has the same contents.
    pub fn add(
        &self,
        (snapshot, name): (&Path, &str),
        (etag, size): (&str, u64),
        download: impl FnOnce(&mut Draft) -> Outcome<()>,
    ) -> Outcome<()> {
        let (pointer, blob) = (snapshot.join(name), self.folder.join("blobs").join(etag));
        let lock = self.locks.join(format!("{etag}.lock"));
        [&pointer, &blob, &lock].into_iter().try_for_each(|path| make_parent(path))?;
        // In a shared cache, the file may be another user's.
        let lock = File::create(&lock).or_else(|error| File::open(&lock).or(Err(error)));
        let lock = lock.within(|| format!("cannot write {}", self.locks.display()))?;
        wait_for_lock(&lock);
        if has_size(&pointer, size) {
            return Ok(());
        }
        if !has_size(&blob, size) {
            // It may be a link into a store that other repositories share.
            fs::remove_file(&blob).ok();
            let mut draft = Draft::new(&blob)?;
            download(&mut draft)?;
            commit(&[draft])?;
        }
        fs::remove_file(&pointer).ok();
        let up = Path::new(name).components().map(|_| "..");
        let target = PathBuf::from_iter(up.chain(["..", "blobs", etag]));
        // Not every file system has links.
        if symlink(target, &pointer).or_else(|_| fs::hard_link(&blob, &pointer)).is_err() {
            save_atomically(&pointer, |out| Ok(io::copy(&mut File::open(&blob)?, out).map(drop)?))?;
        }
        Ok(())
    }
}

fn make_parent(path: &Path) -> Result<()> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).within(|| format!("cannot write {}", parent.display()))
}
