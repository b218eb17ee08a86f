//! The calls that an encoder is measured on: passages of a text, or synthetic pictures.

use std::path::Path;

use crate::base::error::{Within, ensure, invalid};
use crate::ir::{Input, Output};
use crate::ops::Cx;
use crate::{Array, Result};

/// The most bytes in each passage, in turn: from a query to a paragraph.
const SIZES: [usize; 5] = [48, 96, 192, 384, 768];

/// What an encoder's method takes.
pub(crate) enum Takes {
    Texts(Texts),
    /// Channels, height and width.
    Images([usize; 3]),
}

pub(crate) struct Texts {
    longest: usize,
    has_types: bool,
    has_prompt_length: bool,
    /// Whether each is a query and a passage.
    are_pairs: bool,
}

impl Takes {
    pub fn of(cx: &Cx, classifies: bool) -> Self {
        let program = cx.program();
        let most =
            |x| Vec::from_iter(program.ty(x).shape.iter().map(|it| it.upper_bound() as usize));
        let inputs = program.inputs.iter().filter_map(|input| match input {
            &Input::Tensor(x) => Some(most(x)),
            _ => None,
        });
        let inputs = Vec::from_iter(inputs);
        if let [_, channels, height, width] = inputs[0][..] {
            return Self::Images([channels, height, width]);
        }
        let has = |rank| inputs[2..].iter().any(|shape| shape.len() == rank);
        let gives_score = matches!(program.outputs[0], Output::Tensor(x) if most(x)[1] == 1);
        Self::Texts(Texts {
            longest: inputs[0][1],
            has_types: has(2),
            has_prompt_length: has(1),
            are_pairs: classifies && (has(2) || gives_score),
        })
    }
}

impl Texts {
    /// Up to `count` calls, spread evenly over the text. Each has one row, so none has padding.
    pub fn calls(&self, text: &str, tokenizer: &Path, count: usize) -> Result<Vec<Vec<Array>>> {
        let all = passages(text);
        ensure!(!all.is_empty(), invalid!("the text is empty"));
        let taken = count.min(all.len());
        let texts = (0..taken).map(|index| {
            // Runs of neighbours have every size.
            let within = index % SIZES.len();
            let at = (index - within) * all.len() / taken + within;
            // Every other query is the start of its passage, so that scores are both high and low.
            let query = opening(all[(at + index % 2 * all.len() / 2) % all.len()], SIZES[0]);
            if self.are_pairs { (query, Some(all[at])) } else { (all[at], None) }
        });
        let encoded = encode(texts, tokenizer, self.longest).within(|| tokenizer.display())?;
        let call = |[tokens, types]: [Vec<u32>; 2]| {
            let row = |values: &[u32]| {
                Array::from_slice(
                    &[1, values.len()],
                    &Vec::from_iter(values.iter().map(|&it| i64::from(it))),
                )
            };
            let mut inputs = vec![row(&tokens), row(&vec![1; tokens.len()])];
            inputs.extend(self.has_types.then(|| row(&types)));
            inputs.extend(self.has_prompt_length.then(|| Array::from_slice(&[1], &[0i64])));
            inputs.into_iter().collect()
        };
        let fitting =
            encoded.into_iter().filter(|[tokens, _]| (1..=self.longest).contains(&tokens.len()));
        let calls: Vec<_> = fitting.map(call).collect::<Result<_>>()?;
        ensure!(
            !calls.is_empty(),
            invalid!("no passage of the text has 1 to {} tokens", self.longest)
        );
        Ok(calls)
    }
}

fn passages(text: &str) -> Vec<&str> {
    let mut rest = text.trim();
    let next = |&size| {
        let passage = opening(rest, size);
        rest = rest[passage.len()..].trim_start();
        (!passage.is_empty()).then(|| passage.trim_end())
    };
    SIZES.iter().cycle().map_while(next).collect()
}

/// The sentences that fit in `size` bytes, or else the words, or else the characters.
fn opening(text: &str, size: usize) -> &str {
    let head = &text[..text.floor_char_boundary(size)];
    let sentences = head.rfind(['.', '?', '!', '\n']).map(|end| end + 1);
    let end = sentences.or(head.rfind(' ')).filter(|_| head.len() < text.len());
    &head[..end.unwrap_or(head.len())]
}

/// The tokens of each text or pair, and their types.
#[cfg(feature = "generate")]
fn encode<'a>(
    texts: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    tokenizer: &Path,
    longest: usize,
) -> Result<Vec<[Vec<u32>; 2]>> {
    use crate::front::{companions, vocabulary::Vocabulary};
    let mut vocabulary = Vocabulary::in_folder(tokenizer, &companions::read(tokenizer)?)?;
    texts.map(|(first, second)| vocabulary.encode_within(first, second, longest)).collect()
}

#[cfg(not(feature = "generate"))]
fn encode<T>(_: T, _: &Path, _: usize) -> Result<Vec<[Vec<u32>; 2]>> {
    Err(crate::base::error::unsupported!(
        "reading a tokenizer needs the crate's `generate` feature"
    ))
}

/// A call with a smooth picture: a few waves in each channel, about as strong as normalised pixels.
pub(crate) fn picture([channels, height, width]: [usize; 3], seed: u64) -> Result<Vec<Array>> {
    let (mut random, mut pixels) = (fastrand::Rng::with_seed(seed), Vec::new());
    for _ in 0..channels {
        let waves =
            [3.0, 6.0, 12.0, 24.0].map(|most| [(); 3].map(|()| most * (2.0 * random.f32() - 1.0)));
        pixels.extend((0..height * width).map(|at| {
            let (y, x) = ((at / width) as f32 / height as f32, (at % width) as f32 / width as f32);
            waves
                .iter()
                .map(|[down, across, phase]| (down * y + across * x + phase).sin() / 2.0)
                .sum::<f32>()
        }));
    }
    Ok(vec![Array::from_slice(&[1, channels, height, width], &pixels)?])
}

#[cfg(test)]
mod tests {
    #[test]
    fn passages_end_with_a_sentence_or_a_word_and_lose_nothing() {
        for (piece, ending) in [("A short one. ", "one."), ("word ", "word"), ("語", "語")] {
            let text = piece.repeat(400);
            let passages = super::passages(&text);
            assert!(passages.iter().all(|it| it.ends_with(ending)), "{passages:?}");
            assert!(passages[0].len() <= 48 && passages[3].len() > 300);
            assert_eq!(passages.concat().replace(' ', ""), text.replace(' ', ""));
        }
    }
}
