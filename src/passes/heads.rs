//! Pads attention heads with zeros to a width that Metal fuses, on the calls where that pays.

use super::Options;
use super::rewrite::rewrite;
use super::scores::widths_for_many_queries;
use crate::base::size::Size;
use crate::ops::Cx;
use crate::wire::{OpNode, SdpaNode};
use crate::{Result, Target};

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    rewrite(cx, &mut |cx, node, out| {
        let OpNode::Sdpa(n) = node else { return Ok(None) };
        let Some(width) = padded_width(cx, n) else { return Ok(None) };
        // From here on, the scores that are never stored outweigh the copies. Decoding stays below.
        let pays = cx.size(n.q, 2).is_ge(width) * cx.size(n.k, 2).is_ge(width);
        if pays == 0 || pays != 1 && cx.target() < Target::V1_4 {
            return Ok(None);
        }
        let padded = || {
            let pad = |x| cx.pad(x, &[(3, Size::ZERO, Size::from(width) - cx.size(x, 3))], 0);
            let wider = SdpaNode { q: pad(n.q)?, k: pad(n.k)?, v: pad(n.v)?, ..n.clone() };
            Ok(vec![cx.slice(cx.emit(wider.into())?, 3, 0, cx.size(out, 3))?])
        };
        Ok(Some(cx.branch(pays, padded, || Ok(vec![cx.emit(node.clone())?]))?[0]))
    })
}

/// The next fused width, if it adds at most half to the products.
fn padded_width(cx: &Cx, n: &SdpaNode) -> Option<i64> {
    let (keys, values) = (cx.size(n.k, 3).fixed()?, cx.size(n.v, 3).fixed()?);
    let width = *widths_for_many_queries(cx.target()).iter().find(|&&w| w >= keys.max(values))?;
    (keys.min(values) < width && 4 * width <= 3 * (keys + values)).then_some(width)
}
