//! Sound inputs of each kind, made from the files of the other tests.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;

use aten_mlx::Compiler;
use serde_json::{Value, json};

use super::bundle::{Entries, split_once};
use super::targets::{self, WEIGHTS_FOLLOW};
use crate::recorded::fixture::{FAMILIES, TOPICS};
use crate::support::{bytes, in_crate};

pub type Seeds = Vec<Vec<u8>>;

fn file(path: &str) -> Vec<u8> {
    fs::read(in_crate(path)).unwrap()
}

impl Entries {
    /// Adds an entry; if it is a zip, its own entries.
    fn add(&mut self, name: &str, bytes: Vec<u8>) {
        if !bytes.starts_with(b"PK\x03\x04") {
            self.0.insert(name.into(), bytes);
            return;
        }
        let nested = unzipped(&bytes).0.into_iter();
        self.0.extend(nested.map(|(inner, bytes)| (format!("{name}!{inner}"), bytes)));
    }
}

/// The entries below the root folder.
fn unzipped(zip: &[u8]) -> Entries {
    let (archive, mut entries) = (rawzip::ZipArchive::from_slice(zip).unwrap(), Entries::default());
    for record in archive.entries().map(Result::unwrap) {
        let entry = archive.get_entry(record.wayfinder()).unwrap();
        let mut bytes = Vec::new();
        if record.compression_method() == rawzip::CompressionMethod::STORE {
            bytes.extend(entry.data());
        } else {
            flate2::read::DeflateDecoder::new(entry.data()).read_to_end(&mut bytes).unwrap();
        }
        let path = record.file_path();
        let name = str::from_utf8(path.as_bytes()).unwrap().split_once('/').unwrap().1;
        if !name.starts_with('.') {
            entries.add(name, bytes);
        }
    }
    entries
}

fn recorded() -> impl Iterator<Item = Entries> {
    let entries = FAMILIES.iter().chain(&*TOPICS).flat_map(|source| source.entries().unwrap());
    entries.flat_map(|entry| &entry.cases).map(|case| {
        let mut entries = Entries::default();
        for (name, mut bytes) in case.files() {
            if name.starts_with("models/") {
                // The recorder drops the spaces by which a large model's halves are found.
                let text = String::from_utf8(bytes).unwrap();
                bytes = text.replace("\":", "\": ").replace(",\"", ", \"").into_bytes();
            }
            entries.add(name, bytes);
        }
        entries
    })
}

/// Each model of `models.pt2` alone, and one as torch 2.6 and 2.8 lay it out.
fn archived() -> Vec<Entries> {
    let all = unzipped(&file("tests/archives/models.pt2"));
    let models =
        all.0.keys().filter_map(|name| name.strip_prefix("models/")?.strip_suffix(".json"));
    let alone = |model: &str| {
        let is_own = |name: &str| {
            let file = name.split('!').next().unwrap().rsplit('/').next().unwrap();
            let is_pickled = name.contains('!') && !name.contains("sample_inputs");
            match is_pickled {
                true => model == "quantised",
                false => file.starts_with(model) || !file.contains('.'),
            }
        };
        Entries(all.0.clone().into_iter().filter(|(name, _)| is_own(name)).collect())
    };
    let older = [
        ["serialized_exported_program.json", "serialized_state_dict.pt", "serialized_constants.pt"],
        ["models/model.json", "data/weights/model.pt", "data/constants/model.pt"],
    ];
    let older = older.map(|[graph, weights, constants]| {
        let mut entries = Entries::default().with("archive_format", "pt2");
        entries.add(graph, all.0["models/weights.json"].clone());
        entries.add(weights, file("tests/archives/state_dict.pt"));
        entries.add(constants, file("tests/archives/constants.pt"));
        entries
    });
    models.map(alone).chain(older).collect()
}

pub fn archive() -> Seeds {
    let mut seeds: Seeds = archived().iter().flat_map(Entries::zips_of_every_style).collect();
    seeds.extend(["examples/circle.pt2", "tests/archives/methods.pt2"].map(file));
    seeds
}

pub fn model() -> Seeds {
    archived().into_iter().chain(recorded()).map(|entries| entries.bundle()).collect()
}

/// Each way of calling an op, as a model of its own. The sizes of its results are not recorded, so
/// a changed argument goes on through the passes. Too slow to make for each run of the tests.
pub fn single_nodes() -> Seeds {
    fn tensors(value: &Value) -> Vec<&str> {
        match value {
            Value::Array(items) => items.iter().flat_map(tensors).collect(),
            Value::Object(fields) => match fields.get("name").filter(|_| fields.len() == 1) {
                Some(name) => Vec::from_iter(name.as_str()),
                None => fields.values().flat_map(tensors).collect(),
            },
            _ => Vec::new(),
        }
    }
    let (mut seeds, mut seen) = (Seeds::new(), BTreeSet::new());
    for entries in recorded() {
        let Ok(whole) = serde_json::from_slice::<Value>(&entries.0["models/model.json"]) else {
            continue;
        };
        let graph = &whole["graph_module"]["graph"];
        for node in graph["nodes"].as_array().unwrap() {
            let names = node["inputs"].as_array().unwrap().iter().map(|input| &input["name"]);
            let way = json!([node["target"], Vec::from_iter(names)]).to_string();
            let text = node.to_string();
            if text.contains("as_name") || text.contains("as_graph") || !seen.insert(way) {
                continue;
            }
            let [inputs, outputs] =
                ["inputs", "outputs"].map(|side| BTreeSet::from_iter(tensors(&node[side])));
            let types = inputs.union(&outputs).map(|&name| {
                let mut ty = graph["tensor_values"][name].clone();
                if outputs.contains(name) {
                    ty["sizes"].as_array_mut().unwrap().fill(json!({"as_expr": {"expr_str": "?"}}));
                }
                ty["strides"] = json!([]);
                (name, ty)
            });
            let types = Value::from_iter(types);
            let [inputs, outputs] = [inputs, outputs].map(Vec::from_iter);
            seeds.push(targets::program(&inputs, json!([node]), &outputs, types).bundle());
        }
    }
    seeds
}

pub fn pickle() -> Seeds {
    let has_pickle = |entries: &Entries| entries.0.keys().any(|name| name.ends_with("data.pkl"));
    let all = archived().into_iter().chain(recorded());
    all.filter(has_pickle).map(|entries| entries.bundle()).collect()
}

pub fn expression() -> Seeds {
    let mut found = BTreeSet::new();
    for entries in recorded() {
        let text = str::from_utf8(&entries.0["models/model.json"]).unwrap();
        for rest in text.split(r#""expr_str": ""#).skip(1) {
            let mut parts = rest.split('"').next().unwrap().split("Symbol('");
            let start = parts.next().unwrap().to_owned();
            found.insert(parts.zip(0..).fold(start, |text, (part, position)| {
                format!("{text}Symbol('s{}'{}", position % 3, part.split_once('\'').unwrap().1)
            }));
        }
    }
    found.into_iter().map(String::into_bytes).collect()
}

pub fn pte() -> Seeds {
    let released = |name| file(&format!("tests/released/{name}"));
    let mut seeds = Vec::from(["attention.pte", "rope.pte", "weights.pte"].map(released));
    seeds.push(["split.pte", "split.ptd"].map(released).join(WEIGHTS_FOLLOW));
    seeds
}

/// Too slow to make for each run of the tests.
pub fn compiled() -> Seeds {
    let compile = |entries: Entries| Compiler::new().compile(targets::saved(&entries.zip())).ok();
    recorded().filter_map(compile).map(|compiled| bytes(&compiled)).collect()
}

pub fn safetensors() -> Seeds {
    let files = ["attention", "rope", "weights"];
    let files = files.map(|name| file(&format!("tests/released/{name}.io.safetensors")));
    let without_length = files.iter().map(|file| {
        let (length, rest) = file.split_first_chunk().unwrap();
        let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
        [header, data].join(&b'\n')
    });
    without_length.chain(files.clone()).collect()
}

pub fn gguf() -> Seeds {
    let names = ["llama", "phi3", "qwen35moe", "gemma4", "lfm2"];
    names.map(|name| crate::support::unpacked(&format!("tests/formats/gguf-{name}.xz"))).into()
}

pub fn text() -> Seeds {
    let own = r#"1.3 | 1.6.0 | 4w | 8w:64 | nvfp4 | -2048 | 0.5e3 | true | int32[3, 3] | "a\n"
        | [0, [2.5, "b"], false] | my::op.out(Tensor self, int n=1, float[] f=[], *, Tensor(a!) out)
        | my::op.out(Tensor? self, SymInt[2] n, float[]? f=None, str s='a', bool[3] b=True, *, Tensor(a!)[] out) -> ()"#;
    let portable = file("src/ops/portable/portable.txt");
    let schemas = portable.split(|&byte| byte == b'\n').filter_map(|line| split_once(line, b" "));
    let schemas = schemas.step_by(20).map(|(_, schema)| schema.to_vec());
    own.split('|').map(|text| text.trim().into()).chain(schemas).collect()
}
