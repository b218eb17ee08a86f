//! `aten-mlx completions`.

use aten_mlx::Result;
use clap::CommandFactory;
use clap_complete::Shell;

/// Print a script that makes a shell complete commands and flags
#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Command::command(), "aten-mlx", &mut script);
    super::print(String::from_utf8_lossy(&script))
}
