//! What `--dtype` rounds, with and without the passes.

use aten_mlx::{Compiler, DType};

use crate::recorded::program;
use crate::support::{bytes, nodes};

#[test]
fn layers_are_rounded_and_positions_offsets_and_statistics_are_not() {
    for case in [
        "offset_in_a_buffer",
        "offset_as_a_number",
        "positions_beside_a_parameter_named_table",
        "positions_times_a_parameter",
        "statistics",
        "factor_past_float16",
        "queries_past_float16",
        "pruned_weights",
    ] {
        let program = program("casting", case);
        for (dtype, limit) in [(DType::BF16, 0.05), (DType::F16, 0.01)] {
            for optimize in [true, false] {
                let compiled =
                    Compiler::new().dtype(dtype).optimize(optimize).compile(program.pt2());
                let error = program.error(bytes(&compiled.unwrap()));
                assert!((1e-5..limit).contains(&error), "{case}, {dtype}, {optimize}: {error}");
            }
        }
    }
}

#[test]
fn a_pruned_weight_is_a_weight_whichever_factor_comes_first() {
    let compiler = Compiler::new().quantize("8w".parse().unwrap());
    let compiled = compiler.compile(program("casting", "pruned_weights").pt2()).unwrap();
    let nodes = nodes(&bytes(&compiled));
    assert_eq!(nodes.iter().filter(|node| *node == "QuantizedMatmul").count(), 2, "{nodes:?}");
}

#[test]
fn a_batch_norm_is_cast_with_its_convolution() {
    let compiled =
        Compiler::new().dtype(DType::BF16).compile(program("scales", "convolution").pt2());
    let mut nodes = nodes(&bytes(&compiled.unwrap()));
    nodes.retain(|node| node != "Transpose");
    assert_eq!(nodes, ["AsType", "Conv2D", "Add", "AsType"]);
}
