//! The values of constants, which stay where they are until the program is written.

use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use crate::front::checkpoint::SafetensorsFile;
use crate::weights::{Storage, Weight};
use crate::{Array, DType, Element, Result};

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

    /// Another tensor in the same bytes, as PyTorch's `set_` makes it. `strides` and `offset` count
    /// elements of `dtype`.
    pub fn strided(
        &self,
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
        offset: usize,
    ) -> Result<Self> {
        let weight = self.weight.in_same_storage(dtype, shape, strides, offset)?;
        Ok(Self { weight, file: self.file.clone() })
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
pub struct Safetensors(SafetensorsFile);

impl Safetensors {
    /// Reads the file's header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        SafetensorsFile::open(path.as_ref()).map(Self)
    }

    /// The names of the entries, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.names()
    }

    /// The entry of this name, still unread.
    pub fn get(&self, name: &str) -> Result<TensorData> {
        Ok(TensorData { weight: self.0.get(name)?, file: Some(self.0.path.clone()) })
    }
}
