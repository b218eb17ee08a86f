//! Which tokens may come when. Hosts take the likeliest one, so the file must see to this.

use crate::base::size::shape;
use crate::{DType, Ops, Result, Tensor};

pub(in crate::models) struct Rules {
    pub vocabulary: usize,
    pub start: i64,
    pub ends: Vec<i64>,
    /// The choices for each token between the start and the text.
    pub prompt: Vec<Vec<i64>>,
    /// Those that the model favours after the start token, and nowhere else.
    pub openers: Vec<i64>,
    /// Those that are never in the text, and those that do not begin it.
    pub suppressed: Vec<i64>,
    pub suppressed_first: Vec<i64>,
}

impl Rules {
    /// For a host that passes the prompt itself: the logits after `token`, as they are in the text.
    pub(super) fn suppress(&self, b: &Ops, logits: Tensor, token: Tensor) -> Result<Tensor> {
        let before_text = self.prompt.last().map_or(self.start, |choices| choices[0]);
        let [first, later] = self.barred_in_text().map(|row| b.table(&[row.len()], &row));
        let barred = b.choose(b.equal(token, before_text)?, first?, later?)?;
        b.choose(barred, f64::NEG_INFINITY, logits)
    }

    /// For a host that passes only the start token: the next one, of the prompt and then of the text.
    pub(super) fn choose(&self, b: &Ops, logits: Tensor) -> Result<Tensor> {
        let all_but = |choices: &Vec<i64>| self.marks(choices).iter().map(|it| !it).collect();
        let stages: Vec<Vec<bool>> =
            self.prompt.iter().map(all_but).chain(self.barred_in_text()).collect();
        let is_among =
            |tokens, token| b.rows(b.table(&[self.vocabulary], &self.marks(tokens))?, token);
        let logits = b.reshape(logits, [1, -1])?;
        // It is told no position, and the last transcript may have been cut short in its text.
        let is_opening = is_among(&self.openers, b.argmax(logits, 1, false)?)?;
        let (slot, stage) = b.add_state("stage", DType::I32, shape![1]);
        let last = stages.len() as i32 - 1;
        let stage = b.choose(b.bitwise_and(is_opening, b.equal(stage, last)?)?, 0, stage)?;
        let barred = b.rows(b.table(&[stages.len(), self.vocabulary], &stages.concat())?, stage)?;
        let token = b.argmax(b.choose(barred, f64::NEG_INFINITY, logits)?, 1, false)?;
        let following = Vec::from_iter((1..=last).chain([last]));
        let next = b.rows(b.table(&[stages.len()], &following)?, stage)?;
        b.set_state(slot, b.choose(is_among(&self.ends, token)?, 0, next)?)?;
        Ok(token)
    }

    /// For its first token, and for the rest.
    fn barred_in_text(&self) -> [Vec<bool>; 2] {
        let first = [&self.suppressed[..], &self.suppressed_first].concat();
        [self.marks(&first), self.marks(&self.suppressed)]
    }

    fn marks(&self, tokens: &[i64]) -> Vec<bool> {
        let mut marks = vec![false; self.vocabulary];
        for &token in tokens {
            marks.get_mut(token as usize).into_iter().for_each(|mark| *mark = true);
        }
        marks
    }
}
