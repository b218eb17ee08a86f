//! A loop that ends on a condition, out of the runtime's scan and branch.

use crate::base::size::shape;
use crate::ir::Inst;
use crate::ops::prelude::*;

/// Steps are taken in rounds of this many, so that a loop which has ended skips a round at a time.
const ROUND: i64 = 32;

type Step<'a, T> = &'a dyn Fn(&[Tensor]) -> Result<T>;

impl Cx {
    /// Applies `body` while `holds` gives true, at most `bound` times. Gives the last values, and
    /// whether it still held after that many. The host waits for the GPU once in each step.
    pub fn repeat_while(
        &self,
        bound: &Size,
        initial: &[Tensor],
        holds: Step<Tensor>,
        body: Step<Vec<Tensor>>,
    ) -> Result<(Vec<Tensor>, Tensor)> {
        // The step after the last allowed one only asks the condition.
        let round = (bound.upper_bound() + 1).min(ROUND);
        let rounds = (bound + 1).ceil_div(round);
        let allowed = self.lt(self.iota(&rounds * round, DType::I32)?, bound)?;
        let allowed = self.reshape(allowed, &shape![rounds, round])?;
        let step = |carried: &[Tensor], allowed: &[Tensor]| {
            let values = &carried[1..];
            let goes_on = self.reshape(self.truth(holds(values)?)?, &[])?;
            let next = || {
                let next = body(values)?;
                ensure!(next.len() == values.len(), invalid!("a step drops a carried value"));
                for (&before, &after) in values.iter().zip(&next) {
                    let (from, to) = (self.ty(before), self.ty(after));
                    ensure!(from == to, unsupported!("a step turns {from} into {to}"));
                }
                Ok(next)
            };
            let next = self.branch(self.and(goes_on, allowed[0])?, next, || Ok(values.to_vec()))?;
            Ok(([&[goes_on], &next[..]].concat(), Vec::new()))
        };
        let initial = [&[self.cast(true, DType::Bool)?], initial].concat();
        let (mut last, _) = self.scan(0, &initial, &[allowed], |carried, allowed| {
            let run = || Ok(self.scan(0, carried, allowed, step)?.0);
            Ok((self.branch(carried[0], run, || Ok(carried.to_vec()))?, Vec::new()))
        })?;
        let is_unfinished = last.remove(0);
        Ok((last, is_unfinished))
    }

    /// Has the host wait for a bool of one element.
    pub fn wait_for(&self, truth: Tensor) -> Result<()> {
        // This check always passes, and keeps the read from being dropped.
        let read = self.read_int(truth, 0, 1)?;
        self.program_mut().body.push(Inst::Check(read + 1, Default::default()));
        Ok(())
    }

    /// Fails the call unless a tensor of one element is true, for which the host waits.
    pub fn check_value(&self, truth: Tensor, what: &str) -> Result<()> {
        self.check(self.read_int(self.reshape(truth, &[])?, 0, 1)?.is_ge(1), what)
    }
}
