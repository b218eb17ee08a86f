//! Takes a model's [`State`] through the calls that hosts make.
//!
//! A ring or a summary cannot go back. So the tokens are kept, with a snapshot from where the last
//! call of several began, which is where chat hosts return to. Any other return replays tokens.

use super::state::{Entries, Entry, SLOTS};
use super::{State, TIME};
use crate::base::size::shape;
use crate::{DType, Ops, Result, Size, Tensor};

/// From some tokens and the state at their position, to the logits that are wanted of them.
pub(crate) type Step<'a> = &'a dyn Fn(Tensor, &State) -> Result<Tensor>;

pub(crate) struct Conversation<'a> {
    b: &'a Ops,
    step: Step<'a>,
    context: usize,
    entries: Entries,
    /// One row of logits, of which only the type is known.
    blank: Tensor,
    /// The positions of the call's first token, and after its last.
    start: Size,
    end: Size,
}

/// How a call gets to its first position.
struct Return {
    /// Where the tokens begin that must be run again.
    from: Size,
    restores: Size,
    snapshots: Size,
}

impl<'a> Conversation<'a> {
    pub fn new(b: &'a Ops, positions: Tensor, context: usize, step: Step<'a>) -> Result<Self> {
        let (survey, mut logits) =
            (State::new(Size::ZERO, Size::ONE, context, Entries::new()), None);
        b.trial(|| {
            let row = step(b.full(&shape![1, 1], 0, DType::I64)?, &survey)?;
            logits = Some((b.shape(row)?, b.dtype(row)?));
            Ok(())
        })?;
        let (shape, dtype) = logits.expect("the trial has run");
        let (start, blank) = (b.first_position(positions)?, b.full(&shape, 0, dtype)?);
        let end = &start + b.size(positions, 0)?;
        b.check(end.is_le(context), format!("the cache is full: {context} positions"))?;
        Ok(Self { b, step, context, entries: survey.into_entries(), blank, start, end })
    }

    /// In one pass, with caches of their full size, for runtimes without branches and for tools that
    /// look inside. It goes back only while no layer has forgotten a token.
    pub fn at_once(self, tokens: Tensor) -> Result<Tensor> {
        let b = self.b;
        if self.memory().is_some() {
            let (counter, next) = b.add_counter("next_position", self.context)?;
            b.check(
                self.start.is_le(0) + self.resumes(&next),
                "a recurrent or sliding layer cannot rewind or skip: go on from the last call, or start at 0",
            )?;
            b.set_counter(counter, &self.end)?;
        }
        let add =
            |(name, entry): (&String, &Entry)| b.add_state(name, entry.dtype, entry.shape.clone());
        let (slots, values): (Vec<_>, Vec<_>) = self.entries.iter().map(add).unzip();
        let (logits, values) = self.pass(tokens, &self.start, &values)?;
        slots.into_iter().zip(values).try_for_each(|(slot, x)| b.set_state(slot, x))?;
        Ok(logits)
    }

    /// A chunk at a time, from any position so far, with caches that grow. It gives `rows` of logits.
    pub fn in_chunks(
        self,
        tokens: Tensor,
        vocabulary: usize,
        chunk: usize,
        rows: &Size,
    ) -> Result<Tensor> {
        let (b, Self { start, end, context, .. }) = (self.b, &self);
        let tokens = b.checked_tokens(tokens, vocabulary)?;
        let (counter, next) = b.add_counter("next_position", *context)?;
        b.check(
            start.is_le(&next),
            "a call cannot skip positions: start at the end of the last, or before it",
        )?;
        b.set_counter(counter, end)?;
        let Return { from, restores, snapshots } = self.plan_return(&next)?;
        // The tokens, and the position of the first of them.
        let (all, first) = match self.memory() {
            Some(_) => (self.history(tokens, vocabulary)?, Size::ZERO),
            None => (tokens, start.clone()),
        };
        let (slots, mut values) = self.grown_states()?;
        let forgetful = Vec::from_iter(
            (0..self.entries.len()).filter(|&at| self.entries[at].memory().is_some()),
        );
        let snapshot = Vec::from_iter(self.entries.len()..values.len());
        copy_if(b, restores, &mut values, &snapshot, &forgetful)?;

        let replays = (start - &from).ceil_div(chunk);
        let most = b.size(tokens, TIME)?.upper_bound().max(if from == *start {
            1
        } else {
            *context as i64
        });
        let count = &replays + (end - start).ceil_div(chunk);
        let count = b.settle(
            &count,
            1,
            (most as usize).div_ceil(chunk) as i64 + i64::from(from != *start),
        )?;
        values.insert(0, b.spread(self.blank, &b.resized(self.blank, TIME, rows)?)?);
        let mut values = b.repeat(&count, &values, |number, carried| {
            let (is_new, mut values) = (number.is_ge(&replays), carried[1..].to_vec());
            copy_if(b, &snapshots * number.is_eq(&replays), &mut values, &forgetful, &snapshot)?;
            let at = &from + &number * chunk + &is_new * (start - &from - &replays * chunk);
            let length = (start + &is_new * (end - start) - &at).at_most(chunk);
            let (at, length) = (
                b.settle(&at, 0, *context as i64 - 1)?,
                b.settle(&length, 1, most.min(chunk as i64))?,
            );
            let tokens = b.narrow(all, TIME, &at - &first, &at - &first + length)?;
            let (logits, after) = self.pass(tokens, &at, &values)?;
            values.splice(..after.len(), after);
            // A replay gives rows of its own, of which only the wait needs one.
            let shape = b.resized(logits, TIME, rows)?;
            let replayed = || Ok(vec![b.spread(b.narrow(logits, TIME, 0, 1)?, &shape)?]);
            let is_whole = if b.size(logits, TIME)? == *rows { Size::ONE } else { is_new };
            let whole =
                || Ok(vec![b.regroup(logits, TIME..TIME + 1, std::slice::from_ref(rows))?]);
            Ok([b.branch(is_whole, whole, replayed)?, values].concat())
        })?;
        slots
            .into_iter()
            .zip(values.split_off(1))
            .try_for_each(|(slot, x)| b.thread_state(slot, x))?;
        Ok(values[0])
    }

    /// The logits, and what the entries then hold.
    fn pass(&self, tokens: Tensor, at: &Size, values: &[Tensor]) -> Result<(Tensor, Vec<Tensor>)> {
        let mut entries = self.entries.clone();
        entries.values_mut().zip(values).for_each(|(entry, &x)| entry.value = x);
        let state = State::new(at.clone(), at + self.b.size(tokens, TIME)?, self.context, entries);
        let logits = (self.step)(tokens, &state)?;
        Ok((logits, state.into_entries().into_values().map(|entry| entry.value).collect()))
    }

    /// How many tokens the model takes before a layer forgets one, if any does.
    fn memory(&self) -> Option<usize> {
        self.entries.values().filter_map(Entry::memory).min()
    }

    /// Whether the state that the last call left serves this one as it is.
    fn resumes(&self, next: &Size) -> Size {
        let has_all = self.memory().map_or(Size::ONE, |memory| next.is_le(memory));
        self.start.is_eq(next) + self.start.is_le(next - 1) * has_all
    }

    fn plan_return(&self, next: &Size) -> Result<Return> {
        let (b, start) = (self.b, &self.start);
        if self.memory().is_none() {
            return Ok(Return { from: start.clone(), restores: Size::ZERO, snapshots: Size::ZERO });
        }
        let (counter, snapshot) = b.add_counter("snapshot_position", self.context)?;
        let resumes = b.settle(&self.resumes(next), 0, 1)?;
        let restores = (Size::ONE - &resumes) * start.is_ge(&snapshot);
        let snapshots = Size::ONE - start.is_eq(next) * self.end.is_le(start + 1);
        let snapshots = b.settle(&snapshots, 0, 1)?;
        b.set_counter(counter, &(&snapshot + &snapshots * (start - &snapshot)))?;
        let from = b.settle(&(resumes * start + &restores * snapshot), 0, self.context as i64)?;
        Ok(Return { from, restores, snapshots })
    }

    /// Every token so far. It has room for one more, so that it never is the caller's own memory.
    fn history(&self, tokens: Tensor, vocabulary: usize) -> Result<Tensor> {
        let (slot, earlier) = self.b.add_state("tokens", DType::I64, shape![1, self.context + 1]);
        let all = self.b.overwrite(earlier, tokens, TIME, &self.start)?;
        self.b.thread_state(slot, all)?;
        self.b.known_tokens(all, vocabulary)
    }

    /// Adds a state for each entry, and then one for the snapshot of each that forgets. Gives their
    /// positions, and their values with room for the call's tokens.
    fn grown_states(&self) -> Result<(Vec<usize>, Vec<Tensor>)> {
        let (b, capacity) = (self.b, self.b.capacity([&self.start, &self.end], self.context)?);
        let own = self.entries.iter().map(|(name, entry)| (name.clone(), entry));
        let snapshots = own.clone().filter(|(_, entry)| entry.memory().is_some());
        let (mut slots, mut values, mut growing) = (Vec::new(), Vec::new(), Vec::new());
        for (name, entry) in own.chain(snapshots.map(|(name, entry)| (name + ".snapshot", entry))) {
            let [before, after] = [&capacity.before, &capacity.after].map(|it| entry.shape_for(it));
            let (slot, x) = b.add_state(&name, entry.dtype, before.clone());
            growing.extend(
                (before != after).then(|| (values.len(), (x, SLOTS, after[SLOTS].clone()))),
            );
            slots.push(slot);
            values.push(x);
        }
        let (places, caches): (Vec<_>, Vec<_>) = growing.into_iter().unzip();
        places
            .into_iter()
            .zip(b.resize_caches(&capacity.changes, &caches)?)
            .for_each(|(at, x)| values[at] = x);
        Ok((slots, values))
    }
}

/// Replaces the values at some places with those at others, if the condition holds. Nothing is copied.
fn copy_if(
    b: &Ops,
    condition: Size,
    values: &mut [Tensor],
    from: &[usize],
    to: &[usize],
) -> Result<()> {
    let at = |places: &[usize]| Ok(places.iter().map(|&at| values[at]).collect());
    let chosen = b.branch(condition, || at(from), || at(to))?;
    to.iter().zip(chosen).for_each(|(&at, x)| values[at] = x);
    Ok(())
}
