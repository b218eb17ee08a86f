//! Teaches the compiler an op of our own, `mylib::softcap(Tensor x, float cap=30.)`, in two ways.
//! Either compiler also takes a `.pt2` file that uses the op.

use aten_mlx::{Call, Compiled, Compiler, DType, Error, ErrorKind, MetalKernel, Ops, Result};
use aten_mlx::{Size, Tensor};

/// `cap * tanh(x / cap)` from other ops, which runs wherever the delegate does.
pub fn from_ops(ops: &Ops, call: &Call) -> Result<Tensor> {
    let (x, cap) = arguments(ops, call)?;
    ops.mul(ops.tanh(ops.div(x, cap)?)?, cap)
}

/// The same as one kernel, which needs a GPU.
pub fn from_metal(ops: &Ops, call: &Call) -> Result<Tensor> {
    let (x, cap) = arguments(ops, call)?;
    let (dtype, shape) = (ops.dtype(x)?, ops.shape(x)?);
    let count = shape.iter().fold(Size::from(1), |count, size| count * size);
    let source = format!(
        "uint i = thread_position_in_grid.x;
         y[i] = T({cap:?} * metal::precise::tanh(float(x[i]) / {cap:?}));"
    );
    let kernel = MetalKernel::new(&format!("softcap_{:x}", cap.to_bits()), &source)
        .template("T", dtype)
        .input("x", x)
        .output("y", dtype, shape)
        .threads([count, 1.into(), 1.into()], [256, 1, 1]);
    Ok(ops.metal_kernel(&kernel)?[0])
}

fn arguments(ops: &Ops, call: &Call) -> Result<(Tensor, f64)> {
    let (x, cap) = (call.get("x")?, call.opt::<f64>("cap")?.unwrap_or(30.0));
    if !ops.dtype(x)?.is_float() || !cap.is_normal() {
        return Err(Error::new(ErrorKind::Unsupported, "it needs floats and a finite cap"));
    }
    Ok((x, cap))
}

/// A program that caps up to 1,024 logits at 2.
pub fn compile(handler: fn(&Ops, &Call) -> Result<Tensor>) -> Result<Compiled> {
    let mut builder = Compiler::new().handler("mylib::softcap", handler).builder();
    let length = builder.dynamic_size("length", 1, 1024)?;
    let logits = builder.input("logits", DType::F32, [length])?;
    let capped = builder.call("mylib::softcap", [("x", logits.into()), ("cap", 2.0.into())])?;
    builder.output(capped)?;
    builder.finish()
}

pub fn main() -> Result<()> {
    println!("from ops: a blob of {} bytes", compile(from_ops)?.blob("forward")?.len());
    println!("from Metal: a blob of {} bytes", compile(from_metal)?.blob("forward")?.len());
    Ok(())
}
