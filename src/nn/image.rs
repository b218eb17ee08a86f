//! An image among a conversation's tokens.

use std::sync::Arc;

use super::TIME;
use crate::base::size::shape;
use crate::{DType, Ops, Result, Size, Tensor};

/// How a decoder takes in an image, which has a fixed size.
#[derive(Default)]
pub(crate) struct Image {
    /// The tokens that frame it, and `None` for each place of its features.
    pub tokens: Vec<Option<i64>>,
    /// The token that stands in those places, for layers that read tokens.
    pub filler: i64,
    pub two_way: TwoWay,
    pub axes: Option<Axes>,
}

/// The layers in which a feature sees the later ones of its image.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum TwoWay {
    #[default]
    Never,
    InSlidingLayers,
    Always,
}

/// Positions in time, down and across. A token's three are equal.
pub(crate) struct Axes {
    /// The rows and columns of the features.
    pub grid: [usize; 2],
    /// For each pair that a rope turns, and perhaps more, the axis that it follows.
    pub of_pairs: Vec<usize>,
}

/// The image of a pass, as [`Image::rows`] gave it.
#[derive(Clone)]
pub(crate) struct Seen {
    pub image: Arc<Image>,
    pub rows: Tensor,
}

impl Image {
    /// So many features between two runs of tokens.
    pub fn framed(before: &[i64], features: usize, after: &[i64]) -> Self {
        let frame = |tokens: &[i64]| Vec::from_iter(tokens.iter().copied().map(Some));
        let tokens = [frame(before), vec![None; features], frame(after)].concat();
        Self { tokens, ..Self::default() }
    }

    /// Float32 rows, each a token and then its features, which for a frame are zeros.
    pub fn rows(&self, b: &Ops, features: Tensor) -> Result<Tensor> {
        let (length, mut count) = (self.tokens.len(), 0);
        let places = self.tokens.iter().map(|token| {
            count += i32::from(token.is_none());
            if token.is_none() { count } else { 0 }
        });
        let places = b.table(&[1, length], &Vec::from_iter(places))?;
        let features = b.to(b.merge(features, 0..2)?, DType::F32)?;
        let zeros = b.full(&b.resized(features, 0, 1)?, 0, DType::F32)?;
        let tokens = Vec::from_iter(self.tokens.iter().map(|it| it.unwrap_or(self.filler) as f32));
        let spread = b.rows(b.cat(&[zeros, features], 0)?, places)?;
        b.cat(&[b.table(&[1, length, 1], &tokens)?, spread], 2)
    }

    /// For each of its tokens, the last that it sees where attention goes both ways.
    pub(super) fn reach(&self) -> Vec<i32> {
        let mut reach = Vec::from_iter(0..self.tokens.len() as i32);
        for at in (1..reach.len()).rev().filter(|&at| self.tokens[at - 1..=at] == [None, None]) {
            reach[at - 1] = reach[at];
        }
        reach
    }

    /// How many fewer positions it takes up than it has tokens.
    pub(super) fn skipped(&self) -> usize {
        self.axes
            .as_ref()
            .map_or(0, |Axes { grid: [down, across], .. }| down * across - down.max(across))
    }

    /// For each token and each pair of a rope, the position from the image's start.
    pub(super) fn positions(&self, axes: &Axes, pairs: usize) -> Vec<f32> {
        let (columns, of_pairs) = (axes.grid[1], &axes.of_pairs[..pairs]);
        let first = self.tokens.iter().take_while(|token| token.is_some()).count();
        let own = self.tokens.iter().enumerate().map(|(at, token)| match token {
            Some(_) if at < first => [at; 3],
            Some(_) => [at - self.skipped(); 3],
            None => [0, (at - first) / columns, (at - first) % columns].map(|it| first + it),
        });
        own.flat_map(|axes| of_pairs.iter().map(move |&axis| axes[axis] as f32)).collect()
    }
}

impl Seen {
    /// The features that are meant for this depth, if it has such. Those at 0 are embeddings.
    pub fn features(&self, b: &Ops, depth: usize, like: Tensor) -> Result<Option<Tensor>> {
        let (width, all) = (b.size(like, 2)?, b.size(self.rows, 2)?);
        let first = &width * depth + 1;
        let cut = || b.to(b.narrow(self.rows, 2, &first, &first + &width)?, b.dtype(like)?);
        all.known_ge(&first + &width).then(cut).transpose()
    }

    /// The tokens' embeddings, with the features in their places.
    pub fn embedded(&self, b: &Ops, tokens: Tensor) -> Result<Tensor> {
        let is_frame = Vec::from_iter(self.image.tokens.iter().map(Option::is_some));
        let features = self.features(b, 0, tokens)?.unwrap_or(tokens);
        b.choose(b.table(&[1, is_frame.len(), 1], &is_frame)?, tokens, features)
    }
}

/// What a conversation knows of its images: the call's own, if it is one, and the last two.
pub(crate) struct Images {
    pub image: Arc<Image>,
    /// The call's input. For a text, it has only the tokens.
    pub rows: Tensor,
    /// Of an image's rows.
    pub width: usize,
}

/// The images that lie before a call.
pub(super) struct Earlier {
    pub count: Size,
    /// The position after the last of them.
    pub end: Size,
}

impl Images {
    pub(super) fn is_one(&self, b: &Ops) -> Result<Size> {
        Ok(b.size(self.rows, 2)?.is_ge(2))
    }

    /// The call's tokens. It fails unless it is a text or one whole image.
    pub fn tokens(&self, b: &Ops) -> Result<Tensor> {
        let (length, width) = (b.size(self.rows, TIME)?, b.size(self.rows, 2)?);
        b.check(
            width.is_le(1) + width.is_ge(self.width) * length.is_eq(self.image.tokens.len()),
            "a call takes what token_embedding or vision_encoder gave, as it is",
        )?;
        b.to(b.merge(b.narrow(self.rows, 2, 0, 1)?, 1..3)?, DType::I64)
    }

    /// Only where the call is known to be an image: its tokens, and the rest.
    pub(super) fn seen(&self, b: &Ops) -> Result<(Tensor, Seen)> {
        let Image { tokens, filler, .. } = &*self.image;
        let tokens = Vec::from_iter(tokens.iter().map(|token| token.unwrap_or(*filler)));
        let rows = b.regroup(self.rows, 1..3, &shape![tokens.len(), self.width])?;
        Ok((b.table(&[1, tokens.len()], &tokens)?, Seen { image: self.image.clone(), rows }))
    }

    /// Whether what follows an image depends on more of it than the caches hold.
    pub(super) fn must_be_whole(&self) -> bool {
        self.image.axes.is_some() || self.image.two_way != TwoWay::Never
    }

    /// Notes the call, which fails if it goes back into an image, or further than is known.
    pub(super) fn track(&self, b: &Ops, start: &Size, context: usize) -> Result<Earlier> {
        let (length, is_one) = (self.image.tokens.len(), self.is_one(b)?);
        let [counter, last, previous] =
            ["images", "image_end", "previous_image_end"].map(|name| b.add_counter(name, context));
        let ((counter, count), (last, last_end), (previous, previous_end)) =
            (counter?, last?, previous?);
        let keeps_all = b.settle(&start.is_ge(&last_end), 0, 1)?;
        let drops_one = start.is_ge(&previous_end) * start.is_le(&last_end - length);
        let drops_one = b.settle(&drops_one, 0, 1)?;
        b.check(
            &keeps_all + &drops_one + start.is_le(0),
            "a call cannot go back into an image, or past two: start again at 0",
        )?;
        let settle = |value: Size| b.settle(&value, 0, context as i64);
        let count = settle(&keeps_all * &count + &drops_one * (&count - 1))?;
        let end = settle(&keeps_all * last_end + &drops_one * &previous_end)?;
        // Where the one before ended is then forgotten, and nothing may go back that far.
        let before = settle((keeps_all + drops_one * count.is_ge(2)) * previous_end)?;
        b.set_counter(counter, &(&count + &is_one))?;
        b.set_counter(last, &(&end + &is_one * (start + length - &end)))?;
        b.set_counter(previous, &(&before + is_one * (&end - &before)))?;
        Ok(Earlier { count, end })
    }
}
