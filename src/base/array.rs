//! Tensors in host memory: what goes into and comes out of a program.

use half::{bf16, f16};

use crate::base::error::{ensure, invalid, unsupported};
use crate::{DType, Result};

/// A dense tensor in host memory, held as little-endian bytes in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Array {
    /// Wraps raw bytes. Fails unless they are as many as the shape and type call for.
    pub fn new(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        let needed = shape.iter().try_fold(dtype.size(), |size, &dim| size.checked_mul(dim));
        ensure!(
            needed == Some(bytes.len()),
            invalid!("{} bytes do not make a {dtype} array of shape {shape:?}", bytes.len())
        );
        Ok(Self { dtype, shape: shape.to_vec(), bytes })
    }

    /// Copies values in row-major order. Fails unless they fill the shape.
    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        let mut bytes = Vec::with_capacity(size_of_val(values));
        values.iter().for_each(|value| value.append_to(&mut bytes));
        Self::new(T::DTYPE, shape, bytes)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension; empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, little-endian and in row-major order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements in row-major order. Fails unless `T` is the array's own type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(
            T::DTYPE == self.dtype,
            invalid!("the array holds {}, not {}", self.dtype, T::DTYPE)
        );
        Ok(self.elements().collect())
    }

    /// The elements converted to `f64`, which rounds integers above 2^53.
    ///
    /// Fails for complex and 8-bit floating types.
    pub fn to_f64(&self) -> Result<Vec<f64>> {
        Ok(match self.dtype {
            DType::Bool => self.elements::<bool>().map(f64::from).collect(),
            DType::U8 => self.elements::<u8>().map(f64::from).collect(),
            DType::I8 => self.elements::<i8>().map(f64::from).collect(),
            DType::U16 => self.elements::<u16>().map(f64::from).collect(),
            DType::I16 => self.elements::<i16>().map(f64::from).collect(),
            DType::U32 => self.elements::<u32>().map(f64::from).collect(),
            DType::I32 => self.elements::<i32>().map(f64::from).collect(),
            DType::U64 => self.elements::<u64>().map(|value| value as f64).collect(),
            DType::I64 => self.elements::<i64>().map(|value| value as f64).collect(),
            DType::F16 => self.elements::<f16>().map(f64::from).collect(),
            DType::BF16 => self.elements::<bf16>().map(f64::from).collect(),
            DType::F32 => self.elements::<f32>().map(f64::from).collect(),
            DType::F64 => self.elements().collect(),
            other => return Err(unsupported!("cannot convert {other} to float64")),
        })
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The bytes read as `T`, which the caller has matched with the dtype.
    pub(crate) fn elements<T: Element>(&self) -> impl Iterator<Item = T> {
        self.bytes.chunks_exact(size_of::<T>()).map(T::read)
    }
}

/// A Rust type that an [`Array`] can hold: `bool`, the integers and floats of up to 64 bits, and
/// the `half` crate's `f16` and `bf16`. It cannot be implemented outside this crate.
pub trait Element: Copy + sealed::Bytes {
    /// The element type that this Rust type stands for.
    const DTYPE: DType;
}

mod sealed {
    pub trait Bytes: Sized + zerocopy::IntoBytes + zerocopy::Immutable {
        fn append_to(&self, bytes: &mut Vec<u8>);
        /// Reads exactly one element's bytes.
        fn read(bytes: &[u8]) -> Self;

        /// The elements' own memory.
        fn native_bytes(values: &[Self]) -> &[u8] {
            zerocopy::IntoBytes::as_bytes(values)
        }
    }
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Bytes for bool {
    fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.push(u8::from(*self));
    }

    fn read(bytes: &[u8]) -> Self {
        bytes != [0]
    }
}

macro_rules! numbers {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bytes for $rust {
            #[inline]
            fn append_to(&self, bytes: &mut Vec<u8>) {
                bytes.extend_from_slice(&self.to_le_bytes());
            }

            #[inline]
            fn read(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().unwrap_or_default())
            }
        }
    )*};
}

numbers!(
    u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64, i64 => I64,
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_survive_the_round_trip() {
        let array = Array::from_slice(&[2], &[bf16::ONE, bf16::NEG_INFINITY]).unwrap();
        assert_eq!(array.bytes(), [0x80, 0x3f, 0x80, 0xff]);
        assert_eq!(array.to_vec::<bf16>().unwrap(), [bf16::ONE, bf16::NEG_INFINITY]);
        assert_eq!(array.to_f64().unwrap(), [1.0, f64::NEG_INFINITY]);
    }

    #[test]
    fn a_wrong_length_or_type_is_an_error() {
        assert!(Array::from_slice(&[3], &[1i32, 2]).is_err());
        assert!(Array::new(DType::I64, &[usize::MAX, 2], vec![]).is_err());
        assert!(Array::from_slice(&[], &[1i32]).unwrap().to_vec::<f32>().is_err());
    }
}
