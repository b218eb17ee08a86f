//! Reads what `tools/record_tests.py` wrote, and writes it out as ordinary files.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use aten_mlx::{Array, DType};
use safetensors::tensor::{Dtype, TensorView};
use serde::Deserialize;

use crate::support::in_crate;

/// A file of `tests/ops` or `tests/programs`.
pub struct Source {
    pub name: String,
    /// From the crate's root.
    pub path: PathBuf,
    fixture: OnceLock<Result<Fixture, String>>,
}

#[derive(Deserialize)]
struct Fixture {
    source_crc32: u32,
    entries: Vec<Entry>,
}

/// A line or a program. It has no cases if PyTorch failed on it.
#[derive(Deserialize)]
pub struct Entry {
    pub name: String,
    pub line: usize,
    pub cases: Vec<Case>,
}

/// One exported graph, and what must come of it.
#[derive(Deserialize)]
pub struct Case {
    pub label: String,
    pub calls: Vec<Call>,
    pub exact: bool,
    pub refused: Option<String>,
    pub warns: Option<String>,
    pub since: Option<String>,
    pub default_bound: Option<i64>,
    /// The targets of the graph's nodes.
    pub ops: Vec<String>,
    text: BTreeMap<String, String>,
    binary: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct Call {
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub fails: Option<String>,
}

#[derive(Deserialize)]
pub struct Value {
    #[serde(default)]
    pub label: String,
    /// Whether Python had a plain `int`.
    #[serde(default)]
    integer: bool,
    dtype: String,
    shape: Vec<usize>,
    hex: String,
}

const DTYPES: [(DType, Dtype); 14] = [
    (DType::F32, Dtype::F32),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F64, Dtype::F64),
    (DType::I64, Dtype::I64),
    (DType::I32, Dtype::I32),
    (DType::I16, Dtype::I16),
    (DType::I8, Dtype::I8),
    (DType::U64, Dtype::U64),
    (DType::U32, Dtype::U32),
    (DType::U16, Dtype::U16),
    (DType::U8, Dtype::U8),
    (DType::Bool, Dtype::BOOL),
    (DType::Complex64, Dtype::C64),
];

/// The op families.
pub static FAMILIES: LazyLock<Vec<Source>> = LazyLock::new(|| discover("ops", "txt"));
/// The topics of whole programs.
pub static TOPICS: LazyLock<Vec<Source>> = LazyLock::new(|| discover("programs", "py"));

fn discover(folder: &str, extension: &str) -> Vec<Source> {
    let folder = Path::new("tests").join(folder);
    let files = fs::read_dir(in_crate(&folder)).unwrap();
    let mut paths: Vec<_> = files.map(|file| folder.join(file.unwrap().file_name())).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    let source = |path: PathBuf| {
        let name = path.file_stem().unwrap().to_string_lossy().into_owned();
        Source { name, path, fixture: OnceLock::new() }
    };
    paths.into_iter().map(source).collect()
}

impl Source {
    /// Fails, with the command to run, if the fixture is missing or stale.
    pub fn entries(&self) -> Result<&[Entry], String> {
        match self.fixture.get_or_init(|| self.load()) {
            Ok(fixture) => Ok(&fixture.entries),
            Err(problem) => Err(format!("{}: {problem}; {}", self.path.display(), self.remedy())),
        }
    }

    pub fn remedy(&self) -> String {
        format!("run `python tools/record_tests.py {}`", self.name)
    }

    pub fn fixture_path(&self) -> PathBuf {
        let below_tests = self.path.strip_prefix("tests").unwrap();
        in_crate("tests/recorded").join(below_tests).with_extension("json.xz")
    }

    fn load(&self) -> Result<Fixture, String> {
        let packed = fs::read(self.fixture_path()).map_err(|_| "it is not recorded")?;
        let mut json = String::new();
        let damaged = |error: &dyn std::error::Error| format!("its fixture is damaged ({error})");
        lzma_rust2::XzReader::new(&packed[..], false)
            .read_to_string(&mut json)
            .map_err(|error| damaged(&error))?;
        let fixture: Fixture = serde_json::from_str(&json).map_err(|error| damaged(&error))?;
        let mut source = fs::read(in_crate(&self.path)).unwrap();
        source.retain(|&byte| byte != b'\r');
        if crc32fast::hash(&source) != fixture.source_crc32 {
            return Err("it has changed since it was recorded".into());
        }
        Ok(fixture)
    }
}

impl Case {
    /// The entries of the archive.
    pub fn files(&self) -> impl Iterator<Item = (&String, Vec<u8>)> {
        let text = self.text.iter().map(|(name, text)| (name, text.as_bytes().to_vec()));
        text.chain(self.binary.iter().map(|(name, hex)| (name, from_hex(hex))))
    }

    /// Writes the archive that `torch.export.save` wrote, less what the recorder stripped.
    pub fn write_pt2(&self, path: &Path) {
        let files = self.files();
        crate::support::write_zip(
            path,
            files.map(|(name, data)| (format!("archive/{name}"), data)),
        );
    }

    /// Writes `callK.inputN` and `callK.outputN` as safetensors.
    pub fn write_io(&self, path: &Path) {
        let mut named = Vec::new();
        for (k, call) in self.calls.iter().enumerate() {
            for (side, values) in [("input", &call.inputs), ("output", &call.outputs)] {
                for (n, value) in values.iter().enumerate() {
                    named.push((format!("call{k}.{side}{n}"), value, from_hex(&value.hex)));
                }
            }
        }
        let views = named.iter().map(|(name, value, bytes)| {
            (name, TensorView::new(value.dtypes().1, value.shape.clone(), bytes).unwrap())
        });
        let inputs = self.calls[0].inputs.iter().enumerate();
        let integers: Vec<_> = inputs.filter(|(_, value)| value.integer).map(|(n, _)| n).collect();
        let metadata = HashMap::from([("integer_inputs".into(), format!("{integers:?}"))]);
        fs::write(path, safetensors::serialize(views, Some(metadata)).unwrap()).unwrap();
    }
}

impl Value {
    pub fn array(&self) -> Array {
        Array::new(self.dtypes().0, &self.shape, from_hex(&self.hex)).unwrap()
    }

    fn dtypes(&self) -> (DType, Dtype) {
        let found = DTYPES.into_iter().find(|(ours, _)| ours.to_string() == self.dtype);
        found.unwrap_or_else(|| panic!("a fixture cannot hold {}", self.dtype))
    }
}

fn from_hex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}
