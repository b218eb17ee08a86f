//! What recorded programs read as.

use serde_json::json;

use super::*;
use crate::front::graph::{Arg, Node, Output, Region};
use crate::ir::Metadata;
use crate::{Array, DType};

fn find<'n>(nodes: &'n [Node], op: &str) -> &'n Node {
    nodes.iter().find(|node| &*node.op == op).expect(op)
}

fn regions(node: &Node) -> Vec<&Region> {
    let regions = node.args.iter().filter_map(|(_, arg)| match arg {
        Arg::Region(region) => Some(&**region),
        _ => None,
    });
    regions.collect()
}

#[test]
fn frozen_arguments_stay_in_the_signature() {
    let graph = read(MODELS, "state").unwrap();
    assert!(matches!(
        &graph.inputs[..],
        [
            Input::Held { .. },
            Input::User(_),
            Input::Frozen(Arg::Float(0.1)),
            Input::Frozen(Arg::Str(mode)),
            Input::Frozen(Arg::Int(3)),
        ] if &**mode == "naïve"
    ));
}

#[test]
fn mutation_outputs_name_their_inputs() {
    let graph = read(MODELS, "state").unwrap();
    let describe = |output: &Output| match output {
        Output::Update { target, value } => {
            format!("{} = {}", graph.value(*target).name, graph.value(*value).name)
        }
        Output::User(Arg::Value(value)) => graph.value(*value).name.to_string(),
        Output::User(constant) => format!("{constant:?}"),
    };
    let outputs: Vec<_> = graph.outputs.iter().map(describe).collect();
    assert_eq!(outputs, ["b_total = add", "x = mul", "clamp", "Int(3)", "None"]);
}

#[test]
fn infinity_reads_quoted_or_bare() {
    let bare = models().replace("models/state.json", "\"Infinity\"", "Infinity");
    for entries in [models(), bare] {
        let graph = entries.graph("state").unwrap();
        let max = find(&graph.nodes, "aten.clamp.default").arg("max");
        assert!(matches!(max, Some(&Arg::Float(f64::INFINITY))));
    }
}

#[test]
fn higher_order_ops_hold_their_regions() {
    let graph = read(MODELS, "regions").unwrap();
    let branches = regions(find(&graph.nodes, "higher_order.cond"));
    assert_eq!(branches.len(), 2);
    for (branch, op) in branches.into_iter().zip(["aten.sin.default", "aten.cos.default"]) {
        let node = find(&branch.nodes, op);
        assert!(matches!(node.arg("self"), Some(&Arg::Value(x)) if branch.params == [x]));
        assert!(matches!(branch.results[..], [Arg::Value(y)] if node.results == [Some(y)]));
    }
    let autocast = find(&graph.nodes, "higher_order.wrap_with_autocast");
    assert!(matches!(autocast.arg("1"), Some(Arg::DType(DType::BF16))));
    let scan = find(&graph.nodes, "higher_order.scan");
    assert_eq!((scan.results.len(), regions(scan)[0].params.len()), (2, 2));
    find(&regions(find(&graph.nodes, "higher_order.map_impl"))[0].nodes, "aten.exp.default");
}

#[test]
fn a_quantised_weight_keeps_its_parts() {
    let graph = read(MODELS, "quantised").unwrap();
    let Input::Subclass { name, class, .. } = &graph.inputs[0] else { panic!("not a subclass") };
    assert_eq!(name, "0.weight");
    assert_eq!(class.class, "torchao.quantization.IntxUnpackedToInt8Tensor");
    let parts: Vec<_> = class.tensors.iter().map(|(name, part)| (&**name, part.shape())).collect();
    assert_eq!(parts, [("qdata", &[2, 32][..]), ("scale", &[2, 2]), ("zero_point", &[2, 2])]);
    let values = |part: usize| class.tensors[part].1.read().unwrap().to_f64().unwrap();
    let scale = values(1)[0];
    for (position, code) in values(0).into_iter().enumerate() {
        assert!((code * scale - (position as f64 % 16.0 - 8.0)).abs() <= scale * 0.51);
    }
    let attributes = format!("{:?}", class.attributes);
    assert!(attributes.contains(r#"("target_dtype", Str("torch.int4"))"#), "{attributes}");
    assert!(attributes.contains(r#"("block_size", List([Int(1), Int(16)]))"#), "{attributes}");
}

#[test]
fn sample_inputs_follow_the_flattened_signature() {
    let archive = open(MODELS).unwrap();
    let samples = |model| {
        let describe = |array: Array| {
            format!("{} {:?} {:?}", array.dtype(), array.shape(), array.to_f64().unwrap())
        };
        let samples = archive.sample_inputs(model).unwrap().into_iter();
        samples.map(|sample| sample.map_or("-".into(), describe)).collect::<Vec<String>>()
    };
    let state = ["float32 [2] [1.0, 1.0]", "float64 [] [0.1]", "-", "int64 [] [3.0]"];
    assert_eq!(samples("state"), state);
    let nested =
        ["float32 [1] [1.0]", "float32 [1] [2.0]", "int64 [1] [3.0]", "bool [] [1.0]", "-"];
    assert_eq!(samples("nested"), nested);
    assert_eq!(read(MODELS, "nested").unwrap().inputs.len(), nested.len());
}

#[test]
fn a_node_knows_its_line_and_module() {
    let stack = "File \"/app/net.py\", line 12, in forward\n    y = self.fc(x)\u{1b}\n  \
                 File \"/lib/torch/nn/linear.py\", line 3, in forward\n    return linear(x)";
    let metadata = json!({"stack_trace": stack, "nn_module_stack": "a,,Net;b,head.fc,Linear"});
    let entries =
        models().set("models/state.json", "/graph_module/graph/nodes/0/metadata", metadata);
    let graph = entries.graph("state").unwrap();
    let found = Metadata::of(&graph.nodes[0].source);
    assert_eq!(found.python_line().unwrap(), "net.py:12: y = self.fc(x) ");
    assert_eq!(found.module_path().unwrap(), "head.fc");
    let recorded = Metadata::of(&graph.nodes[1].source);
    assert!(recorded.python_line().unwrap().ends_with(": x.mul_(scale)"));
    assert_eq!(recorded.module_path(), None);
}

/// A quadratic reader would take minutes here.
#[test]
fn a_long_graph_reads() {
    const COUNT: usize = 20_000;
    let entries = models();
    let mut program = entries.json("models/state.json");
    let graph = &mut program["graph_module"]["graph"];
    let meta = graph["tensor_values"]["x"].to_string();
    graph["tensor_values"]["MORE"] = 0.into();
    graph["nodes"].as_array_mut().unwrap().push("MORE".into());
    let tensor = |index: usize| match index {
        0 => r#"{"as_tensor":{"name":"x"}}"#.into(),
        _ => format!(r#"{{"as_tensor":{{"name":"t{index}"}}}}"#),
    };
    let node = |index: usize| {
        let (from, to) = (tensor(index - 1), tensor(index));
        let inputs = format!(r#"[{{"name":"self","arg":{from}}}]"#);
        format!(r#"{{"target":"torch.ops.aten.neg.default","inputs":{inputs},"outputs":[{to}]}}"#)
    };
    let nodes: Vec<_> = (1..=COUNT).map(node).collect();
    let metas: Vec<_> = (1..=COUNT).map(|index| format!(r#""t{index}":{meta}"#)).collect();
    let text = program.to_string().replace(r#""MORE":0"#, &metas.join(","));
    let entries = entries.with("models/state.json", text.replace(r#""MORE""#, &nodes.join(",")));
    let graph = entries.graph("state").unwrap();
    assert_eq!(*graph.nodes.last().unwrap().source.name, format!("t{COUNT}"));
}
