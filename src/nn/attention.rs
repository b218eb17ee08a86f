//! Attention: over the call's tokens, over a cache of those so far, or over another sequence.

use std::sync::Arc;

use super::padding::score_mask;
use super::state::{SLOTS, when_single};
use super::{
    Call, Layer, Layers, Linear, Norm, Rope, Seen, State, TIME, TwoWay, Weights, split, split_heads,
};
use crate::base::error::{ensure, invalid, unsupported};
use crate::base::size::shape;
use crate::front::checkpoint::Parameter;
use crate::{DType, Ops, Result, Size, Tensor};

/// Wider heads have no kernel that keeps their scores in float32. So their cache is float32, and
/// is not converted at every step.
const WIDEST_FUSED: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Heads {
    pub count: usize,
    /// How many heads keys and values have.
    pub shared: usize,
    pub width: usize,
}

/// The layers that give queries, keys and values.
#[allow(clippy::large_enum_variant)]
pub(crate) enum Projections {
    Apart([Linear; 3]),
    Joined(Linear),
    /// Queries alone, for a cache that an earlier layer has filled.
    Shared(Linear),
}

/// Attention, with a cache of the conversation's keys and values.
pub struct Attention {
    /// Of its cache.
    pub(crate) name: Arc<str>,
    pub(crate) heads: Heads,
    pub(crate) inputs: Projections,
    /// On all of a token's queries, and on all its keys, if it has such layers.
    pub(crate) before_heads: Layers,
    /// On each head of queries, keys and values.
    pub norms: [Option<Norm>; 3],
    /// On queries and keys.
    pub rope: Option<Rope>,
    /// The factor on the scores.
    pub scale: f64,
    pub(crate) soft_cap: Option<f64>,
    /// A query sees the tokens that are fewer than this away.
    pub window: Option<usize>,
    /// For each head, a score that takes part in the softmax and has no value.
    pub(crate) sinks: Option<Parameter>,
    /// Whether each head's query is followed by a gate on its result.
    pub(crate) is_gated: bool,
    /// Whether keys and values are of the call's source.
    pub(crate) is_cross: bool,
    pub(crate) output: Linear,
}

impl Heads {
    pub fn checked(self) -> Result<Self> {
        let Self { count, shared, width } = self;
        ensure!(
            count % shared == 0 && width > 0,
            invalid!("{count} heads of {width} features cannot share {shared} heads of keys")
        );
        Ok(self)
    }

    /// Of all the queries, keys and values of a token.
    pub fn widths(self) -> [usize; 3] {
        [self.count, self.shared, self.shared].map(|count| count * self.width)
    }
}

impl Weights {
    /// From the layers that `at` has for queries, keys, values and outputs, by name and whether each
    /// has a bias.
    pub(crate) fn attention(
        &self,
        at: &str,
        names: [&str; 4],
        biases: [bool; 4],
        heads: Heads,
        outer: usize,
    ) -> Result<Attention> {
        let linear = |which: usize, sizes| {
            self.linear(&format!("{at}.{}", names[which]), sizes, biases[which])
        };
        let [q, k, v] = [0, 1, 2].map(|which| linear(which, [outer, heads.widths()[which]]));
        let inputs = Projections::Apart([q?, k?, v?]);
        Ok(Attention::new(at, heads, inputs, linear(3, [heads.widths()[0], outer])?))
    }
}

impl Layer for Attention {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let (width, project) = (self.heads.width, |layer: &Linear, x| layer.forward(b, x, call));
        let (q, own) = match &self.inputs {
            Projections::Apart([q, k, v]) if !self.is_cross => {
                (project(q, x)?, Some([project(k, x)?, project(v, x)?]))
            }
            Projections::Joined(all) => {
                let [q, k, v] = split(b, project(all, x)?, self.heads.widths())?;
                (q, Some([k, v]))
            }
            Projections::Apart([q, ..]) | Projections::Shared(q) => (project(q, x)?, None),
        };
        let mut gate = None;
        let whole = |which: usize, x| {
            self.before_heads.get(which).map_or(Ok(x), |it| it.forward(b, x, call))
        };
        let mut q = whole(0, call.cut(b, q)?)?;
        if self.is_gated {
            let [query, own] = split(b, split_heads(b, q, 2 * width)?, [width; 2])?;
            (q, gate) = (query, Some(b.merge(b.sigmoid(own)?, 2..4)?));
        } else {
            q = split_heads(b, q, width)?;
        }
        let end = call.state.map_or(b.size(x, TIME), |state| Ok(&state.end - &state.lag))?;
        let by_head = |which: usize, x| {
            let x =
                b.transpose(self.norms[which].forward(b, x, call)?, TIME as i64, SLOTS as i64)?;
            let x = self
                .rope
                .iter()
                .filter(|_| which < 2)
                .try_fold(x, |x, rope| rope.turn(b, x, &end, call))?;
            if width > WIDEST_FUSED { b.to(x, DType::F32) } else { Ok(x) }
        };
        let pair = |[k, v]: [Tensor; 2]| -> Result<_> {
            Ok([
                by_head(1, split_heads(b, whole(1, k)?, width)?)?,
                by_head(2, split_heads(b, v, width)?)?,
            ])
        };
        let (q, own) = (by_head(0, q)?, own.map(pair).transpose()?);
        let (q, scale) = self.rope.as_ref().map_or(Ok((q, 1.0)), |rope| rope.magnify(b, q))?;
        let attend = |pair, mask, causal| self.attend(b, q, pair, mask, causal, scale * self.scale);
        let out = match (&self.inputs, call.state, own, call.source) {
            (Projections::Apart([_, k, v]), Some(state), None, Some(source)) => {
                let heard = || pair([project(k, source)?, project(v, source)?]);
                let shape = shape![1, self.heads.shared, b.size(source, TIME)?, width];
                attend(state.once(b, &self.name, call.dtype, shape, heard)?, None, false)?
            }
            (_, Some(state), own, _) => {
                self.cached(b, (state, call), own, b.size(q, SLOTS)?, &attend)?
            }
            (Projections::Apart([_, k, v]), None, None, Some(source)) => {
                attend(pair([project(k, source)?, project(v, source)?])?, None, false)?
            }
            (_, None, Some(own), _) if self.sinks.is_none() && self.soft_cap.is_none() => {
                let mask = score_mask(b, &b.size(x, TIME)?, self.window, call)?;
                attend(own, mask.map(|mask| b.to(mask, b.dtype(q)?)).transpose()?, false)?
            }
            _ => {
                return Err(unsupported!(
                    "its attention is built only with a cache, so it can only chat"
                ));
            }
        };
        let out = b.merge(b.transpose(b.to(out, call.dtype)?, TIME as i64, SLOTS as i64)?, 2..4)?;
        self.output.forward(b, gate.map_or(Ok(out), |gate| b.mul(out, gate))?, call)
    }
}

type Attend<'a> = &'a dyn Fn([Tensor; 2], Option<Tensor>, bool) -> Result<Tensor>;

impl Attention {
    pub(crate) fn new(name: &str, heads: Heads, inputs: Projections, output: Linear) -> Self {
        let (name, scale) = (name.into(), (heads.width as f64).powf(-0.5));
        let (norms, rope, soft_cap, window, sinks, is_gated, is_cross) = Default::default();
        Self {
            name,
            heads,
            inputs,
            before_heads: Layers::new(),
            norms,
            rope,
            scale,
            soft_cap,
            window,
            sinks,
            is_gated,
            is_cross,
            output,
        }
    }

    fn cached(
        &self,
        b: &Ops,
        (state, call): (&State, &Call),
        fresh: Option<[Tensor; 2]>,
        queries: Size,
        attend: Attend,
    ) -> Result<Tensor> {
        let reserved = usize::from(self.sinks.is_some());
        if let Some(fresh) = fresh {
            state.append(b, &self.name, fresh, self.window, reserved)?;
        }
        let cache = state.cache(&self.name)?;
        let filled = cache.filled(b)?;
        ensure!(
            b.size(filled[0], 3)? == self.heads.width as i64,
            invalid!("layers that share a cache differ in width")
        );
        // Masks are made outside the branches, so that the layers come to share them.
        let with_sinks = |visible: Option<Tensor>, keys: &Size| {
            let Some(sinks) = &self.sinks else { return Ok(None) };
            let (sinks, zero) =
                (b.reshape(call.table(b, sinks)?, [-1, 1, 1])?, b.full(&[], 0, call.dtype)?);
            let scores = visible.map_or(Ok(zero), |it| b.choose(it, zero, f64::NEG_INFINITY))?;
            Ok::<_, crate::Error>(Some([b.equal(b.range(&Size::ZERO, keys)?, 0)?, sinks, scores]))
        };
        let attend = |pair, visible: Option<Tensor>, sunk: Option<[Tensor; 3]>| {
            let added = sunk.map(|[is_sink, sinks, scores]| b.choose(is_sink, sinks, scores));
            let mask = added.transpose()?.or(visible);
            Ok(vec![attend(pair, mask, mask.is_none() && !cache.is_ring())?])
        };
        let for_one = with_sinks(None, &b.size(filled[0], SLOTS)?)?;
        let single = || attend(filled, None, for_one);
        let reach = call.seen().and_then(|Seen { image, .. }| match image.two_way {
            TwoWay::Never => None,
            TwoWay::InSlidingLayers => self.window.map(|_| image.reach()),
            TwoWay::Always => Some(image.reach()),
        });
        let needs_mask =
            cache.is_ring() || self.sinks.is_some() || self.soft_cap.is_some() || reach.is_some();
        if queries == 1 || !needs_mask {
            return Ok(single()?[0]);
        }
        let keys = cache.unrolled_length();
        let window = self.window.filter(|_| cache.is_ring());
        let visible = Some(visible(b, &queries, &keys, window, reach)?);
        let for_many = with_sinks(visible, &keys)?;
        Ok(when_single(b, &queries, single, || attend(cache.unrolled(b)?, visible, for_many))?[0])
    }

    fn attend(
        &self,
        b: &Ops,
        q: Tensor,
        [k, v]: [Tensor; 2],
        mask: Option<Tensor>,
        causal: bool,
        scale: f64,
    ) -> Result<Tensor> {
        let Some(cap) = self.soft_cap else { return b.attend(q, k, v, mask, causal, scale as f32) };
        // MLX's attention has no cap. The queries that share a head of keys are one matrix.
        let (sharing, queries) = (self.heads.count / self.heads.shared, b.size(q, SLOTS)?);
        let rows =
            b.regroup(b.to(q, DType::F32)?, 1..3, &shape![self.heads.shared, &queries * sharing])?;
        let scores =
            b.matmul(b.scale(rows, scale / cap)?, b.transpose(b.to(k, DType::F32)?, 2, 3)?)?;
        let scores = b.regroup(b.scale(b.tanh(scores)?, cap)?, 2..3, &shape![sharing, &queries])?;
        let scores = mask.map_or(Ok(scores), |seen| b.choose(seen, scores, f64::NEG_INFINITY))?;
        let shares = b.merge(b.to(b.softmax(scores, -1)?, b.dtype(v)?)?, 2..4)?;
        b.regroup(b.matmul(shares, v)?, 1..3, &shape![self.heads.count, queries])
    }
}

/// Which keys each query sees. The last query is the last key's. `reach` is an image's.
fn visible(
    b: &Ops,
    queries: &Size,
    keys: &Size,
    window: Option<usize>,
    reach: Option<Vec<i32>>,
) -> Result<Tensor> {
    let (all, own) =
        (b.range(&Size::ZERO, keys)?, b.unsqueeze(b.range(&(keys - queries), keys)?, 1)?);
    let last = reach.map_or(Ok(own), |reach| {
        let (count, table) = (Size::from(reach.len()), b.table(&[reach.len(), 1], &reach)?);
        b.add(b.narrow(table, 0, &count - queries, &count)?, keys - count)
    })?;
    let is_past = b.le(all, last)?;
    window.map_or(Ok(is_past), |window| b.bitwise_and(is_past, b.gt(all, b.sub(own, window)?)?))
}
