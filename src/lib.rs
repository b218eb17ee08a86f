//! Compiles PyTorch ATen graphs ahead of time for ExecuTorch's MLX delegate.

mod dtype;
mod error;

pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
