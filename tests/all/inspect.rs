//! What `inspect` finds and draws, and pairs of programs and weights that do not belong together.

use std::collections::HashMap;
use std::fs;

use aten_mlx::{Array, Compiled, Compiler, DType, Inspection, Interpreter};
use serde_json::Value;
use tempfile::TempDir;

use crate::recorded::program;
use crate::support::bytes;

const HOSTILE: &str = "a\"]; x [\\N \\ &amp; {b|c} <i>\n\x1b[2J\u{9b}\u{202e} é重\\";
/// The same, with what a terminal would act on made visible.
const SHOWN: &str = r#"a"]; x [\N \ &amp; {b|c} <i>\n\u{1b}[2J\u{9b}\u{202e} é重\"#;

/// A method that returns `x + weight`, where the method and the weight have this name.
fn adder(name: &str, weight: &[f32]) -> Compiled {
    let compiler = Compiler::new();
    let mut builder = compiler.builder();
    let x = builder.input("x", DType::F32, [1]).unwrap();
    let weight = builder.constant(name, Array::from_slice(&[weight.len()], weight).unwrap());
    let sum = builder.call("aten.add", [("self", x.into()), ("other", weight.unwrap().into())]);
    builder.output(sum.unwrap()).unwrap();
    compiler.methods().builder(name, builder).unwrap().finish().unwrap()
}

fn inspect(compiled: &Compiled) -> Inspection {
    Inspection::from_bytes(bytes(compiled)).unwrap()
}

/// The text that Graphviz shows for the label on this line, and the rest of the line.
fn label(line: &str) -> Option<(String, &str)> {
    let (mut rest, mut text) = (line.split_once("label=\"")?.1.chars(), String::new());
    loop {
        match rest.next().unwrap() {
            '"' => return Some((text.replace("&amp;", "&"), rest.as_str())),
            '\\' => match rest.next().unwrap() {
                'n' => text.push('\n'),
                literal @ ('\\' | '"') => text.push(literal),
                other => panic!("Graphviz would expand \\{other} in {line}"),
            },
            other => text.push(other),
        }
    }
}

/// Each edge as `tail -> head`, with the nodes' labels for their names.
fn edges(dot: &str) -> Vec<String> {
    let node = |line| Some((str::split_once(line, ' ')?.0, label(line)?.0));
    let labels: HashMap<_, _> = dot.lines().filter_map(node).collect();
    let edge = |line: &str| {
        let (tail, head) = line.strip_suffix(';')?.split_once(" -> ")?;
        Some(format!("{} -> {}", labels[tail], labels[head.split(' ').next()?]))
    };
    dot.lines().filter_map(edge).collect()
}

#[test]
fn hostile_names_stay_plain_text_in_every_form() {
    let inspection = inspect(&adder(HOSTILE, &[1.0, 2.0])).with_listing();
    let (text, json) = (inspection.to_string(), inspection.to_json().unwrap());
    let (dot, key) = (inspection.to_dot(), format!("{HOSTILE}/{HOSTILE}"));
    for output in [&text, &json, &dot] {
        assert!(!output.contains(['\x1b', '\u{9b}', '\u{202e}']), "{output}");
    }
    assert!(text.contains(&format!("\nmethod {SHOWN}\n")), "{text}");
    let constant = format!("constant t0: float32[2] {key:?}");
    assert!(text.contains(&constant), "{text}");
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["methods"][0]["name"], HOSTILE);
    assert_eq!(json["delegates"][0]["listing"][0], constant);
    let labels: Vec<_> = dot.lines().filter_map(label).collect();
    assert_eq!(labels[0], (format!("method {SHOWN}"), ";"));
    assert_eq!(labels[3].0, format!("{SHOWN}/{SHOWN}\nconstant t0: float32[2]"));
}

#[test]
fn an_edge_starts_at_the_last_writer_of_a_recycled_slot() {
    let mut builder = Compiler::new().builder();
    let mut x = builder.input("x", DType::F32, [2]).unwrap();
    for op in ["aten.exp", "aten.sin", "aten.cos"] {
        x = builder.call(op, [("self", x.into())]).unwrap();
    }
    builder.output(x).unwrap();
    let expected = [
        "input 0\nx: float32[2] -> t1 = Exp x=t0",
        "t1 = Exp x=t0 -> t1 = Sin x=t1",
        "t1 = Sin x=t1 -> t1 = Cos x=t1",
        "t1 = Cos x=t1 -> output 0\nfloat32[2]",
    ];
    assert_eq!(edges(&inspect(&builder.finish().unwrap()).to_dot()), expected);
}

#[test]
fn branches_scans_and_kernels_are_drawn() {
    let draw = |topic, name| {
        let compiled = Compiler::new().keep_on_cpu("softmax").compile(program(topic, name).pt2());
        inspect(&compiled.unwrap()).to_dot()
    };
    let count = |dot: &str, part| edges(dot).iter().filter(|edge| edge.contains(part)).count();
    let branches = draw("control", "cond_on_data");
    assert!(branches.contains("(then)") && branches.contains("(else)"), "{branches}");
    // The condition, and two results of each branch.
    assert_eq!(count(&branches, "-> If"), 5, "{branches}");
    let scan = draw("control", "scan_that_swaps_its_carries");
    assert!(scan.contains("(body)") && scan.contains("style=dashed"), "{scan}");
    let kernels = draw("fallback", "two_branches");
    assert!(kernels.contains("delegate 1"), "{kernels}");
    assert_eq!([count(&kernels, "-> aten::"), count(&kernels, "on the CPU ->")], [2, 2]);
}

#[test]
fn the_weights_of_another_compile_are_refused() {
    let folder = TempDir::new().unwrap();
    let save = |name: &str, compiled: Compiled| {
        let paths = ["pte", "ptd"].map(|kind| folder.path().join(format!("{name}.{kind}")));
        compiled.save_split(&paths[0], &paths[1]).unwrap();
        paths
    };
    let mut weight = vec![1.0; 300_000];
    let [pte, ptd] = save("first", adder("forward", &weight));
    let again = save("again", adder("forward", &weight));
    assert!(
        [&pte, &ptd].map(|path| fs::read(path).unwrap()) == again.map(|p| fs::read(p).unwrap())
    );
    weight[299_999] = 2.0;
    let [_, retrained] = save("retrained", adder("forward", &weight));
    let x = [Array::from_slice(&[1], &[1f32]).unwrap()];
    let run = |ptd| Interpreter::open_split(&pte, ptd)?.run("forward", &x);
    assert_eq!(run(&ptd).unwrap()[0].to_vec::<f32>().unwrap()[299_999], 2.0);
    for error in
        [run(&retrained).unwrap_err(), Inspection::open_split(&pte, &retrained).unwrap_err()]
    {
        assert!(error.to_string().contains("another compile"), "{error}");
    }
}

#[test]
fn separate_weights_go_with_cpu_kernels_and_their_constants() {
    let (folder, program) =
        (TempDir::new().unwrap(), program("fallback", "embedding_and_convolution"));
    let [pte, ptd] = ["a.pte", "a.ptd"].map(|name| folder.path().join(name));
    let compiled = Compiler::new().keep_on_cpu("embedding").compile(program.pt2()).unwrap();
    compiled.save_split(&pte, &ptd).unwrap();
    for inspection in [Inspection::open(&pte), Inspection::open_split(&pte, &ptd)] {
        assert_eq!(inspection.unwrap().problems(), [""; 0]);
    }
}

#[cfg(feature = "cli")]
mod command_line {
    use super::*;
    use crate::cli::aten_mlx;

    #[test]
    fn a_problem_is_printed_and_fails_the_command() {
        let folder = TempDir::new().unwrap();
        let program = program("control", "cond_on_data");
        let pt2 = program.pt2();
        aten_mlx(&folder, &[&"inspect", &pt2]).succeeded();
        aten_mlx(&folder, &[&"compile", &pt2, &"-o", &"m.pte"]).succeeded();
        let text = aten_mlx(&folder, &[&"inspect", &"m.pte"]).succeeded().stdout;
        assert!(text.ends_with("no problem found for ExecuTorch 1.6\n"), "{text}");
        let problem = "(If): it needs ExecuTorch 1.4; the target is 1.3";
        for form in ["--listing", "--json", "--dot"] {
            let ended = aten_mlx(&folder, &[&"inspect", &"m.pte", &"--target", &"1.3", &form]);
            assert!(ended.status == 1 && ended.stderr.contains(problem), "{}", ended.stderr);
            assert!(ended.stdout.contains(if form == "--dot" { "digraph" } else { problem }));
        }
        for flag in ["--quantize=4w", "--no-optimize"] {
            let message = format!("{} needs a .pt2", flag.trim_end_matches("=4w"));
            aten_mlx(&folder, &[&"inspect", &"m.pte", &flag]).failed_with(1, &message);
        }
        aten_mlx(&folder, &[&"inspect", &pt2, &"--dot"]).failed_with(1, "need a .pte");
    }

    #[test]
    fn a_short_constant_in_the_weights_file_is_found() {
        let folder = TempDir::new().unwrap();
        let [pte, ptd] = ["m.pte", "m.ptd"].map(|name| folder.path().join(name));
        adder("w", &[1.0; 777]).save_split(&pte, &ptd).unwrap();
        let mut file = fs::read(&ptd).unwrap();
        // The first is the length of all segments, in the header.
        let size = file.windows(8).rposition(|field| field == 3108u64.to_le_bytes()).unwrap();
        file[size] -= 4;
        fs::write(&ptd, file).unwrap();
        aten_mlx(&folder, &[&"inspect", &pte]).succeeded();
        let ended = aten_mlx(&folder, &[&"inspect", &pte, &"--weights", &ptd]);
        assert_eq!(ended.status, 1);
        assert!(
            ended.stdout.contains("3104 bytes, but float32[777] takes 3108"),
            "{}",
            ended.stdout
        );
    }
}
