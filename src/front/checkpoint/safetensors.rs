//! One `.safetensors` file.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::open_file;
use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::weights::{Storage, Weight};
use crate::{DType, Result};

/// The format's own limit on the length of a header.
const MAX_HEADER_LEN: u64 = 100_000_000;

#[derive(Clone, Debug)]
pub(crate) struct SafetensorsFile {
    pub path: Arc<Path>,
    data: Storage,
    entries: BTreeMap<String, TensorInfo>,
}

impl SafetensorsFile {
    pub fn open(path: &Path) -> Result<Self> {
        let (name, whole) = (path.display(), open_file(path)?);
        let (len, mut prefix) = (whole.len(), [0; 8]);
        let is_cut = || invalid!("{name} is truncated; download or copy it again");
        whole.read_at(0, &mut prefix).map_err(|_| is_cut())?;
        let header_len = u64::from_le_bytes(prefix);
        ensure!(header_len <= MAX_HEADER_LEN, invalid!("{name} is not a safetensors file"));
        ensure!(header_len <= len - 8, is_cut());
        let header: Metadata = serde_json::from_slice(&whole.slice(8, header_len)?.read_all()?)
            .map_err(|error| invalid!("{name} is not a safetensors file").because(error))?;
        let data = whole.slice(8 + header_len, len - 8 - header_len)?;
        ensure!(header.data_len() as u64 <= data.len(), is_cut());
        let entries = header.tensors().into_iter().map(|(key, info)| (key, info.clone())).collect();
        Ok(Self { path: path.into(), data, entries })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn get(&self, name: &str) -> Result<Weight> {
        let path = self.path.display();
        let info = self.entries.get(name).ok_or_else(|| invalid!("{path} has no {name:?}"))?;
        let dtype = match info.dtype {
            Dtype::BOOL => DType::Bool,
            Dtype::U8 | Dtype::F8_E4M3 | Dtype::F8_E8M0 => DType::U8,
            Dtype::I8 => DType::I8,
            Dtype::U16 => DType::U16,
            Dtype::I16 => DType::I16,
            Dtype::U32 => DType::U32,
            Dtype::I32 => DType::I32,
            Dtype::U64 => DType::U64,
            Dtype::I64 => DType::I64,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            Dtype::F32 => DType::F32,
            Dtype::F64 => DType::F64,
            other => return Err(unsupported!("{path}: {name:?} is {other}, which is not read")),
        };
        let (start, end) = info.data_offsets;
        let bytes = self.data.slice(start as u64, end.saturating_sub(start) as u64)?;
        let weight =
            Weight::dense(bytes, dtype, &info.shape).within(|| format!("{path}: {name}"))?;
        match info.dtype {
            Dtype::F8_E4M3 => weight.decode_e4m3(),
            Dtype::F8_E8M0 => weight.decode_e8m0(),
            _ => Ok(weight),
        }
    }
}
