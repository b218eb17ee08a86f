//! Compiles `circle.pt2`, a small network from `make_circle.py`, and runs the result.

use aten_mlx::{Array, Compiler, Interpreter, Result};

fn main() -> Result<()> {
    let compiled =
        Compiler::new().compile(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/circle.pt2"))?;
    let mut pte = Vec::new();
    compiled.write(&mut pte)?;
    println!("circle.pt2 compiled to {} bytes", pte.len());

    let points = [[0.0f32, 0.0], [0.5, -0.5], [1.0, 1.0], [-1.5, 0.25]];
    let input = Array::from_slice(&[points.len(), 2], points.as_flattened())?;
    let outputs = Interpreter::from_bytes(pte)?.run("forward", &[input])?;
    for (point, probability) in points.iter().zip(outputs[0].to_vec::<f32>()?) {
        println!("{point:?} is in the unit circle with probability {probability:.3}");
    }
    Ok(())
}
