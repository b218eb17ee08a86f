//! Guesses the tokens that will follow a call's one token, from where the latest ones stood before.
//!
//! The pass runs the guesses too, and their logits are kept for calls that bring those very tokens.
//! What the host must learn for this rides on its one wait, for the position.

use super::TIME;
use crate::base::size::shape;
use crate::{DType, Ops, Result, Size, Tensor};

/// How many of the latest tokens must have stood together before.
const MATCH: usize = 3;
/// After guesses that all missed, so many calls make none, up to this limit.
const LONGEST_REST: usize = 4;

/// What one call does about guesses. Truths are 0 or 1.
pub(super) struct Lookahead {
    pub guesses: usize,
    /// The position of the call's first token, and that after the last call's last.
    pub start: Size,
    pub next: (usize, Size),
    /// Every token so far, and then the guesses.
    pub history: (usize, Tensor),
    /// Whether it has one token, which follows the last call's.
    pub is_step: Size,
    /// Whether that was guessed, so that no pass is needed.
    pub is_hit: Size,
    pub is_guessing: Size,
    /// Where the tokens begin that it guesses.
    source: Size,
    /// How many guesses the state has taken in, beyond the last call.
    pub ahead: Size,
    /// The states and values of `ahead`, the calls left to rest, and the misses in a row.
    counters: [(usize, Size); 3],
}

impl Lookahead {
    pub fn read(
        b: &Ops,
        [tokens, positions]: [Tensor; 2],
        context: usize,
        guesses: usize,
    ) -> Result<Self> {
        let next = b.add_counter("next_position", context)?;
        let history = b.add_state("tokens", DType::I64, shape![1, context + 1]);
        let counters = [
            b.add_counter("guesses_ahead", guesses)?,
            b.add_counter("calls_to_rest", LONGEST_REST)?,
            b.add_counter("misses", LONGEST_REST)?,
        ];
        let [(_, ahead), (_, rest), _] = &counters;
        let (at, is_single) = (&next.1, b.size(positions, 0)?.is_le(1));
        let has_room = at.is_ge(MATCH + guesses) * at.is_le(Size::from(context) - guesses - 1);
        let tests = b.settle(&(&is_single * ahead.is_ge(1)), 0, 1)?;
        let looks = b.settle(&(&is_single * ahead.is_le(0) * rest.is_le(0) * has_room), 0, 1)?;

        // A step's finding reads as a number past every position, and any other call as its position.
        let (nothing, first) = (context as i64 + 2, b.consecutive_first(positions)?);
        let plain =
            b.call("aten.clamp_max", [("self", first.into()), ("max", (nothing - 1).into())])?;
        let token = b.narrow(tokens, TIME, 0, 1)?;
        let numbers = b.table(&[2 * context + 3], &Vec::from_iter(0..2 * context as i64 + 3))?;
        let in_step = |found| {
            Ok(vec![b.choose(b.equal(first, b.narrow(numbers, 0, at, at + 1)?)?, found, plain)?])
        };
        let test = || {
            let is_right =
                b.merge(b.equal(token, b.narrow(history.1, TIME, at, at + 1)?)?, 0..2)?;
            in_step(b.choose(is_right, nothing + 1, nothing)?)
        };
        let look = || {
            let at = b.settle(at, (MATCH + guesses) as i64, (context - guesses - 1) as i64)?;
            let latest = b.cat(&[b.narrow(history.1, TIME, &at + 1 - MATCH, &at)?, token], 1)?;
            // Those that as many tokens follow as are guessed.
            let (earlier, count) = (b.merge(history.1, 0..2)?, &at + 1 - MATCH - guesses);
            let runs = [
                ("self", earlier.into()),
                ("dimension", 0.into()),
                ("size", MATCH.into()),
                ("step", 1.into()),
            ];
            let are_same =
                b.equal(b.narrow(b.call("aten.unfold", runs)?, 0, 0, &count)?, latest)?;
            let matches = b.call("aten.all.dim", [("self", are_same.into()), ("dim", 1.into())])?;
            let ends = b.narrow(numbers, 0, nothing + MATCH as i64, count + nothing + MATCH)?;
            let found = [
                ("self", b.choose(matches, ends, nothing)?.into()),
                ("dim", [0].into()),
                ("keepdim", true.into()),
            ];
            in_step(b.call("aten.amax", found)?)
        };
        let code = b.branch(tests.clone(), test, || b.branch(looks, look, || Ok(vec![plain])))?[0];
        let code = b.read_position(code)?;

        let found = b.settle(&(&code - nothing).at_least(0), 0, context as i64)?;
        let start = b.settle(&(&code + code.is_ge(nothing) * (at - &code)), 0, nothing - 1)?;
        b.note_start(&start);
        let is_step = b.settle(&(is_single * start.is_eq(at)), 0, 1)?;
        let is_hit = b.settle(&(tests * found.is_ge(1)), 0, 1)?;
        let (is_guessing, ahead) = (b.settle(&found.is_ge(MATCH), 0, 1)?, ahead.clone());
        Ok(Self {
            guesses,
            start,
            next,
            history,
            is_step,
            is_hit,
            is_guessing,
            source: found,
            ahead,
            counters,
        })
    }

    /// The history with the call's tokens, and its guesses after them.
    pub fn extended(&self, b: &Ops, tokens: Tensor) -> Result<Tensor> {
        let (earlier, start) = (self.history.1, &self.start);
        let written = || Ok(vec![b.overwrite(earlier, tokens, TIME, start)?]);
        let all = b.branch(Size::ONE - &self.is_hit, written, || Ok(vec![earlier]))?[0];
        let guessed = || {
            let guesses = b.narrow(all, TIME, &self.source, &self.source + self.guesses)?;
            Ok(vec![b.overwrite(all, guesses, TIME, &(start + 1))?])
        };
        Ok(b.branch(self.is_guessing.clone(), guessed, || Ok(vec![all]))?[0])
    }

    /// Notes what the call leaves, and gives how many guesses are then ahead.
    pub fn advance(&self, b: &Ops) -> Result<Size> {
        let [(ahead, _), (rest, resting), (misses, missed)] = &self.counters;
        let left = &self.is_guessing * self.guesses + &self.is_hit * (&self.ahead - 1);
        let left = b.settle(&left, 0, self.guesses as i64)?;
        let misses_on = &self.is_step * (Size::ONE - &self.is_hit);
        let all_missed = b.settle(&(&misses_on * self.ahead.is_ge(self.guesses)), 0, 1)?;
        let streak = (misses_on * missed + &all_missed).at_most(LONGEST_REST);
        let streak = b.settle(&streak, 0, LONGEST_REST as i64)?;
        b.set_counter(*ahead, &left)?;
        b.set_counter(
            *rest,
            &(&self.is_step * (resting - 1).at_least(0) + all_missed * (&streak - 1)),
        )?;
        b.set_counter(*misses, &streak)?;
        Ok(left)
    }
}
