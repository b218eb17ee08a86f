//! `aten-mlx ops`.

use aten_mlx::{Result, supported_ops};

/// List the ops that have a handler; a name without an overload stands for all of them
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<()> {
    super::print(supported_ops().join("\n") + "\n")
}
