//! From `.fbs` to Rust: flatc writes a binary schema, which is reflected into a model and printed.

mod flatc;
mod layout;
mod model;
mod rust;

use std::path::{Path, PathBuf};
use std::{env, fs};

use flatc::Source;
use model::Schema;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SOURCES: [Source; 3] = [
    Source { name: "delegate", includes: &[] },
    Source { name: "program", includes: &["scalar_type"] },
    Source { name: "flat_tensor", includes: &["scalar_type"] },
];

/// Selects the [`Mode`].
const MODE_VARIABLE: &str = "ATEN_MLX_SCHEMAS";

/// What to do about the binary schemas that are stored for machines without flatc.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Use them only if flatc cannot be used.
    Build,
    /// Fail unless they say what flatc says.
    Check,
    /// Overwrite them.
    Refresh,
}

/// Writes `NAME.rs` and `NAME.layout` into `OUT_DIR` for every schema.
pub fn run() -> Result<()> {
    println!("cargo::rerun-if-changed=schema");
    println!("cargo::rerun-if-env-changed=FLATC");
    println!("cargo::rerun-if-env-changed={MODE_VARIABLE}");
    let mode = match env::var(MODE_VARIABLE).unwrap_or_default().as_str() {
        "" => Mode::Build,
        "check" => Mode::Check,
        "refresh" => Mode::Refresh,
        other => {
            return Err(format!("{MODE_VARIABLE} is `{other}`, not `check` or `refresh`").into());
        }
    };
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    for source in &SOURCES {
        let schema = Schema::reflect(&binary_schema(source, mode, &out_dir)?)
            .map_err(|error| format!("schema/{}.fbs: {error}", source.name))?;
        let path = out_dir.join(source.name);
        fs::write(path.with_extension("rs"), rust::print(&schema))?;
        fs::write(path.with_extension("layout"), layout::print(&schema))?;
    }
    Ok(())
}

fn binary_schema(source: &Source, mode: Mode, out_dir: &Path) -> Result<Vec<u8>> {
    let compiled = match source.compile(out_dir) {
        Ok(compiled) => compiled,
        // A source that matches its stored form has no typo, so flatc is missing or too old.
        Err(error) if mode == Mode::Build => return source.stored()?.ok_or(error),
        Err(error) => return Err(error),
    };
    match mode {
        Mode::Build => {}
        Mode::Check => check_stored(source, &compiled)?,
        Mode::Refresh => source.store(&compiled)?,
    }
    Ok(compiled)
}

/// Compares models, because the bytes differ between versions of flatc.
fn check_stored(source: &Source, compiled: &[u8]) -> Result<()> {
    match source.stored()? {
        Some(stored) if Schema::reflect(&stored)? == Schema::reflect(compiled)? => Ok(()),
        _ => Err(format!(
            "schema/binary/{}.bfbs is stale: run `{MODE_VARIABLE}=refresh cargo check` and commit it",
            source.name
        )
        .into()),
    }
}
