//! Fits a result's axes to the three of a grid, so that a thread's position finds every operand.

use crate::base::size::Size;
use crate::ir::fused::{Kind, Load, Window};
use crate::ir::{Tensor, kinds};
use crate::ops::Cx;
use crate::passes::matching::Trail;
use crate::wire::OpNode::*;

pub(super) struct Layout {
    pub grid: [Size; 3],
    pub inputs: Vec<(Tensor, Load)>,
    /// How many inputs MLX will likely copy first, since they are not row-major.
    pub copies: usize,
}

pub(super) fn lay_out(cx: &Cx, shape: &[Size], operands: &[Tensor]) -> Option<Layout> {
    let unbroadcast =
        |&x: &Tensor| Trail::through(cx, x, |node| matches!(node, BroadcastTo(_))).source;
    let operands = Vec::from_iter(operands.iter().map(unbroadcast));
    let windows = Vec::from_iter(operands.iter().map(|&x| window(cx, x)));
    let has_windows = windows.iter().any(Option::is_some);
    // Neighbouring axes merge if the same operands have both.
    let mut axes: Vec<(Size, Vec<bool>)> = Vec::new();
    for (back, size) in shape.iter().rev().enumerate().filter(|(_, size)| **size != 1) {
        let has = |&x: &Tensor| match cx.shape(x).iter().rev().nth(back) {
            Some(own) if *own != 1 => (own == size).then_some(true),
            _ => Some(false),
        };
        let (having, can_merge) =
            (operands.iter().map(has).collect::<Option<_>>()?, !has_windows || axes.len() > 1);
        match axes.last_mut() {
            Some((inner, theirs)) if can_merge && *theirs == having => *inner = &*inner * size,
            _ => axes.push((size.clone(), having)),
        }
    }
    (axes.len() <= 3).then_some(())?;
    let mut inputs = Vec::new();
    for (index, (x, window)) in operands.into_iter().zip(windows).enumerate() {
        let along = [0, 1, 2].map(|axis| axes.get(axis).is_some_and(|it| it.1[index]));
        let load = Load { kind: Kind::of(cx.dtype(x))?, along, window: window.map(|it| it.1) };
        inputs.push((window.map_or(x, |it| it.0), load));
    }
    let copies = inputs.iter().filter(|input| is_strided(cx, input.0)).count();
    let grid = [0, 1, 2].map(|axis| axes.get(axis).map_or(Size::ONE, |it| it.0.clone()));
    Some(Layout { grid, inputs, copies })
}

/// The tensor of whose last axis `x` is a part, such as a joined product.
fn window(cx: &Cx, x: Tensor) -> Option<(Tensor, Window)> {
    let (last, node) = (cx.rank(x).checked_sub(1)?, cx.node(x)?);
    let fixed = |size: Size| u32::try_from(size.fixed()?).ok();
    let (whole, start, step) = match &*node {
        Slice(n) if cx.program().resolve(&n.axis) == last as i64 => {
            (n.x, fixed(cx.program().resolve(&n.start))?, u32::try_from(n.step).ok()?)
        }
        Split(n) if n.axis as usize == last => {
            let earlier = n.outs.iter().take_while(|&&out| out != x);
            (n.x, earlier.map(|&out| fixed(cx.size(out, last))).sum::<Option<_>>()?, 1)
        }
        _ => return None,
    };
    let window =
        Window { pitch: fixed(cx.size(whole, last))?, start, step, len: fixed(cx.size(x, last))? };
    let fits = window.len > 1 && cx.numel(whole).upper_bound() <= i32::MAX.into();
    (fits && !is_strided(cx, whole)).then_some((whole, window))
}

fn is_strided(cx: &Cx, x: Tensor) -> bool {
    let views = Trail::through(cx, x, kinds::is_view).steps;
    views
        .iter()
        .any(|step| !matches!(*step.node, Reshape(_) | ExpandDims(_) | Squeeze(_) | IdCopy(_)))
}
