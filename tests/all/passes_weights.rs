//! The passes that rearrange layers and their weights.

use aten_mlx::{Array, Compiler, Inspection, Interpreter, Quantization};

use crate::recorded::program;
use crate::support::{bytes, nodes};

fn count(nodes: &[String], kind: &str) -> usize {
    nodes.iter().filter(|node| *node == kind).count()
}

fn nodes_of(topic: &str, case: &str) -> Vec<String> {
    nodes(&program(topic, case).compile())
}

#[test]
fn channels_stay_last_between_convolutions() {
    let nodes = nodes_of("layout", "carried");
    assert_eq!(count(&nodes, "Transpose"), 2, "{nodes:?}");
}

#[test]
fn a_transpose_stays_before_a_full_operand_and_without_a_convolution() {
    assert_eq!(count(&nodes_of("layout", "meets_a_full_operand"), "Transpose"), 4);
    assert_eq!(nodes_of("layout", "no_convolution"), ["Transpose", "Exp"]);
}

#[test]
fn batch_norms_and_factors_fold_into_weights() {
    assert_eq!(nodes_of("scales", "convolution"), ["Transpose", "Conv2D", "Add", "Transpose"]);
    let half = nodes_of("scales", "half_convolution");
    assert_eq!(half, ["Transpose", "ConvTranspose2D", "Add", "Transpose"]);
    assert_eq!(nodes_of("scales", "linear"), ["Transpose", "Addmm"]);
    assert_eq!(nodes_of("scales", "columns"), ["Addmm"]);
}

#[test]
fn unsafe_factors_stay_apart() {
    for case in ["factor_per_row", "infinite_factor", "overflowing_weight", "shared_weight"] {
        assert_eq!(count(&nodes_of("scales", case), "Multiply"), 1, "{case}");
    }
}

#[test]
fn siblings_become_one_product_unless_a_weight_is_shared() {
    let fan = nodes_of("siblings", "fan");
    assert_eq!((count(&fan, "Addmm"), count(&fan, "Slice")), (1, 3));
    assert_eq!(count(&nodes_of("siblings", "shared_weight"), "Addmm"), 3);
}

#[test]
fn quantised_siblings_become_one_product_with_the_same_results() {
    let (fan, format) = (program("siblings", "fan"), "4w".parse::<Quantization>().unwrap());
    let values: Vec<f32> = (0..128).map(|at| (at as f32).sin()).collect();
    let inputs = [Array::from_slice(&[2, 1, 64], &values).unwrap()];
    let [joined, apart] = [true, false].map(|optimize| {
        let compiler = Compiler::new().quantize(format).optimize(optimize);
        bytes(&compiler.compile(fan.pt2()).unwrap())
    });
    let kinds = nodes(&joined);
    assert_eq!((count(&kinds, "QuantizedMatmul"), count(&kinds, "Add")), (1, 1));
    assert_eq!(count(&nodes(&apart), "QuantizedMatmul"), 3);
    let run = |pte| {
        let outputs = Interpreter::from_bytes(pte).unwrap().run("forward", &inputs).unwrap();
        outputs.iter().flat_map(|output| output.to_vec::<f32>().unwrap()).collect::<Vec<_>>()
    };
    assert!(run(joined).iter().zip(run(apart)).all(|(a, b)| (a - b).abs() < 1e-5));
}

#[test]
fn joining_keeps_what_methods_share() {
    // The second method, and the products of each method.
    let cases = [
        ("adapter", [3, 3]),
        ("other_adapter", [4, 4]),
        ("base_in_another_order", [4, 1]),
        ("one_layer_of_the_base", [4, 1]),
    ];
    let values: Vec<f32> = (0..128).map(|at| (at as f32).sin()).collect();
    let inputs = [Array::from_slice(&[2, 64], &values).unwrap()];
    for compiler in [Compiler::new(), Compiler::new().quantize("4w".parse().unwrap())] {
        for (second, products) in cases {
            let programs = ["adapter", second].map(|name| program("siblings", name));
            let [joined, apart] = [true, false].map(|optimize| {
                let methods = compiler.clone().optimize(optimize).methods();
                let methods = methods.archive_as("a", programs[0].pt2()).unwrap();
                methods.archive_as("b", programs[1].pt2()).unwrap().finish().unwrap()
            });
            assert_eq!(joined.report().weight_bytes, apart.report().weight_bytes, "{second}");

            let json = Inspection::from_bytes(bytes(&joined)).unwrap().to_json().unwrap();
            let json: serde_json::Value = serde_json::from_str(&json).unwrap();
            let found = [0, 1].map(|method| {
                let count = |kind| json["delegates"][method]["nodes"][kind].as_u64().unwrap_or(0);
                count("Addmm") + count("QuantizedMatmul")
            });
            assert_eq!(found, products, "{second}");

            for method in ["a", "b"] {
                let [got, want] = [&joined, &apart].map(|compiled| {
                    let mut interpreter = Interpreter::from_bytes(bytes(compiled)).unwrap();
                    let outputs = interpreter.run(method, &inputs).unwrap();
                    outputs.iter().flat_map(|x| x.to_f64().unwrap()).collect::<Vec<_>>()
                });
                assert!(got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-5));
            }
        }
    }
}

#[test]
fn a_depthwise_convolution_is_padded_first_if_that_reaches_its_kernel() {
    let pads = |case| count(&nodes_of("layout", case), "Pad");
    assert_eq!([pads("depthwise"), pads("strided_depthwise")], [1, 0]);
}
