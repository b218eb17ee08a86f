//! The values of constants, which stay where they are until the program is written.

use std::collections::BTreeMap;
use std::fs::File;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::weights::{Storage, Weight};
use crate::{Array, DType, Element, Result};

/// The format's own limit on the length of a header.
const MAX_HEADER_LEN: u64 = 100_000_000;

/// The values of a constant, in memory or in a file. Making or cloning one copies nothing.
///
/// It keeps its source alive, so the source owns its elements or is `'static`: a `Vec`, an
/// `Arc<[T]>`, a `&'static [T]` or a memory map. For a shorter borrow, copy to an [`Array`].
///
/// ```
/// use std::sync::Arc;
/// use aten_mlx::{DType, TensorData};
///
/// let shared: Arc<[half::bf16]> = vec![half::bf16::ONE; 6].into();
/// let data = TensorData::from_values(&[2, 3], shared.clone())?;
/// assert_eq!(data.dtype(), DType::BF16);
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TensorData {
    pub(crate) weight: Weight,
    /// The file that holds it, which the program must not be saved over.
    pub(crate) file: Option<Arc<Path>>,
}

impl TensorData {
    /// Values in row-major order, which must fill the shape.
    pub fn from_values<T: Element + 'static>(
        shape: &[usize],
        values: impl AsRef<[T]> + Send + Sync + 'static,
    ) -> Result<Self> {
        struct Bytes<Owner, T>(Owner, PhantomData<fn() -> T>);
        impl<Owner: AsRef<[T]>, T: Element> AsRef<[u8]> for Bytes<Owner, T> {
            fn as_ref(&self) -> &[u8] {
                T::native_bytes(self.0.as_ref())
            }
        }
        if cfg!(target_endian = "big") {
            return Array::from_slice(shape, values.as_ref()).map(Self::from);
        }
        Self::from_bytes(T::DTYPE, shape, Bytes(values, PhantomData))
    }

    /// Little-endian bytes in row-major order, which must fill the shape.
    pub fn from_bytes(
        dtype: DType,
        shape: &[usize],
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Self> {
        Weight::dense(Storage::in_memory(bytes), dtype, shape)
            .map(|weight| Self { weight, file: None })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.weight.dtype()
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.weight.shape()
    }

    /// The same values in another type. They are converted as they are written.
    pub fn to(&self, dtype: DType) -> Result<Self> {
        Ok(Self { weight: self.weight.cast(dtype)?, file: self.file.clone() })
    }
}

impl From<Array> for TensorData {
    fn from(array: Array) -> Self {
        Self { weight: Weight::from_array(array), file: None }
    }
}

/// A `.safetensors` file. Its entries stay in it until the program is written, so it must not
/// change before then.
///
/// ```no_run
/// let weights = aten_mlx::Safetensors::open("model.safetensors")?;
/// let builder = aten_mlx::Compiler::new().builder();
/// let head = builder.constant("head", weights.get("lm_head.weight")?)?;
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Safetensors {
    path: Arc<Path>,
    data: Storage,
    entries: BTreeMap<String, TensorInfo>,
}

impl Safetensors {
    /// Reads the file's header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        let file = File::open(&path).within(|| &name)?;
        let len = file.metadata().within(|| &name)?.len();
        let whole = Storage::in_file(Arc::new(file), 0, len, None, &name);
        let mut prefix = [0; 8];
        whole.read_at(0, &mut prefix)?;
        let header_len = u64::from_le_bytes(prefix);
        ensure!(
            header_len <= MAX_HEADER_LEN.min(len - 8),
            invalid!("{name} is not a safetensors file")
        );
        let header: Metadata = serde_json::from_slice(&whole.slice(8, header_len)?.read_all()?)
            .map_err(|error| invalid!("{name} is not a safetensors file").because(error))?;
        let data = whole.slice(8 + header_len, len - 8 - header_len)?;
        ensure!(header.data_len() as u64 <= data.len(), invalid!("{name} is truncated"));
        let entries = header.tensors().into_iter().map(|(key, info)| (key, info.clone())).collect();
        Ok(Self { path: path.as_ref().into(), data, entries })
    }

    /// The names of the entries, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The entry of this name, still unread.
    pub fn get(&self, name: &str) -> Result<TensorData> {
        let path = self.path.display();
        let info = self.entries.get(name).ok_or_else(|| invalid!("{path} has no {name:?}"))?;
        let dtype = match info.dtype {
            Dtype::BOOL => DType::Bool,
            Dtype::U8 => DType::U8,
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
        Weight::dense(bytes, dtype, &info.shape)
            .map(|weight| TensorData { weight, file: Some(self.path.clone()) })
            .within(|| format!("{path}: {name}"))
    }
}
