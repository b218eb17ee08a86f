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
//! # Write a language model of your own
//!
//! [`nn`] has the layers that the built-in families are made of.
//!
//! [`Compiled`] writes the result, [`Interpreter`] runs it without MLX, and [`Inspection`]
//! describes it. [`Compiler::verify`] compares it with PyTorch's outputs.

#![warn(missing_docs)]

mod base;
mod builder;
mod calibrate;
mod compile;
mod front;
mod interpret;
mod ir;
mod models;
pub mod nn;
mod ops;
mod passes;
mod serialize;
mod tools;
mod weights;
mod wire;

pub use base::array::{Array, Element};
pub use base::dtype::DType;
pub use base::error::{Error, ErrorKind, Reason, Result, UnsupportedNode};
pub use base::quantization::{Layer, Quantization};
pub use base::size::Size;
pub use base::target::Target;
pub use builder::{Arg, Constant, MetalKernel, Ops, Safetensors, Tensor, TensorData};
pub use compile::builder::Builder;
pub use compile::compiled::Compiled;
pub use compile::compiler::Compiler;
pub use compile::handler::Call;
pub use compile::methods::Methods;
pub use compile::report::{Progress, Report, Stage};
#[cfg(feature = "hub")]
pub use front::hub::HubModel;
pub use interpret::{Interpreter, Work};
pub use ir::Fallback;
pub use models::Task;
pub use ops::supported_ops;
pub use serialize::{abandon_saves, save_atomically};
#[cfg(feature = "generate")]
pub use tools::generate::{Generation, Generator, Transcriber, TranscriptFormat};
pub use tools::inspect::{Check, CheckedModel, Inspection};
#[cfg(feature = "generate")]
pub use tools::trial::Trial;
pub use tools::verify::{Agreement, Comparison, Example, Quality, Verification};
