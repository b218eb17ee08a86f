//! Layers of neural networks.

mod adaptive_pool;
mod attention;
mod bags;
mod batch_norm;
mod conv;
mod conv_nodes;
mod encoder;
mod norm;
mod pad;
mod patches;
mod pool;
mod recurrent;
mod resample;
mod resample_bytes;
mod resample_fractions;
mod upsample;
mod window;

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    adaptive_pool::register(ops);
    attention::register(ops);
    bags::register(ops);
    batch_norm::register(ops);
    conv::register(ops);
    encoder::register(ops);
    norm::register(ops);
    pad::register(ops);
    patches::register(ops);
    pool::register(ops);
    recurrent::register(ops);
    upsample::register(ops);
}

/// The first of the last `spatial` axes, which follow the channels and perhaps a batch.
fn first_spatial_axis(cx: &Cx, x: Tensor, spatial: usize) -> Result<usize> {
    let shape = cx.shape(x);
    ensure!(
        (spatial + 1..=spatial + 2).contains(&shape.len()),
        invalid!("expected {} or {} axes, not the shape {shape:?}", spatial + 1, spatial + 2)
    );
    Ok(shape.len() - spatial)
}

/// A setting of each spatial axis, which is `least` by default and may not be less.
fn setting(args: &Args, name: &str, spatial: usize, least: i32) -> Result<Vec<i32>> {
    let values = args.per_axis(name, spatial)?.unwrap_or(vec![least; spatial]);
    ensure!(
        values.iter().all(|&value| value >= least),
        invalid!("{name:?} must be at least {least}, not {values:?}")
    );
    Ok(values)
}

/// A result that is computed only if something reads it.
fn if_used(args: &Args, result: usize, compute: impl FnOnce() -> Result<Tensor>) -> Result<Value> {
    Ok(args.is_used(result).then(compute).transpose()?.into())
}
