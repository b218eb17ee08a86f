//! The interpreter's tensors: immutable strided views on shared storage, as MLX's arrays are.

use std::borrow::Cow;
use std::sync::Arc;

use half::f16;

use super::layout::{Layout, Run, element_count};
use super::parallel::in_pieces;
use crate::base::error::{ensure, internal, invalid, unsupported};
use crate::{Array, DType, Result};

/// Every float is held as an `f32` and every other value as an `i64`, rounded or wrapped to the
/// tensor's dtype, so that each kernel exists at most twice.
#[derive(Clone, Debug)]
enum Storage {
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    /// Integers as they were loaded, so that quantised weights keep their size.
    Bytes(Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub dtype: DType,
    pub layout: Layout,
    storage: Arc<Storage>,
}

/// Visits storage positions in the order in which they are to be read.
pub type Runs<'a> = &'a dyn Fn(&mut dyn FnMut(Run));

/// The nearest value of a floating type.
#[inline]
pub fn round_to(dtype: DType, value: f32) -> f32 {
    match dtype {
        DType::F16 => f16::from_f32(value).to_f32(),
        DType::BF16 => round_to_bf16(value),
        _ => value,
    }
}

/// Unlike `half`'s conversion this has no branch, so loops of it vectorise.
#[inline]
fn round_to_bf16(value: f32) -> f32 {
    let bits = value.to_bits();
    let nearest = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    f32::from_bits(if value.is_nan() { bits | 0x40_0000 } else { nearest } & 0xffff_0000)
}

pub fn round_all(dtype: DType, values: &mut [f32]) {
    match dtype {
        DType::BF16 => values.iter_mut().for_each(|value| *value = round_to_bf16(*value)),
        DType::F16 => values.iter_mut().for_each(|value| *value = round_to(DType::F16, *value)),
        _ => {}
    }
}

fn wrap_to(dtype: DType, value: i64) -> i64 {
    match dtype {
        DType::Bool => (value != 0).into(),
        DType::U8 => (value as u8).into(),
        DType::I8 => (value as i8).into(),
        DType::U16 => (value as u16).into(),
        DType::I16 => (value as i16).into(),
        DType::U32 => (value as u32).into(),
        DType::I32 => (value as i32).into(),
        _ => value,
    }
}

fn read<T: Copy>(values: &[T], count: usize, runs: Runs) -> Vec<T> {
    let mut read = Vec::with_capacity(count);
    runs(&mut |run| match run.step {
        1 => read.extend_from_slice(&values[run.start..][..run.len]),
        0 => read.resize(read.len() + run.len, values[run.start]),
        _ => read.extend(run.positions().map(|position| values[position])),
    });
    read
}

fn decode(bytes: &[u8], dtype: DType, count: usize, runs: Runs) -> Vec<i64> {
    let size = dtype.size();
    let element = |position: usize| {
        let bytes = bytes[position * size..][..size].iter().rev();
        wrap_to(dtype, bytes.fold(0, |value, &byte| value << 8 | i64::from(byte)))
    };
    let mut read = Vec::with_capacity(count);
    runs(&mut |run| read.extend(run.positions().map(element)));
    read
}

fn in_order<'a, T: Copy>(values: &'a [T], layout: &Layout) -> Cow<'a, [T]> {
    if layout.len() > 0 && layout.is_dense() {
        return Cow::Borrowed(&values[layout.offset..][..layout.len()]);
    }
    Cow::Owned(read(values, layout.len(), &|visit| layout.for_each_run(visit)))
}

fn write<T: Copy>(target: &mut [T], region: &Layout, mut source: &[T]) {
    region.for_each_run(&mut |run| {
        let (values, rest) = source.split_at(run.len);
        source = rest;
        match run.step {
            1 => target[run.start..][..run.len].copy_from_slice(values),
            _ => run.positions().zip(values).for_each(|(at, &value)| target[at] = value),
        }
    });
}

impl Tensor {
    fn dense(dtype: DType, shape: &[usize], storage: Storage) -> Self {
        Self { dtype, layout: Layout::dense(shape), storage: Arc::new(storage) }
    }

    /// Converts the values to any dtype. Out of an integer type's range they saturate, as on
    /// Apple's processors.
    pub fn from_floats(dtype: DType, shape: &[usize], mut values: Vec<f32>) -> Self {
        if dtype.is_float() {
            if dtype.is_half() {
                in_pieces(&mut values, 1, &|_, piece| round_all(dtype, piece));
            }
            return Self::dense(dtype, shape, Storage::Floats(values));
        }
        let (least, greatest) = dtype.integer_range();
        let convert = |&value: &f32| match dtype {
            DType::Bool => (value != 0.0).into(),
            _ => (value as i64).clamp(least, greatest),
        };
        Self::dense(dtype, shape, Storage::Ints(values.iter().map(convert).collect()))
    }

    /// Converts the values to any dtype. Out of an integer type's range they wrap.
    pub fn from_ints(dtype: DType, shape: &[usize], mut values: Vec<i64>) -> Self {
        if dtype.is_float() {
            return Self::from_floats(dtype, shape, values.iter().map(|&v| v as f32).collect());
        }
        values.iter_mut().for_each(|value| *value = wrap_to(dtype, *value));
        Self::dense(dtype, shape, Storage::Ints(values))
    }

    pub fn scalar(dtype: DType, value: f32) -> Self {
        Self::from_floats(dtype, &[], vec![value])
    }

    pub fn filled(dtype: DType, shape: &[usize], value: f32) -> Result<Self> {
        Ok(Self::scalar(dtype, value).broadcast(shape)?.contiguous())
    }

    pub fn from_array(array: &Array) -> Result<Self> {
        let (dtype, shape) = (array.dtype(), array.shape().to_vec());
        // uint16 has no code on the wire, but RandomBits gives it.
        let known = dtype.is_native() || dtype == DType::U16;
        ensure!(known, unsupported!("the MLX delegate has no {dtype}"));
        element_count(&shape)?;
        let storage = match dtype {
            DType::F32 => Storage::Floats(array.elements().collect()),
            DType::F16 => Storage::Floats(array.elements().map(f16::to_f32).collect()),
            DType::BF16 => {
                let widen = |bits: u16| f32::from_bits(u32::from(bits) << 16);
                Storage::Floats(array.elements().map(widen).collect())
            }
            _ => Storage::Bytes(array.bytes().to_vec()),
        };
        Ok(Self::dense(dtype, &shape, storage))
    }

    pub fn to_array(&self) -> Result<Array> {
        Array::new(self.dtype, self.shape(), self.bytes().into_owned())
    }

    /// The elements in row-major order, little-endian.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        fn encode<const N: usize>(x: &Tensor, each: impl Fn(f32) -> [u8; N]) -> Vec<u8> {
            x.floats().iter().map(|&value| each(value)).collect::<Vec<_>>().into_flattened()
        }
        let size = self.dtype.size();
        Cow::Owned(match (&*self.storage, self.dtype) {
            (Storage::Bytes(bytes), _) if self.len() > 0 && self.layout.is_dense() => {
                return Cow::Borrowed(&bytes[self.layout.offset * size..][..self.len() * size]);
            }
            (_, DType::F32) => encode(self, f32::to_le_bytes),
            (_, DType::F16) => encode(self, |value| f16::from_f32(value).to_le_bytes()),
            (_, DType::BF16) => {
                encode(self, |value| ((value.to_bits() >> 16) as u16).to_le_bytes())
            }
            _ => self.ints().iter().flat_map(|v| v.to_le_bytes().into_iter().take(size)).collect(),
        })
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether MLX would hold both in one buffer.
    pub fn aliases(&self, other: &Self) -> bool {
        self.dtype == other.dtype && Arc::ptr_eq(&self.storage, &other.storage)
    }

    /// The elements in row-major order, converted if they are integers.
    pub fn floats(&self) -> Cow<'_, [f32]> {
        match &*self.storage {
            Storage::Floats(values) => in_order(values, &self.layout),
            _ => self.ints().iter().map(|&value| value as f32).collect(),
        }
    }

    /// The elements in row-major order, truncated if they are floats.
    pub fn ints(&self) -> Cow<'_, [i64]> {
        match &*self.storage {
            Storage::Ints(values) => in_order(values, &self.layout),
            Storage::Bytes(bytes) => {
                decode(bytes, self.dtype, self.len(), &|to| self.layout.for_each_run(to)).into()
            }
            Storage::Floats(_) => self.floats().iter().map(|&value| value as i64).collect(),
        }
    }

    /// The whole storage of a floating tensor, for kernels that follow its strides.
    pub fn float_storage(&self) -> Result<&[f32]> {
        match &*self.storage {
            Storage::Floats(values) => Ok(values),
            _ => Err(invalid!("needs floating operands, not {}", self.dtype)),
        }
    }

    pub fn view(&self, layout: Layout) -> Self {
        Self { dtype: self.dtype, layout, storage: self.storage.clone() }
    }

    /// Copies the elements at the given storage positions, which fill the shape.
    pub fn collect(&self, shape: &[usize], runs: Runs) -> Self {
        let count = shape.iter().product();
        let storage = match &*self.storage {
            Storage::Floats(values) => Storage::Floats(read(values, count, runs)),
            Storage::Ints(values) => Storage::Ints(read(values, count, runs)),
            Storage::Bytes(bytes) => Storage::Ints(decode(bytes, self.dtype, count, runs)),
        };
        Self::dense(self.dtype, shape, storage)
    }

    /// A dense copy, which [`Tensor::assign`] may write to.
    pub fn copied(&self) -> Self {
        self.collect(self.shape(), &|visit| self.layout.for_each_run(visit))
    }

    /// As [`Tensor::copied`], but with no copy if nothing else holds the storage.
    pub fn into_writable(mut self) -> Self {
        let len = match Arc::get_mut(&mut self.storage) {
            Some(Storage::Floats(values)) => values.len(),
            Some(Storage::Ints(values)) => values.len(),
            _ => return self.copied(),
        };
        if self.layout.is_dense() && self.len() == len { self } else { self.copied() }
    }

    pub fn contiguous(&self) -> Self {
        if self.layout.is_dense() { self.clone() } else { self.copied() }
    }

    /// Whether Metal would have a pointer for it. An empty view keeps that of a small tensor.
    pub fn has_memory(&self) -> bool {
        const MOST_KEPT_BYTES: usize = 16384;
        let stored = match &*self.storage {
            Storage::Floats(values) => values.len() * self.dtype.size(),
            Storage::Ints(values) => values.len() * self.dtype.size(),
            Storage::Bytes(bytes) => bytes.len(),
        };
        self.len() > 0 || (1..=MOST_KEPT_BYTES).contains(&stored)
    }

    /// Overwrites a region of a new tensor with `source`, cast and broadcast.
    pub fn assign(&mut self, region: &Layout, source: &Self) -> Result<()> {
        let source = source.cast(self.dtype).broadcast(&region.shape)?;
        match Arc::make_mut(&mut self.storage) {
            Storage::Floats(values) => write(values, region, &source.floats()),
            Storage::Ints(values) => write(values, region, &source.ints()),
            Storage::Bytes(_) => return Err(internal!("a loaded tensor was written to")),
        }
        Ok(())
    }

    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype || (dtype == DType::F32 && self.dtype.is_float()) {
            return Self { dtype, ..self.clone() };
        }
        if self.dtype.is_float() {
            Self::from_floats(dtype, self.shape(), self.floats().into_owned())
        } else {
            Self::from_ints(dtype, self.shape(), self.ints().into_owned())
        }
    }

    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        Ok(self.view(self.layout.broadcast(shape)?))
    }

    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        ensure!(
            element_count(shape)? == self.len(),
            invalid!("cannot reshape {:?} to {shape:?}", self.shape())
        );
        Ok(match self.layout.reshaped(shape) {
            Some(layout) => self.view(layout),
            None => self.collect(shape, &|visit| self.layout.for_each_run(visit)),
        })
    }

    pub fn permute(&self, axes: &[usize]) -> Self {
        self.view(self.layout.with_axes(axes))
    }

    /// `len` entries from `start` along an axis, which holds them.
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        self.view(self.layout.narrowed(axis, Run { start, step: 1, len }))
    }
}
