//! The keys or values that a layer keeps, as `[1, heads, slots, width]`.

use super::Emitter;
use crate::Result;
use crate::base::size::Size;
use crate::ir::{Tensor, Type};
use crate::ops::{Cx, Value};

pub(super) const SLOTS: usize = 2;

/// Each pair is keys and values.
#[derive(Clone)]
pub(super) struct Cache {
    before: [Tensor; 2],
    fresh: [Tensor; 2],
    after: [Tensor; 2],
    /// The size of a ring, in which position `p` has slot `p % ring`.
    pub ring: Option<usize>,
    /// How many slots come first and stay zeros, to stand for a sink.
    pub reserved: usize,
}

impl Emitter<'_> {
    /// Adds a layer's state, and writes the call's keys and values to it.
    pub(super) fn cache(
        &self,
        layer: usize,
        fresh: [Tensor; 2],
        window: Option<usize>,
        has_sink: bool,
    ) -> Result<Cache> {
        let (cx, reserved) = (self.cx, usize::from(has_sink));
        let ring = window.filter(|&window| window < self.context);
        let states = [("keys", fresh[0]), ("values", fresh[1])].map(|(name, x)| {
            let shape = cx.resized(x, SLOTS, reserved + ring.unwrap_or(self.context));
            cx.add_state(&format!("layers.{layer}.{name}"), Type::new(self.dtype, shape), None)
        });
        let before = states.map(|(_, before)| before);
        let write = |cache, slot: &Size, x| {
            let slot = slot + reserved as i64;
            cx.set_slice(cache, SLOTS, &slot, &(&slot + cx.size(x, SLOTS)), 1, x)
        };
        let each = |put: &dyn Fn(Tensor, Tensor) -> Result<Tensor>| -> Result<Vec<Tensor>> {
            before.into_iter().zip(fresh).map(|(cache, x)| put(cache, x)).collect()
        };
        let length = &self.end - &self.start;
        let after = match ring {
            None => each(&|cache, x| write(cache, &self.start, x))?,
            Some(ring) => {
                // Of a call longer than the ring, only the end stays.
                let kept = length.at_most(ring);
                let (first, slot) = (&length - &kept, (&self.end - &kept).modulo(ring));
                let turn = &first + kept.at_most(Size::from(ring) - &slot);
                let wrapping = |cache, x| {
                    let cache = write(cache, &slot, cx.slice(x, SLOTS, &first, &turn)?)?;
                    write(cache, &Size::ZERO, cx.slice(x, SLOTS, &turn, &length)?)
                };
                let single = |cache, x| write(cache, &self.start.modulo(ring), x);
                when_single(cx, &length, || each(&single), || each(&wrapping))?
            }
        };
        for ((state, _), &after) in states.into_iter().zip(&after) {
            cx.update_state(state, after.into())?;
        }
        Ok(Cache { before, fresh, after: [after[0], after[1]], ring, reserved })
    }
}

/// `any` must be right for one token too: it is all that a runtime without If gets.
pub(super) fn when_single(
    cx: &Cx,
    length: &Size,
    single: impl FnOnce() -> Result<Vec<Tensor>>,
    any: impl FnOnce() -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    match length.is_le(1) {
        varies if varies.fixed().is_none() && cx.target() < crate::Target::V1_4 => any(),
        is_single => cx.branch(Value::Bool(is_single), single, any),
    }
}

impl Cache {
    /// How many tokens are held at this position.
    pub fn held(&self, position: &Size) -> Size {
        self.ring.map_or(position.clone(), |ring| position.at_most(ring))
    }

    /// What the call's last token sees. A ring's is in no order.
    pub fn filled(&self, cx: &Cx, end: &Size) -> Result<[Tensor; 2]> {
        let [keys, values] =
            self.after.map(|x| cx.slice(x, SLOTS, 0, self.held(end) + self.reserved as i64));
        Ok([keys?, values?])
    }

    /// What a ring held before the call, oldest first, and then the call's own.
    pub fn unrolled(&self, cx: &Cx, ring: usize, start: &Size) -> Result<[Tensor; 2]> {
        let [first, oldest, stop] = [Size::ZERO, start.modulo(ring), self.held(start)]
            .map(|slot| slot + self.reserved as i64);
        let [keys, values] = [0, 1].map(|which| {
            let part = |from: &Size, to: &Size| cx.slice(self.before[which], SLOTS, from, to);
            let parts = [
                part(&Size::ZERO, &first)?,
                part(&oldest, &stop)?,
                part(&first, &oldest)?,
                self.fresh[which],
            ];
            cx.concat(&parts, SLOTS)
        });
        Ok([keys?, values?])
    }
}
