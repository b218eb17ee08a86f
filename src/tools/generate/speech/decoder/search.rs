//! Chooses a window's tokens, and tries again if they loop or are unlikely.

use std::io::Read;

use flate2::Compression;
use flate2::read::ZlibEncoder;

use super::opening::Opening;
use super::settings::Settings;
use super::timestamps::{Rules, bar, log_total};
use crate::Result;
use crate::base::sampling::choose;

// The values that such models were published with.
const TEMPERATURES: [f64; 6] = [0.0, 0.2, 0.4, 0.6, 0.8, 1.0];
const MOST_COMPRESSION: f64 = 2.4;
const LEAST_LOG_PROBABILITY: f64 = -1.0;
const MOST_SILENCE: f64 = 0.6;

/// Adds tokens to the cache from a position on, and gives the logits after the last.
pub(super) trait Decode: FnMut(&[u32], usize) -> Result<Vec<f64>> {}
impl<F: FnMut(&[u32], usize) -> Result<Vec<f64>>> Decode for F {}

pub(super) struct Search<'a> {
    pub settings: &'a Settings,
    pub ends: &'a [u32],
    pub context: usize,
    pub first_timestamp: u32,
    pub is_timed: bool,
    pub random: fastrand::Rng,
}

pub(super) struct Attempt {
    /// Without the end token.
    pub tokens: Vec<u32>,
    pub has_ended: bool,
    /// The mean over the tokens.
    log_probability: f64,
    /// The probability that nobody speaks.
    silence: f64,
}

impl Search<'_> {
    /// The first sound attempt, or else the best. Silence gives none.
    pub fn checked(
        &mut self,
        opening: &Opening,
        decode: &mut impl Decode,
        text: impl Fn(&[u32]) -> Result<String>,
    ) -> Result<Option<Attempt>> {
        let mut failed = Vec::new();
        for temperature in TEMPERATURES {
            let attempt = self.attempt(opening, decode, temperature)?;
            let is_likely = attempt.log_probability >= LEAST_LOG_PROBABILITY;
            if !is_likely && attempt.silence > MOST_SILENCE {
                return Ok(None);
            }
            let words = attempt.tokens.iter().copied().filter(|&it| it < self.first_timestamp);
            let loops = loops(&text(&Vec::from_iter(words))?)?;
            if is_likely && !loops {
                return Ok(Some(attempt));
            }
            failed.push((loops, attempt));
        }
        let best = failed.into_iter().min_by(|(a_loops, a), (b_loops, b)| {
            a_loops.cmp(b_loops).then(b.log_probability.total_cmp(&a.log_probability))
        });
        Ok(best.map(|(_, attempt)| attempt))
    }

    pub fn attempt(
        &mut self,
        opening: &Opening,
        decode: &mut impl Decode,
        temperature: f64,
    ) -> Result<Attempt> {
        let (start, rest) = opening.tokens.split_at(1);
        let (mut position, mut unseen) = (opening.prompt.len() + 1, rest.to_vec());
        let mut logits = decode(&[&opening.prompt, start].concat(), 0)?;
        let no_speech = self.first_timestamp.checked_sub(2).and_then(|it| logits.get(it as usize));
        let silence = no_speech.map_or(0.0, |logit| (logit - log_total(&logits)).exp());
        let (mut tokens, mut sum, mut has_ended) = (Vec::new(), 0.0, false);
        while !has_ended && position + unseen.len() < self.context {
            if !unseen.is_empty() {
                logits = decode(&unseen, position)?;
                position += unseen.len();
            }
            self.restrict(&tokens, &mut logits);
            let token = choose(&logits, temperature, &mut self.random)?;
            sum += logits[token as usize] - log_total(&logits);
            has_ended = self.ends.contains(&token);
            tokens.push(token);
            unseen = vec![token];
        }
        let log_probability = sum / tokens.len().max(1) as f64;
        tokens.truncate(tokens.len() - usize::from(has_ended));
        Ok(Attempt { tokens, has_ended, log_probability, silence })
    }

    fn restrict(&self, tokens: &[u32], logits: &mut [f64]) {
        let Settings { suppress_tokens, begin_suppress_tokens, .. } = self.settings;
        let at_first = begin_suppress_tokens.iter().filter(|_| tokens.is_empty());
        for &token in at_first.chain(suppress_tokens).flatten() {
            bar(logits, token..token.saturating_add(1));
        }
        if self.is_timed {
            let rules = Rules {
                first: self.first_timestamp,
                end: self.ends.iter().copied().min().unwrap_or(self.first_timestamp),
                latest_start: self.settings.max_initial_timestamp_index,
            };
            rules.apply(tokens, logits);
        }
    }
}

/// Text that repeats itself compresses well.
fn loops(text: &str) -> Result<bool> {
    let mut encoder = ZlibEncoder::new(text.as_bytes(), Compression::default());
    Ok(text.len() as f64 > MOST_COMPRESSION * encoder.read_to_end(&mut Vec::new())? as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    // Eight words come first.
    const END: usize = 8;
    const NO_SPEECH: usize = 9;

    /// Logits that are far lower for all but these tokens.
    fn only(likely: impl IntoIterator<Item = (usize, f64)>) -> Vec<f64> {
        let mut logits = vec![-99.0; 12];
        likely.into_iter().for_each(|(token, logit)| logits[token] = logit);
        logits
    }

    /// The tokens, and how many attempts were made. `script` gets the attempt and the step.
    fn run(silence: f64, script: impl Fn(usize, usize) -> Vec<f64>) -> (Option<Vec<u32>>, usize) {
        let mut search = Search {
            settings: &Settings::default(),
            ends: &[END as u32],
            context: 40,
            first_timestamp: 11,
            is_timed: false,
            random: fastrand::Rng::with_seed(0),
        };
        let (mut opening, mut attempts) = (Opening::default(), 0);
        (opening.prompt, opening.tokens) = (vec![5, 6], vec![7, 10]);
        let mut decode = |tokens: &[u32], position| {
            if position > 0 {
                return Ok(script(attempts, position - 3));
            }
            assert_eq!(tokens, [5, 6, 7]);
            attempts += 1;
            Ok(only([(NO_SPEECH, silence.ln()), (0, (1.0 - silence).ln())]))
        };
        let text = |tokens: &[u32]| Ok(format!("{tokens:?}"));
        (search.checked(&opening, &mut decode, text).unwrap().map(|it| it.tokens), attempts)
    }

    fn sure(step: usize) -> Vec<f64> {
        only([([1, 2, END][step], 0.0)])
    }

    fn unsure(step: usize) -> Vec<f64> {
        if step < 3 { only((0..END).map(|word| (word, 0.0))) } else { only([(END, 0.0)]) }
    }

    #[test]
    fn silence_is_skipped_only_if_its_words_are_unlikely() {
        assert_eq!(run(0.7, |_, step| unsure(step)), (None, 1));
        assert_eq!(run(0.7, |_, step| sure(step)), (Some(vec![1, 2]), 1));
        let second = |attempt, step| if attempt == 2 { sure(step) } else { unsure(step) };
        assert_eq!(run(0.5, second), (Some(vec![1, 2]), 2));
    }

    #[test]
    fn sampling_leaves_a_loop_the_same_way_each_time() {
        let stuck = |_, _| only([(1, 0.0), (END, -0.1)]);
        let (tokens, attempts) = run(0.1, stuck);
        assert!(attempts > 1 && tokens.as_ref().unwrap().len() < 15, "{tokens:?}");
        assert_eq!(run(0.1, stuck), (tokens, attempts));
    }

    #[test]
    fn if_all_attempts_fail_one_without_a_loop_is_kept() {
        let script = |attempt, step| if attempt == 3 { unsure(step) } else { only([(1, 0.0)]) };
        let (tokens, attempts) = run(0.1, script);
        assert_eq!((tokens.unwrap().len(), attempts), (3, 6));
    }
}
