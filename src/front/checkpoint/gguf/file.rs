//! The GGUF container: metadata, then a table of tensors, then their data.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use serde_json::Value as Json;

use crate::base::error::{Within, ensure, invalid, over_limit, unsupported};
use crate::front::checkpoint::{Settings, open_file};
use crate::weights::{Block, Storage, Weight};
use crate::{DType, Error, Result};

pub(super) const MAGIC: [u8; 4] = *b"GGUF";
/// The largest vocabularies take a tenth of the bytes, and under half of the values.
const MAX_HEADER_BYTES: u64 = 128 << 20;
const MAX_VALUES: u64 = 4 << 20;
const MAX_ENTRIES: u64 = 1 << 16;
const MAX_AXES: u32 = 4;

/// A tensor's floats, or else its rows of blocks as bytes.
pub(super) struct Stored {
    pub data: Weight,
    pub block: Option<Block>,
}

pub(super) struct GgufFile {
    pub metadata: Settings,
    pub tensors: BTreeMap<String, Stored>,
}

struct Header {
    bytes: BufReader<File>,
    len: u64,
    at: u64,
    values: u64,
}

fn cut() -> Error {
    invalid!("it is truncated or damaged; download or copy it again")
}

impl GgufFile {
    pub fn open(path: &Path) -> Result<Self> {
        let whole = open_file(path)?;
        let mut header =
            Header { bytes: BufReader::new(File::open(path)?), len: whole.len(), at: 0, values: 0 };
        ensure!(header.take().is_ok_and(|magic| magic == MAGIC), invalid!("it is not a GGUF file"));
        match header.u32()? {
            2 | 3 => {}
            version if version.swap_bytes() < 4 => {
                return Err(unsupported!("it is big-endian, which is not read"));
            }
            version => return Err(unsupported!("it is GGUF version {version}; 2 and 3 are read")),
        }
        let (tensor_count, key_count) = (header.u64()?, header.u64()?);
        ensure!(
            tensor_count.max(key_count) <= MAX_ENTRIES,
            over_limit!(
                "it claims over {MAX_ENTRIES} tensors or settings, so it is damaged or too large"
            )
        );
        let mut metadata = Settings::new();
        for _ in 0..key_count {
            let key = header.text()?;
            let value =
                header.u32().and_then(|kind| header.value(kind)).within(|| format!("{key:?}"))?;
            ensure!(!metadata.contains_key(&key), invalid!("it has {key:?} twice"));
            metadata.insert(key, value);
        }
        let entries = (0..tensor_count).map(|_| header.entry()).collect::<Result<Vec<_>>>()?;
        let alignment = metadata.get("general.alignment").map_or(Some(32), Json::as_u64);
        let alignment = alignment.filter(|bytes| bytes.is_power_of_two() && *bytes < 1 << 32);
        let start = header.at.next_multiple_of(
            alignment.ok_or_else(|| invalid!("its alignment is no power of two"))?,
        );
        let mut tensors = BTreeMap::new();
        for entry in entries {
            let stored =
                entry.locate(&whole, start).within(|| format!("tensor {:?}", entry.name))?;
            ensure!(!tensors.contains_key(&entry.name), invalid!("it has {:?} twice", entry.name));
            tensors.insert(entry.name, stored);
        }
        Ok(Self { metadata, tensors })
    }
}

impl Header {
    fn claim(&mut self, len: u64) -> Result<()> {
        ensure!(len <= self.len - self.at, cut());
        self.at += len;
        ensure!(
            self.at <= MAX_HEADER_BYTES,
            over_limit!("its header is over {MAX_HEADER_BYTES} bytes")
        );
        Ok(())
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.claim(N as u64)?;
        self.bytes.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.take().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> Result<String> {
        let len = self.u64()?;
        self.claim(len)?;
        let mut bytes = vec![0; len as usize];
        self.bytes.read_exact(&mut bytes)?;
        String::from_utf8(bytes)
            .map_err(|_| invalid!("it has text that is not UTF-8, so it is damaged"))
    }

    fn value(&mut self, kind: u32) -> Result<Json> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.take()?).into(),
            1 => i8::from_le_bytes(self.take()?).into(),
            2 => u16::from_le_bytes(self.take()?).into(),
            3 => i16::from_le_bytes(self.take()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.take()?).into(),
            6 => f32::from_le_bytes(self.take()?).into(),
            7 => (self.take()? != [0]).into(),
            8 => self.text()?.into(),
            9 => {
                let (kind, count) = (self.u32()?, self.u64()?);
                ensure!(kind != 9, unsupported!("it is a list of lists"));
                self.values = self.values.saturating_add(count);
                ensure!(count <= self.len - self.at, cut());
                ensure!(
                    self.values <= MAX_VALUES,
                    over_limit!("its lists have over {MAX_VALUES} values")
                );
                Json::Array((0..count).map(|_| self.value(kind)).collect::<Result<_>>()?)
            }
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.take()?).into(),
            12 => f64::from_le_bytes(self.take()?).into(),
            _ => {
                return Err(invalid!(
                    "it has a value of the unknown type {kind}, so it is damaged"
                ));
            }
        })
    }

    fn entry(&mut self) -> Result<Entry> {
        let (name, rank) = (self.text()?, self.u32()?);
        ensure!((1..=MAX_AXES).contains(&rank), invalid!("the tensor {name:?} has {rank} axes"));
        let mut shape = (0..rank).map(|_| Ok(self.u64()? as usize)).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        Ok(Entry { name, shape, kind: self.u32()?, offset: self.u64()? })
    }
}

struct Entry {
    name: String,
    shape: Vec<usize>,
    kind: u32,
    offset: u64,
}

impl Entry {
    fn locate(&self, whole: &Storage, start: u64) -> Result<Stored> {
        let (mut shape, last) = (self.shape.clone(), self.shape.len() - 1);
        let (dtype, block) = match self.kind {
            0 => (DType::F32, None),
            1 => (DType::F16, None),
            30 => (DType::BF16, None),
            other => (DType::U8, Some(block_type(other)?)),
        };
        if let Some((weights, bytes)) = block.map(Block::sizes) {
            ensure!(shape[last].is_multiple_of(weights), invalid!("its rows are not whole blocks"));
            shape[last] = (shape[last] / weights).saturating_mul(bytes);
        }
        ensure!(!shape.contains(&0), invalid!("it is empty"));
        let len =
            shape.iter().try_fold(dtype.size() as u64, |len, &size| len.checked_mul(size as u64));
        let bytes = len.and_then(|len| whole.slice(start.checked_add(self.offset)?, len).ok());
        Ok(Stored { data: Weight::dense(bytes.ok_or_else(cut)?, dtype, &shape)?, block })
    }
}

fn block_type(kind: u32) -> Result<Block> {
    let name = match kind {
        2 => return Ok(Block::Q4_0),
        3 => return Ok(Block::Q4_1),
        6 => return Ok(Block::Q5_0),
        7 => return Ok(Block::Q5_1),
        8 => return Ok(Block::Q8_0),
        10 => return Ok(Block::Q2_K),
        11 => return Ok(Block::Q3_K),
        12 => return Ok(Block::Q4_K),
        13 => return Ok(Block::Q5_K),
        14 => return Ok(Block::Q6_K),
        20 => return Ok(Block::IQ4_NL),
        23 => return Ok(Block::IQ4_XS),
        39 => return Ok(Block::MXFP4),
        9 => "Q8_1",
        15 => "Q8_K",
        16 => "IQ2_XXS",
        17 => "IQ2_XS",
        18 => "IQ3_XXS",
        19 => "IQ1_S",
        21 => "IQ3_S",
        22 => "IQ2_S",
        24..28 => "of integers",
        28 => "F64",
        29 => "IQ1_M",
        34 => "TQ1_0",
        35 => "TQ2_0",
        40 => "NVFP4",
        41 => "Q1_0",
        _ => &format!("number {kind}"),
    };
    Err(unsupported!("the type {name} is not read; choose a file in Q4_K_M, Q4_0 or Q8_0"))
}
