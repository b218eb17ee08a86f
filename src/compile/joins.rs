//! Compiles the end of a method again, if its joined layers would undo sharing with another.

use std::fmt;

use super::write_back;
use crate::passes::{self, Joins, Sharing};
use crate::serialize::Plan;
use crate::{Compiler, Result};

/// The joins and the options of each method so far.
#[derive(Default)]
pub(super) struct MethodJoins(Vec<(Joins, Compiler)>);

impl MethodJoins {
    pub fn push(&mut self, joins: Joins, compiler: &Compiler) {
        self.0.push((joins, compiler.clone()));
    }

    /// `plans` are the same methods, in order.
    pub fn keep_sharing(self, plans: &mut [Plan]) -> Result<()> {
        if self.0.len() < 2 {
            return Ok(());
        }
        let sharing = Sharing::between(self.0.iter().map(|(joins, _)| joins));
        for ((joins, compiler), plan) in self.0.into_iter().zip(plans) {
            if sharing.changes(&joins) {
                let cx = compiler.empty_program();
                passes::join_again(&cx, &compiler.passes, joins, &sharing)?;
                *plan = write_back::plan(&plan.name, cx.finish().0, compiler.target)?;
                plan.leave_unplanned(compiler.unplanned);
            }
        }
        Ok(())
    }
}

impl fmt::Debug for MethodJoins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MethodJoins").finish_non_exhaustive()
    }
}
