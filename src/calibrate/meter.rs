//! Counts the work of calibrating, in weights that one call is multiplied by.

use std::cell::Cell;

use super::groups::Group;
use super::tables::Tables;
use super::walk::Frame;
use super::{Job, Tell};
use crate::Result;
use crate::ir::Program;

/// Watching a layer's inputs and solving for it about doubles the cost of running it.
const WATCHED: u64 = 2;

pub(super) struct Meter<'a> {
    /// The work of one call up to each instruction.
    before: Vec<u64>,
    done: Cell<u64>,
    total: Cell<u64>,
    tell: Tell<'a>,
}

impl<'a> Meter<'a> {
    pub fn new(program: &Program, groups: &[Group], tell: Tell<'a>) -> Self {
        let mut before = vec![0; program.body.len() + 1];
        for group in groups {
            group.sites.iter().for_each(|site| before[site.0 + 1] += group.weight_count() as u64);
        }
        (1..before.len()).for_each(|at| before[at] += before[at - 1]);
        Self { before, done: 0.into(), total: 0.into(), tell }
    }

    pub fn add(&self, work: u64) {
        self.done.update(|done| self.total.get().min(done + work));
        (self.tell)(self.done.get(), self.total.get());
    }

    pub fn finish(&self) {
        self.add(self.total.get());
    }
}

impl Job<'_> {
    pub(super) fn plan(&self, surveyed: usize, corrected: usize) {
        let reach = |is_wanted: &dyn Fn(&Group) -> bool| {
            let sites =
                self.groups.iter().filter(|group| is_wanted(group)).flat_map(|it| &it.sites);
            WATCHED * sites.map(|site| self.meter.before[site.0]).max().unwrap_or(0)
        };
        let survey = surveyed as u64 * reach(&|group| self.weighs || !group.has_one_use);
        let correction = 2 * corrected as u64 * reach(&|group| group.has_one_use);
        let trials = self.groups.iter().filter(|_| self.weighs).map(|group| self.trial_work(group));
        self.meter.total.set((survey + correction + trials.sum::<u64>()).max(1));
        self.meter.add(0);
    }

    pub(super) fn trial_work(&self, group: &Group) -> u64 {
        let start = if group.has_one_use { group.sites[0].0 } else { 0 };
        self.meter.before[self.meter.before.len() - 1] - self.meter.before[start]
    }

    /// Advances the frames, and counts that.
    pub(super) fn walk(&self, frames: &mut [Frame], stop: usize, tables: &Tables) -> Result<()> {
        let start = frames.first().map_or(stop, |frame| frame.next);
        self.walker.advance(frames, stop, tables)?;
        let work = self.meter.before[stop].saturating_sub(self.meter.before[start]);
        self.meter.add(WATCHED * frames.len() as u64 * work);
        Ok(())
    }
}
