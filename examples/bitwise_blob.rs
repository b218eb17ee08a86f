//! Lowers three bitwise ops and `isinf` to a bare delegate blob, as a tool that writes its own
//! container would.

use aten_mlx::{Compiled, Compiler, DType, Result};

/// `(a, b, x) -> (a & b, a | b, a ^ b, isinf(x))`
pub fn compile() -> Result<Compiled> {
    let mut builder = Compiler::new().builder();
    let length = builder.dynamic_size("length", 1, 1024)?;
    let a = builder.input("a", DType::I32, [&length])?;
    let b = builder.input("b", DType::I32, [&length])?;
    let x = builder.input("x", DType::F32, [&length])?;
    for op in ["aten.bitwise_and.Tensor", "aten.bitwise_or.Tensor", "aten.bitwise_xor.Tensor"] {
        let result = builder.call(op, [("self", a.into()), ("other", b.into())])?;
        builder.output(result)?;
    }
    let infinite = builder.isinf(x)?;
    builder.output(infinite)?;
    builder.finish()
}

pub fn main() -> Result<()> {
    let compiled = compile()?;
    println!("the blob has {} bytes", compiled.blob("forward")?.len());
    for (key, data) in compiled.named_data() {
        println!("it looks up {key:?}, of {} bytes", data?.bytes().len());
    }
    Ok(())
}
