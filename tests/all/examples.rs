//! Runs the examples at a small size.

#[path = "../../examples/bitwise_blob.rs"]
mod bitwise_blob;
#[path = "../../examples/custom_handler.rs"]
mod custom_handler;

use aten_mlx::{Array, Interpreter, Result};

use crate::support::{bytes, nodes};

#[test]
fn bitwise_ops_become_a_blob() -> Result<()> {
    bitwise_blob::main()?;
    let compiled = bitwise_blob::compile()?;
    assert_eq!(&compiled.blob("forward")?[4..8], b"MLX0");
    let inputs = [
        Array::from_slice(&[2], &[12, -1])?,
        Array::from_slice(&[2], &[10, 5])?,
        Array::from_slice(&[2], &[f32::NEG_INFINITY, f32::NAN])?,
    ];
    let outputs = Interpreter::from_bytes(bytes(&compiled))?.run("forward", &inputs)?;
    let values: Result<Vec<_>> = outputs.iter().map(Array::to_f64).collect();
    assert_eq!(values?, [[8.0, 5.0], [14.0, -1.0], [6.0, -6.0], [1.0, 0.0]]);
    Ok(())
}

#[test]
fn a_custom_op_lowers_to_ops_or_to_metal() -> Result<()> {
    custom_handler::main()?;
    let pte = bytes(&custom_handler::compile(custom_handler::from_ops)?);
    let input = Array::from_slice(&[2], &[0f32, -100.0])?;
    assert_eq!(Interpreter::from_bytes(pte)?.run("forward", &[input])?[0].to_f64()?, [0.0, -2.0]);
    let pte = bytes(&custom_handler::compile(custom_handler::from_metal)?);
    assert!(nodes(&pte).contains(&"MetalKernel".into()));
    Ok(())
}
