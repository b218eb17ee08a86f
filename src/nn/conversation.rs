//! Takes a model's [`State`] through the calls that hosts make.
//!
//! A ring or a summary cannot go back. So the tokens are kept, with a snapshot from where the last
//! call of several began, which is where chat hosts return to. Any other return replays tokens.

use super::image::Earlier;
use super::lookahead::Lookahead;
use super::state::{Entries, Entry, SLOTS};
use super::{Images, Seen, State, TIME};
use crate::base::size::shape;
use crate::{DType, Ops, Result, Size, Tensor};

/// From some tokens and the state at their position, to the logits that are wanted of them. Those are
/// of at least so many of the last.
pub(crate) type Step<'a> = &'a dyn Fn(Tensor, &State, &Size) -> Result<Tensor>;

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
    lookahead: Option<Lookahead>,
    images: Option<Images>,
    /// As in [`State`].
    lag: Size,
}

/// How a call gets to its first position.
struct Return {
    /// Where the tokens begin that must be run again.
    from: Size,
    /// Where those begin that are run together with the call's own.
    begin: Size,
    restores: Size,
    snapshots: Size,
    /// Whether it goes back to before the last guesses.
    undoes: Size,
}

impl<'a> Conversation<'a> {
    /// For a call's tokens and positions. With `guesses`, it can only run [`Self::in_chunks`].
    pub fn new(
        b: &'a Ops,
        inputs @ [_, positions]: [Tensor; 2],
        context: usize,
        guesses: usize,
        step: Step<'a>,
    ) -> Result<Self> {
        let (survey, mut logits) =
            (State::new(Size::ZERO, Size::ONE, context, Entries::new()), None);
        b.trial(|| {
            let row = step(b.full(&shape![1, 1], 0, DType::I64)?, &survey, &Size::ONE)?;
            logits = Some((b.shape(row)?, b.dtype(row)?));
            Ok(())
        })?;
        let (shape, dtype) = logits.expect("the trial has run");
        let lookahead =
            (guesses > 0).then(|| Lookahead::read(b, inputs, context, guesses)).transpose()?;
        let start = lookahead
            .as_ref()
            .map_or_else(|| b.first_position(positions), |it| Ok(it.start.clone()))?;
        let blank = b.full(&shape, 0, dtype)?;
        let end = &start + b.size(positions, 0)?;
        b.check(end.is_le(context), format!("the cache is full: {context} positions"))?;
        let (entries, images, lag) = (survey.into_entries(), None, Size::ZERO);
        Ok(Self { b, step, context, entries, blank, start, end, lookahead, images, lag })
    }

    /// Lets a call be an image, which must fit in a chunk. It can then only run [`Self::in_chunks`].
    pub fn with_images(self, images: Option<Images>) -> Self {
        Self { images, ..self }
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
        let (logits, values) = self.pass(tokens, None, &self.start, &Size::ONE, &values)?;
        slots.into_iter().zip(values).try_for_each(|(slot, x)| b.set_state(slot, x))?;
        Ok(logits)
    }

    /// A chunk at a time, from any position so far, with caches that grow. It gives `rows` of logits.
    pub fn in_chunks(
        mut self,
        tokens: Tensor,
        vocabulary: usize,
        chunk: usize,
        rows: &Size,
    ) -> Result<Tensor> {
        let image_end = self.follow_images()?;
        let (b, Self { start, context, lookahead, .. }) = (self.b, &self);
        let tokens = b.checked_tokens(tokens, vocabulary)?;
        let (counter, next) = match lookahead {
            Some(it) => it.next.clone(),
            None => b.add_counter("next_position", *context)?,
        };
        b.check(
            start.is_le(&next),
            "a call cannot skip positions: start at the end of the last, or before it",
        )?;
        b.set_counter(counter, &self.end)?;
        let [is_hit, is_guessing] = lookahead
            .as_ref()
            .map_or([Size::ZERO; 2], |it| [it.is_hit.clone(), it.is_guessing.clone()]);
        let guesses = lookahead.as_ref().map_or(0, |it| it.guesses);
        let end = &(&self.end + &is_guessing * guesses);
        let Return { from, begin, restores, snapshots, undoes } = self.plan_return(&next)?;
        b.check(
            from.is_ge(image_end),
            "a recurrent or sliding layer cannot go back this far after an image: start again at 0",
        )?;
        // The tokens, and the position of the first of them.
        let (all, first) = match self.memory().is_some() || lookahead.is_some() {
            true => (self.history(tokens, vocabulary)?, Size::ZERO),
            false => (tokens, start.clone()),
        };
        let (mut slots, mut values) = self.grown_states(end)?;
        let forgetful = Vec::from_iter(
            (0..self.entries.len()).filter(|&at| self.entries[at].memory().is_some()),
        );
        let copies = Vec::from_iter(self.entries.len()..values.len());
        let (snapshot, before_guesses) = copies.split_at(forgetful.len());
        copy_if(b, restores, &mut values, snapshot, &forgetful)?;
        if !before_guesses.is_empty() {
            copy_if(b, undoes, &mut values, before_guesses, &forgetful)?;
            copy_if(b, is_guessing.clone(), &mut values, &forgetful, before_guesses)?;
        }

        let replays = (&begin - &from).ceil_div(chunk);
        let most = b.size(tokens, TIME)?.upper_bound().max(if from == *start {
            1
        } else {
            *context as i64
        });
        let count = &replays + (end - &begin).ceil_div(chunk);
        let count = b.settle(
            &count,
            1,
            (most as usize).div_ceil(chunk) as i64 + i64::from(from != *start),
        )?;
        let kept = rows + guesses;
        let (shape, dtype) = (b.resized(self.blank, TIME, &kept)?, b.dtype(self.blank)?);
        let guessed = lookahead.as_ref().map(|_| b.add_state("logits", dtype, shape.clone()));
        values.insert(0, guessed.map_or_else(|| b.spread(self.blank, &shape), |(_, x)| Ok(x))?);
        let run = |number: Size, carried: &[Tensor]| {
            let (is_new, mut values) = (number.is_ge(&replays), carried[1..].to_vec());
            copy_if(b, &snapshots * number.is_eq(&replays), &mut values, &forgetful, snapshot)?;
            let at = &from + &number * chunk + &is_new * (&begin - &from - &replays * chunk);
            let length = (&begin + &is_new * (end - &begin) - &at).at_most(chunk);
            let (at, length) = (
                b.settle(&at, 0, *context as i64 - 1)?,
                b.settle(&length, 1, most.min(chunk as i64))?,
            );
            let tokens = b.narrow(all, TIME, &at - &first, &at - &first + length)?;
            let text = || self.pass(tokens, None, &at, &(&is_guessing * guesses + 1), &values);
            let (logits, after) = self.image_or(&is_new, &values, text)?;
            values.splice(..after.len(), after);
            // A replay gives rows of its own, of which only the wait needs one.
            let repeated = || Ok(vec![b.spread(b.narrow(logits, TIME, 0, 1)?, &shape)?]);
            let is_whole = match lookahead {
                _ if b.size(logits, TIME)? == kept => Size::ONE,
                Some(_) => is_guessing.clone(),
                None => is_new,
            };
            let whole =
                || Ok(vec![b.regroup(logits, TIME..TIME + 1, std::slice::from_ref(&kept))?]);
            Ok([b.branch(is_whole, whole, repeated)?, values].concat())
        };
        let mut values = b.repeat(&count, &values, |number, carried| {
            b.branch(is_hit, || Ok(carried.to_vec()), || run(number, carried))
        })?;
        let logits = values.remove(0);
        values.extend(guessed.map(|_| logits));
        slots.extend(guessed.map(|(slot, _)| slot));
        slots.into_iter().zip(values).try_for_each(|(slot, x)| b.thread_state(slot, x))?;
        let Some(lookahead) = lookahead else { return Ok(logits) };
        let row = Size::from(guesses) - lookahead.advance(b)?;
        b.narrow(logits, TIME, &row, &row + 1)
    }

    /// Gives the position before which no token can be run again, as an image's features are not kept.
    fn follow_images(&mut self) -> Result<Size> {
        let matter = |images: &&Images| images.must_be_whole() || self.memory().is_some();
        let Some(images) = self.images.as_ref().filter(matter) else { return Ok(Size::ZERO) };
        let Earlier { count, end } = images.track(self.b, &self.start, self.context)?;
        self.lag = count * images.image.skipped();
        Ok(end)
    }

    /// The pass over the call's image, if it is one and this is no replay.
    fn image_or(
        &self,
        is_new: &Size,
        values: &[Tensor],
        text: impl FnOnce() -> Result<(Tensor, Vec<Tensor>)>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let Some(images) = &self.images else { return text() };
        let (b, joined) = (self.b, |(logits, after)| [vec![logits], after].concat());
        let image = || {
            let (tokens, seen) = images.seen(b)?;
            let at = b.settle(&self.start, 0, (self.context - images.image.tokens.len()) as i64)?;
            self.pass(tokens, Some(seen), &at, &Size::ONE, values).map(joined)
        };
        let mut after = b.branch(images.is_one(b)? * is_new, image, || text().map(joined))?;
        Ok((after.remove(0), after))
    }

    /// The logits, and what the entries then hold.
    fn pass(
        &self,
        tokens: Tensor,
        seen: Option<Seen>,
        at: &Size,
        rows: &Size,
        values: &[Tensor],
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let mut entries = self.entries.clone();
        entries.values_mut().zip(values).for_each(|(entry, &x)| entry.value = x);
        let mut state =
            State::new(at.clone(), at + self.b.size(tokens, TIME)?, self.context, entries);
        (state.seen, state.lag) = (seen, self.lag.clone());
        let logits = (self.step)(tokens, &state, rows)?;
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
        let (mut begin, mut undoes, mut from) = (start.clone(), Size::ZERO, Size::ZERO);
        if self.memory().is_none() {
            return Ok(Return {
                from: begin.clone(),
                begin,
                restores: Size::ZERO,
                snapshots: Size::ZERO,
                undoes,
            });
        }
        let (counter, snapshot) = b.add_counter("snapshot_position", self.context)?;
        let resumes = match &self.lookahead {
            None => b.settle(&self.resumes(next), 0, 1)?,
            Some(Lookahead { ahead, guesses, is_hit, is_step, .. }) => {
                let resumes = b.settle(&(self.resumes(&(next + ahead)) + is_hit).is_ge(1), 0, 1)?;
                let guessed_at = next + ahead - *guesses - 1;
                undoes = b.settle(
                    &((Size::ONE - &resumes) * ahead.is_ge(1) * start.is_ge(&guessed_at)),
                    0,
                    1,
                )?;
                from = &undoes * &guessed_at;
                // The tokens since then are few, so a step that missed runs them in its own pass.
                begin = b.settle(
                    &(start + &undoes * is_step * (guessed_at - start)),
                    0,
                    self.context as i64,
                )?;
                resumes
            }
        };
        let restores = (Size::ONE - &resumes - &undoes) * start.is_ge(&snapshot);
        let snapshots = Size::ONE - start.is_eq(next) * self.end.is_le(start + 1);
        let snapshots = b.settle(&snapshots, 0, 1)?;
        b.set_counter(counter, &(&snapshot + &snapshots * (start - &snapshot)))?;
        let from =
            b.settle(&(from + resumes * start + &restores * snapshot), 0, self.context as i64)?;
        Ok(Return { from, begin, restores, snapshots, undoes })
    }

    /// Every token so far. It has room for one more, so that it never is the caller's own memory.
    fn history(&self, tokens: Tensor, vocabulary: usize) -> Result<Tensor> {
        let (slot, all) = match &self.lookahead {
            Some(it) => (it.history.0, it.extended(self.b, tokens)?),
            None => {
                let (slot, earlier) =
                    self.b.add_state("tokens", DType::I64, shape![1, self.context + 1]);
                (slot, self.b.overwrite(earlier, tokens, TIME, &self.start)?)
            }
        };
        self.b.thread_state(slot, all)?;
        self.b.known_tokens(all, vocabulary)
    }

    /// Adds a state for each entry, and then those for the snapshots of each that forgets. Gives their
    /// positions, and their values with room for the call's tokens.
    fn grown_states(&self, end: &Size) -> Result<(Vec<usize>, Vec<Tensor>)> {
        let (b, capacity) = (self.b, self.b.capacity([&self.start, end], self.context)?);
        let own = self.entries.iter().map(|(name, entry)| (name.clone(), entry));
        let forgetful = own.clone().filter(|(_, entry)| entry.memory().is_some());
        let kinds =
            [".snapshot"].into_iter().chain(self.lookahead.as_ref().map(|_| ".before_guesses"));
        let snapshots =
            kinds.flat_map(|kind| forgetful.clone().map(move |(name, entry)| (name + kind, entry)));
        let (mut slots, mut values, mut growing) = (Vec::new(), Vec::new(), Vec::new());
        for (name, entry) in own.chain(snapshots) {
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
