//! Compiles PyTorch ATen graphs ahead of time for ExecuTorch's MLX delegate.

mod array;
mod builder;
mod compiler;
mod constant;
mod dtype;
mod error;
mod functionalize;
mod graph;
mod inspect;
mod interpret;
mod ir;
mod ops;
mod passes;
mod pt2;
mod quantization;
mod serialize;
mod size;
mod target;
mod weights;
mod wire;

pub use array::{Array, Element};
pub use builder::{Arg, Builder};
pub use compiler::{Compiled, Compiler};
pub use constant::Constant;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use inspect::Inspection;
pub use interpret::Interpreter;
pub use ops::supported_ops;
pub use quantization::{Layer, Quantization};
pub use serialize::save_atomically;
pub use size::Size;
pub use target::Target;
pub use wire::Tensor;
