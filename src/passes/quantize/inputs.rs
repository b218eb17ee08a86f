//! Finds the weights that say how large each feature of a layer's input tends to be.
//!
//! This only steers rounding, so a pattern needs no proof, and what is not recognised says nothing.

use super::uses::{parameter, weight_use};
use crate::ir::{Tensor, kinds};
use crate::ops::Cx;
use crate::passes::matching::Trail;
use crate::weights::{Factor, Weight};
use crate::wire::OpNode::*;
use crate::wire::SdpaNode;

/// Keeps the search linear in the size of the program.
const MAX_DEPTH: usize = 4;

pub(super) fn factors(cx: &Cx, x: Tensor) -> Vec<Factor> {
    search(cx, x, MAX_DEPTH).unwrap_or_default()
}

fn width(cx: &Cx, x: Tensor) -> Option<usize> {
    usize::try_from(cx.shape(x).last()?.fixed()?).ok()
}

/// Goes back through what leaves each feature about as large as it was.
fn origin(cx: &Cx, x: Tensor) -> Tensor {
    let trail = Trail::through(cx, x, |node| {
        let keeps_size = matches!(node, AsType(_) | Contiguous(_) | Silu(_) | Gelu(_) | Maximum(_));
        (keeps_size || kinds::is_view(node)) && width(cx, node.inputs()[0]) == width(cx, x)
    });
    trail.source
}

fn search(cx: &Cx, x: Tensor, depth: usize) -> Option<Vec<Factor>> {
    let (x, features, depth) = (origin(cx, x), width(cx, x)?, depth.checked_sub(1)?);
    let column = |weight: Weight| {
        Some(vec![Factor { rows: weight.reshape(&[features, 1]).ok()?, norm: None, heads: None }])
    };
    if let Some(weight) = parameter(cx, x).map(|(_, weight)| weight).or_else(|| norm_weight(cx, x))
    {
        return column(weight);
    }
    match &*cx.node(x)? {
        Multiply(n) => {
            let whole = [n.a, n.b].into_iter().filter(|&x| width(cx, x) == Some(features));
            Some(whole.filter_map(|x| search(cx, x, depth)).flatten().collect())
        }
        node @ Addmm(n) => {
            let rows = weight_use(cx, node).filter(|used| used.rows.shape().len() == 2)?.rows;
            Some(vec![Factor { rows, norm: norm_weight(cx, origin(cx, n.mat1)), heads: None }])
        }
        Slice(n) if n.step == 1 => {
            let start = cx.literal(&n.start)?;
            let part = |whole: Factor| {
                let rows = whole.rows.slice(0, start, features).ok()?;
                whole.heads.is_none().then_some(Factor { rows, ..whole })
            };
            Some(search(cx, n.x, depth)?.into_iter().filter_map(part).collect())
        }
        Reshape(n) => match &*cx.node(origin(cx, n.x))? {
            Sdpa(attention) => attended(cx, attention, features, depth),
            _ => None,
        },
        _ => None,
    }
}

fn norm_weight(cx: &Cx, x: Tensor) -> Option<Weight> {
    let weight = match &*cx.node(x)? {
        RMSNorm(n) => n.weight,
        LayerNorm(n) => n.weight,
        _ => None,
    };
    cx.weight(weight?)
}

/// Attention gives averages of its values, which may have passed through a cache.
fn attended(cx: &Cx, attention: &SdpaNode, features: usize, depth: usize) -> Option<Vec<Factor>> {
    let head = width(cx, attention.v).filter(|&head| head > 0)?;
    let fresh = Trail::follow(cx, attention.v, |node, out| {
        let operand = match node {
            SliceUpdate(n) => n.update,
            IndexCopy(n) => n.update,
            AsType(_) | Contiguous(_) => node.inputs()[0],
            _ => *node.inputs().first().filter(|_| kinds::is_view(node))?,
        };
        (width(cx, out) == Some(head)).then_some(operand)
    });
    let values = width(cx, fresh.source)?;
    let times = features.checked_div(values).filter(|times| times * values == features)?;
    let repeated = |factor| Factor { heads: Some([head, times]), ..factor };
    Some(search(cx, fresh.source, depth)?.into_iter().map(repeated).collect())
}
