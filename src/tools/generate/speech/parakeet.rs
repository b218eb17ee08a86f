//! Greedy search with a model that gives each token a place in the sound: by CTC, or as a transducer.

use std::ops::Range;
use std::path::Path;

use super::windows::{Heard, Segment};
use super::{Hear, Request};
use crate::base::error::{Within, ensure, invalid};
use crate::base::sampling::choose;
use crate::front::audio::RATE;
use crate::front::companions;
use crate::front::vocabulary::Vocabulary;
use crate::tools::generate::model::numbers;
use crate::{Array, DType, Interpreter, Result};

const SECOND: usize = RATE as usize;
/// About as long as what such models are trained on.
const WINDOW: usize = 30 * SECOND;
/// A phrase ends at such a pause, or once it is so long.
const PAUSE: usize = SECOND * 4 / 5;
const PHRASE: usize = 6 * SECOND;

pub(super) struct Parakeet {
    program: Interpreter,
    vocabulary: Vocabulary,
    blank: u32,
    /// The samples in a frame, in a position of the encoder, and in a window.
    hop: usize,
    stride: usize,
    pub window: usize,
    transducer: Option<Transducer>,
}

#[derive(Clone, Copy)]
struct Transducer {
    state: [usize; 3],
    /// The most tokens at one position.
    symbols: usize,
}

/// Where one window's words end, and the next one's begin.
#[derive(Clone, Copy, Default)]
struct Seam {
    at: usize,
    is_before_word: bool,
}

/// A token, and its positions.
type Placed = (u32, Range<usize>);

impl Parakeet {
    pub fn new(mut program: Interpreter, folder: &Path) -> Result<Self> {
        let is_transducer = program.method_names().any(|name| name == "joint");
        let mut number = |name| match numbers(&mut program, name)?[..] {
            [number] if number > 0 || name == "blank_id" => Ok(number as usize),
            _ => Err(invalid!("{} has no valid {name}", folder.display())),
        };
        let transducer = match is_transducer {
            true => Some(Transducer {
                state: [number("num_rnn_layers")?, 1, number("pred_hidden")?],
                symbols: number("max_symbols_per_step")?,
            }),
            false => None,
        };
        let (blank, hop) = (number("blank_id")? as u32, number("hop_length")?);
        let stride = hop * number("encoder_subsampling_factor")?;
        let window = WINDOW.min(number("max_samples")?);
        let vocabulary = Vocabulary::in_folder(folder, &companions::read(folder)?)
            .within(|| folder.display())?;
        Ok(Self { program, vocabulary, blank, hop, stride, window, transducer })
    }

    /// What hears the windows of one recording.
    pub fn begin(&mut self, request: Request) -> Result<Hear<'_>> {
        ensure!(
            request.language.is_none() && !request.translate && request.prompt.is_empty(),
            invalid!(
                "Parakeet writes what it hears: it takes no language or prompt, and cannot translate"
            )
        );
        let mut seam = Seam::default();
        Ok(Box::new(move |samples| {
            let (tokens, length) = (self.tokens(samples)?, samples.len());
            Ok(stitch(tokens, &mut seam, length, length < self.window))
        }))
    }

    /// The text of each token, and its samples.
    fn tokens(&mut self, samples: &[f32]) -> Result<Vec<Segment>> {
        let length = samples.len();
        if length < 2 * self.hop {
            return Ok(Vec::new());
        }
        let inputs =
            [Array::from_slice(&[length], samples)?, Array::from_slice(&[1], &[length as i64])?];
        let features = self.program.run("preprocessor", &inputs)?;
        let [encoded, _] = self.run("encoder", &features)?;
        let &[1, _, width @ (1..)] = encoded.shape() else {
            return Err(invalid!("the encoder gives {:?}, not [1, n, width]", encoded.shape()));
        };
        let values = encoded.to_f64()?;
        let rows = Vec::from_iter(values.chunks(width));
        let placed = match self.transducer {
            Some(transducer) => self.transduce(&rows, transducer)?,
            None => collapse(&rows, self.blank)?,
        };
        // With a token before it, the first keeps its space.
        let mut stream =
            self.vocabulary.stream(&Vec::from_iter(placed.first().map(|(token, _)| *token)));
        let sample = |position: usize| length.min(position * self.stride);
        let spelt = placed.into_iter().map(|(token, at)| {
            Ok(Segment { span: sample(at.start)..sample(at.end), text: stream.push(token)? })
        });
        spelt.collect()
    }

    fn transduce(&mut self, rows: &[&[f64]], transducer: Transducer) -> Result<Vec<Placed>> {
        let token = |id: u32| Array::from_slice(&[1, 1], &[i64::from(id)]);
        let zeros = vec![0; transducer.state.iter().product::<usize>() * size_of::<f32>()];
        let zeros = Array::new(DType::F32, &transducer.state, zeros)?;
        let [mut decoded, mut hidden, mut cell] =
            self.run("decoder_step", &[token(self.blank)?, zeros.clone(), zeros])?;
        let (mut placed, mut at, mut symbols) = (Vec::new(), 0, 0);
        while let Some(row) = rows.get(at) {
            let row = Vec::from_iter(row.iter().map(|&x| x as f32));
            let inputs = [Array::from_slice(&[1, 1, row.len()], &row)?, decoded.clone()];
            let [id, duration] =
                self.run("joint", &inputs)?.map(|chosen| match chosen.to_f64()?[..] {
                    [index] => Ok(index as u32),
                    _ => Err(invalid!("the joint gives {:?}, not one index", chosen.shape())),
                });
            let (id, duration) = (id?, duration? as usize);
            if id != self.blank {
                placed.push((id, at..at + duration.max(1)));
                [decoded, hidden, cell] = self.run("decoder_step", &[token(id)?, hidden, cell])?;
            }
            symbols += 1;
            if duration > 0 || id == self.blank || symbols == transducer.symbols {
                (at, symbols) = (at + duration.max(1), 0);
            }
        }
        Ok(placed)
    }

    fn run<const N: usize>(&mut self, method: &str, inputs: &[Array]) -> Result<[Array; N]> {
        let outputs = self.program.run(method, inputs)?;
        outputs.try_into().map_err(|_| invalid!("{method} does not give {N} outputs"))
    }
}

/// The likeliest token at each position. A run of one is one token, and blanks part the runs.
fn collapse(logits: &[&[f64]], blank: u32) -> Result<Vec<Placed>> {
    let mut placed = Vec::<Placed>::new();
    for (at, row) in logits.iter().enumerate() {
        let token = choose(row, 0.0, &mut fastrand::Rng::with_seed(0))?;
        match placed.last_mut() {
            Some((last, run)) if *last == token && run.end == at => run.end += 1,
            _ if token == blank => {}
            _ => placed.push((token, at..at + 1)),
        }
    }
    Ok(placed)
}

/// Keeps the tokens from the last seam up to a new one. The next window starts well before that, so
/// each word is taken from a window that hears what is on both sides of it.
fn stitch(mut tokens: Vec<Segment>, seam: &mut Seam, length: usize, is_last: bool) -> Heard {
    let is_old = |it: &&Segment| it.span.start < seam.at || seam.is_before_word && !begins_word(it);
    tokens.drain(..tokens.iter().take_while(is_old).count());
    if let (0, Some(first)) = (seam.at, tokens.first_mut()) {
        first.text = first.text.trim_start().into();
    }
    if is_last {
        return Heard { segments: phrases(tokens), done: length };
    }
    let next = widest_gap(&tokens, length / 2..length - length / 8);
    tokens.retain(|token| token.span.start < next.at);
    tokens.iter_mut().for_each(|token| token.span.end = token.span.end.min(next.at));
    let done = (next.at - length / 10).max(1);
    *seam = Seam { at: next.at.saturating_sub(done), ..next };
    Heard { segments: phrases(tokens), done }
}

/// Two windows may place a token a little apart, so the seam lies as far from any as it can.
fn widest_gap(tokens: &[Segment], within: Range<usize>) -> Seam {
    let gap = |index: usize| {
        let (before, after) = (tokens[..index].last(), tokens.get(index));
        let from = before.map_or(0, |it| it.span.start).max(within.start);
        let to = after.map_or(usize::MAX, |it| it.span.start).min(within.end);
        let seam =
            Seam { at: (from + to).div_ceil(2), is_before_word: after.is_some_and(begins_word) };
        (from < to).then(|| (to - from + usize::from(seam.is_before_word) * SECOND, seam))
    };
    let widest = (0..=tokens.len()).filter_map(gap).max_by_key(|(worth, _)| *worth);
    widest.map_or(Seam { at: within.end, is_before_word: false }, |(_, seam)| seam)
}

fn begins_word(token: &Segment) -> bool {
    token.text.starts_with(' ')
}

fn phrases(tokens: Vec<Segment>) -> Vec<Segment> {
    let mut phrases = Vec::<Segment>::new();
    for token in tokens {
        let is_over = |last: &Segment| {
            last.text.ends_with(['.', '?', '!'])
                || token.span.start >= (last.span.end + PAUSE).min(last.span.start + PHRASE)
        };
        match phrases.last_mut() {
            Some(last) if !(begins_word(&token) && is_over(last)) => {
                last.span.end = token.span.end;
                last.text += &token.text;
            }
            Some(last) => {
                last.span.end = last.span.end.min(token.span.start);
                phrases.push(token);
            }
            None => phrases.push(token),
        }
    }
    phrases
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_lose_and_repeat_no_word_though_they_mishear_their_edges() {
        for (space, silence) in [(" ", 0), (" ", 45 * SECOND), ("", 0)] {
            let mut spoken = Vec::new();
            for word in 0..300 {
                let at = word * 7000 + word * word % 1500 + usize::from(word > 100) * silence;
                spoken.extend([(at, format!("{space}w{word}")), (at + 2000, "s".into())]);
            }
            let total = spoken[spoken.len() - 1].0 + SECOND;
            let (mut start, mut seam, mut text, mut jitter) =
                (0, Seam::default(), String::new(), 0);
            while start < total {
                let end = total.min(start + WINDOW);
                let heard = spoken.iter().filter(|(at, _)| (start..end).contains(at));
                let tokens = heard.map(|(at, text)| {
                    let is_cut =
                        start > 0 && *at < start + SECOND || end < total && at + SECOND > end;
                    let at = at - start + jitter;
                    Segment { span: at..at + 1280, text: if is_cut { " ?" } else { text }.into() }
                });
                let heard = stitch(tokens.collect(), &mut seam, end - start, end - start < WINDOW);
                text.extend(heard.segments.into_iter().map(|phrase| phrase.text));
                (start, jitter) = (start + heard.done, 1280 - jitter);
            }
            assert_eq!(text, String::from_iter(spoken.into_iter().map(|it| it.1)).trim_start());
        }
    }

    #[test]
    fn a_blank_parts_two_of_one_token() {
        let [a, blank] = [&[1.0, 0.0][..], &[0.0, 1.0]];
        assert_eq!(collapse(&[blank, a, a, blank, a], 1).unwrap(), [(0, 1..3), (0, 4..5)]);
    }
}
