//! All that a model remembers between calls: caches, rings, and summaries of the past.

use std::cell::RefCell;
use std::sync::Arc;

use indexmap::IndexMap;

use super::Seen;
use crate::base::error::internal;
use crate::base::size::Shape;
use crate::{DType, Ops, Result, Size, Target, Tensor};

/// Caches are `[1, heads, slots, width]`.
pub(super) const SLOTS: usize = 2;

/// The state as one call's tokens find it, and as they leave it.
pub(crate) struct State {
    /// The positions of the first token, and after the last.
    pub start: Size,
    pub end: Size,
    /// By how much a rope's positions lag behind those, after images.
    pub lag: Size,
    pub seen: Option<Seen>,
    context: usize,
    entries: RefCell<Entries>,
    caches: RefCell<IndexMap<Arc<str>, Cache>>,
}

pub(super) type Entries = IndexMap<String, Entry>;

#[derive(Clone)]
pub(super) struct Entry {
    pub dtype: DType,
    /// At a full context.
    pub shape: Shape,
    kind: Kind,
    pub value: Tensor,
}

#[derive(Clone, Copy)]
enum Kind {
    /// As in [`Cache`].
    Cache {
        ring: Option<usize>,
        reserved: usize,
    },
    Summary,
    /// It is set at position 0.
    Fixed,
}

impl Entry {
    /// How many tokens it takes before it forgets one, if it ever does.
    pub fn memory(&self) -> Option<usize> {
        match self.kind {
            Kind::Cache { ring, .. } => ring,
            Kind::Summary => Some(0),
            Kind::Fixed => None,
        }
    }

    /// Its shape with room for so many tokens.
    pub fn shape_for(&self, tokens: &Size) -> Shape {
        let mut shape = self.shape.clone();
        if let Kind::Cache { ring, reserved } = self.kind {
            shape[SLOTS] =
                ring.map_or(tokens.clone(), |ring| tokens.at_most(ring)) + reserved as i64;
        }
        shape
    }
}

/// One layer's keys and values.
#[derive(Clone)]
pub(super) struct Cache {
    span: [Size; 2],
    before: [Tensor; 2],
    fresh: [Tensor; 2],
    after: [Tensor; 2],
    /// The size of a ring, in which position `p` has slot `p % ring`.
    ring: Option<usize>,
    /// How many slots come first and stay zeros, to stand for a sink.
    reserved: usize,
}

impl State {
    pub(super) fn new(start: Size, end: Size, context: usize, entries: Entries) -> Self {
        let (lag, seen) = (Size::ZERO, None);
        Self { start, end, lag, seen, context, entries: entries.into(), caches: RefCell::default() }
    }

    pub(super) fn into_entries(self) -> Entries {
        self.entries.into_inner()
    }

    /// What is kept under a name. In a trial build it is new.
    fn get(&self, b: &Ops, name: &str, dtype: DType, shape: Shape, kind: Kind) -> Result<Tensor> {
        if !self.entries.borrow().contains_key(name) {
            let value = b.full(&shape, 0, dtype)?;
            self.entries.borrow_mut().insert(name.into(), Entry { dtype, shape, kind, value });
        }
        Ok(self.entries.borrow()[name].value)
    }

    fn set(&self, name: &str, value: Tensor) {
        self.entries.borrow_mut()[name].value = value;
    }

    /// Runs `step` from the summary of the tokens so far, and keeps what it gives second.
    pub(super) fn recur(
        &self,
        b: &Ops,
        name: &str,
        dtype: DType,
        shape: Shape,
        step: impl FnOnce(Tensor) -> Result<[Tensor; 2]>,
    ) -> Result<Tensor> {
        let (zeros, kept) =
            (b.full(&shape, 0, dtype)?, self.get(b, name, dtype, shape, Kind::Summary)?);
        let [result, after] =
            step(b.branch(self.start.is_le(0), || Ok(vec![zeros]), || Ok(vec![kept]))?[0])?;
        self.set(name, after);
        Ok(result)
    }

    /// Keys and values that are made at position 0, and then kept.
    pub(super) fn once(
        &self,
        b: &Ops,
        name: &str,
        dtype: DType,
        shape: Shape,
        make: impl FnOnce() -> Result<[Tensor; 2]>,
    ) -> Result<[Tensor; 2]> {
        let names = pair_names(name);
        let kept =
            names.iter().map(|name| self.get(b, name, dtype, shape.clone(), Kind::Fixed)).collect();
        // Every later call reads them, so they are worth laying out.
        let fresh = || make()?.into_iter().map(|x| b.contiguous(x)).collect();
        let both = b.branch(self.start.is_le(0), fresh, || kept)?;
        names.iter().zip(&both).for_each(|(name, &x)| self.set(name, x));
        Ok([both[0], both[1]])
    }

    /// Writes the call's keys and values to a cache.
    pub(super) fn append(
        &self,
        b: &Ops,
        name: &Arc<str>,
        fresh: [Tensor; 2],
        window: Option<usize>,
        reserved: usize,
    ) -> Result<()> {
        let (ring, names) = (window.filter(|&window| window < self.context), pair_names(name));
        let [keys, values] = [0, 1].map(|which| {
            let shape = b.resized(fresh[which], SLOTS, reserved + ring.unwrap_or(self.context))?;
            self.get(
                b,
                &names[which],
                b.dtype(fresh[which])?,
                shape,
                Kind::Cache { ring, reserved },
            )
        });
        let (before, length) = ([keys?, values?], &self.end - &self.start);
        let write = |cache, slot: &Size, x| b.overwrite(cache, x, SLOTS, &(slot + reserved as i64));
        let each = |put: &dyn Fn(Tensor, Tensor) -> Result<Tensor>| -> Result<Vec<Tensor>> {
            before.into_iter().zip(fresh).map(|(cache, x)| put(cache, x)).collect()
        };
        let after = match ring {
            None => each(&|cache, x| write(cache, &self.start, x))?,
            Some(ring) => {
                // Of a call longer than the ring, only the end stays.
                let kept = length.at_most(ring);
                let (first, slot) = (&length - &kept, (&self.end - &kept).modulo(ring));
                let turn = &first + kept.at_most(Size::from(ring) - &slot);
                let wrapping = |cache, x| {
                    let cache = write(cache, &slot, b.narrow(x, SLOTS, &first, &turn)?)?;
                    write(cache, &Size::ZERO, b.narrow(x, SLOTS, &turn, &length)?)
                };
                let single = |cache, x| write(cache, &self.start.modulo(ring), x);
                when_single(b, &length, || each(&single), || each(&wrapping))?
            }
        };
        names.iter().zip(&after).for_each(|(name, &x)| self.set(name, x));
        let (span, after) = ([self.start.clone(), self.end.clone()], [after[0], after[1]]);
        self.caches
            .borrow_mut()
            .insert(name.clone(), Cache { span, before, fresh, after, ring, reserved });
        Ok(())
    }

    pub(super) fn cache(&self, name: &str) -> Result<Cache> {
        self.caches.borrow().get(name).cloned().ok_or_else(|| internal!("{name} has no cache"))
    }
}

fn pair_names(name: &str) -> [String; 2] {
    ["keys", "values"].map(|part| format!("{name}.{part}"))
}

/// `any` must be right for one token too: it is all that a runtime without If gets.
pub(super) fn when_single(
    b: &Ops,
    length: &Size,
    single: impl FnOnce() -> Result<Vec<Tensor>>,
    any: impl FnOnce() -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    match length.is_le(1) {
        varies if varies.fixed().is_none() && b.target() < Target::V1_4 => any(),
        is_single => b.branch(is_single, single, any),
    }
}

impl Cache {
    pub fn is_ring(&self) -> bool {
        self.ring.is_some()
    }

    /// How many slots are in use at this position.
    fn held(&self, position: &Size) -> Size {
        self.ring.map_or(position.clone(), |ring| position.at_most(ring)) + self.reserved as i64
    }

    /// What the call's last token sees. A ring's is in no order.
    pub fn filled(&self, b: &Ops) -> Result<[Tensor; 2]> {
        let [keys, values] = self.after.map(|x| b.narrow(x, SLOTS, 0, self.held(&self.span[1])));
        Ok([keys?, values?])
    }

    pub fn unrolled_length(&self) -> Size {
        self.held(&self.span[0]) + &self.span[1] - &self.span[0]
    }

    /// What it held before the call, oldest first, and then the call's own.
    pub fn unrolled(&self, b: &Ops) -> Result<[Tensor; 2]> {
        let (Some(ring), start) = (self.ring, &self.span[0]) else { return self.filled(b) };
        let first = Size::from(self.reserved);
        let (oldest, stop) = (&first + start.modulo(ring), self.held(start));
        let [keys, values] = [0, 1].map(|which| {
            let part = |from: &Size, to: &Size| b.narrow(self.before[which], SLOTS, from, to);
            let parts = [
                part(&Size::ZERO, &first)?,
                part(&oldest, &stop)?,
                part(&first, &oldest)?,
                self.fresh[which],
            ];
            b.cat(&parts, SLOTS as i64)
        });
        Ok([keys?, values?])
    }
}
