//! The ops that treat the real and the imaginary parts alike.

use super::{on_reals, pair, parts, tensor};
use crate::ops::prelude::*;

/// Each is linear in its [`DATA`] arguments, taken together.
const LINEAR: &str = "\
    _to_copy _unsafe_index _unsafe_view add alias as_strided broadcast_to cat chunk clone concat \
    concatenate constant_pad_nd contiguous copy cumsum detach diagonal empty empty_like expand \
    expand_as fft_fftshift fft_ifftshift fill flatten flip full full_like gather index index_put \
    index_select \
    lift_fresh_copy masked_fill mean movedim mT narrow neg new_empty new_full new_zeros numpy_T pad \
    permute repeat repeat_interleave reshape reshape_as resolve_conj resolve_neg roll rsub \
    scalar_tensor select select_scatter slice slice_scatter split split_with_sizes squeeze stack \
    sub sum swapaxes t tile to transpose tril triu type_as unbind unflatten unfold unsqueeze view \
    view_as where zeros zeros_like";
const DATA: [&str; 9] =
    ["self", "other", "input", "tensors", "src", "values", "value", "fill_value", "s"];
/// These read only a shape, or give a real number in a complex type.
const METADATA: &str = "_assert_tensor_metadata sym_numel sym_size";
const REAL_FILLS: &str = "eye new_ones ones ones_like";

/// `None` if the op is not of this kind.
pub(super) fn lower(cx: &Cx, args: &Args, name: &str) -> Result<Option<Value>> {
    let view = name.strip_suffix("_copy").unwrap_or(name);
    let is_in = |names: &str| names.split(' ').any(|known| known == name || known == view);
    if !is_in(LINEAR) && !is_in(METADATA) && !is_in(REAL_FILLS) {
        return Ok(None);
    }
    if is_in(METADATA) {
        return on_part(cx, args, 0, false).map(Some);
    }
    Ok(Some(match real_result(cx, args, name)? {
        Some(DType::Bool) if matches!(name, "to" | "_to_copy" | "type_as" | "copy") => {
            let [real, imaginary] = [0, 1].map(|part| tensor(on_part(cx, args, part, false)));
            cx.or(real?, imaginary?)?.into()
        }
        Some(_) => on_part(cx, args, 0, false)?,
        None if is_in(REAL_FILLS) => {
            let real = tensor(on_part(cx, args, 0, true))?;
            pair(cx, real, cx.cast(0, DType::F32)?)?
        }
        None => join(cx, on_part(cx, args, 0, true)?, on_part(cx, args, 1, true)?)?,
    }))
}

/// The dtype of the result if it is real, in which case PyTorch drops the imaginary part.
fn real_result(cx: &Cx, args: &Args, name: &str) -> Result<Option<DType>> {
    if let Some(dtype) = args.opt::<DType>("dtype")? {
        return Ok(Some(dtype).filter(|dtype| !dtype.is_complex()));
    }
    let model = match (name, args.overload()) {
        ("type_as", _) | ("to", "other") => "other",
        ("copy" | "expand_as" | "reshape_as" | "view_as", _) => "self",
        _ => return Ok(None),
    };
    Ok(args.value(model)?.as_tensor().map(|x| cx.dtype(x)))
}

/// The op on one part of each complex argument, and with `promote` of each real one too.
fn on_part(cx: &Cx, args: &Args, part: usize, promote: bool) -> Result<Value> {
    let mut values = args.all();
    for (name, value) in &mut values {
        let is_data = DATA.contains(&&**name);
        *value = match &*value {
            Value::DType(dtype) if dtype.is_complex() => DType::F32.into(),
            Value::Complex(parts) if is_data || &**name == "a" => parts[part].clone(),
            Value::Complex(_) => return Err(unsupported!("{name:?} may not be complex")),
            Value::List(_) if is_data => parts(cx, value)?[part].clone(),
            _ if is_data && promote => parts(cx, value)?[part].clone(),
            _ => continue,
        };
    }
    on_reals(cx, args, values)
}

fn join(cx: &Cx, real: Value, imaginary: Value) -> Result<Value> {
    match (real, imaginary) {
        (Value::List(real), Value::List(imaginary)) => {
            let pairs = real.into_iter().zip(imaginary).map(|(a, b)| join(cx, a, b));
            pairs.collect::<Result<_>>().map(Value::List)
        }
        (real, imaginary) => pair(cx, tensor(Ok(real))?, tensor(Ok(imaginary))?),
    }
}
