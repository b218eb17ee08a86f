//! Stands in for the key-value cache that a host installs for UpdateAndAttend.

use std::collections::HashMap;

use super::kernels::{attention, join};
use super::slots::Slots;
use super::tensor::Tensor;
use crate::base::error::{ensure, invalid};
use crate::wire::UpdateAndAttendNode;
use crate::{DType, Result};

/// The axis of positions.
const LENGTH: usize = 2;

/// The keys and values of each layer. It has no capacity and no sliding window.
pub type HostCache = HashMap<i32, [Tensor; 2]>;

/// Writes at the first position, forgets whatever came after it, and attends causally.
pub fn update_and_attend(node: &UpdateAndAttendNode, slots: &mut Slots) -> Result<Tensor> {
    let (Some(layer), Some(scale)) = (node.layer_id, node.scale) else {
        return Err(invalid!("needs a layer and a scale"));
    };
    let (queries, position) = (slots.tensor(node.q)?, slots.tensor(node.position)?);
    ensure!(
        matches!(position.dtype, DType::I32 | DType::I64) && position.len() > 0,
        invalid!("needs an int32 or int64 position")
    );
    let earlier = slots.host_cache.get(&layer);
    let (start, filled) = (position.ints()[0], earlier.map_or(0, |[keys, _]| keys.shape()[LENGTH]));
    ensure!(
        (0..=filled as i64).contains(&start),
        invalid!("cannot write at position {start} of a cache that holds {filled}")
    );
    let extend = |which: usize, new| {
        // A copy, since the cache outlives the call's inputs.
        let new = slots.tensor(new)?.cast(queries.dtype).copied();
        let Some(earlier) = earlier else { return Ok(new) };
        join::concatenate(&[earlier[which].narrow(LENGTH, 0, start as usize), new], LENGTH as i32)
    };
    let (keys, values) = (extend(0, node.k)?, extend(1, node.v)?);
    let attended = attention::attend([queries, &keys, &values], None, scale, true)?;
    slots.host_cache.insert(layer, [keys, values]);
    Ok(attended.cast(node.out_dtype.map_or(Ok(attended.dtype), DType::from_code)?))
}
