//! Gets binary schemas, from flatc or from `schema/binary/`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::Result;

const HOW_TO_INSTALL: &str = "Changing a schema needs flatc 2.0 or later: `brew install flatbuffers`, \
    `apt install flatbuffers-compiler`, or set FLATC to its path.";

/// A schema with a root type, named by the stem of its file.
pub struct Source {
    pub name: &'static str,
    pub includes: &'static [&'static str],
}

impl Source {
    /// Runs flatc. The error holds its message.
    pub fn compile(&self, out_dir: &Path) -> Result<Vec<u8>> {
        let flatc = env::var_os("FLATC").unwrap_or_else(|| "flatc".into());
        let path = source_path(self.name);
        let output = Command::new(&flatc)
            .args(["--binary", "--schema", "--bfbs-builtins", "-o"])
            .args([out_dir, &path])
            .output()
            .map_err(|error| {
                let (flatc, path) = (flatc.display(), path.display());
                format!("cannot run `{flatc}` on {path}: {error}\n{HOW_TO_INSTALL}")
            })?;
        if !output.status.success() {
            // Which stream has the message depends on flatc's version.
            let message = [output.stdout, output.stderr].concat();
            let message = String::from_utf8_lossy(&message);
            return Err(format!("flatc refused {}:\n{}", path.display(), message.trim()).into());
        }
        Ok(fs::read(out_dir.join(self.name).with_extension("bfbs"))?)
    }

    /// The stored binary schema, if it was made from today's source.
    pub fn stored(&self) -> Result<Option<Vec<u8>>> {
        let stored_hash = fs::read_to_string(self.stored_path("crc32")).unwrap_or_default();
        let is_fresh = stored_hash.trim() == self.hash()?;
        Ok(fs::read(self.stored_path("bfbs")).ok().filter(|_| is_fresh))
    }

    pub fn store(&self, compiled: &[u8]) -> Result<()> {
        fs::write(self.stored_path("bfbs"), compiled)?;
        Ok(fs::write(self.stored_path("crc32"), self.hash()? + "\n")?)
    }

    fn stored_path(&self, extension: &str) -> PathBuf {
        Path::new("schema/binary").join(self.name).with_extension(extension)
    }

    /// Ignores carriage returns, which Git may add on Windows.
    fn hash(&self) -> Result<String> {
        let mut hasher = crc32fast::Hasher::new();
        for name in self.includes.iter().chain([&self.name]) {
            let path = source_path(name);
            let mut text =
                fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
            text.retain(|&byte| byte != b'\r');
            hasher.update(&text);
        }
        Ok(format!("{:08x}", hasher.finalize()))
    }
}

fn source_path(name: &str) -> PathBuf {
    Path::new("schema").join(name).with_extension("fbs")
}
