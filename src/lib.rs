//! Compiles PyTorch ATen graphs ahead of time for ExecuTorch's MLX delegate.

mod array;
mod dtype;
mod error;
mod graph;
mod inspect;
mod interpret;
mod pt2;
mod serialize;
mod size;
mod target;
mod weights;
mod wire;

pub use array::{Array, Element};
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use inspect::Inspection;
pub use interpret::Interpreter;
pub use serialize::save_atomically;
pub use target::Target;
