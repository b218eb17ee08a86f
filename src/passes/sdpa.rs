//! Spares attention the work that its operands spell out: scales, repeated heads, causal masks,
//! the keys that no query sees, and the guard for fully masked rows.

use super::affine::Affine;
use super::constants::uniform;
use super::masks::TwoValued;
use super::matching::{Trail, any, mul, number};
use super::rewrite::Rewriter;
use super::scores::takes_scale;
use super::{Options, simplify};
use crate::base::size::Size;
use crate::ir::{Facts, Tensor};
use crate::ops::Cx;
use crate::wire::OpNode::*;
use crate::wire::SdpaNode;
use crate::{DType, Result};

/// How deep a mask may nest.
const DEPTH: u32 = 4;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    let facts = Facts::of(&cx.program());
    simplify::rewrite_and_simplify(cx, &mut |cx, node, out| match node {
        Sdpa(n) => {
            let mut trimmed = n.clone();
            take_scales(cx, &mut trimmed)?;
            share_heads(cx, &mut trimmed)?;
            simplify_mask(cx, &mut trimmed, &facts)?;
            (trimmed != *n).then(|| cx.emit(trimmed.into())).transpose()
        }
        Any(n) if cx.rank(n.x) >= 2 && n.axes == [cx.rank(n.x) as i32 - 1] => {
            let [queries, keys] = [2, 1].map(|back| cx.size(n.x, cx.rank(n.x) - back));
            let is_seen = Band::of(cx, n.x, &queries, DEPTH)
                .is_some_and(|band| band.fills_rows(&queries, &keys, &facts));
            is_seen.then(|| cx.full_like(out, true, DType::Bool)).transpose()
        }
        _ => Ok(None),
    })
}

fn take_scales(cx: &Rewriter, n: &mut SdpaNode) -> Result<()> {
    for operand in [&mut n.q, &mut n.k] {
        let views = Trail::through(cx, *operand, |node| matches!(node, Reshape(_) | Transpose(_)));
        if let Some((plain, factor)) = cx.find(views.source, mul(any, number))
            && cx.shape(plain) == cx.shape(views.source)
            && (1e-4..=1e4).contains(&factor)
            && takes_scale(cx.dtype(plain), factor * f64::from(n.scale))
        {
            *operand = views.redo(cx, plain)?;
            n.scale *= factor as f32;
        }
    }
    Ok(())
}

fn share_heads(cx: &Rewriter, n: &mut SdpaNode) -> Result<()> {
    if let (Some((k, keys)), Some((v, values))) = (unrepeated(cx, n.k)?, unrepeated(cx, n.v)?)
        && keys == values
    {
        (n.k, n.v) = (k, v);
    }
    Ok(())
}

/// The heads that `x` repeats, each several times in a row, and their number.
fn unrepeated(cx: &Rewriter, x: Tensor) -> Result<Option<(Tensor, Size)>> {
    let casts = Trail::through(cx, x, |node| matches!(node, AsType(_)));
    let [batch, _, length, width] = cx.dims(x)?;
    let once = match cx.node(casts.source).as_deref() {
        Some(Repeat(n)) if n.axis == 1 => n.x,
        Some(Reshape(n)) if cx.rank(n.x) == 5 => {
            let (plain, heads) = (cx.unbroadcast(n.x), cx.size(n.x, 1));
            let shape = [batch, heads, Size::ONE, length, width];
            if plain == n.x || *cx.shape(plain) != shape || *cx.resized(n.x, 2, 1) != shape {
                return Ok(None);
            }
            cx.squeeze(plain, 2)?
        }
        _ => return Ok(None),
    };
    Ok(Some((casts.redo(cx, once)?, cx.size(once, 1))))
}

fn simplify_mask(cx: &Rewriter, n: &mut SdpaNode, facts: &Facts) -> Result<()> {
    let Some(mask) = n.mask.map(|mask| cx.unbroadcast(mask)) else { return Ok(()) };
    let (queries, keys) = (cx.size(n.q, 2), cx.size(n.k, 2));
    let is_bool = cx.dtype(mask) == DType::Bool;
    if uniform(cx, mask) == Some(f64::from(is_bool)) {
        n.mask = None;
        return Ok(());
    }
    // Beside a score that is seen, one this low has no weight.
    let hides =
        |added: &TwoValued| added.yes == 0.0 && added.no <= -cx.dtype(mask).float_max() / 4.0;
    let visible = if is_bool {
        Some(mask)
    } else {
        TwoValued::of(cx, mask).filter(hides).map(|added| added.condition)
    };
    // Only -inf hides a key as a bool does, whatever else the row holds.
    if TwoValued::of(cx, mask)
        .is_some_and(|added| !is_bool && hides(&added) && added.no.is_infinite())
    {
        n.mask = visible;
        return Ok(());
    }
    let band = visible.and_then(|visible| Band::of(cx, visible, &queries, DEPTH));
    let (Some(visible), Some(band)) = (visible, band) else { return Ok(()) };
    // A guard follows a bool mask, so what a query that sees no key gives here does not matter.
    let fills_rows = band.fills_rows(&queries, &keys, facts);
    if !fills_rows && !is_bool {
        return Ok(());
    }
    let seen = band.ahead.as_ref().map_or(keys.clone(), |ahead| ahead + queries);
    let is_inside = facts.prove_le(&seen, &keys);
    let stop = if is_inside { seen } else { seen.at_most(&keys) };
    let (start, stop) = match &band.behind {
        _ if !fills_rows => (Size::ZERO, stop.at_least(keys.at_most(1))),
        behind => (behind.as_ref().map_or(Size::ZERO, |behind| (-behind).at_least(0)), stop),
    };
    (n.k, n.v) = (cx.slice(n.k, 2, &start, &stop)?, cx.slice(n.v, 2, &start, &stop)?);
    n.causal = fills_rows && is_inside && band.behind.is_none() && band.ahead.is_some();
    let last = cx.rank(visible) - 1;
    n.mask = match cx.size(visible, last) == keys {
        _ if n.causal => None,
        true => Some(cx.slice(visible, last, start, stop)?),
        false => Some(visible),
    };
    Ok(())
}

/// A mask by which query `i` sees the keys from `i - behind` to `i + ahead`.
#[derive(Default)]
struct Band {
    behind: Option<Size>,
    ahead: Option<Size>,
}

impl Band {
    fn of(cx: &Rewriter, mask: Tensor, queries: &Size, depth: u32) -> Option<Self> {
        let node = cx.node(cx.unbroadcast(mask)).filter(|_| depth > 0)?;
        let inner = |x| Self::of(cx, x, queries, depth - 1);
        match &*node {
            LogicalAnd(_) | BitwiseAnd(_) => {
                node.inputs().into_iter().try_fold(Self::default(), |both, x| {
                    let next = inner(x)?;
                    let tighter =
                        |a: Option<Size>, b| a.into_iter().chain(b).reduce(|a, b| a.at_most(b));
                    Some(Self {
                        behind: tighter(both.behind, next.behind),
                        ahead: tighter(both.ahead, next.ahead),
                    })
                })
            }
            Reshape(n) if cx.shape(n.out).ends_with(&cx.shape(n.x)) => inner(n.x),
            _ => {
                let Affine { offset, strides, .. } = Affine::margin(cx, &node)?;
                let mut strides = strides.into_iter().rev();
                let (by_key, by_query) = (strides.next()?, strides.next().unwrap_or(0));
                let is_diagonal =
                    (by_query == -by_key || *queries == 1) && strides.all(|stride| stride == 0);
                match by_key {
                    -1 if is_diagonal => Some(Self { behind: None, ahead: Some(offset) }),
                    1 if is_diagonal => Some(Self { behind: Some(offset), ahead: None }),
                    _ => None,
                }
            }
        }
    }

    /// Whether every query sees the first key of its band, or key 0 if the band starts before it.
    fn fills_rows(&self, queries: &Size, keys: &Size, facts: &Facts) -> bool {
        let starts_inside = |behind: &Size| {
            facts.prove_le(&(queries - behind), keys)
                && self.ahead.as_ref().is_none_or(|ahead| (ahead + behind).known_ge(0))
        };
        keys.known_ge(1)
            && self.ahead.as_ref().is_none_or(|ahead| ahead.known_ge(0))
            && self.behind.as_ref().is_none_or(starts_inside)
    }
}
