//! Has the host wait where a call's temporaries would pile up. MLX evaluates lazily and the host runs
//! ahead of the GPU, so without a wait the memory of many layers is taken at once.

use super::Options;
use crate::base::size::{Size, product};
use crate::ir::kinds::{is_pointwise, is_view};
use crate::ir::{Inst, Tensor};
use crate::ops::Cx;
use crate::wire::OpNode;
use crate::{DType, Result, Target};

/// The bytes of temporaries between two waits.
const BUDGET: i64 = 96 << 20;
/// A call with fewer has no wait, which would cost it more in time than it gains in memory.
const SMALL: i64 = 4 * BUDGET;
/// Past this, a wait comes about once in a layer, and more would gain little.
const MOST_WAITS: i64 = 16;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    // Each call of a CPU kernel is a wait.
    if cx.program().calls_kernels() || pile(cx, &cx.program().body, Call::Largest) < SMALL {
        return Ok(());
    }
    let body = std::mem::take(&mut cx.program_mut().body);
    let body = with_waits(cx, body)?;
    cx.program_mut().body = body;
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Smallest,
    Largest,
}

fn bytes(cx: &Cx, x: Tensor, call: Call) -> i64 {
    let (least, most) = (cx.numel(x) * cx.dtype(x).size()).bounds();
    if call == Call::Largest { most } else { least.max(0) }
}

/// The memory that instructions take.
fn pile(cx: &Cx, insts: &[Inst], call: Call) -> i64 {
    let of_inst = |inst: &Inst| {
        let made =
            inst.results().into_iter().map(|x| bytes(cx, x, call)).fold(0, i64::saturating_add);
        match inst {
            // These are several ops, of which only the last can reuse its operand's memory.
            Inst::Node(node) if matches!(**node, OpNode::Gelu(_) | OpNode::Silu(_)) => {
                made.saturating_mul(2)
            }
            Inst::Node(node) if is_view(node) || node.updated().is_some() => 0,
            Inst::Node(node) if is_pointwise(node) => (made
                - inst.operands().into_iter().map(|x| bytes(cx, x, call)).max().unwrap_or(0))
            .max(0),
            Inst::Node(_) => made,
            _ => {
                let piles = inst.blocks().iter().map(|block| pile(cx, &block.insts, call));
                if call == Call::Largest { piles.max() } else { piles.min() }.unwrap_or(0)
            }
        }
    };
    insts.iter().map(of_inst).fold(0, i64::saturating_add)
}

fn with_waits(cx: &Cx, insts: Vec<Inst>) -> Result<Vec<Inst>> {
    let outer = std::mem::take(&mut cx.program_mut().body);
    let total = pile(cx, &insts, Call::Largest);
    // Otherwise only a result whose size varies can tell a large call from a small one.
    let is_always_large = pile(cx, &insts, Call::Smallest) >= SMALL;
    let (step, mut left, mut piled, mut waits) =
        (BUDGET.max(total / MOST_WAITS), total, 0i64, 0u32);
    for mut inst in insts {
        let own = pile(cx, std::slice::from_ref(&inst), Call::Largest);
        for block in inst.blocks_mut().iter_mut().filter(|_| own >= SMALL) {
            block.insts = with_waits(cx, std::mem::take(&mut block.insts))?;
        }
        let made =
            inst.results().first().copied().filter(|_| own > 0 && matches!(inst, Inst::Node(_)));
        let made = made.filter(|&x| is_always_large || cx.numel(x).fixed().is_none());
        cx.program_mut().body.push(inst);
        (left, piled) = (left - own, piled.saturating_add(own));
        if let Some(x) = made.filter(|_| piled >= step && left >= step / 2) {
            (waits, piled) = (waits + 1, 0);
            // Waits are placed for the largest call. One of half its size makes every second, and so on.
            let share = (BUDGET as f64 / step as f64) / f64::from(2 << waits.trailing_zeros());
            wait_for(cx, x, share.max(SMALL as f64 / total as f64))?;
        }
    }
    Ok(std::mem::replace(&mut cx.program_mut().body, outer))
}

/// In calls where `x` has at least this share of its greatest size.
fn wait_for(cx: &Cx, x: Tensor, share: f64) -> Result<()> {
    let count = product(&cx.shape(x));
    let ((least, most), is_fixed) = (count.bounds(), count.fixed().is_some());
    // The smallest call, such as a decode step, never waits.
    let enough = ((most as f64 * share) as i64).max(least + 1);
    let pays = if is_fixed { Size::ONE } else { count.is_ge(enough) };
    if !is_fixed && (cx.target() < Target::V1_4 || !count.fits_32_bits()) {
        return Ok(());
    }
    let wait = || cx.wait_for(cx.cast(cx.first_element(x)?, DType::Bool)?).map(|()| Vec::new());
    cx.branch(pays, wait, || Ok(Vec::new())).map(drop)
}
