//! The delegate blob and the `.pte` file around it: writing and reading.

mod atomic;
mod checks;
mod header;
pub(crate) mod limits;
mod memory;
mod method;
mod named_data;
mod package;
mod plan;
mod ptd;
mod pte_file;
mod ranges;
pub(crate) mod releases;
pub(crate) mod result_types;
mod segments;
mod slots;
mod stream;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use crate::ir::Literal;
pub(crate) use atomic::{Change, Draft, apply, commit, is_same_place, wait_for_lock};
pub use atomic::{abandon_saves, save_atomically};
pub(crate) use checks::{check_message, failure_message};
pub(crate) use method::{Method, Plan, PlanValue, Port, Step};
pub(crate) use package::Package;
pub(crate) use pte_file::PteFile;
pub(crate) use ranges::{Ranges, described_ports, tensor_names};
pub(crate) use segments::expected_footprint;
pub(crate) use slots::{can_be_output, lay_out, tensor_port};

/// The name under which the MLX delegate registers with ExecuTorch.
pub(crate) const BACKEND_ID: &str = "MLXBackend";
/// The compile spec by which a program is known for ours. The runtime does not read it.
pub(crate) const PRODUCER: (&str, &[u8]) = ("producer", b"aten-mlx");
/// The planned memory in which ExecuTorch keeps the buffers that methods share.
pub(crate) const SHARED_MEMORY: u32 = 2;
