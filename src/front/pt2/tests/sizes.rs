//! Size expressions and their bounds.

use serde_json::json;

use super::*;
use crate::base::size::{Size, Symbol};
use crate::front::graph::Recorded;
use crate::front::pt2::expression;

const ENTRY: &str = "models/sizes.json";

/// The bounds of each axis of a value, or of the integer that it is.
fn bounds(graph: &Graph, name: &str) -> Vec<(i64, i64)> {
    match &graph.values.iter().find(|value| &*value.name == name).expect(name).recorded {
        Recorded::Tensor(tensor) => tensor.shape.iter().flatten().map(Size::bounds).collect(),
        Recorded::Int(size) => vec![size.bounds()],
        Recorded::Unknown => Vec::new(),
    }
}

/// The `sizes` model with another range in place of each one that ends at `max`.
fn with_range(mut entries: Entries, max: i64, range: Value) -> Entries {
    let program = entries.json(ENTRY);
    for (key, old) in program["range_constraints"].as_object().unwrap() {
        if old["max_val"] == max {
            entries = entries.set(ENTRY, &format!("/range_constraints/{key}"), range.clone());
        }
    }
    entries
}

fn parse(text: &str) -> Result<Option<Size>> {
    expression::parse(text, &mut |_| Some(Symbol { id: 0, min: 1, max: 200 }.into()))
}

#[test]
fn bounds_start_at_one_and_follow_derived_sizes() {
    let graph = read(MODELS, "sizes").unwrap();
    assert_eq!(bounds(&graph, "x"), [(1, 16), (1, 1024)]);
    assert_eq!(bounds(&graph, "y"), [(3, 33)]);
    assert_eq!(bounds(&graph, "count"), [(0, 1024)]);
    assert_eq!(bounds(&graph, "flatten"), [(1, 16 * 1024)]);
    assert_eq!(bounds(&graph, "nonzero")[0].0, 0);
    for (recorded, least) in [(0, 1), (1, 1), (3, 3)] {
        let entries = with_range(models(), 16, json!({"min_val": recorded, "max_val": 16}));
        assert_eq!(bounds(&entries.graph("sizes").unwrap(), "x")[0], (least, 16));
    }
}

#[test]
fn a_missing_bound_warns_and_can_be_set() {
    let archive = open(MODELS).unwrap();
    let read = |default_bound| archive.graph("sizes", &ReadOptions { default_bound });
    let warning = read(None).unwrap().warnings.remove(0).text;
    for part in
        ["axis 1 of \"x\" is limited to 1024", "the integer \"count\"", "Compiler::default_bound"]
    {
        assert!(warning.contains(part), "{warning}");
    }
    assert_eq!(bounds(&read(Some(50)).unwrap(), "x"), [(1, 16), (1, 50)]);
    assert_refused(read(Some(0)), &["default bound"]);
    assert!(archive.graph("state", &ReadOptions::default()).unwrap().warnings.is_empty());
}

#[test]
fn the_default_admits_the_example_and_spares_memory() {
    let unbounded = json!({"min_val": 2, "max_val": null});
    let entries = with_range(with_range(models(), 16, unbounded.clone()), 33, unbounded);
    let columns = "/graph_module/graph/tensor_values/x/sizes/1/as_expr/hint/as_int";
    let graph = entries.set(ENTRY, columns, 1_000_000).graph("sizes").unwrap();
    // Three tensors of 64 rows take 768 MB.
    assert_eq!(bounds(&graph, "x"), [(1, 64), (1, 1_000_000)]);
}

#[test]
fn expressions_evaluate_as_python_does() {
    type Case = (&'static str, fn(i64) -> i64);
    let cases: [Case; 9] = [
        ("Add(Mul(Integer(2), Pow(S, Integer(2))), Integer(-1))", |s| 2 * s * s - 1),
        ("FloorDiv(Add(S, Integer(-9)), Integer(4))", |s| (s - 9).div_euclid(4)),
        ("PythonMod(Mul(Integer(-1), S), Integer(7))", |s| (-s).rem_euclid(7)),
        ("Max(Integer(5), Min(S, Integer(90)))", |s| s.clamp(5, 90)),
        ("CeilToInt(IntTrueDiv(S, Integer(3)))", |s| (s + 2) / 3),
        ("TruncToInt(Mul(Float('1.5', precision=53), ToFloat(S)))", |s| s * 3 / 2),
        ("FloorToInt(Mul(Float('0.1', precision=53), ToFloat(S)))", |s| (s as f64 * 0.1) as i64),
        ("RoundToInt(IntTrueDiv(S, Integer(2)))", |s| (s as f64 / 2.0).round_ties_even() as i64),
        (
            "Piecewise(ExprCondPair(S, StrictLessThan(S, Integer(9))), ExprCondPair(Integer(0), true))",
            |s| {
                if s < 9 { s } else { 0 }
            },
        ),
    ];
    for (text, expected) in cases {
        let symbol = "(Symbol('s0', positive=True, integer=True)";
        let full =
            text.replace("(S,", &format!("{symbol},")).replace("S)", &format!("{})", &symbol[1..]));
        let size = parse(&full).unwrap().expect(text);
        for value in 1..=200 {
            assert_eq!(size.evaluate(|_| value), Some(expected(value)), "{text} at {value}");
        }
    }
}

#[test]
fn what_no_integer_expression_describes_is_unknown() {
    let long_product = format!("Mul({}Integer(1))", "Add(Symbol('s'), Integer(1)), ".repeat(500));
    for text in [
        "FloorToInt(Mul(Float('0.29', precision=53), ToFloat(Symbol('s'))))",
        "FloorDiv(Symbol('s'), Integer(0))",
        "Pow(Symbol('s'), Integer(1000000000))",
        "Integer(99999999999999999999999)",
        "OpaqueUnaryFn_sqrt(Symbol('s'))",
        &long_product,
    ] {
        assert_eq!(parse(text).unwrap(), None, "{text}");
    }
}

#[test]
fn broken_expressions_and_ranges_are_refused() {
    assert_refused(parse(&"Add(".repeat(100_000)), &["nests"]);
    let place = "/graph_module/graph/tensor_values/flatten/sizes/0/as_expr/expr_str";
    let cut = models().set(ENTRY, place, "Mul(Symbol('s");
    assert_refused(cut.graph("sizes"), &[ENTRY, "flatten", "malformed"]);
    let empty = with_range(models(), 16, json!({"min_val": 9, "max_val": 3}));
    assert_refused(empty.graph("sizes"), &[ENTRY, "is empty"]);
}
