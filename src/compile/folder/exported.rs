//! Saves an exported program as a folder. It has no checkpoint, so the caller gathers its files.

use std::path::Path;

use super::holds_checkpoint;
use crate::base::error::{Within, ensure, invalid};
use crate::front::companions;
use crate::serialize::is_same_place;
use crate::{Compiled, Result};

impl Compiled {
    /// As [`Self::save_folder`], with the tokenizer and settings that are in `settings`.
    #[doc(hidden)]
    pub fn save_folder_with(&self, folder: &Path, settings: &Path) -> Result<()> {
        self.save_export(folder, Some(settings))
    }

    pub(super) fn save_export(&self, folder: &Path, settings: Option<&Path>) -> Result<()> {
        let place = || format!("cannot write {}", folder.display());
        ensure!(
            !holds_checkpoint(folder),
            invalid!("it holds a checkpoint; name another folder").within(place())
        );
        let Some(settings) = settings else {
            ensure!(
                !self.is_language,
                invalid!(
                    "a language model's folder needs its tokenizer; use Compiler::tokenizer, or \
                     name a .pte file"
                )
                .within(place())
            );
            return self.fill(folder, &Vec::new(), false);
        };
        let needs_tokenizer = self.is_language || self.tokenizer.as_deref() == Some(settings);
        // The folder's own tokenizer keeps the template and the settings beside it.
        let is_inside = is_same_place(&folder.join("tokenizer.json"), settings);
        let settings = if is_inside { folder } else { settings };
        let is_own = is_same_place(folder, settings);
        let companions = companions::for_export(settings, needs_tokenizer, is_own);
        self.fill(folder, &companions.within(place)?, is_own)
    }
}
