//! The gated delta rule: linear attention, whose state is one matrix for each head.

use crate::ops::prelude::*;

/// The axis of the steps.
const TIME: usize = 1;

pub(super) fn register(ops: &mut Registry) {
    ops.add("mlx", "gated_delta_rule", gated_delta_rule);
}

/// Gives the outputs and the new state. Each step decays the state, corrects what it recalls for
/// the key towards the value, and then asks it the query.
fn gated_delta_rule(cx: &Cx, args: &Args) -> Result<[Tensor; 2]> {
    args.ignore(&["use_custom_kernel"]);
    let (values, state) = (args.tensor("v")?, args.tensor("state")?);
    let (dtype, state_dtype) = (cx.float_dtype(values)?, cx.float_dtype(state)?);
    let [_, _, heads, _] = cx.dims(values)?;
    cx.dims::<4>(state)?;
    let columns = |name| {
        let x = args.tensor(name)?;
        cx.dims::<4>(x)?;
        cx.repeat_heads(cx.unsqueeze(cx.cast(x, DType::F32)?, 4)?, &heads)
    };
    let gate = |name| {
        let x = args.tensor(name)?;
        cx.dims::<3>(x)?;
        cx.reshape_axes(cx.cast(x, DType::F32)?, 3..3, &[1.into(), 1.into()])
    };
    let sequences = [columns("q")?, columns("k")?, columns("v")?, gate("g")?, gate("beta")?];
    let initial = [cx.cast(state, DType::F32)?];
    let (last, outputs) = cx.scan(TIME, &initial, &sequences, |state, step| {
        let [query, key, value, decay, rate] = std::array::from_fn(|i| step[i]);
        let state = cx.mul(state[0], decay)?;
        let correction = cx.mul(cx.sub(value, cx.matmul(state, key)?)?, rate)?;
        let state = cx.add(state, cx.mul(correction, cx.transposed(key)?)?)?;
        Ok((vec![state], vec![cx.matmul(state, query)?]))
    })?;
    Ok([cx.cast(cx.squeeze(outputs[0], 4)?, dtype)?, cx.cast(last[0], state_dtype)?])
}
