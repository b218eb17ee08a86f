//! Saves an exported program as a folder. It has no checkpoint, so the caller gathers its files.

use std::path::Path;

use super::files::{Contents, Folder};
use super::{PROGRAM, holds_checkpoint};
use crate::base::error::{Within, ensure, invalid};
use crate::front::companions;
use crate::{Compiled, Result};

impl Compiled {
    /// As [`Self::save_folder`], with the tokenizer and settings that are in `settings`.
    #[doc(hidden)]
    pub fn save_folder_with(&self, folder: &Path, settings: &Path) -> Result<()> {
        let place = || format!("cannot write {}", folder.display());
        ensure!(
            !holds_checkpoint(folder),
            invalid!("it holds a checkpoint; name another folder").within(place())
        );
        let companions = companions::for_export(settings).within(place)?;
        let write = |out: &mut dyn std::io::Write| self.write(out);
        let small = companions.iter().map(|(name, bytes)| (*name, Contents::Bytes(bytes)));
        let files = Vec::from_iter(small.chain([(PROGRAM, Contents::Stream(&write))]));
        let folder = Folder::open(folder).within(place)?;
        folder.replace(&files, &companions::NAMES, |path| self.check_destination(path))
    }
}
