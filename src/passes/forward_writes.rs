//! IndexCopy counts a negative position from the end, where `index_copy` refuses it. Such a position
//! is moved far out of range, so that the node's own check fails, and no wait is added.

use foldhash::HashMap;

use super::Options;
use super::rewrite::rewrite;
use crate::Result;
use crate::base::size::Size;
use crate::ops::Cx;
use crate::wire::{IndexCopyNode, OpNode};

const FAR_OUT: i64 = -1_000_000_000_000;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    if cx.settings.trusts_indices || cx.notes().forward_writes.is_empty() {
        return Ok(());
    }
    let mut moved = HashMap::default();
    rewrite(cx, &mut |cx, node, out| {
        let OpNode::IndexCopy(n) = node else { return Ok(None) };
        let size = cx.size(n.dst, n.axis as usize);
        if !cx.notes().forward_writes.contains(&out) || cx.lies_in(n.indices, &Size::ZERO, &size) {
            return Ok(None);
        }
        let indices = match moved.get(&n.indices) {
            Some(&known) if cx.is_visible(known) => known,
            _ => cx.contiguous(cx.choose(cx.lt(n.indices, 0)?, FAR_OUT, n.indices)?)?,
        };
        moved.insert(n.indices, indices);
        cx.emit(IndexCopyNode { indices, ..n.clone() }.into()).map(Some)
    })
}
