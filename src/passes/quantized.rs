//! Makes products and lookups read packed weights, in place of dequantising them on every call.

use super::Options;
use super::matching::Trail;
use super::rewrite::{Rewriter, rewrite};
use super::sorted::suits_packed_blocks;
use crate::ir::{Tensor, node};
use crate::ops::{Cx, Packed};
use crate::wire::{AddmmNode, DequantizeNode, GatherMmNode, IntOrVidOrTid, OpNode, TakeNode};
use crate::{DType, Result};

/// MLX multiplies by affine weights only in groups of at least this size.
const LEAST_AFFINE_GROUP: i32 = 32;
/// Metal's kernels walk along a row in steps of this many weights.
const TILE: i32 = 32;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    rewrite(cx, &mut |cx, node, _| match node {
        OpNode::Addmm(n) => product(cx, n),
        OpNode::GatherMm(n) => gathered_product(cx, n),
        OpNode::Take(n) => lookup(cx, n),
        _ => Ok(None),
    })
}

/// A value that is a Dequantize's result but for casts, transposes and one factor.
struct Source {
    node: DequantizeNode,
    is_transposed: bool,
    /// A 0-d tensor.
    factor: Option<Tensor>,
    /// Whether the weights are rounded on the way to a half type that they do not end in.
    is_rounded: bool,
}

impl Source {
    fn of(cx: &Rewriter, x: Tensor) -> Option<Self> {
        let (mut is_transposed, mut factor) = (false, None);
        let Trail { source, steps } = Trail::through(cx, x, |node| match node {
            OpNode::AsType(n) => cx.dtype(n.out).is_float(),
            OpNode::Transpose(n) if swaps_last_two(&n.perm) => {
                is_transposed = !is_transposed;
                true
            }
            // What `simplify` makes of a single row's transpose.
            OpNode::Reshape(n) if matches!((&cx.shape(n.x)[..], &cx.shape(n.out)[..]), ([a, b], [c, d]) if *a == 1 && b == c && *d == 1) =>
            {
                is_transposed = !is_transposed;
                true
            }
            OpNode::Multiply(n) if factor.is_none() && cx.rank(n.b) == 0 => {
                factor = Some(n.b);
                true
            }
            _ => false,
        });
        let OpNode::Dequantize(n) = &*cx.node(source)? else { return None };
        let is_rounded = (steps.iter().map(|step| step.x).chain(n.biases))
            .any(|on_the_way| ![cx.dtype(x), DType::F32].contains(&cx.dtype(on_the_way)));
        let node = DequantizeNode::clone(n);
        n.global_scale.is_none().then_some(Self { node, is_transposed, factor, is_rounded })
    }

    fn can_multiply(&self, cx: &Cx) -> bool {
        let width = cx.size(self.node.out, cx.rank(self.node.out) - 1);
        self.is_transposed
            && width.modulo(TILE) == 0
            && (self.node.biases.is_none() || self.node.group_size >= LEAST_AFFINE_GROUP)
    }

    /// The left operand, scales and biases of a product, in the one type that it is computed in.
    fn operands(&self, cx: &Cx, x: Tensor) -> Result<(Tensor, Tensor, Option<Tensor>)> {
        // Before the factor is applied, a sum can be too great for float16.
        let overflows = self.factor.is_some() && cx.dtype(x) == DType::F16;
        let x = if overflows { cx.widen(x)? } else { x };
        let Some(biases) = self.node.biases else { return Ok((x, self.node.scales, None)) };
        let dtype = cx.dtype(x).promote(cx.dtype(biases));
        Ok((cx.cast(x, dtype)?, cx.cast(self.node.scales, dtype)?, Some(cx.cast(biases, dtype)?)))
    }

    fn scaled(&self, cx: &Cx, x: Tensor, dtype: DType) -> Result<Tensor> {
        let scale = |factor| cx.mul(cx.cast(x, cx.dtype(x).promote(cx.dtype(factor)))?, factor);
        cx.cast(self.factor.map_or(Ok(x), scale)?, dtype)
    }
}

fn swaps_last_two(order: &[i32]) -> bool {
    let rank = order.len() as i32;
    rank >= 2 && order.iter().copied().eq((0..rank - 2).chain([rank - 1, rank - 2]))
}

fn product(cx: &Rewriter, n: &AddmmNode) -> Result<Option<Tensor>> {
    let is_plain = n.alpha == 1.0 && n.beta == 1.0;
    let fits = |source: &Source| is_plain && source.can_multiply(cx) && !source.is_rounded;
    let Some(source) = Source::of(cx, n.mat2).filter(fits) else { return Ok(None) };
    let (x, scales, biases) = source.operands(cx, n.mat1)?;
    let DequantizeNode { w, group_size, bits, mode, .. } = source.node.clone();
    let product =
        cx.emit(node!(QuantizedMatmulNode { x, w, scales, biases, group_size, bits, mode }))?;
    let product = source.scaled(cx, product, cx.dtype(n.mat1))?;
    n.bias.map_or(Ok(product), |bias| cx.add(product, bias)).map(Some)
}

fn gathered_product(cx: &Rewriter, n: &GatherMmNode) -> Result<Option<Tensor>> {
    let fits = |source: &Source| source.can_multiply(cx) && !source.is_rounded;
    let Some(source) = Source::of(cx, n.b).filter(fits) else { return Ok(None) };
    let (x, scales, biases) = source.operands(cx, n.a)?;
    let DequantizeNode { w, group_size, bits, mode, .. } = source.node.clone();
    let product = cx.emit(node!(GatherQmmNode {
        x,
        w,
        scales,
        biases,
        group_size,
        bits,
        mode,
        lhs_indices: n.lhs_indices,
        rhs_indices: n.rhs_indices,
        sorted_indices: n.sorted_indices && suits_packed_blocks(cx, x, n.rhs_indices),
    }))?;
    source.scaled(cx, product, cx.dtype(n.a)).map(Some)
}

fn lookup(cx: &Rewriter, n: &TakeNode) -> Result<Option<Tensor>> {
    let (0, IntOrVidOrTid::Tid(index)) = (n.axis, &n.index) else { return Ok(None) };
    let fits = |source: &Source| !source.is_transposed && !source.is_rounded;
    let Some(source) = Source::of(cx, n.x).filter(fits) else { return Ok(None) };
    // Dequantize wants two axes, and a 0-d index would drop one.
    let rows = cx.with_rank(*index, cx.rank(*index).max(1))?;
    let take = |x| cx.take(x, 0, rows);
    let table = &source.node;
    let packed = Packed {
        codes: take(table.w)?,
        scales: take(table.scales)?,
        biases: table.biases.map(take).transpose()?,
        mode: &table.mode,
        bits: table.bits,
        group_size: table.group_size,
    };
    let values = cx.dequantize(packed, cx.dtype(table.out))?;
    let values = source.scaled(cx, values, cx.dtype(n.x))?;
    if cx.rank(*index) == 0 { cx.squeeze(values, 0).map(Some) } else { Ok(Some(values)) }
}
