//! Codes that are floats: FP8, nvfp4 and mxfp4.
//!
//! MLX's scales for them are powers of two, or for nvfp4 FP8 numbers. What is left over of a row's
//! scales multiplies that row's output.

use super::{Parts, words};
use crate::base::error::{ensure, invalid};
use crate::front::checkpoint::{Packing, Parameter};
use crate::weights::Weight;
use crate::{DType, Result};

const MX_GROUP: usize = 32;
const NV_GROUP: usize = 16;

pub(super) fn four_bits(parts: &mut Parts, at: &str, codes: &Weight) -> Result<Parameter> {
    let scales = parts.take(at, "weight_scale")?;
    let (mode, group_size, scales) = match scales.e4m3_codes() {
        Some(codes) => ("nvfp4", NV_GROUP, codes.clone()),
        None => ("mxfp4", MX_GROUP, scales),
    };
    let width = 2 * codes.width();
    ensure!(
        scales.dtype() == DType::U8
            && width.is_multiple_of(group_size)
            && scales.shape() == codes.rows_of(width / group_size),
        invalid!("its scales, {} {:?}, are not those of {mode}", scales.dtype(), scales.shape())
    );
    let packing = Some(Packing { scales, biases: None, mode, bits: 4, group_size });
    let mut layer = Parameter { packing, ..Parameter::new(&format!("{at}.weight"), words(codes)?) };
    // NVIDIA's tools store the global scale, and compressed-tensors its inverse.
    for (name, power) in [("weight_scale_2", 1), ("weight_global_scale", -1)] {
        if let Some(global) = parts.opt(at, name) {
            let factor = global.reshape(&[1])?.floats(0..1)?[0].powi(power);
            layer.extras.factors =
                Some(Weight::of_floats(&[1, 1], &[factor])?.repeat_each(0, codes.shape()[0])?);
        }
    }
    Ok(layer)
}

/// `values` are the decoded codes of a matrix or of a stack of them.
pub(super) fn eight_bits(
    parts: &mut Parts,
    name: &str,
    values: &Weight,
    block: Option<[usize; 2]>,
) -> Result<Parameter> {
    let scales = ["_scale_inv", "_scale"]
        .iter()
        .find_map(|end| parts.tensors.remove(&format!("{name}{end}")));
    let scales = scales.ok_or_else(|| invalid!("it is FP8, and has no scales"))?.data;
    let (shape, codes) = (values.shape(), values.e4m3_codes().expect("it is FP8"));
    let (rank, given) = (shape.len(), scales.shape());
    ensure!(rank >= 2 && given.len() <= rank, invalid!("its scales {given:?} do not fit it"));
    let scales =
        scales.reshape(&[given, &vec![1; rank - given.len()]].concat())?.cast(DType::F32)?;
    let runs = (0..rank).map(|axis| {
        let (all, count) = (shape[axis], scales.shape()[axis]);
        let of_block = block.zip(axis.checked_sub(rank - 2)).map(|(block, axis)| block[axis]);
        let run = of_block.filter(|&run| run > 0 && all.div_ceil(run) == count);
        let run = run.or((count > 0 && all % count == 0).then(|| all / count));
        run.ok_or_else(|| invalid!("its scales {given:?} do not fit {shape:?}"))
    });
    let (runs, width) = (runs.collect::<Result<Vec<_>>>()?, values.width());
    // To one for each row, and for each `group` columns.
    let spread = |table: Weight, group: Option<usize>| {
        let rows = (0..rank - 1).try_fold(table, |it, axis| {
            it.repeat_each(axis, runs[axis])?.slice(axis, 0, shape[axis])
        })?;
        let Some(group) = group else { return Ok(rows) };
        rows.repeat_each(rank - 1, runs[rank - 1] / group)?.slice(rank - 1, 0, width / group)
    };
    let all = scales.read()?.to_vec::<f32>()?;
    let (exponents, rests): (Vec<_>, Vec<_>) = all.iter().map(|&scale| apart(scale)).unzip();
    let (is_by_row, has_powers) = (scales.width() == 1, rests.iter().all(|&rest| rest == 1.0));
    let fits = [width, runs[rank - 1]].iter().all(|it| it % MX_GROUP == 0);
    if !(fits && (is_by_row || has_powers)) {
        let group = if fits { MX_GROUP } else { 1 };
        return Ok(Parameter::new(name, values.times(&spread(scales.clone(), Some(group))?)?));
    }
    let exponents =
        spread(Weight::from_bytes(DType::U8, scales.shape(), exponents)?, Some(MX_GROUP))?;
    let packing =
        Packing { scales: exponents, biases: None, mode: "mxfp8", bits: 8, group_size: MX_GROUP };
    let mut layer = Parameter { packing: Some(packing), ..Parameter::new(name, words(codes)?) };
    if is_by_row {
        layer.extras.factors = Some(spread(Weight::of_floats(scales.shape(), &rests)?, None)?);
    }
    Ok(layer)
}

/// The byte of a scale's power of two, and the rest. With that in its codes, a product stays in range.
fn apart(scale: f32) -> (u8, f32) {
    let exponent = if scale.is_normal() { (scale.to_bits() >> 23) as u8 } else { 127 };
    (exponent, scale / f32::from_bits(u32::from(exponent) << 23))
}
