//! A first run of the original model. It watches the inputs of weights that have several uses, and
//! measures how much each group's rounding moves the output.

use super::correct::Moments;
use super::divergence::{by_token, relative_error};
use super::groups::Group;
use super::observe::{self, Parts, Seen};
use super::tables::Tables;
use super::walk::Frame;
use super::{Job, budget};
use crate::base::error::{ensure, invalid};
use crate::interpret::nodes::Value;
use crate::weights::{Quantized, Storage};
use crate::{Quantization, Result};

/// Each has an entry for each group.
pub(super) struct Survey {
    pub moments: Vec<Option<Moments>>,
    /// The loss in the output for a unit of [`budget::noise`].
    pub costs: Vec<f64>,
}

impl Job<'_> {
    pub(super) fn survey(&self, start: &[Frame], trials: &[Frame]) -> Result<Survey> {
        let (groups, exact) = (self.groups, Tables::default());
        let mut survey =
            Survey { moments: vec![None; groups.len()], costs: vec![0.0; groups.len()] };
        let wanted = if self.weighs { self.walker.outputs(trials, &exact)? } else { Vec::new() };
        ensure!(
            !(self.weighs && wanted.is_empty()),
            invalid!("Compiler::bits needs a floating output to measure")
        );
        let (mut frames, mut parked) = (start.to_vec(), trials.to_vec());
        let sites = groups.iter().enumerate().flat_map(|(index, group)| {
            let is_needed = self.weighs || !group.has_one_use;
            group
                .sites
                .iter()
                .filter(move |_| is_needed)
                .map(move |&(at, operand)| (at, operand, index))
        });
        let mut sites = Vec::from_iter(sites);
        sites.sort_by_key(|site| site.0);
        for (at, operand, index) in sites {
            let group = &groups[index];
            self.walk(&mut frames, at, &exact)?;
            let seen = Seen { walker: self.walker, operand, frames: &frames, exact: None };
            if group.has_one_use {
                self.walker.advance(&mut parked, at, &exact)?;
                let parts = self
                    .corrects
                    .then(|| seen.quantize(group, &trial_formats(group)))
                    .transpose()?;
                survey.costs[index] = self.cost(group, parts, &parked, &wanted)?;
            } else if self.corrects {
                seen.add_to(
                    survey.moments[index].get_or_insert_with(|| Moments::new(group.width())),
                )?;
            }
        }
        for (index, group) in
            groups.iter().enumerate().filter(|(_, it)| self.weighs && !it.has_one_use)
        {
            let quantize = |moments| observe::quantize(group, &trial_formats(group), moments);
            let parts = survey.moments[index].clone().map(quantize).transpose()?;
            survey.costs[index] = self.cost(group, parts, trials, &wanted)?;
        }
        Ok(survey)
    }

    /// Runs the rest of the model with this group alone quantised.
    fn cost(
        &self,
        group: &Group,
        parts: Option<Parts>,
        frames: &[Frame],
        wanted: &[Value],
    ) -> Result<f64> {
        let (format, mut tables) = (trial_formats(group)[0], Tables::default());
        let mut parts = parts.into_iter().flatten();
        for (table, own) in &group.members {
            let quantized = match parts.next() {
                Some(parts) => Quantized::stored(&own.rows, format, parts.map(Storage::in_memory))?,
                None => self.plain(own, format, |bytes| Ok(Storage::in_memory(bytes)))?,
            };
            tables.0.insert(*table, (format, quantized));
        }
        let mut loss = 0.0;
        for (exact, given) in wanted.iter().zip(self.walker.outputs(frames, &tables)?) {
            loss += match (self.walker.is_language, exact.shape()) {
                (true, &[.., width]) => {
                    by_token(&exact.floats(), &given.floats(), width).iter().map(|row| row.0).sum()
                }
                _ => relative_error(&exact.floats(), &given.floats()),
            };
        }
        self.meter.add(self.trial_work(group));
        ensure!(
            loss.is_finite(),
            invalid!("with {} quantised, the output is not finite", group.name())
        );
        Ok(loss.max(f64::MIN_POSITIVE) / budget::noise(format))
    }
}

fn trial_formats(group: &Group) -> Vec<Quantization> {
    let size = if group.width().is_multiple_of(64) { 64 } else { 32 };
    vec![Quantization::affine(4, size); group.members.len()]
}
