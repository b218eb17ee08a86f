//! The checkpoints that `tools/record_checkpoints.py` records.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use aten_mlx::{Array, Compiler, DType, Interpreter, Result};
use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{bytes, in_crate};

pub const WEIGHTS: &str = "model.safetensors";
/// The length of the first conversation.
pub const CONTEXT: usize = 28;
/// For float32, and logits that are stored to four places.
pub const TOLERANCE: f64 = 5e-4;

#[derive(Clone, Deserialize)]
pub struct Fixture {
    #[serde(skip)]
    pub name: String,
    pub config: Value,
    pub shapes: BTreeMap<String, Vec<usize>>,
    pub conversations: [Conversation; 2],
}

#[derive(Clone, Deserialize)]
pub struct Conversation {
    pub tokens: Vec<i64>,
    pub logits: Vec<Vec<f64>>,
}

impl Fixture {
    pub fn named(name: &str) -> Self {
        Self::in_folder("checkpoints", name)
    }

    pub fn in_folder(folder: &str, name: &str) -> Self {
        let json = fs::read(in_crate(format!("tests/{folder}/{name}.json"))).unwrap();
        Self { name: name.into(), ..serde_json::from_slice(&json).unwrap() }
    }

    pub fn names_in(folder: &str) -> Vec<String> {
        let files = fs::read_dir(in_crate(format!("tests/{folder}"))).unwrap().flatten();
        let names = files.map(|file| file.file_name().into_string().unwrap());
        names.filter_map(|name| name.strip_suffix(".json").map(String::from)).collect()
    }

    pub fn all() -> Vec<Self> {
        Self::names_in("checkpoints").iter().map(|name| Self::named(name)).collect()
    }

    pub fn folder(&self) -> TempDir {
        self.folder_in(DType::F32)
    }

    pub fn folder_in(&self, dtype: DType) -> TempDir {
        self.folder_of(|name, shape| weight(name, shape, dtype))
    }

    pub fn folder_of(&self, tensor: impl Fn(&str, &[usize]) -> Array) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        write(&folder, "config.json", &self.config);
        let tensors = self.shapes.iter().map(|(name, shape)| (name, tensor(name, shape)));
        save(&folder.path().join(WEIGHTS), tensors);
        folder
    }

    /// Moves the weights of its folder into two shards.
    pub fn sharded(&self) -> TempDir {
        let (folder, mut places) = (self.folder(), BTreeMap::new());
        fs::remove_file(folder.path().join(WEIGHTS)).unwrap();
        for (first, shard) in ["a.safetensors", "b.safetensors"].into_iter().enumerate() {
            let part = self.shapes.iter().skip(first).step_by(2);
            places.extend(part.clone().map(|(name, _)| (name, shard)));
            let tensors = part.map(|(name, shape)| (name, weight(name, shape, DType::F32)));
            save(&folder.path().join(shard), tensors);
        }
        write(&folder, "model.safetensors.index.json", serde_json::json!({"weight_map": places}));
        folder
    }

    /// Holds the first conversation in calls that wrap the rings, and then the second.
    #[track_caller]
    pub fn converse(&self, model: &mut Interpreter, tolerance: f64) {
        let calls: [&[usize]; 2] = [&[0, 3, 4, 5, 22, 23, 24, CONTEXT], &[0, 3, 4]];
        for (conversation, cuts) in self.conversations.iter().zip(calls) {
            for cut in cuts.windows(2) {
                let error = conversation.error(model, cut[0]..cut[1]).unwrap();
                assert!(error <= tolerance, "{}: {cut:?} is off by {error}", self.name);
            }
        }
    }
}

impl Conversation {
    pub fn inputs(&self, span: Range<usize>) -> [Array; 2] {
        let positions = Vec::from_iter(span.clone().map(|at| at as i64));
        let tokens = Vec::from_iter(span.map(|at| self.tokens[at % self.tokens.len()]));
        [
            Array::from_slice(&[1, tokens.len()], &tokens).unwrap(),
            Array::from_slice(&[tokens.len()], &positions).unwrap(),
        ]
    }

    /// Makes a call, and gives how far its logits are from transformers' at most.
    pub fn error(&self, model: &mut Interpreter, span: Range<usize>) -> Result<f64> {
        let logits = model.run("forward", &self.inputs(span.clone()))?.remove(0);
        self.distance(&logits, span.end)
    }

    pub fn distance(&self, logits: &Array, end: usize) -> Result<f64> {
        let expected = self.logits[end - logits.shape()[1]..end].concat();
        let logits = logits.to_f64()?;
        assert_eq!(logits.len(), expected.len());
        let errors = logits.iter().zip(expected).map(|(a, b)| (a - b).abs());
        Ok(errors.max_by(f64::total_cmp).unwrap())
    }
}

pub fn compiler() -> Compiler {
    Compiler::new().context(CONTEXT as u32)
}

pub fn load(compiler: &Compiler, folder: &TempDir) -> Interpreter {
    Interpreter::from_bytes(bytes(&compiler.compile(folder).unwrap())).unwrap()
}

pub fn write(folder: &TempDir, name: &str, contents: impl ToString) {
    fs::write(folder.path().join(name), contents.to_string()).unwrap();
}

pub fn save(path: &Path, tensors: impl IntoIterator<Item = (impl ToString, Array)>) {
    let tensors = Vec::from_iter(tensors);
    let views = tensors.iter().map(|(name, array)| {
        let dtype = match array.dtype() {
            DType::U8 => Dtype::U8,
            DType::I64 => Dtype::I64,
            DType::F16 => Dtype::F16,
            DType::BF16 => Dtype::BF16,
            DType::F64 => Dtype::F64,
            _ => Dtype::F32,
        };
        (name.to_string(), TensorView::new(dtype, array.shape().into(), array.bytes()).unwrap())
    });
    fs::write(path, safetensors::serialize(views, None).unwrap()).unwrap();
}

pub fn noise(name: &str, shape: &[usize]) -> impl Iterator<Item = u8> + Clone + use<> {
    let seed = u64::from(crc32fast::hash(name.as_bytes()));
    let mix = |x: u64| (x ^ x >> 15) * 1103515245 % (1 << 31);
    (0..shape.iter().product::<usize>() as u64)
        .map(move |i| (mix(mix((i * 40503 + seed) % (1 << 31))) >> 23) as u8)
}

/// The recording script's formula.
pub fn weight(name: &str, shape: &[usize], dtype: DType) -> Array {
    let noise = noise(name, shape);
    let centre = match shape {
        _ if name.ends_with("A_log") => -1.5,
        [] if name.ends_with("put_min") => -1.5,
        [] if name.ends_with("put_max") => 1.5,
        [_] if !name.ends_with("bias") => 0.75,
        _ => 0.0,
    };
    let values = noise.clone().map(|byte| (f32::from(byte / 4) - 32.0) / 128.0 + centre);
    let (dtype, bytes) = match dtype {
        _ if name.ends_with("_blocks") => (DType::U8, noise.collect()),
        _ if name.ends_with("_scales") => (DType::U8, noise.map(|byte| 121 + byte % 3).collect()),
        DType::F16 => (dtype, values.flat_map(|x| f16::from_f32(x).to_le_bytes()).collect()),
        DType::BF16 => (dtype, values.flat_map(|x| bf16::from_f32(x).to_le_bytes()).collect()),
        DType::F64 => (dtype, values.flat_map(|x| f64::from(x).to_le_bytes()).collect()),
        _ => (dtype, values.flat_map(f32::to_le_bytes).collect()),
    };
    Array::new(dtype, shape, bytes).unwrap()
}
