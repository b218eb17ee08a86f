//! The command line, as a user meets it.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use safetensors::SafeTensors;
use tempfile::TempDir;

use crate::recorded::program;
use crate::support::in_crate;

/// How a command ended.
pub struct Ended {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs the binary in `folder`.
pub fn aten_mlx(folder: &TempDir, arguments: &[&dyn AsRef<OsStr>]) -> Ended {
    let mut command = Command::new(env!("CARGO_BIN_EXE_aten-mlx"));
    Ended::of(command.current_dir(folder).args(arguments))
}

impl Ended {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let status = output.status.code().expect("a signal ended it");
        Self { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn failed_with(self, status: i32, fragment: &str) -> Self {
        assert_eq!(self.status, status, "{}", self.stderr);
        assert!(self.stderr.contains(fragment), "no {fragment:?} in: {}", self.stderr);
        assert_eq!(self.stdout, "");
        self
    }
}

fn file_count(folder: &TempDir) -> usize {
    fs::read_dir(folder).unwrap().count()
}

/// Compiles and runs, and returns the files of the actual and the expected outputs.
fn compile_and_run(pt2: &Path, io: &Path) -> (Vec<u8>, Vec<u8>) {
    let folder = TempDir::new().unwrap();
    aten_mlx(&folder, &[&"compile", &pt2, &"-o", &"model.pte"]).succeeded();
    aten_mlx(&folder, &[&"run", &"model.pte", &"--inputs", &io, &"-o", &"out"]).succeeded();
    (fs::read(folder.path().join("out")).unwrap(), fs::read(io).unwrap())
}

#[test]
fn a_compiled_file_gives_pytorchs_answers_in_every_call() {
    let program = program("basics", "bounded_batch");
    let (got, want) = compile_and_run(&program.pt2(), &program.io());
    let [got, want] = [&got, &want].map(|file| SafeTensors::deserialize(file).unwrap());
    assert_eq!(got.len(), 3);
    for name in ["call0.output0", "call1.output0", "call2.output0"] {
        assert_eq!(got.tensor(name).unwrap(), want.tensor(name).unwrap());
    }
}

#[test]
fn the_example_gives_pytorchs_answers() {
    let [pt2, io] = ["examples/circle.pt2", "examples/circle.io.safetensors"].map(in_crate);
    let (got, want) = compile_and_run(&pt2, &io);
    let [got, want] = [got, want].map(|file| {
        let tensor = SafeTensors::deserialize(&file).unwrap().tensor("call0.output0").unwrap();
        aten_mlx::Array::new(aten_mlx::DType::F32, tensor.shape(), tensor.data().to_vec()).unwrap()
    });
    assert_eq!(crate::recorded::difference(&got, &want, false), None);
}

#[test]
fn the_program_is_dumped_after_the_chosen_passes() {
    let (folder, pt2) = (TempDir::new().unwrap(), in_crate("examples/circle.pt2"));
    let dump =
        |pass: &str| aten_mlx(&folder, &[&"compile", &pt2, &"-o", &"m", &"--dump-ir", &pass]);
    let one = dump("schedule").succeeded().stdout;
    assert!(one.starts_with("# after schedule\ninput t") && one.matches("# after").count() == 1);
    let all = dump("all").succeeded().stdout;
    let passes = all.lines().filter_map(|line| line.strip_prefix("# after "));
    assert!(passes.eq(aten_mlx::Compiler::pass_names()), "{all}");
    dump("nothing").failed_with(2, "schedule");
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    let folder = TempDir::new().unwrap();
    for name in ["first.pte", "second.pte"] {
        // Each copy of the archive has a path of its own.
        let program = program("basics", "buffer_and_constant");
        aten_mlx(&folder, &[&"compile", &program.pt2(), &"-o", &name]).succeeded();
        assert!(fs::read(folder.path().join(name)).unwrap() == program.compile());
    }
}

#[test]
fn a_refusal_lists_every_unsupported_op_and_leaves_no_file() {
    let (folder, program) = (TempDir::new().unwrap(), program("basics", "two_unsupported_ops"));
    let ended = aten_mlx(&folder, &[&"compile", &program.pt2(), &"-o", &"model.pte"]);
    let message = ended.failed_with(1, "error: ").stderr;
    for fragment in [
        "aten.linalg_eigh.default (2 nodes): the MLX delegate has no singular values",
        "aten.linalg_ldl_factor.default (1 node): the MLX delegate has no LDL factorisation",
        "basics.py:",
        "first = torch.linalg.eigh(x)[1]",
        "return second, torch.linalg.ldl_factor(x)[0]",
    ] {
        assert!(message.contains(fragment), "no {fragment:?} in: {message}");
    }
    assert_eq!(file_count(&folder), 0);
}

#[test]
fn a_refusal_keeps_an_existing_output() {
    let (folder, program) = (TempDir::new().unwrap(), program("basics", "two_unsupported_ops"));
    let output = folder.path().join("model.pte");
    fs::write(&output, "earlier").unwrap();
    aten_mlx(&folder, &[&"compile", &program.pt2(), &"-o", &output]).failed_with(1, "linalg_eigh");
    assert_eq!(fs::read_to_string(output).unwrap(), "earlier");
}

#[test]
fn a_missing_or_foreign_file_is_named() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("notes.txt"), "not a model").unwrap();
    for file in ["missing.pt2", "notes.txt"] {
        aten_mlx(&folder, &[&"compile", &file, &"-o", &"model.pte"]).failed_with(1, file);
        aten_mlx(&folder, &[&"inspect", &file]).failed_with(1, file);
        aten_mlx(&folder, &[&"run", &file, &"--inputs", &file, &"-o", &"out"]).failed_with(1, file);
    }
    assert_eq!(file_count(&folder), 1);
}

#[test]
fn an_output_that_cannot_be_written_is_named() {
    let (folder, program) = (TempDir::new().unwrap(), program("basics", "bounded_batch"));
    aten_mlx(&folder, &[&"compile", &program.pt2(), &"-o", &"nowhere/model.pte"])
        .failed_with(1, "nowhere");
}

#[test]
fn inputs_of_another_model_fail_the_run() {
    let folder = TempDir::new().unwrap();
    let other = program("basics", "nested_inputs_and_outputs");
    fs::write(folder.path().join("model.pte"), program("basics", "bounded_batch").compile())
        .unwrap();
    aten_mlx(&folder, &[&"run", &"model.pte", &"--inputs", &other.io(), &"-o", &"out"])
        .failed_with(1, "call 0");
    assert_eq!(file_count(&folder), 1);
}

#[test]
fn wrong_usage_exits_with_two() {
    let folder = TempDir::new().unwrap();
    aten_mlx(&folder, &[]).failed_with(2, "Usage");
    aten_mlx(&folder, &[&"translate"]).failed_with(2, "translate");
    aten_mlx(&folder, &[&"compile"]).failed_with(2, "required");
    aten_mlx(&folder, &[&"compile", &"a.pt2", &"-o", &"a.pte", &"--target", &"0.9"])
        .failed_with(2, "0.9");
}

#[test]
fn inspect_describes_a_compiled_file() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("model.pte"), program("basics", "bounded_batch").compile())
        .unwrap();
    let text = aten_mlx(&folder, &[&"inspect", &"model.pte"]).succeeded().stdout;
    assert!(text.contains("int32[8, 3] at most") && text.contains("1 BitwiseInvert"), "{text}");
    let json = aten_mlx(&folder, &[&"inspect", &"model.pte", &"--json"]).succeeded().stdout;
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["methods"][0]["name"], "forward");
}

#[test]
fn ops_lists_what_the_library_supports() {
    let listed = aten_mlx(&TempDir::new().unwrap(), &[&"ops"]).succeeded().stdout;
    assert!(listed.lines().any(|line| line.starts_with("aten.isinf")), "{listed}");
    for op in aten_mlx::supported_ops() {
        assert!(listed.contains(&op), "{op} is not listed");
    }
}

#[test]
fn the_model_is_never_replaced_by_its_output() {
    let folder = TempDir::new().unwrap();
    let model = fs::read(in_crate("examples/circle.pt2")).unwrap();
    fs::write(folder.path().join("model.pt2"), &model).unwrap();
    aten_mlx(&folder, &[&"compile", &"model.pt2", &"-o", &"./model.pt2"])
        .failed_with(1, "is the model being compiled");
    assert_eq!(fs::read(folder.path().join("model.pt2")).unwrap(), model);
}

#[test]
fn timings_name_every_stage() {
    let (folder, model) = (TempDir::new().unwrap(), in_crate("examples/circle.pt2"));
    let ended =
        aten_mlx(&folder, &[&"compile", &model, &"-o", &"out.pte", &"--timings"]).succeeded();
    let lines = ended.stderr.lines().filter(|line| line.ends_with(" ms"));
    let stages: Vec<_> = lines.filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(stages, ["Read", "Functionalize", "Lower", "Passes", "LayOut", "Write", "Total"]);
}

#[test]
fn verify_compares_with_pytorch_or_with_the_plain_program() {
    let folder = TempDir::new().unwrap();
    let [pt2, io] = ["examples/circle.pt2", "examples/circle.io.safetensors"].map(in_crate);
    for ended in [
        aten_mlx(&folder, &[&"verify", &pt2, &"--expect", &io]),
        aten_mlx(&folder, &[&"verify", &pt2]),
    ] {
        assert!(ended.succeeded().stdout.trim_end().ends_with("agrees"));
    }
    let rounded = aten_mlx(&folder, &[&"verify", &pt2, &"--expect", &io, &"--dtype", &"bf16"]);
    assert!(rounded.succeeded().stdout.contains("What rounding adds"));
    let faults = in_crate("tests/archives/faults.pt2");
    let changed = aten_mlx(&folder, &[&"verify", &faults, &"--method", &"chaotic"]);
    assert!(changed.status == 1 && changed.stdout.contains("node sin"), "{}", changed.stdout);

    aten_mlx(&folder, &[&"compile", &pt2, &"-o", &"ready", &"--weights", &"data"]).succeeded();
    aten_mlx(&folder, &[&"verify", &"ready", &"--weights", &"data", &"--expect", &io]).succeeded();
    aten_mlx(&folder, &[&"verify", &"ready"]).failed_with(1, "pass --expect");
    aten_mlx(&folder, &[&"verify", &"ready", &"--dtype", &"f16"]).failed_with(1, "needs a .pt2");
    let idle = aten_mlx(&folder, &[&"verify", &pt2, &"--keep-on-cpu", &"typo"]).succeeded();
    assert!(idle.stderr.contains("typo"), "{}", idle.stderr);
}

#[test]
fn help_has_examples() {
    let folder = TempDir::new().unwrap();
    for command in ["compile", "verify", "run", "inspect"] {
        let help = aten_mlx(&folder, &[&command, &"--help"]).succeeded().stdout;
        assert!(help.contains(&format!("\n  aten-mlx {command} model.")), "{help}");
    }
}

#[test]
fn few_bits_get_a_word_on_what_they_cost() {
    let (folder, model) = (TempDir::new().unwrap(), in_crate("examples/circle.pt2"));
    for (format, is_coarse) in [("4w:32", true), ("nvfp4", true), ("6w", false), ("mxfp8", false)] {
        let ended =
            aten_mlx(&folder, &[&"compile", &model, &"-o", &"m.pte", &"--quantize", &format]);
        assert_eq!(ended.succeeded().stdout.contains("add --calibrate or use 8w"), is_coarse);
    }
}

#[test]
fn completions_know_the_flags() {
    let ended = aten_mlx(&TempDir::new().unwrap(), &[&"completions", &"bash"]).succeeded();
    assert!(ended.stdout.contains("--quantize"));
}
