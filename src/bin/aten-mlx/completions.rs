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
    clap_complete::generate(args.shell, &mut crate::Command::command(), "aten-mlx", &mut script);
    crate::print(String::from_utf8_lossy(&script))
}
