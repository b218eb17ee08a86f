//! Generates the Rust types of the schemas in `schema/`. See `docs/reference/architecture.md`.

#[path = "schema/generator/mod.rs"]
mod generator;

use std::process::ExitCode;

fn main() -> ExitCode {
    match generator::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
