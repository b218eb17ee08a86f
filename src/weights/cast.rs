//! Converts elements as PyTorch does.

use half::{bf16, f16};

use super::{BLOCK_LEN, Weight};
use crate::DType::{self, *};
use crate::Result;
use crate::base::error::{ensure, unsupported};

/// Elements converted at a time, so that their widened form stays in the nearest cache.
const LANES: usize = 1024;

pub(super) fn check(from: DType, to: DType) -> Result<()> {
    let is_float8 = to.is_float() && to.size() == 1;
    let is_real = !from.is_complex() && !to.is_complex();
    ensure!(
        (is_real && !is_float8) || (from, to) == (Complex128, Complex64),
        unsupported!("cannot convert a weight from {from} to {to}")
    );
    Ok(())
}

/// Fills `out` with the elements of `source` from position `first` on, converted to `to`.
pub(super) fn read(source: &Weight, to: DType, first: usize, out: &mut [u8]) -> Result<()> {
    let from = source.dtype();
    let block_len = source.blocks().next().map_or(BLOCK_LEN, |(_, len)| len);
    let step = block_len / from.size();
    let mut stored = Vec::new();
    for (index, part) in out.chunks_mut(step * to.size()).enumerate() {
        stored.resize(part.len() / to.size() * from.size(), 0);
        source.read_block((first + index * step) * from.size(), &mut stored)?;
        convert(from, &stored, to, part);
    }
    Ok(())
}

/// Converts one real element. It comes and goes in the first of eight bytes.
pub(crate) fn cast_element(from: DType, element: [u8; 8], to: DType) -> Result<[u8; 8]> {
    if from == to {
        return Ok(element);
    }
    check(from, to)?;
    let mut bytes = [0; 8];
    convert(from, &element[..from.size()], to, &mut bytes[..to.size()]);
    Ok(bytes)
}

fn convert(from: DType, input: &[u8], to: DType, output: &mut [u8]) {
    let (from, to) = if from.is_complex() { (F64, F32) } else { (from, to) };
    let (mut floats, mut integers) = (Vec::new(), Vec::new());
    let outputs = output.chunks_mut(LANES * to.size());
    for (input, output) in input.chunks(LANES * from.size()).zip(outputs) {
        if from.is_float() || (from == U64 && to.is_float()) {
            load_floats(from, input, &mut floats);
            store_floats(&floats, to, output);
        } else {
            load_integers(from, input, &mut integers);
            store_integers(&integers, to, output);
        }
    }
}

fn load<T, const SIZE: usize>(bytes: &[u8], values: &mut Vec<T>, read: impl Fn([u8; SIZE]) -> T) {
    values.clear();
    values.extend(bytes.as_chunks().0.iter().map(|&element| read(element)));
}

fn store<T: Copy, const SIZE: usize>(
    values: &[T],
    bytes: &mut [u8],
    put: impl Fn(T) -> [u8; SIZE],
) {
    for (element, &value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
        *element = put(value);
    }
}

pub(super) fn load_floats(dtype: DType, bytes: &[u8], values: &mut Vec<f64>) {
    match dtype {
        F16 => load(bytes, values, |bytes| f16::from_le_bytes(bytes).to_f32().into()),
        BF16 => load(bytes, values, |bytes| bf16::from_le_bytes(bytes).to_f32().into()),
        F32 => load(bytes, values, |bytes| f32::from_le_bytes(bytes).into()),
        F8E4M3 => load(bytes, values, |[byte]| float8_e4m3(byte)),
        F8E5M2 => load(bytes, values, |[byte]| f16::from_le_bytes([0, byte]).into()),
        F8E8M0 => load(bytes, values, |[byte]| match byte {
            u8::MAX => f64::NAN,
            exponent => libm::ldexp(1.0, i32::from(exponent) - 127),
        }),
        U64 => load(bytes, values, |bytes| u64::from_le_bytes(bytes) as f64),
        _ => load(bytes, values, f64::from_le_bytes),
    }
}

/// Four exponent bits with a bias of 7, three of mantissa, one NaN per sign and no infinity.
pub(super) fn float8_e4m3(byte: u8) -> f64 {
    let magnitude = match (i32::from(byte >> 3 & 15), f64::from(byte & 7)) {
        (15, 7.0) => f64::NAN,
        (0, mantissa) => libm::ldexp(mantissa, -9),
        (exponent, mantissa) => libm::ldexp(8.0 + mantissa, exponent - 10),
    };
    if byte < 0x80 { magnitude } else { -magnitude }
}

fn load_integers(dtype: DType, bytes: &[u8], values: &mut Vec<i64>) {
    match dtype {
        Bool => load(bytes, values, |[byte]| (byte != 0).into()),
        U8 => load(bytes, values, |[byte]| byte.into()),
        I8 => load(bytes, values, |bytes| i8::from_le_bytes(bytes).into()),
        U16 => load(bytes, values, |bytes| u16::from_le_bytes(bytes).into()),
        I16 => load(bytes, values, |bytes| i16::from_le_bytes(bytes).into()),
        U32 => load(bytes, values, |bytes| u32::from_le_bytes(bytes).into()),
        I32 => load(bytes, values, |bytes| i32::from_le_bytes(bytes).into()),
        _ => load(bytes, values, i64::from_le_bytes),
    }
}

/// PyTorch reaches the half types through float32, and so rounds twice.
pub(super) fn store_floats(values: &[f64], dtype: DType, bytes: &mut [u8]) {
    match dtype {
        Bool => store(values, bytes, |value| [u8::from(value != 0.0)]),
        F16 => store(values, bytes, |value| f16::from_f32(value as f32).to_le_bytes()),
        BF16 => store(values, bytes, |value| bf16::from_f32(value as f32).to_le_bytes()),
        F32 => store(values, bytes, |value| (value as f32).to_le_bytes()),
        F64 => store(values, bytes, f64::to_le_bytes),
        U64 => store(values, bytes, |value| (value as i128 as u64).to_le_bytes()),
        _ => {
            let truncated: Vec<i64> = values.iter().map(|&value| value as i64).collect();
            store_integers(&truncated, dtype, bytes);
        }
    }
}

/// Narrower integers wrap.
fn store_integers(values: &[i64], dtype: DType, bytes: &mut [u8]) {
    match dtype {
        Bool => store(values, bytes, |value| [u8::from(value != 0)]),
        U8 | I8 => store(values, bytes, |value| [value as u8]),
        U16 | I16 => store(values, bytes, |value| (value as u16).to_le_bytes()),
        U32 | I32 => store(values, bytes, |value| (value as u32).to_le_bytes()),
        U64 | I64 => store(values, bytes, i64::to_le_bytes),
        F64 => store(values, bytes, |value| (value as f64).to_le_bytes()),
        _ => {
            let rounded: Vec<f64> = values.iter().map(|&value| (value as f32).into()).collect();
            store_floats(&rounded, dtype, bytes);
        }
    }
}
