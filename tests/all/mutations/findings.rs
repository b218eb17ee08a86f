//! Inputs that once caused a panic, or took time or memory out of proportion.

use aten_mlx::Compiler;
use serde_json::{Value, json};

use super::bundle::Entries;
use super::targets::{program, saved, tensor_type};

#[track_caller]
fn assert_refused(entries: Entries, cause: &str) {
    let error = Compiler::new().compile(saved(&entries.zip())).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

/// The model `y = op(...)` of the input `x`. The sizes of `y` are not recorded.
fn call(op: &str, x: &[&str], rank: usize, arguments: Value) -> Entries {
    let arguments = arguments.as_object().unwrap().iter();
    let inputs = Vec::from_iter(arguments.map(|(name, arg)| json!({"name": name, "arg": arg})));
    let target = format!("torch.ops.aten.{op}");
    let node = json!({"target": target, "inputs": inputs, "outputs": [tensor("y")]});
    let types = json!({
        "sizes": tensor_type(&["Symbol('s0')", "Symbol('s1')", "Symbol('s2')"]),
        "x": tensor_type(x),
        "y": tensor_type(&vec!["?"; rank]),
    });
    program(&["sizes", "x"], json!([node]), &["y"], types)
}

fn tensor(name: &str) -> Value {
    json!({"as_tensor": {"name": name}})
}

#[test]
fn a_product_of_many_sums_is_not_multiplied_out() {
    let sum = |n| {
        let terms = (0..3).map(|symbol| format!("Mod(Symbol('s{symbol}'), {n})"));
        format!("Add({})", Vec::from_iter(terms).join(", "))
    };
    let sums = Vec::from_iter((2..18).map(sum));
    let sizes = Vec::from_iter(sums.iter().map(String::as_str));
    assert_refused(call("flatten.using_ints", &sizes, 1, json!({"self": tensor("x")})), "parts");
}

#[test]
fn the_operands_of_einsum_are_limited() {
    let equation = json!({"as_string": vec!["a"; 1025].join(",")});
    let tensors = json!({"as_tensors": vec![json!({"name": "x"}); 1025]});
    let arguments = json!({"equation": equation, "tensors": tensors});
    assert_refused(call("einsum.default", &["2"], 0, arguments), "1025 operands");
}

#[test]
fn the_models_of_an_archive_are_limited() {
    let entries = Entries::default().with("archive_format", "pt2");
    let add = |entries: Entries, n| entries.with(&format!("models/{n}.json"), "");
    assert_refused((0..4097).fold(entries, add), "4097 models");
}
