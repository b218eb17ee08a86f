//! Spares attention the work that its operands spell out: scales, repeated heads, causal masks,
//! the unfilled part of a cache, and the guard for fully masked rows.

use foldhash::HashSet;

use super::affine::Affine;
use super::constants::uniform;
use super::masks::TwoValued;
use super::rewrite::{Rewriter, either_order};
use super::with_clean_up;
use crate::ir::{Inst, Tensor};
use crate::ops::Cx;
use crate::size::Size;
use crate::wire::OpNode::{self, *};
use crate::wire::SdpaNode;
use crate::{DType, Result};

/// How many nodes an operand is looked through.
const DEPTH: u32 = 4;

pub(super) fn trim_operands(cx: &Cx) -> Result<()> {
    let check =
        |inst: &Inst| if let Inst::Check(truth) = inst { Some(truth.clone()) } else { None };
    // These hold on every call that succeeds.
    let checked: HashSet<Size> = cx.program().body.iter().filter_map(check).collect();
    let may_match = cx.program().may_have(|node| matches!(node, Sdpa(_) | Any(_)));
    with_clean_up(cx, may_match, &mut |cx, node, out| match node {
        Sdpa(n) => {
            let mut trimmed = n.clone();
            take_scales(cx, &mut trimmed)?;
            share_heads(cx, &mut trimmed)?;
            simplify_mask(cx, &mut trimmed, &checked)?;
            (trimmed != *n).then(|| cx.emit(trimmed.into())).transpose()
        }
        Any(n) if cx.rank(n.x) >= 2 && n.axes == [cx.rank(n.x) as i32 - 1] => {
            let [queries, keys] = [2, 1].map(|back| cx.size(n.x, cx.rank(n.x) - back));
            let is_seen = Band::of(cx, n.x, &queries, DEPTH)
                .is_some_and(|band| band.fills_rows(&queries, &keys));
            is_seen.then(|| cx.full_like(out, true, DType::Bool)).transpose()
        }
        _ => Ok(None),
    })
}

/// Redoes a view or a cast on what `change` makes of its operand.
fn through<T>(
    cx: &Rewriter,
    node: &OpNode,
    change: impl FnOnce(Tensor) -> Result<Option<(Tensor, T)>>,
) -> Result<Option<(Tensor, T)>> {
    let Some((operand, found)) = change(node.inputs()[0])? else { return Ok(None) };
    let mut node = node.clone();
    node.for_each_input_mut(&mut |x| *x = operand);
    Ok(Some((cx.emit(node)?, found)))
}

fn take_scales(cx: &Rewriter, n: &mut SdpaNode) -> Result<()> {
    for operand in [&mut n.q, &mut n.k] {
        if let Some((plain, factor)) = unscaled(cx, *operand, DEPTH)? {
            *operand = plain;
            n.scale *= factor as f32;
        }
    }
    Ok(())
}

fn unscaled(cx: &Rewriter, x: Tensor, depth: u32) -> Result<Option<(Tensor, f64)>> {
    let Some(node) = cx.node(x).filter(|_| depth > 0) else { return Ok(None) };
    match &*node {
        Reshape(_) | Transpose(_) => through(cx, &node, |x| unscaled(cx, x, depth - 1)),
        Multiply(n) => Ok(either_order(n.a, n.b, |plain, factor| {
            let factor = uniform(cx, factor).filter(|factor| (1e-4..=1e4).contains(factor))?;
            (cx.shape(plain) == cx.shape(x)).then_some((plain, factor))
        })),
        _ => Ok(None),
    }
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
    let (Some(node), [batch, _, length, width]) = (cx.node(x), cx.dims(x)?) else {
        return Ok(None);
    };
    let source = match &*node {
        AsType(_) => return through(cx, &node, |x| unrepeated(cx, x)),
        Repeat(n) if n.axis == 1 => return Ok(Some((n.x, cx.size(n.x, 1)))),
        Reshape(n) if cx.rank(n.x) == 5 => cx.node(n.x),
        _ => None,
    };
    let Some(BroadcastTo(spread)) = source.as_deref() else { return Ok(None) };
    let heads = cx.size(spread.out, 1);
    let once = [batch, heads.clone(), Size::ONE, length, width];
    if *cx.shape(spread.x) != once || *cx.resized(spread.out, 2, 1) != once {
        return Ok(None);
    }
    Ok(Some((cx.squeeze(spread.x, 2)?, heads)))
}

fn simplify_mask(cx: &Rewriter, n: &mut SdpaNode, checked: &HashSet<Size>) -> Result<()> {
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
    let band = visible.and_then(|visible| Band::of(cx, visible, &queries, DEPTH));
    let Some(band) = band.filter(|band| band.fills_rows(&queries, &keys)) else { return Ok(()) };
    n.mask = visible;
    if let Band { behind: None, ahead: Some(ahead) } = band {
        let seen = ahead + queries;
        if seen.known_le(&keys) || checked.contains(&seen.is_le(&keys)) {
            (n.k, n.v) = (cx.slice(n.k, 2, 0, &seen)?, cx.slice(n.v, 2, 0, &seen)?);
            (n.mask, n.causal) = (None, true);
        }
    }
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
    fn fills_rows(&self, queries: &Size, keys: &Size) -> bool {
        let starts_inside = |behind: &Size| {
            (queries - behind).known_le(keys)
                && self.ahead.as_ref().is_none_or(|ahead| (ahead + behind).known_ge(0))
        };
        keys.known_ge(1)
            && self.ahead.as_ref().is_none_or(|ahead| ahead.known_ge(0))
            && self.behind.as_ref().is_none_or(starts_inside)
    }
}
