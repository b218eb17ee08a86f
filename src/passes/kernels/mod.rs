//! Makes one generated Metal kernel of each chain of element-wise nodes that is worth it.

mod grid;
mod steps;

use std::collections::{BTreeMap, HashMap, HashSet};

use self::steps::{Translation, launches};
use super::Options;
use super::rewrite::{rewrite, survey};
use crate::Result;
use crate::ir::fused::Fused;
use crate::ir::{Tensor, Type};
use crate::ops::Cx;

/// A kernel costs the host more than a plain node, so it has to spare this many launches. Sparing
/// one gained nothing even on large tensors.
const LEAST_SPARED: usize = 2;
/// Keeps a kernel's inputs within Metal's 31 buffers.
const MAX_NODES: usize = 14;

#[derive(Clone, Copy)]
struct Seen {
    position: usize,
    uses: usize,
    block: usize,
}

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    if !cx.settings.has_metal_kernels {
        return Ok(());
    }
    let (mut order, mut seen) = (Vec::new(), HashMap::new());
    survey(cx, |cx, node, out| {
        if launches(cx, node, out).is_some() {
            seen.insert(
                out,
                Seen { position: order.len(), uses: cx.uses(out), block: cx.block_of(out) },
            );
            order.push(out);
        }
    })?;
    let (mut chains, mut taken) = (HashMap::new(), HashSet::new());
    for &last in order.iter().rev() {
        if !taken.contains(&last) {
            let members = chain_ending_in(cx, last, &seen);
            taken.extend(members.iter().copied());
            chains.insert(last, members);
        }
    }
    rewrite(cx, &mut |cx, _, out| {
        chains.get(&out).map_or(Ok(None), |members| fuse(cx, members, out))
    })
}

/// In order, the nodes of its shape whose results only the chain reads.
fn chain_ending_in(cx: &Cx, last: Tensor, seen: &HashMap<Tensor, Seen>) -> Vec<Tensor> {
    // Taking the latest first, all of a value's readers in the chain have been counted.
    let mut read = BTreeMap::from([(seen[&last].position, (last, seen[&last].uses))]);
    let mut members = Vec::new();
    while let Some((_, (x, reads))) = read.pop_last().filter(|_| members.len() < MAX_NODES) {
        if (reads, seen[&x].block) != (seen[&x].uses, seen[&last].block)
            || cx.shape(x) != cx.shape(last)
        {
            continue;
        }
        members.push(x);
        for operand in cx.node(x).iter().flat_map(|node| node.inputs()) {
            if let Some(known) = seen.get(&operand) {
                read.entry(known.position).or_insert((operand, 0)).1 += 1;
            }
        }
    }
    members.reverse();
    members
}

fn fuse(cx: &Cx, members: &[Tensor], out: Tensor) -> Result<Option<Tensor>> {
    let (shape, (least, most)) = (cx.shape(out), cx.numel(out).bounds());
    let Some(chain) =
        Translation::of(cx, members).filter(|_| least >= 1 && most <= i32::MAX.into())
    else {
        return Ok(None);
    };
    let Some(layout) = grid::lay_out(cx, &shape, &chain.operands) else { return Ok(None) };
    let spared = chain.launches.saturating_sub(1 + layout.copies);
    if layout.inputs.is_empty() || spared < LEAST_SPARED {
        return Ok(None);
    }
    let (inputs, loads): (Vec<_>, Vec<_>) = layout.inputs.into_iter().unzip();
    let fused = Fused::Chain(crate::ir::fused::Chain { inputs: loads, steps: chain.steps });
    Ok(Some(cx.fused(&fused, &inputs, &[Type::new(cx.dtype(out), shape)], &layout.grid)?[0]))
}
