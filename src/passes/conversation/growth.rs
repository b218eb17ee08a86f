//! Has linear caches start small, grow with use, and shrink at position 0.

use super::{Cache, Call, append};
use crate::Result;
use crate::ir::State;
use crate::ops::{Cx, FIRST_CAPACITY};

pub(super) fn grow(cx: &Cx, call: &Call) -> Result<()> {
    let Call { start, end, context, .. } = call;
    if *context <= FIRST_CAPACITY {
        return Ok(());
    }
    let rest = cx.program_mut().body.split_off(call.checked_after);
    // So many of the last rows may have been dropped. PyTorch would read what they held.
    let (first_counter, dropped) = cx.add_counter("dropped_positions", *context)?;
    cx.check(
        (start + &dropped).is_le(*context),
        "a call cannot skip to positions that a new conversation has dropped from the cache",
    )?;
    let capacity = cx.capacity([start, end], *context)?;
    let newly = capacity.after.is_le(&capacity.before - 1) * (-&capacity.after + *context);
    cx.set_counter(first_counter, &dropped.at_least(newly).at_most(-end + *context))?;
    let states = cx.program().states.clone();
    for (counter, &State { before, after, .. }) in states.iter().enumerate().skip(first_counter) {
        // As a version of its old value it takes its slot when the caches do, so the two agree even
        // if a later chunk fails.
        let changes = cx.size(after, 0).is_eq(cx.size(before, 0)).negated();
        let after = cx.branch(changes, || Ok(vec![after]), || Ok(vec![before]))?[0];
        let counter = &mut cx.program_mut().states[counter];
        (counter.after, counter.is_threaded) = (after, true);
    }

    let mut caches = Vec::new();
    for &Cache { state, axis } in &call.caches {
        let State { before, after, .. } = states[state];
        for (x, size) in [(before, &capacity.before), (after, &capacity.after)] {
            let shape = cx.resized(x, axis, size);
            cx.program_mut().restate_shape(x, shape);
        }
        cx.program_mut().states[state].is_threaded = true;
        caches.push((before, axis, capacity.after.clone()));
    }
    let resized = cx.resize_caches(&capacity.changes, &caches)?;
    append(cx, rest, &caches.iter().map(|cache| cache.0).zip(resized).collect());
    Ok(())
}
