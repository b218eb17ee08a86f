//! Timestamps are the tokens from `first` on. One opens each phrase, and another closes it.

use std::ops::Range;

/// The samples from one timestamp to the next.
pub(super) const STEP: usize = 320;

/// A phrase's samples and its tokens.
type Phrase<'a> = (Range<usize>, &'a [u32]);

/// Ignores what lies past the vocabulary.
pub(super) fn bar(logits: &mut [f64], tokens: Range<usize>) {
    logits.iter_mut().take(tokens.end).skip(tokens.start).for_each(|it| *it = f64::NEG_INFINITY);
}

/// The logarithm of the sum of the exponentials.
pub(super) fn log_total(logits: &[f64]) -> f64 {
    let best = logits.iter().copied().fold(f64::MIN, f64::max);
    best + logits.iter().map(|logit| (logit - best).exp()).sum::<f64>().ln()
}

pub(super) struct Rules {
    pub first: u32,
    /// Text comes before the end token, and other marks after it.
    pub end: u32,
    /// The most steps before the first phrase.
    pub latest_start: Option<u32>,
}

impl Rules {
    /// Bars what cannot follow `tokens`.
    pub fn apply(&self, tokens: &[u32], logits: &mut [f64]) {
        let (first, all) = (self.first as usize, logits.len());
        let is_time = |token: u32| token >= self.first;
        // The mark that asks for no timestamps.
        bar(logits, first - 1..first);
        match *tokens {
            [] => {
                bar(logits, 0..first);
                bar(logits, self.latest_start.map_or(all, |steps| first + steps as usize + 1)..all);
            }
            [.., before, closing] if is_time(closing) && !is_time(before) => {
                bar(logits, 0..self.end as usize);
                bar(logits, first..closing as usize);
            }
            [.., opening] if is_time(opening) => bar(logits, first..all),
            _ => {
                let opening = tokens.iter().rfind(|&&token| is_time(token));
                bar(logits, first..opening.map_or(first, |&token| token as usize + 1));
            }
        }
        // A pause's likelihood is spread over many timestamps.
        let (others, times) = logits.split_at(first.min(all));
        let pause = log_total(times);
        if others.iter().all(|&logit| logit < pause) {
            bar(logits, 0..first);
        }
    }
}

/// The phrases in a window of `length` samples, and how many samples they settle. A phrase that
/// the window's end cut is left for the next window.
pub(super) fn split(
    tokens: &[u32],
    has_ended: bool,
    first: u32,
    length: usize,
) -> (Vec<Phrase<'_>>, usize) {
    let time = |token: u32| token.checked_sub(first).map(|steps| steps as usize * STEP);
    let last_pair = tokens.windows(2).rposition(|pair| pair.iter().all(|&token| token >= first));
    let cut = match *tokens {
        // No speech follows, unless the decoder only ran out of room.
        [.., word, closing] if word < first && closing >= first => {
            (!has_ended).then_some(tokens.len() - 1)
        }
        _ => last_pair,
    };
    let (kept, done) = match cut.and_then(|at| Some((at, time(tokens[at])?))) {
        Some((at, done @ 1..)) => (&tokens[..=at], done.min(length)),
        _ => (tokens, length),
    };
    let (mut phrases, mut start) = (Vec::new(), 0);
    for run in kept.split_inclusive(|&token| token >= first) {
        let closing = run.last().and_then(|&token| time(token));
        let words = &run[..run.len() - usize::from(closing.is_some())];
        let end = closing.unwrap_or(length);
        if !words.is_empty() {
            // A subtitle must last a while.
            phrases.push((start..end.min(length).max(start + STEP), words));
        }
        start = end;
    }
    (phrases, done)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two words, the end, the mark for no timestamps, and four timestamps.
    fn allowed(tokens: &[u32], mut logits: [f64; 8]) -> Vec<usize> {
        Rules { first: 4, end: 2, latest_start: Some(1) }.apply(tokens, &mut logits);
        (0..8).filter(|&token| logits[token].is_finite()).collect()
    }

    #[test]
    fn timestamps_come_in_pairs_and_never_go_back() {
        let logits = [5.0, 5.0, 5.0, 5.0, 0.0, 0.0, 0.0, 0.0];
        assert_eq!(allowed(&[], logits), [4, 5]);
        assert_eq!(allowed(&[5], logits), [0, 1, 2]);
        assert_eq!(allowed(&[5, 0], logits), [0, 1, 2, 6, 7]);
        assert_eq!(allowed(&[5, 0, 6], logits), [2, 6, 7]);
        assert_eq!(allowed(&[5, 0, 6, 6], logits), [0, 1, 2]);
    }

    #[test]
    fn timestamps_outweigh_a_word_together() {
        assert_eq!(allowed(&[4, 0], [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]), [5, 6, 7]);
        assert_eq!(allowed(&[4, 0], [1.2, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]), [0, 1, 2, 5, 6, 7]);
    }

    #[test]
    fn a_cut_phrase_is_left_for_the_next_window() {
        let steps = |tokens: &[u32], has_ended| {
            let (phrases, done) = split(tokens, has_ended, 100, 50 * STEP);
            let show = |(span, words): &Phrase| {
                format!("{:?} {words:?}, ", span.start / STEP..span.end / STEP)
            };
            format!("{}{}", String::from_iter(phrases.iter().map(show)), done / STEP)
        };
        assert_eq!(steps(&[101, 1, 2, 110, 112, 3], true), "1..10 [1, 2], 10");
        assert_eq!(steps(&[101, 1, 110, 112], true), "1..10 [1], 10");
        assert_eq!(steps(&[101, 1, 110, 112, 3, 120], true), "1..10 [1], 12..20 [3], 50");
        assert_eq!(steps(&[101, 1, 110, 112, 3, 120], false), "1..10 [1], 12..20 [3], 20");
        assert_eq!(steps(&[101, 1, 170, 170], true), "1..50 [1], 50");
        assert_eq!(steps(&[100, 100, 1], true), "0..50 [1], 50");
        assert_eq!(steps(&[1, 2], false), "0..50 [1, 2], 50");
        assert_eq!(steps(&[], true), "50");
    }
}
