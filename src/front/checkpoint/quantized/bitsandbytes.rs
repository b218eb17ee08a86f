//! bitsandbytes' int8, NF4 and FP4.

use super::{Parts, integers};
use crate::base::error::{ensure, invalid};
use crate::front::checkpoint::{Config, Parameter};
use crate::weights::Weight;
use crate::{DType, Result};

/// `SCB` is the greatest magnitude of each row.
pub(super) fn eight_bits(parts: &mut Parts, at: &str, codes: &Weight) -> Result<Parameter> {
    if let Some(layout) = parts.opt(at, "weight_format") {
        ensure!(layout.is_all_zero()?, invalid!("its codes are in tiles for a GPU, not in rows"));
    }
    let rows = codes.shape()[0];
    let peaks = parts.take(at, "SCB")?.reshape(&[rows, 1])?.cast(DType::F32)?;
    integers::signed_bytes(at, codes, peaks.scale(1, &[1.0 / 127.0])?, None)
}

/// The codes are one run, high half first, with a scale for each block. Those may be codes too.
pub(super) fn four_bits(parts: &mut Parts, at: &str, codes: &Weight) -> Result<Parameter> {
    let kinds = ["nf4", "fp4"].map(|kind| format!("weight.quant_state.bitsandbytes__{kind}"));
    let state = kinds.iter().find_map(|name| parts.opt(at, name));
    let state = state
        .filter(|it| it.byte_len() < 1 << 12)
        .ok_or_else(|| invalid!("its quant_state is missing"))?;
    let state = serde_json::from_slice(state.read()?.bytes());
    let state =
        Config::new(state.map_err(|error| invalid!("its quant_state is damaged").because(error))?);
    let (shape, count) = (state.get::<[usize; 2]>("shape")?, 2 * codes.byte_len());
    let in_order = codes.unpack(4)?.reshape(&[count / 2, 2])?.columns(&[1, 0])?;
    let mut scales = parts.take(at, "weight.absmax")?;
    if let Some(outer) = parts.opt(at, "weight.nested_absmax") {
        let inner = scales.look_up(&parts.take(at, "weight.nested_quant_map")?)?;
        let offset = Weight::of_floats(&[1], &[state.get("nested_offset")?])?;
        let each =
            outer.reshape(&[outer.width()])?.repeat_each(0, state.size("nested_blocksize")?)?;
        scales = inner.times(&each.slice(0, 0, inner.width())?)?.plus(&offset)?;
    }
    let values = in_order.look_up(&parts.take(at, "weight.quant_map")?)?.reshape(&[count])?;
    ensure!(
        scales.width().checked_mul(state.size("blocksize")?) == Some(count),
        invalid!("its {count} codes are not {} whole blocks", scales.width())
    );
    Ok(Parameter::new(&format!("{at}.weight"), values.times(&scales)?.reshape(&shape)?))
}
