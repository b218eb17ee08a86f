//! Weights that PyTorch quantised stay packed.

use crate::recorded::program;
use crate::support::{delegate, nodes};

#[test]
fn products_read_the_packed_weights() {
    for (topic, name, product) in [
        ("quantized", "every_width", "QuantizedMatmul"),
        ("quantized", "coarse_blocks", "QuantizedMatmul"),
        ("quantized", "int4", "QuantizedMatmul"),
        ("quantized", "nvfp4", "QuantizedMatmul"),
        ("quantized", "nvfp4_does_not_overflow_float16", "QuantizedMatmul"),
        ("quantized", "mxfp8", "QuantizedMatmul"),
        ("experts", "nibbles", "GatherQmm"),
    ] {
        let nodes = nodes(&program(topic, name).compile());
        let has = |kind: &str| nodes.iter().any(|node| node == kind);
        assert!(has(product) && !has("Dequantize"), "{name}: {nodes:?}");
    }
}

#[test]
fn a_tied_table_is_stored_once_and_only_its_chosen_rows_are_dequantised() {
    let compiler = aten_mlx::Compiler::new().trust_indices(true);
    let pte = crate::support::bytes(&compiler.compile(program("quantized", "tied").pt2()).unwrap());
    assert_eq!(nodes(&pte), ["Take", "Take", "Take", "Dequantize", "QuantizedMatmul"]);
    let (codes, scales_and_biases) = (10 * 64 / 2, 2 * 10 * 2 * 4);
    assert_eq!(delegate(&pte)["constant_bytes"], codes + scales_and_biases);
}
