//! Tensors as they cross the boundary: weights borrowed, and everything else as bytes.

use aten_mlx::{Array, DType, Error, ErrorKind, Result, TensorData};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

/// A dtype's name, a shape, and row-major bytes.
pub type Given = (String, Vec<usize>, PyBuffer<u8>);
pub type Returned<'py> = (String, Vec<usize>, Bound<'py, PyByteArray>);
/// A weight's name and dtype, which storage it views, and its shape, strides and offset.
pub type View = (String, String, usize, Vec<usize>, Vec<usize>, usize);

/// Keeps its owner's memory in place for as long as it lives.
struct Borrowed(PyBuffer<u8>);

impl Borrowed {
    fn new(buffer: PyBuffer<u8>) -> Result<Self> {
        let scattered = || Error::new(ErrorKind::InvalidInput, "the bytes are not contiguous");
        buffer.is_c_contiguous().then_some(Self(buffer)).ok_or_else(scattered)
    }
}

impl AsRef<[u8]> for Borrowed {
    #[expect(unsafe_code, reason = "PyO3 lends a buffer's bytes only while the GIL is held")]
    fn as_ref(&self) -> &[u8] {
        match self.0.len_bytes() {
            0 => &[],
            // SAFETY: the buffer is contiguous, and is not freed or moved while it is exported.
            // The package documents that weights must not be written during a call.
            len => unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), len) },
        }
    }
}

pub fn dtype(name: &str) -> Result<DType> {
    use DType::*;
    let all = [
        F32, F16, BF16, F64, Bool, U8, I8, U16, I16, U32, I32, U64, I64, Complex32, Complex64,
        Complex128, F8E4M3, F8E5M2, F8E8M0,
    ];
    let found = all.into_iter().find(|dtype| dtype.to_string() == name);
    found.ok_or_else(|| {
        Error::new(ErrorKind::Unsupported, format!("tensors of {name} are not supported"))
    })
}

pub fn array((name, shape, bytes): Given) -> Result<Array> {
    Array::new(dtype(&name)?, &shape, Borrowed::new(bytes)?.as_ref().to_vec())
}

pub fn arrays(given: Vec<Given>) -> Result<Vec<Array>> {
    given.into_iter().map(array).collect()
}

pub fn returned<'py>(py: Python<'py>, array: &Array) -> Returned<'py> {
    (array.dtype().to_string(), array.shape().into(), PyByteArray::new(py, array.bytes()))
}

pub fn storage(buffer: PyBuffer<u8>) -> Result<TensorData> {
    TensorData::from_bytes(DType::U8, &[buffer.len_bytes()], Borrowed::new(buffer)?)
}

pub fn weight(
    storages: &[TensorData],
    (name, kind, index, shape, strides, offset): View,
) -> Result<(String, TensorData)> {
    let data =
        dtype(&kind).and_then(|dtype| storages[index].strided(dtype, &shape, &strides, offset));
    let data = data.map_err(|error| Error::new(error.kind(), format!("{name}: {error}")))?;
    Ok((name, data))
}
