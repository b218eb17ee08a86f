//! Compiles PyTorch ATen graphs ahead of time for ExecuTorch's MLX delegate.
//!
//! # Compile what `torch.export.save` wrote
//!
//! ```no_run
//! let compiler = aten_mlx::Compiler::new().quantize("4w".parse()?);
//! compiler.compile("model.pt2")?.save("model.pte")?;
//! # Ok::<(), aten_mlx::Error>(())
//! ```
//!
//! # Build a program without PyTorch
//!
//! A [`Builder`] takes [`Ops`] one by one, and weights from memory or [`Safetensors`].
//!
//! ```
//! use aten_mlx::{Compiler, DType, TensorData};
//!
//! let mut builder = Compiler::new().builder();
//! let batch = builder.dynamic_size("batch", 1, 64)?;
//! let x = builder.input("x", DType::F32, [batch, 3.into()])?;
//! let weight = builder.constant("weight", TensorData::from_values(&[2, 3], vec![0.5f32; 6])?)?;
//! let y = builder.relu(builder.linear(x, weight, None)?)?;
//! builder.output(y)?;
//! let blob = builder.finish()?.blob("forward")?;
//! # Ok::<(), aten_mlx::Error>(())
//! ```
//!
//! # Add an op of your own
//!
//! A [handler](Compiler::handler) serves both of the above. It may use a [`MetalKernel`].
//!
//! ```
//! let compiler = aten_mlx::Compiler::new().handler("mylib::softcap", |ops, call| {
//!     let cap: f64 = call.get("cap")?;
//!     ops.mul(ops.tanh(ops.div(call.get("x")?, cap)?)?, cap)
//! });
//! ```
//!
//! [`Compiled`] writes the result, [`Interpreter`] runs it without MLX, and [`Inspection`]
//! describes it. [`Compiler::verify`] compares it with PyTorch's outputs.

mod array;
mod builder;
mod compiled;
mod compiler;
mod constant;
mod dtype;
mod error;
mod fallback;
mod functionalize;
mod graph;
mod inspect;
mod interpret;
mod ir;
mod methods;
mod ops;
mod passes;
mod pt2;
mod quantization;
mod report;
mod serialize;
mod size;
mod target;
mod verify;
mod weights;
mod wire;

pub use array::{Array, Element};
pub use builder::{Arg, Builder, Call, MetalKernel, Ops, Safetensors, Tensor, TensorData};
pub use compiled::Compiled;
pub use compiler::Compiler;
pub use constant::Constant;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use inspect::{Check, CheckedModel, Inspection, UnsupportedNode};
pub use interpret::Interpreter;
pub use methods::Methods;
pub use ops::supported_ops;
pub use quantization::{Layer, Quantization};
pub use report::{Fallback, Progress, Report, Stage};
pub use serialize::{abandon_saves, save_atomically};
pub use size::Size;
pub use target::Target;
pub use verify::{Example, Verification};
