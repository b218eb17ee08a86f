//! The `aten-mlx` command.

mod command;

use std::process::ExitCode;

/// A large graph is millions of small allocations, which this keeps in order and in few pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    command::main(std::env::args_os().collect()).into()
}
