//! Integer codes with a scale and a zero point for each group: AWQ, GPTQ and compressed-tensors.

use super::{Parts, words};
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::checkpoint::{Packing, Parameter};
use crate::weights::Weight;
use crate::{DType, Result};

/// Codes `[in, out / 8]`, where a word holds its even columns before its odd ones.
pub(super) fn awq(parts: &mut Parts, at: &str, codes: &Weight) -> Result<Parameter> {
    let version =
        parts.settings.or("format", parts.settings.or("version", String::from("gemm"))?)?;
    ensure!(
        version.eq_ignore_ascii_case("gemm"),
        unsupported!("of AWQ, only \"gemm\" is read, not {version:?}")
    );
    parts.settings.expect("bits", 4)?;
    let by_output = |packed: &Weight| {
        let (columns, rows) = (packed.width(), packed.shape().first().copied().unwrap_or(0));
        let codes = packed.permute(&[1, 0])?.unpack(4)?.reshape(&[columns, rows, 2, 4])?;
        codes.permute(&[0, 3, 2, 1])?.reshape(&[8 * columns, rows])
    };
    let (zeros, scales) = (by_output(&parts.take(at, "qzeros")?)?, parts.take(at, "scales")?);
    affine(at, pack(&by_output(codes)?, 4, 0)?, 4, scales.permute(&[1, 0])?, zeros)
}

/// Codes `[in * bits / 32, out]`, whose columns are MLX's rows.
pub(super) fn gptq(parts: &mut Parts, at: &str, codes: &Weight) -> Result<Parameter> {
    let settings = &parts.settings;
    let format = settings.or("checkpoint_format", settings.or("format", String::from("gptq"))?)?;
    let (zeros, scales) = (parts.take(at, "qzeros")?, parts.take(at, "scales")?);
    let bits = zeros.width() * 32 / codes.width();
    // The first format stores each zero point less one, and takes those from whole words.
    let zeros = match (&*format, bits) {
        ("gptq_v2", _) => zeros.unpack(bits)?,
        ("gptq", 2 | 4 | 8) => zeros.add_to_words(u32::MAX / ((1 << bits) - 1))?.unpack(bits)?,
        ("gptq", _) => {
            zeros.unpack(bits)?.decode(|zero| ((u32::from(zero) + 1) % (1 << bits)) as f32)?
        }
        _ => return Err(unsupported!("GPTQ's format {format:?} is not read")),
    };
    let [codes, scales, zeros] = [codes, &scales, &zeros].map(|it| it.permute(&[1, 0]));
    let groups = parts.opt(at, "g_idx");
    grouped(at, words(&codes?)?, bits, [scales?, zeros?], groups)
}

/// compressed-tensors' signed codes, raised by half their range and packed as MLX's are.
pub(super) fn packed(parts: &mut Parts, at: &str, codes: &Weight) -> Result<Parameter> {
    let shape = parts.take(at, "weight_shape")?;
    ensure!(shape.shape() == [2], invalid!("its weight_shape is no pair"));
    let (rows, width) = (codes.shape()[0], shape.floats(0..2)?[1] as usize);
    let bits =
        [2, 4, 8].into_iter().find(|bits| Some(codes.width() * 32) == width.checked_mul(*bits));
    let bits =
        bits.ok_or_else(|| unsupported!("its rows are not whole words of 2, 4 or 8 bits"))?;
    let (scales, zeros) =
        (by_row(parts.take(at, "weight_scale")?, rows)?, parts.opt(at, "weight_zero_point"));
    let zeros = match zeros {
        Some(zeros) if zeros.dtype() == DType::I32 => {
            zeros.permute(&[1, 0])?.unpack(bits)?.slice(1, 0, rows)?.permute(&[1, 0])?
        }
        signed => raised(signed, &scales, bits)?,
    };
    let groups = parts.opt(at, "weight_g_idx");
    grouped(at, words(codes)?, bits, [scales, zeros], groups)
}

/// Its int8 codes.
pub(super) fn plain(parts: &mut Parts, at: &str, codes: &Weight) -> Result<Parameter> {
    let scales = parts.take(at, "weight_scale")?;
    signed_bytes(at, codes, scales, parts.opt(at, "weight_zero_point"))
}

pub(super) fn signed_bytes(
    at: &str,
    codes: &Weight,
    scales: Weight,
    zeros: Option<Weight>,
) -> Result<Parameter> {
    let scales = by_row(scales, codes.shape()[0])?;
    let zeros = raised(zeros, &scales, 8)?;
    affine(at, pack(codes, 8, 128)?, 8, scales, zeros)
}

/// A table for each row, of one that may serve the whole matrix.
fn by_row(table: Weight, rows: usize) -> Result<Weight> {
    match table.byte_len() == table.dtype().size() {
        true => table.reshape(&[1, 1])?.repeat_each(0, rows),
        false => Ok(table),
    }
}

/// The zero points of codes that were signed.
fn raised(zeros: Option<Weight>, scales: &Weight, bits: usize) -> Result<Weight> {
    let (shape, count) = (scales.shape(), scales.byte_len() / scales.dtype().size());
    let zeros = zeros.map_or_else(|| Weight::zeros(DType::I8, count)?.reshape(shape), Ok)?;
    let zeros = by_row(zeros, shape.first().copied().unwrap_or(1))?;
    zeros.decode(|zero| f32::from(zero as i8) + (1 << (bits - 1)) as f32)
}

fn pack(codes: &Weight, bits: usize, offset: i32) -> Result<Weight> {
    let row = codes.width() * bits;
    ensure!(row.is_multiple_of(32), unsupported!("its rows of {row} bits fill no whole words"));
    let words = codes.pack_codes(bits, offset)?.slice(0, 0, codes.byte_len() * bits / 32)?;
    words.reshape(&codes.rows_of(row / 32))
}

/// Where `groups` gives each column's group, the columns are sorted by it.
fn grouped(
    at: &str,
    codes: Weight,
    bits: usize,
    [scales, zeros]: [Weight; 2],
    groups: Option<Weight>,
) -> Result<Parameter> {
    let (count, mut layer) = (scales.width(), affine(at, codes, bits, scales, zeros)?);
    let (Some(groups), width) = (groups, layer.shape()[1]) else { return Ok(layer) };
    ensure!(
        groups.shape() == [width],
        invalid!("its g_idx is not one for each of {width} columns")
    );
    let (groups, mut order) = (groups.floats(0..width)?, Vec::from_iter(0..width as i32));
    order.sort_by_key(|&column| groups[column as usize] as i64);
    let mut sorted = order.iter().map(|&column| groups[column as usize]).zip(0..);
    ensure!(
        sorted.all(|(group, place)| group == (place / (width / count)) as f32),
        unsupported!("its g_idx makes groups of unequal sizes")
    );
    if !order.is_sorted() {
        layer.data = pack(&layer.data.unpack(bits)?.columns(&order)?, bits, 0)?;
        layer.extras.order = Some(order.into());
    }
    Ok(layer)
}

/// `scale * (code - zero)`. A group that is larger than MLX's is cut into several.
fn affine(
    at: &str,
    codes: Weight,
    bits: usize,
    scales: Weight,
    zeros: Weight,
) -> Result<Parameter> {
    ensure!(matches!(bits, 2..=6 | 8), unsupported!("MLX has no codes of {bits} bits"));
    let (width, count) = (codes.width() * 32 / bits, scales.width());
    ensure!(
        scales.shape() == codes.rows_of(count) && zeros.shape() == scales.shape(),
        invalid!(
            "its scales {:?} and zero points {:?} do not fit it",
            scales.shape(),
            zeros.shape()
        )
    );
    ensure!(
        count > 0 && width.is_multiple_of(count),
        unsupported!("its rows of {width} are not {count} equal groups")
    );
    let own = width / count;
    let group_size = [128, 64, 32].into_iter().find(|size| own % size == 0).unwrap_or(own);
    let biases = Some(scales.biases_from_zero_points(&zeros, 0)?.repeat_each(1, own / group_size)?);
    let scales = scales.cast(DType::F32)?.repeat_each(1, own / group_size)?;
    let packing = Some(Packing { scales, biases, mode: "affine", bits, group_size });
    Ok(Parameter { packing, ..Parameter::new(&format!("{at}.weight"), codes) })
}
