//! What the runtime refuses in one node, whatever its operands hold.

use crate::base::error::{ensure, invalid};
use crate::serialize::limits;
use crate::wire::{ARangeNode, IntOrVid, OpNode};
use crate::{DType, Result};

/// Checks the dtype that a node names, and a size that it fixes.
pub(super) fn check_result(node: &OpNode) -> Result<()> {
    let code = match node {
        OpNode::AsType(n) => Some(n.scalar_type),
        OpNode::Full(n) => Some(n.scalar_type),
        OpNode::Tri(n) => Some(n.scalar_type),
        OpNode::ARange(n) => n.scalar_type,
        OpNode::FullLike(n) => n.scalar_type,
        OpNode::Dequantize(n) => n.dtype,
        _ => None,
    };
    let named = code.map(DType::from_code).transpose()?;
    let fixed = |sizes: &[IntOrVid]| sizes.iter().filter_map(literal).collect();
    let (sizes, unnamed): (Vec<i64>, _) = match node {
        OpNode::Full(n) => (fixed(&n.shape), DType::U8),
        OpNode::Tri(n) => (fixed(&[n.n, n.m]), DType::U8),
        OpNode::ARange(n) => (range_len(n)?.into_iter().collect(), DType::I32),
        OpNode::RandomBits(n) => (fixed(&n.shape), DType::U32),
        OpNode::Gather(n) => (n.slice_sizes.iter().map(|&size| size.into()).collect(), DType::U8),
        _ => return Ok(()),
    };
    let times = |len: u64, size: i64| len.saturating_mul(size.max(0) as u64);
    let len = sizes.into_iter().fold(named.unwrap_or(unnamed).size() as u64, times);
    limits::check_allocation(len, "its result")
}

/// The runtime's integers saturate to 32 bits.
fn literal(operand: &IntOrVid) -> Option<i64> {
    match *operand {
        IntOrVid::Literal(value) => Some(value.clamp(i32::MIN.into(), i32::MAX.into())),
        IntOrVid::Vid(_) => None,
    }
}

fn range_len(n: &ARangeNode) -> Result<Option<i64>> {
    ensure!(literal(&n.step) != Some(0), invalid!("the step is zero"));
    let [Some(start), Some(stop), Some(step)] = [&n.start, &n.stop, &n.step].map(literal) else {
        return Ok(None);
    };
    Ok(Some(((stop - start) as f64 / step as f64).ceil() as i64))
}
