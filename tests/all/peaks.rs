//! The host waits that bound a large call's memory.

use aten_mlx::{Array, Compiler, DType, Inspection, Interpreter, TensorData};

use crate::support::bytes;

/// Eight products, on at most so many rows.
fn layers(rows: usize) -> Vec<u8> {
    let mut b = Compiler::new().builder();
    let rows = b.dynamic_size("rows", 1, rows as _).unwrap();
    let mut x = b.input("x", DType::F32, [rows, 16.into()]).unwrap();
    for layer in 0..8 {
        let weight = TensorData::from_values(&[16, 16], vec![0.125f32; 256]).unwrap();
        x = b.linear(x, b.constant(&format!("w{layer}"), weight).unwrap(), None).unwrap();
    }
    b.output(x).unwrap();
    bytes(&b.finish().unwrap())
}

#[test]
fn only_a_call_whose_results_would_pile_up_waits() {
    let waits = |pte: Vec<u8>| {
        let json = Inspection::from_bytes(pte).unwrap().to_json().unwrap();
        serde_json::from_str::<serde_json::Value>(&json).unwrap()["delegates"][0]["host_waits"]
            .clone()
    };
    assert_eq!([waits(layers(1 << 10)), waits(layers(1 << 20))], [0, 3]);
    let mut model = Interpreter::from_bytes(layers(1 << 20)).unwrap();
    let y = model.run("forward", &[Array::from_slice(&[2, 16], &[1f32; 32]).unwrap()]).unwrap();
    assert_eq!((y[0].to_vec::<f32>().unwrap(), model.last_call().host_waits), (vec![256.0; 32], 0));
}
