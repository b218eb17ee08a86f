//! Several methods, separate weights, the report, progress and the check.

use std::fs;
use std::sync::{Arc, Mutex};

use aten_mlx::{
    Array, Builder, Check, Compiled, Compiler, DType, Inspection, Interpreter, Methods, Progress,
    Report, Stage, Target,
};
use tempfile::TempDir;

use crate::recorded::program;
use crate::support::{bytes, in_crate};

/// `op(x, mask)` for a mask of `len` sixes.
fn masked(compiler: &Compiler, op: &str, len: usize) -> Builder {
    let mut builder = compiler.builder();
    let x = builder.input("x", DType::I32, [1]).unwrap();
    let mask = Array::from_slice(&[len], &vec![6i32; len]).unwrap();
    let mask = builder.constant("mask", mask).unwrap();
    let y = builder.call(op, [("self", x.into()), ("other", mask.into())]).unwrap();
    builder.output(y).unwrap();
    builder
}

fn and_or(compiler: &Compiler, len: usize) -> Compiled {
    let methods = compiler.methods().builder("and", masked(compiler, "aten.bitwise_and", len));
    let methods = methods.unwrap().builder("or", masked(compiler, "aten.bitwise_or", len));
    methods.unwrap().finish().unwrap()
}

fn of_three(model: &mut Interpreter, method: &str) -> aten_mlx::Result<Vec<i32>> {
    model.run(method, &[Array::from_slice(&[1], &[3i32])?])?[0].to_vec()
}

#[test]
fn the_types_cross_threads() {
    fn crosses<T: Send + Sync>() {}
    crosses::<(Compiler, Methods, Compiled, Report, Check)>();
}

#[test]
fn builders_become_methods_that_share_a_weight() {
    let compiled = and_or(&Compiler::new(), 1000);
    let (report, pte) = (compiled.report(), bytes(&compiled));
    assert_eq!((report.file_bytes, report.weight_bytes), (pte.len() as u64, 4000));
    assert_eq!((report.nodes["BitwiseAnd"], report.nodes["BitwiseOr"]), (1, 1));
    assert_eq!(report.oldest_release, Target::V1_4);
    assert_eq!((report.ops["aten.bitwise_and"], report.ops["aten.bitwise_or"]), (1, 1));
    let mut model = Interpreter::from_bytes(pte).unwrap();
    assert_eq!(of_three(&mut model, "and").unwrap(), [2; 1000]);
    assert_eq!(of_three(&mut model, "or").unwrap(), [7; 1000]);
}

#[test]
fn two_archives_store_equal_weights_once() {
    let (folder, program) = (TempDir::new().unwrap(), program("basics", "buffer_and_constant"));
    let copy = folder.path().join("copy.pt2");
    fs::copy(program.pt2(), &copy).unwrap();
    let one = Compiler::new().compile(&copy).unwrap();
    let methods = Compiler::new().methods().archive_as("a", program.pt2()).unwrap();
    let two = methods.archive_as("b", &copy).unwrap().finish().unwrap();
    assert_eq!((one.report().weight_bytes, two.report().weight_bytes), (20, 20));
    assert_eq!(two.report().ops.values().sum::<usize>(), 4);
    assert!(Inspection::from_bytes(bytes(&two)).unwrap().method_names().eq(["a", "b"]));
}

#[test]
fn an_archive_of_several_models_keeps_their_names() {
    let path = in_crate("tests/archives/methods.pt2");
    let compiled = Compiler::new().compile(&path).unwrap();
    assert_eq!(compiled.report().weight_bytes, 400);
    let mut model = Interpreter::from_bytes(bytes(&compiled)).unwrap();
    assert_eq!(of_three(&mut model, "both").unwrap(), [2; 100]);
    assert_eq!(of_three(&mut model, "either").unwrap(), [7; 100]);
    let error = Compiler::new().methods().archive_as("one", &path).unwrap_err();
    assert!(error.to_string().contains("cannot all be named \"one\""), "{error}");
}

#[test]
fn wrong_methods_are_refused() {
    let (compiler, old) = (Compiler::new(), Compiler::new().target(Target::V1_3));
    let and = || masked(&compiler, "aten.bitwise_and", 2);
    for (error, fragment) in [
        (compiler.methods().finish().unwrap_err(), "at least one method"),
        (compiler.methods().builder("", and()).unwrap_err(), "needs a name"),
        (old.methods().builder("a", and()).unwrap_err(), "the target is 1.3"),
        (compiler.methods().builder("a", and()).unwrap().builder("a", and()).unwrap_err(), "two"),
    ] {
        assert!(error.to_string().contains(fragment), "{error}");
    }
}

#[test]
fn separate_weights_run_and_report_progress() {
    let (folder, events) = (TempDir::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let [pte, ptd] = ["model.pte", "model.ptd"].map(|name| folder.path().join(name));
    let log = events.clone();
    let compiler = Compiler::new().progress(move |event| log.lock().unwrap().push(event));
    and_or(&compiler, 5000).save_split(&pte, &ptd).unwrap();
    let [program_len, weights_len] = [&pte, &ptd].map(|path| path.metadata().unwrap().len());
    assert!(program_len < 5000 && weights_len > 20_000);
    let total = program_len + weights_len;
    assert_eq!(events.lock().unwrap().last(), Some(&Progress::Written { bytes: total, total }));

    let mut model = Interpreter::open_split(&pte, &ptd).unwrap();
    assert_eq!(of_three(&mut model, "or").unwrap(), [7; 5000]);
    let error = of_three(&mut Interpreter::open(&pte).unwrap(), "or").unwrap_err();
    assert!(error.to_string().contains("separate .ptd file"), "{error}");
}

#[test]
fn a_damaged_or_foreign_weights_file_is_named() {
    let folder = TempDir::new().unwrap();
    let [pte, ptd, other] = ["a.pte", "a.ptd", "b.pte"].map(|name| folder.path().join(name));
    and_or(&Compiler::new(), 10).save_split(&pte, &ptd).unwrap();
    let message = || Inspection::open_split(&pte, &ptd).unwrap_err().to_string();
    let whole = fs::read(&ptd).unwrap();
    for len in 0..whole.len() {
        fs::write(&ptd, &whole[..len]).unwrap();
        assert!(message().contains("a.ptd: "), "{}", message());
    }
    let foreign = masked(&Compiler::new(), "aten.bitwise_or", 10).finish().unwrap();
    foreign.save_split(&other, &ptd).unwrap();
    assert!(message().contains("another program"), "{}", message());
}

#[test]
fn a_failed_split_leaves_both_files() {
    let (folder, compiled) = (TempDir::new().unwrap(), and_or(&Compiler::new(), 10));
    let [old, lost, same] = ["old", "nowhere/new", "./old"].map(|name| folder.path().join(name));
    fs::write(&old, "earlier").unwrap();
    for (pte, ptd) in [(&old, &lost), (&lost, &old), (&old, &same)] {
        compiled.save_split(pte, ptd).unwrap_err();
        assert_eq!(fs::read_to_string(&old).unwrap(), "earlier");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn every_stage_is_announced_and_timed() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let log = events.clone();
    let compiler = Compiler::new().progress(move |event| log.lock().unwrap().push(event));
    let compiled = compiler.compile(program("basics", "bounded_batch").pt2()).unwrap();
    let stages = [Stage::Read, Stage::Functionalize, Stage::Lower, Stage::Passes, Stage::LayOut];
    let mut events = events.lock().unwrap().clone();
    events.dedup();
    assert_eq!(events, stages.map(Progress::Started));
    assert!(compiled.report().times.keys().eq(&stages));
    assert_eq!(compiled.report().ops["aten.bitwise_not.default"], 1);
}

#[test]
fn a_check_lists_every_unsupported_node() {
    let check = |topic, name| Compiler::new().check(program(topic, name).pt2()).unwrap();
    let refused = check("basics", "two_unsupported_ops");
    let nodes: Vec<_> = refused.unsupported().collect();
    let ops =
        ["aten.linalg_eigh.default", "aten.linalg_eigh.default", "aten.linalg_ldl_factor.default"];
    assert!(nodes.iter().map(|node| &node.op).eq(ops));
    assert!(nodes[1].reason.contains("no singular values"));
    assert!(
        nodes[1].source_line.as_ref().unwrap().ends_with("second = torch.linalg.eigh(first)[1]")
    );
    assert!(!refused.compiles());

    let write = check("writes", "overlapping_view");
    assert!(write.unsupported().any(|node| node.reason.contains("may share memory")), "{write}");
    let wrong_input = check("types", "complex_input");
    assert!(!wrong_input.compiles() && wrong_input.models[0].error.is_some());
    let fine = check("basics", "bounded_batch");
    assert!(fine.compiles());
    assert!(fine.models[0].inputs[0].ends_with("..=8, 3]"), "{fine}");
}

#[cfg(feature = "cli")]
mod command_line {
    use super::*;
    use crate::cli::aten_mlx;

    #[test]
    fn named_methods_with_separate_weights() {
        let (folder, program) = (TempDir::new().unwrap(), program("basics", "buffer_and_constant"));
        fs::copy(program.pt2(), folder.path().join("lr=3.pt2")).unwrap();
        let call = |line: &str| {
            let words: Vec<_> = line.split(' ').collect();
            aten_mlx(&folder, &words.iter().map(|word| word as _).collect::<Vec<_>>())
        };
        fs::copy(program.io(), folder.path().join("io")).unwrap();
        let ended = call("compile lr=3.pt2 decode=lr=3.pt2 -o m.pte --weights m.ptd").succeeded();
        assert_eq!(ended.stderr, "");
        let text = call("inspect m.pte --weights m.ptd").succeeded().stdout;
        for fragment in ["method forward", "method decode", "20 B in 2 tensors"] {
            assert!(text.contains(fragment), "{text}");
        }
        call("run m.pte --method decode --inputs io -o out --weights m.ptd").succeeded();
        call("run m.pte --inputs io -o out").failed_with(1, "--weights");
        call("run m.pte --inputs io -o out --weights lost.ptd").failed_with(1, "lost.ptd");
        call("inspect m.ptd").failed_with(1, "a .ptd file of weights");
        call("compile lr=3.pt2 lr=3.pt2 -o m.pte").failed_with(1, "two methods");
    }

    #[test]
    fn inspect_checks_an_archive_and_writes_nothing() {
        let (folder, program) = (TempDir::new().unwrap(), program("basics", "two_unsupported_ops"));
        let ended = aten_mlx(&folder, &[&"inspect", &program.pt2()]);
        assert!(ended.status == 1 && ended.stderr.contains("does not compile"), "{}", ended.stderr);
        let text = ended.stdout;
        for fragment in
            ["x: float32[3, 3]", "2 aten.linalg_eigh", "3 unsupported nodes", "basics.py:"]
        {
            assert!(text.contains(fragment), "{text}");
        }
        let json = aten_mlx(&folder, &[&"inspect", &program.pt2(), &"--json"]).stdout;
        let json: serde_json::Value = serde_json::from_str(&json).unwrap();
        assert_eq!(json["compiles"], false);
        assert_eq!(json["models"][0]["unsupported"][0]["op"], "aten.linalg_eigh.default");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}

#[test]
fn a_program_and_its_weights_may_come_from_memory() {
    let json = program("scales", "columns").json();
    let tensor = |name: &str, shape: &[usize], value: f32| {
        let values = vec![value; shape.iter().product()];
        (name.to_owned(), aten_mlx::TensorData::from_values(shape, values).unwrap())
    };
    let weights = [tensor("weight", &[3, 4], 2.0), tensor("factor", &[4], 0.25)];
    let add = |weights: &[_]| {
        Compiler::new().methods().exported("forward", json.clone(), weights.to_vec())
    };
    let mut model =
        Interpreter::from_bytes(bytes(&add(&weights).unwrap().finish().unwrap())).unwrap();
    let outputs =
        model.run("forward", &[Array::from_slice(&[4, 3], &[1f32; 12]).unwrap()]).unwrap();
    assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [1.5; 16]);
    let error = add(&weights[..1]).unwrap_err().to_string();
    assert!(error.ends_with(r#"the weight "factor" is missing"#), "{error}");
}

#[test]
fn a_failed_write_tells_its_kind() {
    let compiled = Compiler::new().compile(program("basics", "bounded_batch").pt2()).unwrap();
    let error = compiled.write(&mut [0; 8][..]).unwrap_err();
    assert_eq!(error.reason(), Some(&aten_mlx::Reason::Io(std::io::ErrorKind::WriteZero)));
}
