//! Finds the weight that a product or a lookup reads.

use std::sync::Arc;

use crate::Result;
use crate::ir::Tensor;
use crate::ops::Cx;
use crate::passes::matching::{Step, Trail};
use crate::weights::Weight;
use crate::wire::{IntOrVidOrTid, OpNode};

pub(super) struct Use {
    pub name: Arc<str>,
    /// The operand, with the axis that a product sums over last.
    pub rows: Weight,
    pub is_lookup: bool,
}

pub(super) fn weight_use(cx: &Cx, node: &OpNode) -> Option<Use> {
    let (operand, is_lookup) = match node {
        OpNode::Addmm(n) => (n.mat2, false),
        OpNode::GatherMm(n) => (n.b, false),
        OpNode::Take(n) if n.axis == 0 && matches!(n.index, IntOrVidOrTid::Tid(_)) => (n.x, true),
        _ => return None,
    };
    let (name, weight) = parameter(cx, operand)?;
    let rank = weight.shape().len();
    if rank < 2 || !weight.dtype().is_float() || weight.byte_len() == 0 {
        return None;
    }
    let order: Vec<_> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
    let rows = if is_lookup { weight } else { weight.permute(&order).ok()? };
    Some(Use { name, rows, is_lookup })
}

/// The name and the data of a value that is a parameter, or a view or a cast of one.
pub(super) fn parameter(cx: &Cx, x: Tensor) -> Option<(Arc<str>, Weight)> {
    let Trail { source, steps } = Trail::through(cx, x, |node| node.inputs().len() == 1);
    let program = cx.program();
    let stored = program.constant(source).filter(|stored| stored.role.is_trained())?;
    let data = steps.iter().try_fold(stored.data.clone(), |data, step| viewed(cx, data, step))?;
    Some((stored.name.clone(), data))
}

/// What a step makes of a weight, if it can be done as the weight is written.
fn viewed(cx: &Cx, source: Weight, step: &Step) -> Option<Weight> {
    let x = step.out;
    let size = |x, axis| usize::try_from(cx.size(x, axis).fixed()?).ok();
    let view = match &*step.node {
        OpNode::Transpose(n) => {
            source.permute(&n.perm.iter().map(|&axis| axis as usize).collect::<Vec<_>>())
        }
        OpNode::Reshape(_) | OpNode::ExpandDims(_) | OpNode::Squeeze(_) => {
            source.reshape(&(0..cx.rank(x)).map(|axis| size(x, axis)).collect::<Option<Vec<_>>>()?)
        }
        OpNode::Slice(n) if n.step == 1 => {
            let axis = cx.literal(&n.axis)?;
            source.slice(axis, cx.literal(&n.start)?, size(x, axis)?)
        }
        OpNode::Split(n) => {
            let (axis, earlier) = (n.axis as usize, n.outs.iter().take_while(|&&out| out != x));
            let start = earlier.map(|&out| size(out, axis)).sum::<Option<usize>>()?;
            source.slice(axis, start, size(x, axis)?)
        }
        OpNode::AsType(_) if source.dtype().is_float() => source.cast(cx.dtype(x)),
        OpNode::Contiguous(_) | OpNode::IdCopy(_) => Ok(source),
        _ => return None,
    };
    view.ok()
}

/// The same product or lookup, of other rows.
pub(super) fn with_rows(cx: &Cx, node: &OpNode, rows: Tensor) -> Result<Tensor> {
    let mut node = node.clone();
    match &mut node {
        OpNode::Addmm(n) => n.mat2 = cx.transposed(rows)?,
        OpNode::GatherMm(n) => n.b = cx.transposed(rows)?,
        OpNode::Take(n) => n.x = rows,
        other => unreachable!("{other} uses no weight"),
    }
    cx.emit(node)
}
