//! Key-value caches, and attention over them. Tensors are `[batch, heads, length, width]`.

use crate::ops::cx::Mask;
use crate::ops::prelude::*;

/// The axis of positions.
const LENGTH: usize = 2;

pub(super) fn register(ops: &mut Registry) {
    ops.add("mlx", "kv_cache_update", update);
    ops.add("mlx", "custom_sdpa", attend_to_filled);
    ops.add("kvcache", "update_and_attend", update_and_attend);
}

/// Gives the op's result, which means nothing, and the new cache.
fn update(cx: &Cx, args: &Args) -> Result<[Tensor; 2]> {
    let (cache, values) = (args.tensor("cache")?, args.tensor("new_values")?);
    let (start, ring) = (args.get::<Size>("start_pos")?, args.or("ring_size", Size::from(0))?);
    cx.dims::<4>(cache)?;
    let [_, _, count, _] = cx.dims(values)?;
    let cache = if ring.known_le(0) {
        write(cx, cache, &start, values)?
    } else {
        cx.check(ring.is_ge(1), "the size of a ring cache is under 1")?;
        let start = start.modulo(&ring);
        // One position never wraps.
        let fitting = if count == 1 { count.clone() } else { count.at_most(&ring - &start) };
        let cache = write(cx, cache, &start, cx.slice(values, LENGTH, 0, &fitting)?)?;
        write(cx, cache, &0.into(), cx.slice(values, LENGTH, &fitting, &count)?)?
    };
    Ok([cx.full(&[1.into()], 0, cx.dtype(values))?, cache])
}

/// The runtime would drop a write past the end without a word.
fn write(cx: &Cx, cache: Tensor, start: &Size, values: Tensor) -> Result<Tensor> {
    let stop = start + cx.size(values, LENGTH);
    check_within(cx, start, &stop, &cx.size(cache, LENGTH))?;
    cx.set_slice(cache, LENGTH, start, &stop, 1, values)
}

fn check_within(cx: &Cx, start: &Size, stop: &Size, capacity: &Size) -> Result<()> {
    cx.check(start.is_ge(0), "the position in the cache is negative")?;
    let full = format!("the cache is full: {} positions", cx.in_terms_of_inputs(capacity));
    cx.explain_overrun(start, &(stop - start), capacity, &full);
    cx.check(stop.is_le(capacity), full)
}

/// The queries stand at `start_pos` and after, and see nothing past the last of them.
fn attend_to_filled(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (queries, start) = (args.tensor("query")?, args.get::<Size>("start_pos")?);
    let [_, _, count, width] = cx.dims(queries)?;
    let dropout = args.or("dropout_p", 0.0)?;
    ensure!(dropout == 0.0, unsupported!("it drops values; call eval() before exporting"));
    let scale = args.opt("scale")?.or(width.fixed().map(|width| (width as f64).powf(-0.5)));
    let scale = scale.ok_or_else(|| unsupported!("heads of a dynamic width need a scale"))?;
    let mask = match (args.opt::<Tensor>("attn_mask")?, args.or("is_causal", false)?) {
        (_, true) => Mask::Causal,
        (None, _) => Mask::None,
        (Some(mask), _) => {
            ensure!(!cx.dtype(mask).is_integer(), invalid!("a mask holds bools or floats"));
            Mask::Given(mask)
        }
    };
    let stop = &start + count;
    let filled = |name| {
        let cache = args.tensor(name)?;
        let [_, _, capacity, _] = cx.dims(cache)?;
        check_within(cx, &start, &stop, &capacity)?;
        cx.slice(cache, LENGTH, 0, &stop)
    };
    cx.attend([queries, filled("key")?, filled("value")?], mask, scale, true)
}

/// The cache belongs to the host, which installs it before it loads the method.
fn update_and_attend(cx: &Cx, args: &Args) -> Result<Tensor> {
    ensure!(
        cx.target() >= Target::V1_5,
        unsupported!("a cache that the host owns needs ExecuTorch 1.5 or later")
    );
    let (q, k, v) = (args.tensor("q")?, args.tensor("k")?, args.tensor("v")?);
    let (position, layer) = (args.tensor("position")?, args.get::<i32>("layer_id")?);
    ensure!(layer >= 0, invalid!("there is no layer {layer}"));
    ensure!(
        cx.dtype(position).is_integer() && !cx.is_empty(position),
        invalid!("it needs an integer position for each query")
    );
    let position = cx.cast(position, cx.dtype(position).promote(DType::I32))?;
    let (layer_id, scale) = (Some(layer), Some(args.get::<f64>("scale")? as f32));
    let out_dtype = Some(args.get::<DType>("out_dtype")?.code()?);
    cx.emit(node!(UpdateAndAttendNode { q, k, v, position, layer_id, scale, out_dtype }))
}
