use serde_json::json;

use super::*;
use crate::DType;
use crate::base::size::shape;
use crate::front::graph::{Input, Layout, Recorded, TensorRecord, ValueInfo};
use crate::front::pt2::schema::GraphModule;

/// Takes `x`, a contiguous `[n, 3]`, and the integer `k`.
fn graph() -> Graph {
    let (n, k) = (Symbol { id: 0, min: 1, max: 12 }, Symbol { id: 1, min: 0, max: 12 });
    let layout = Some(Layout { strides: shape![3, 1], offset: Size::ZERO });
    let x = TensorRecord { dtype: DType::F32, shape: vec![Some(n.into()), Some(3.into())], layout };
    let mut graph = Graph::default();
    for (name, recorded) in [("x", Recorded::Tensor(x.into())), ("k", Recorded::Int(k.into()))] {
        let value = graph.add_value(ValueInfo { name: name.into(), recorded });
        graph.inputs.push(Input::User(value));
    }
    graph
}

fn translated(text: &str) -> Result<Vec<Guard>> {
    let text = text.replace('N', "L['x'].size()[0]").replace('K', "L['k']");
    translate([&*text].into_iter(), &graph(), None)
}

/// The values from 1 to 12 at which a guard holds, when every input has that value.
fn holds_at(text: &str) -> Vec<i64> {
    let guards = translated(text).unwrap();
    let holds = |&n: &i64| guards.iter().all(|guard| guard.truth.evaluate(|_| n).unwrap() != 0);
    (1..=12).filter(holds).collect()
}

#[test]
fn guards_hold_where_they_do_in_python() {
    let cases: &[(&str, &[i64])] = &[
        ("N - 2 - 3 > 2*N // 3 % 4", &[6, 7, 8, 9, 10, 11, 12]),
        ("-N ** 2 + 2 ** 3 ** 2 >= 480", &[1, 2, 3, 4, 5]),
        ("(-7) // N == -1 or -7 % N == 1 and not N < 4", &[4, 7, 8, 9, 10, 11, 12]),
        ("3 <= N < 6", &[3, 4, 5]),
        ("(N if N % 2 else K // 2) > 4", &[5, 7, 9, 10, 11, 12]),
        ("K - 3 == 0 or N % (K - 3) == 0", &[2, 3, 4, 6]),
        ("torch.sym_not(torch.sym_max(N, 5, K) == 5)", &[6, 7, 8, 9, 10, 11, 12]),
        ("1 << N > 100 | N ^ 3", &[7, 8, 9, 10, 11, 12]),
        ("N >> 1 & 3 == 2", &[4, 5, 12]),
        ("round(N / 2) % 2 == 0", &[1, 3, 4, 5, 7, 8, 9, 11, 12]),
        ("round(N / 8, 1) == 0.2", &[2]),
        ("math.trunc(0.7*torch.sym_float(10*N)) == 7*N", &[1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12]),
        ("0.1*N == N / 10", &[1, 2, 4, 5, 8, 9, 10, 11]),
        ("torch.sym_float(math.floor(N / 3)) == (N / 3)", &[3, 6, 9, 12]),
        ("math.log2(N) > 2.5e0 and N < math.inf", &[6, 7, 8, 9, 10, 11, 12]),
        ("math.sqrt(N - 5) < 2", &[5, 6, 7, 8]),
        ("N ** -1 > 0.25", &[1, 2, 3]),
        ("N*3000000000 > 9000000000", &[4, 5, 6, 7, 8, 9, 10, 11, 12]),
        ("K != 1 and N != 9223372036854775807", &[2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]),
        ("L['x'].stride()[0]*N + L['x'].storage_offset() == 6", &[2]),
    ];
    for (text, expected) in cases {
        assert_eq!(holds_at(text), *expected, "{text}");
    }
}

#[test]
fn a_guard_that_only_excludes_a_size_of_one_is_dropped() {
    for text in ["N != 1", "N >= 2", "1 < N", "(1 % N) != 0", "N*N > N", "N != 1 and 3*N >= 2"] {
        assert_eq!(holds_at(text).len(), 12, "{text}");
    }
}

#[test]
fn a_guard_that_cannot_be_checked_is_refused() {
    let deep = ["(".repeat(5000), "-".repeat(5000), "not ".repeat(5000), "2 ** ".repeat(5000)];
    let (mixed, long) = ("N // 2 * 3".to_owned() + &" // 2 * 3".repeat(5000), "1+".repeat(40_000));
    let cases = [
        ("N >", "cannot be read"),
        ("N > 1 \u{1b}é", "cannot be read"),
        ("L['x", "cannot be read"),
        ("open('file')", "unknown name"),
        ("L['y'].size()[0] > 2", "is not given"),
        ("L['x'].size()[2] > 2", "is not given"),
        ("math.sin(N) > math.cos(K)", "cannot compute"),
        ("N ** 1000 % 7 > 2", "cannot compute"),
        ("N < 99999999999999999999", "64 bits"),
        (&mixed, "nests"),
        (&long, "bytes long"),
    ];
    for (text, cause) in cases.into_iter().chain(deep.iter().map(|text| (&**text, "nests"))) {
        let refusal = translated(text).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
        assert!(refusal.len() < 600 && !refusal.contains('\u{1b}'));
    }
    assert!(translated("N >").unwrap_err().to_string().contains(r#""L['x'].size()[0] >""#));
}

#[test]
fn keywords_are_found_by_name_and_among_the_rest() {
    let leaf = json!({"type": null, "context": null, "children_spec": []});
    let node = |kind, keys, items| json!({"type": kind, "context": keys, "children_spec": items});
    let positional = node("builtins.tuple", "null", json!([]));
    let keywords = node("builtins.dict", r#"["b", "a"]"#, json!([leaf, leaf]));
    let spec = json!([1, node("builtins.tuple", "null", json!([positional, keywords]))]);
    let module = json!({
        "graph": {
            "inputs": [], "outputs": [], "nodes": [], "tensor_values": {}, "sym_int_values": {}
        },
        "signature": {"input_specs": [], "output_specs": []},
        "module_call_graph": [
            {"signature": {"in_spec": spec.to_string(), "forward_arg_names": ["b", "a"]}}
        ],
    })
    .to_string();
    let module: GraphModule = serde_json::from_str(&module).unwrap();
    let text = "L['kwargs']['b'].size()[0] > L['a']";
    let guards = translate([text].into_iter(), &graph(), Arguments::of(&module)).unwrap();
    assert_eq!(guards[0].text, "x.shape[0] > k");
}
