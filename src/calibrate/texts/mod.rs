//! The tokens that a language model is measured on: a text's, or those that it samples itself.

use std::ops::RangeInclusive;
use std::path::Path;

use super::{Samples, Tell};
use crate::base::error::{Within, ensure, invalid};
use crate::base::sampling::choose;
use crate::{Array, Interpreter, Result};

pub(crate) const CALIBRATION: &str = include_str!("calibration.txt");
pub(crate) const EVALUATION: &str = include_str!("evaluation.txt");
/// The most tokens in a window.
pub(crate) const WINDOW: usize = 512;
/// The rest of a longer text is not read.
const MAX_TEXT_BYTES: usize = 4 << 20;

/// What a language model's method takes.
pub(crate) struct Limits {
    pub lengths: RangeInclusive<usize>,
    pub vocabulary: usize,
}

impl Limits {
    /// Up to `count` windows, spread evenly over the text. Each starts as the tokenizer starts any.
    pub fn cut(&self, text: &str, tokenizer: &Path, count: usize) -> Result<Vec<Vec<u32>>> {
        let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        let (first, tokens) = encode(text, tokenizer).within(|| tokenizer.display())?;
        ensure!(
            tokens.iter().chain(&first).all(|&token| (token as usize) < self.vocabulary),
            invalid!("the tokenizer has more tokens than the model's {}", self.vocabulary)
        );
        let windows = tokens.chunks(self.lengths.end().saturating_sub(first.len()).max(1));
        let windows = windows.map(|window| [&first, window].concat());
        let all = Vec::from_iter(windows.filter(|window| self.lengths.contains(&window.len())));
        ensure!(!all.is_empty(), invalid!("the text has only {} tokens", tokens.len()));
        let taken = count.min(all.len());
        Ok((0..taken).map(|index| all[index * all.len() / taken].clone()).collect())
    }

    /// Lets the model go on from random first tokens.
    pub fn sample(
        &self,
        model: &mut Interpreter,
        count: usize,
        seed: u64,
        tell: Tell,
    ) -> Result<Vec<Vec<u32>>> {
        let (mut random, length) = (fastrand::Rng::with_seed(seed), *self.lengths.end());
        let mut windows = Vec::new();
        for done in 0..count {
            let mut window = vec![random.u32(..self.vocabulary as u32)];
            for position in 0..length - 1 {
                let logits = model
                    .run("forward", &call(&window[position..], position)?)
                    .within(|| "sampling a text, since there is no Compiler::tokenizer")?;
                window.push(choose(&logits[0].to_f64()?, 1.0, &mut random)?);
                tell((done * length + position) as u64, (count * length) as u64);
            }
            windows.push(window);
        }
        Ok(windows)
    }

    /// The trials are halves of the last windows, which the survey does not watch.
    pub fn samples(&self, windows: &[Vec<u32>]) -> Result<Samples> {
        let trials =
            windows.iter().rev().step_by(3).take(2).map(|window| {
                call(&window[..window.len().div_ceil(2).max(*self.lengths.start())], 0)
            });
        let calls = windows.iter().map(|window| call(window, 0));
        Ok(Samples { calls: calls.collect::<Result<_>>()?, trials: trials.collect::<Result<_>>()? })
    }
}

pub(crate) fn call(tokens: &[u32], start: usize) -> Result<Vec<Array>> {
    let ids = Vec::from_iter(tokens.iter().map(|&token| i64::from(token)));
    let positions = Vec::from_iter((start as i64..).take(ids.len()));
    Ok(vec![
        Array::from_slice(&[1, ids.len()], &ids)?,
        Array::from_slice(&[ids.len()], &positions)?,
    ])
}

/// The tokens that go before any text, and this one's own.
#[cfg(feature = "generate")]
fn encode(text: &str, tokenizer: &Path) -> Result<(Vec<u32>, Vec<u32>)> {
    use crate::front::{companions, vocabulary::Vocabulary};
    let vocabulary = Vocabulary::in_folder(tokenizer, &companions::read(tokenizer)?)?;
    let (bare, mut first) = (vocabulary.encode("a", false)?, vocabulary.encode("a", true)?);
    first.truncate(first.iter().position(|token| bare.first() == Some(token)).unwrap_or(0));
    Ok((first, vocabulary.encode(text, false)?))
}

#[cfg(not(feature = "generate"))]
fn encode(_: &str, _: &Path) -> Result<(Vec<u32>, Vec<u32>)> {
    Err(crate::base::error::unsupported!(
        "reading a tokenizer needs the crate's `generate` feature"
    ))
}
