//! Damaged files and oversized programs get a refusal that names the cause.

use std::fs;

use aten_mlx::{Builder, Compiler, DType, ErrorKind, Result, Safetensors, Tensor};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cli::{Ended, aten_mlx};
use crate::support::{WRONG_HANDLER, in_crate, write_zip};

const GRAPH: &str = "circle/models/model.json";
const WEIGHTS: &str = "circle/data/weights/model_weights_config.json";

fn circle() -> Vec<u8> {
    fs::read(in_crate("examples/circle.pt2")).unwrap()
}

/// A folder with the example as `model.pt2`, each entry changed by `edit`.
fn repacked(edit: impl Fn(&mut String, &mut Vec<u8>)) -> TempDir {
    let (folder, source) =
        (TempDir::new().unwrap(), rawzip::ZipArchive::from_slice(circle()).unwrap());
    let (mut records, mut entries) = (source.entries(), Vec::new());
    while let Some(record) = records.next_entry().unwrap() {
        let mut name = String::from_utf8(record.file_path().as_ref().to_vec()).unwrap();
        let mut data = source.get_entry(record.wayfinder()).unwrap().data().to_vec();
        edit(&mut name, &mut data);
        entries.push((name, data));
    }
    write_zip(&folder.path().join("model.pt2"), entries);
    folder
}

/// The example, with the place that a JSON pointer names in an entry set to `value`.
fn with_json(entry: &str, pointer: &str, value: Value) -> TempDir {
    repacked(|name, data| {
        if name == entry {
            let mut json: Value = serde_json::from_slice(data).unwrap();
            *json.pointer_mut(pointer).expect(pointer) = value.clone();
            *data = json.to_string().into_bytes();
        }
    })
}

fn compile(folder: &TempDir) -> Ended {
    aten_mlx(folder, &[&"compile", &"model.pt2", &"-o", &"model.pte"])
}

fn file_count(folder: &TempDir) -> usize {
    fs::read_dir(folder).unwrap().count()
}

/// `tanh` has a CPU kernel, which must not take over.
#[test]
fn types_that_contradict_their_op_are_bad_input() {
    for (place, value, cause) in [
        ("tensor_values/tanh/dtype", json!(4), "but PyTorch recorded int32"),
        ("tensor_values/tanh/sizes/1/as_int", json!(7), ", 7]"),
        ("nodes/1/target", json!("torch.ops.aten.isinf.default"), "it is bool"),
        ("nodes/1/target", json!("torch.ops.aten.sym_numel.default"), "another kind of value"),
    ] {
        let folder = with_json(GRAPH, &format!("/graph_module/graph/{place}"), value);
        let ended = compile(&folder).failed_with(1, "at node tanh").failed_with(1, cause);
        assert!(!ended.failed_with(1, WRONG_HANDLER).stderr.contains("bug"));
        assert_eq!(file_count(&folder), 1);
    }
}

#[test]
fn a_users_handler_of_the_wrong_type_is_not_our_bug() {
    let compiler = Compiler::new();
    for compiler in [
        compiler.clone().handler("aten.tanh", |ops, call| ops.isinf(call.get("self")?)),
        compiler.handler("aten.tanh", |_, call| Ok(vec![call.get::<Tensor>("self")?; 2])),
    ] {
        let error = compiler.compile(in_crate("examples/circle.pt2")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        let message = error.to_string();
        assert!(message.contains("at node tanh") && message.contains(WRONG_HANDLER), "{message}");
    }
}

#[test]
fn cycles_and_dangling_names_are_named() {
    for name in ["tanh", "sigmoid", "nowhere"] {
        let operand = "/graph_module/graph/nodes/1/inputs/0/arg/as_tensor/name";
        let ended = compile(&with_json(GRAPH, operand, json!(name)));
        ended.failed_with(1, &format!("{name:?}")).failed_with(1, "not defined");
    }
}

#[test]
fn a_complex_index_does_not_overflow_the_stack() {
    let folder = repacked(|name, data| {
        if name == GRAPH {
            let mut json: Value = serde_json::from_slice(data).unwrap();
            let graph = &mut json["graph_module"]["graph"];
            graph["tensor_values"]["tanh"]["dtype"] = json!(10);
            let node = &mut graph["nodes"][3];
            node["target"] = json!("torch.ops.aten.index.Tensor");
            let indices = json!({"name": "indices", "arg": {"as_tensors": [{"name": "tanh"}]}});
            node["inputs"].as_array_mut().unwrap().push(indices);
            *data = json.to_string().into_bytes();
        }
    });
    compile(&folder).failed_with(1, "an argument that must be real is complex");
}

#[test]
fn an_archive_cut_anywhere_is_refused() {
    let (folder, whole) = (TempDir::new().unwrap(), circle());
    let path = folder.path().join("model.pt2");
    for len in (0..whole.len()).step_by(13).chain(whole.len() - 100..whole.len()) {
        fs::write(&path, &whole[..len]).unwrap();
        let error = Compiler::new().compile(&path).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{len}: {error}");
        assert!(error.to_string().contains("model.pt2"), "{len}: {error}");
    }
}

#[test]
fn a_weight_with_a_wrong_crc_is_named_and_keeps_the_old_output() {
    const MARK: [u8; 128] = [0x3d; 128];
    let folder = repacked(|name, data| {
        if name.ends_with("weight_0") {
            data.copy_from_slice(&MARK);
        }
    });
    let [pt2, pte] = ["model.pt2", "model.pte"].map(|name| folder.path().join(name));
    compile(&folder).succeeded();
    let (mut archive, earlier) = (fs::read(&pt2).unwrap(), fs::read(&pte).unwrap());
    let at = archive.windows(MARK.len()).position(|bytes| bytes == MARK).unwrap();
    archive[at + 64] ^= 1;
    fs::write(pt2, archive).unwrap();
    compile(&folder).failed_with(1, "data/weights/weight_0").failed_with(1, "CRC-32");
    assert!(fs::read(pte).unwrap() == earlier && file_count(&folder) == 2);
}

#[test]
fn names_never_become_paths() {
    let outside = TempDir::new().unwrap();
    let [real, new] = ["real", "new"].map(|name| outside.path().join(name));
    fs::write(&real, [0; 128]).unwrap();
    let folder = with_json(WEIGHTS, "/config/hidden.weight/path_name", json!(real));
    compile(&folder).failed_with(1, "is missing");

    let folder = repacked(|name, data| {
        if name == GRAPH || name == WEIGHTS {
            let text = str::from_utf8(data).unwrap();
            *data = text.replace("\"hidden.weight\"", &json!(new).to_string()).into_bytes();
        }
    });
    aten_mlx(&folder, &[&"compile", &"model.pt2", &"-o", &"pte", &"--weights", &"ptd"]).succeeded();
    assert_eq!((file_count(&folder), file_count(&outside)), (3, 1));
}

#[test]
fn a_name_cannot_send_control_codes_to_the_terminal() {
    let target = json!("torch.ops.aten.\u{1b}[2J.default");
    let folder = with_json(GRAPH, "/graph_module/graph/nodes/1/target", target);
    let message = compile(&folder).failed_with(1, "\\u{1b}[2J").stderr;
    let listing = aten_mlx(&folder, &[&"inspect", &"model.pt2"]);
    assert!(![message, listing.stdout, listing.stderr].concat().contains('\u{1b}'));
}

#[test]
fn a_damaged_safetensors_file_is_named() {
    let entry = |shape: Value, offsets: Value| {
        json!({"call0.input0": {"dtype": "F32", "shape": shape, "data_offsets": offsets}})
            .to_string()
    };
    let file = |header: String| {
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 8]].concat()
    };
    let folder = repacked(|_, _| {});
    compile(&folder).succeeded();
    for bytes in [
        file(entry(json!([1, 4]), json!([0, 16]))),
        file(entry(json!([1, 4]), json!([0, 8]))),
        file(entry(json!([1, 2]), json!([8, 0]))),
        file(entry(json!([1, 2]), json!([u64::MAX - 8, u64::MAX]))),
        file(entry(json!([1u64 << 62, 1u64 << 62]), json!([0, 8]))),
        file(entry(json!([1u64 << 40]), json!([0, 4u64 << 40]))),
        file(format!("{{\"call0.input0\":{}", "[".repeat(100_000))),
        [u64::MAX.to_le_bytes(), [b'{'; 8]].concat(),
    ] {
        let path = folder.path().join("bad.safetensors");
        fs::write(&path, bytes).unwrap();
        let error = Safetensors::open(&path).and_then(|file| file.get("call0.input0")).unwrap_err();
        assert!(error.to_string().contains("bad.safetensors"), "{error}");
        aten_mlx(&folder, &[&"run", &"model.pte", &"--inputs", &path, &"-o", &"out"])
            .failed_with(1, "bad.safetensors");
    }
}

#[test]
fn a_program_past_the_runtimes_limits_is_refused() {
    type Build = fn(&mut Builder) -> Result<Tensor>;
    let cases: [(Build, &str); 6] = [
        (|b| b.state("cache", DType::F32, [(1 << 30) + 1]), "4 GiB"),
        (|b| b.call("aten.rand", [("size", vec![3i64 << 14, 1 << 15].into())]), "4 GiB"),
        (|b| b.input("x", DType::U8, [1i64 << 31]), "32-bit"),
        (|b| b.input("x", DType::U8, [2, 1 << 16, 1 << 16]), "32-bit"),
        (|b| b.input("x", DType::U8, [1; 17]), "16"),
        (many_reshapes, "FlatBuffer tables"),
    ];
    for (build, cause) in cases {
        let mut builder = Compiler::new().optimize(false).builder();
        let built = build(&mut builder).and_then(|x| builder.output(x));
        let error = built.and_then(|()| builder.finish()).unwrap_err();
        assert!(error.kind() == ErrorKind::Limit && error.to_string().contains(cause), "{error}");
    }
}

/// Each reshape takes 18 tables. The negations keep them from merging.
fn many_reshapes(builder: &mut Builder) -> Result<Tensor> {
    let x = builder.input("x", DType::F32, [2])?;
    (0..56_000).try_fold(x, |x, step| {
        let mut shape = vec![1i64; 16];
        shape[step % 2] = 2;
        let x: Tensor = builder.call("aten.neg", [("self", x.into())])?;
        builder.call("aten.reshape", [("self", x.into()), ("shape", shape.into())])
    })
}

#[test]
fn a_pattern_that_matches_nothing_warns() {
    let folder = repacked(|_, _| {});
    let warnings = |flag: &str, patterns: [&str; 2]| {
        let [first, second] = patterns;
        let ended = aten_mlx(
            &folder,
            &[&"compile", &"model.pt2", &"-o", &"out", &flag, &first, &flag, &second],
        );
        let stderr = ended.succeeded().stderr;
        let idle = stderr.lines().filter_map(|line| line.strip_prefix("warning: the pattern "));
        idle.map(|rest| rest.split(' ').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(warnings("--keep-on-cpu", ["tanh", "tahn"]), ["\"tahn\""]);
    assert_eq!(warnings("--quantize-layer", ["hidden=8w", "score.*=none"]), ["\"hidden\""]);
    // One that a later pattern overrides has matched all the same.
    assert!(warnings("--keep-on-cpu", ["tan*", "tanh"]).is_empty());
    assert!(warnings("--quantize-layer", ["hidden.*=8w", "*=none"]).is_empty());
}
