//! What a program's checks prove of every call that succeeds.

use indexmap::IndexSet;

use super::{Inst, Program};
use crate::base::size::{Atom, Size};

/// Each proof tries every fact, so later ones are left out.
const MAX_FACTS: usize = 64;

/// Sizes that are at least zero.
pub(crate) struct Facts(pub IndexSet<Size>);

impl Facts {
    pub fn of(program: &Program) -> Self {
        let mut facts = IndexSet::new();
        for inst in &program.body {
            if let Inst::Check(truth, _) = inst
                && let [all] = &*truth.terms()
            {
                for atom in &all.factors {
                    if let (Atom::NonNegative(size), ..MAX_FACTS) = (atom, facts.len()) {
                        facts.insert(size.clone());
                    }
                }
            }
        }
        Self(facts)
    }

    pub fn prove_le(&self, low: &Size, high: &Size) -> bool {
        let margin = high - low;
        margin.known_ge(0) || self.0.iter().any(|fact| margin.known_ge(fact))
    }
}
