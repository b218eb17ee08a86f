//! The inputs of a language model.

use super::Past;
use crate::base::size::Symbol;
use crate::ir::Input;
use crate::ops::prelude::*;
use crate::wire::OpNode;

/// Every position up to this is a float32.
pub(crate) const LAST_POSITION: i64 = 1 << 23;

const SIGNATURE: &str = "a language model takes int64 tokens [1, n] and their int64 positions [n]";

/// The method takes tokens `[1, n]` and their consecutive positions, and gives logits.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Language {
    /// The most tokens in one pass.
    pub chunk: i64,
    pub has_all_logits: bool,
    /// How many tokens a call of one may guess after it.
    pub guesses: usize,
    /// Whether it stays one pass over caches of their full size, for tools that look inside.
    pub is_flat: bool,
    /// The most tokens in one call, if a pass has let it take several chunks.
    pub widened_to: Option<i64>,
    /// The position of a call's first token, once that input is bound.
    pub start: Option<Size>,
}

impl Default for Language {
    fn default() -> Self {
        Self {
            chunk: 512,
            has_all_logits: false,
            guesses: 0,
            is_flat: false,
            widened_to: None,
            start: None,
        }
    }
}

impl Cx {
    /// A size of an input, which for a language model is at most one chunk.
    pub fn input_symbol(&self, min: i64, max: i64) -> Symbol {
        let chunk = self.notes().language.as_ref().map(|language| language.chunk);
        self.new_symbol(min, chunk.map_or(max, |chunk| max.min(chunk.max(min))))
    }

    /// What the program should read in place of the input that was just added.
    ///
    /// A language model's positions become a range from the first, of which much can be proved.
    /// If it `reads_all` of them, a call with any others fails.
    pub fn as_language_input(&self, x: Tensor, reads_all: bool) -> Result<Tensor> {
        let Some(language) = self.notes().language.clone() else { return Ok(x) };
        let (inputs, ty) = (self.program().inputs.clone(), self.program().ty(x).clone());
        let misfit = || invalid!("{SIGNATURE}, so {ty} cannot be its input {}", inputs.len() - 1);
        ensure!(ty.dtype == DType::I64, misfit());
        match (&*inputs, &*ty.shape) {
            ([_], [batch, length]) if batch.bounds().0 <= 1 => {
                ensure!(language.chunk >= 1, invalid!("a chunk needs at least one token"));
                ensure!(
                    length.known_le(language.chunk),
                    invalid!(
                        "it takes {} tokens or more, so the chunk is too small",
                        length.bounds().0
                    )
                );
                Ok(x)
            }
            ([Input::Tensor(tokens), _], [count])
                if *count == 1 || !count.known_ne(self.size(*tokens, 1)) =>
            {
                let start = self.bind_positions(x, reads_all)?;
                self.arange(&start, &(&start + count), &Size::ONE, DType::I64)
            }
            _ => Err(misfit()),
        }
    }

    /// Reads the first position. One wait serves the checks too, since positions that are out of
    /// step read as -1.
    pub fn bind_positions(&self, positions: Tensor, reads_all: bool) -> Result<Size> {
        let start = self.read_position(self.first_of(positions, reads_all)?)?;
        self.note_start(&start);
        Ok(start)
    }

    /// The first position, as `[1]`. If it `reads_all`, and they are out of step, it is -1.
    pub fn first_of(&self, positions: Tensor, reads_all: bool) -> Result<Tensor> {
        let (count, first) = (self.size(positions, 0), self.slice(positions, 0, 0, 1)?);
        self.check(count.is_ge(1), "there is no position")?;
        let mut read = first;
        if reads_all && count != 1 {
            let steps = Vec::from_iter(0..count.upper_bound());
            let steps = self.slice(self.constant(&[steps.len()], &steps)?, 0, 0, &count)?;
            let checked = || {
                let are_in_step = self.eq(self.sub(positions, steps)?, first)?;
                Ok(vec![self.choose(self.all(are_in_step, &[0], true)?, read, -1)?])
            };
            read = self.branch(Value::Bool(count.is_ge(2)), checked, || Ok(vec![read]))?[0];
        }
        Ok(read)
    }

    pub fn read_position(&self, first: Tensor) -> Result<Size> {
        self.item_or(first, 0, LAST_POSITION, |past| match past {
            Past::Least(_) => "the positions are negative or not consecutive".into(),
            Past::Greatest(_) => format!("the first position is {past}"),
        })
    }

    pub fn note_start(&self, start: &Size) {
        if let Some(language) = &mut self.notes_mut().language {
            language.start = Some(start.clone());
        }
    }

    /// The one element of a view of a range, which the host knows without waiting.
    pub(super) fn element_of_range(&self, mut x: Tensor) -> Option<Size> {
        let mut index = Size::ZERO;
        loop {
            x = match &*self.node(x)? {
                OpNode::ARange(n) if self.dtype(x) == DType::I64 => {
                    return Some(
                        self.program().resolve(&n.start) + index * self.program().resolve(&n.step),
                    );
                }
                OpNode::Reshape(n) => n.x,
                OpNode::Slice(n) if n.step == 1 && self.rank(x) == 1 => {
                    index = index + self.program().resolve(&n.start);
                    n.x
                }
                _ => return None,
            };
        }
    }

    /// Fails unless the finished program has a language model's signature.
    pub fn check_language_signature(&self) -> Result<()> {
        let program = self.program();
        let Some(language) = self.notes().language.clone() else { return Ok(()) };
        let count = program.inputs.len();
        ensure!(
            count == 2 && language.start.is_some(),
            invalid!("{SIGNATURE}, not {count} other inputs")
        );
        let ([Input::Tensor(tokens), _], [crate::ir::Output::Tensor(logits)]) =
            (&*program.inputs, &*program.outputs)
        else {
            return Err(invalid!(
                "a language model gives one tensor of logits, not {} outputs",
                program.outputs.len()
            ));
        };
        let (ty, length) = (program.ty(*logits), self.size(*tokens, 1));
        let rows = match &*ty.shape {
            [_, vocabulary] if vocabulary.fixed().is_some() => Some(Size::ONE),
            [_, rows, vocabulary] if vocabulary.fixed().is_some() => Some(rows.clone()),
            _ => None,
        };
        let rows = rows.filter(|rows| {
            ty.dtype.is_float()
                && (*rows == 1 || *rows == length)
                && ty.shape[0] == self.size(*tokens, 0)
        });
        let rows = rows.ok_or_else(|| {
            invalid!("a language model gives logits [1, n, vocabulary], not {ty}")
        })?;
        ensure!(
            !language.has_all_logits || rows == length,
            invalid!("it was exported with the last token's logits alone, so it cannot give all")
        );
        Ok(())
    }
}
