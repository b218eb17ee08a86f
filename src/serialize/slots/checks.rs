//! Lays out checks, in the form that [`crate::serialize::checks`] describes.

use std::sync::Arc;

use foldhash::HashMap;

use super::Emitter;
use crate::base::size::Size;
use crate::ir::{Inst, node};
use crate::serialize::checks::failure;
use crate::wire::{IfNode, IntOrVid, OpNode, Tid};
use crate::{DType, Result, Target};

/// A check lies in the good branch of the one before, so that a run of them has one failure on any
/// path. This many leave room in the limit on nesting.
const MAX_NESTED: usize = 24;

type Check<'a> = (&'a Size, &'a Arc<str>);

/// The chains that checks share.
#[derive(Default)]
pub(super) struct Chains {
    empty: Option<u32>,
    failures: HashMap<Arc<str>, u32>,
}

impl Chains {
    /// Failing nodes name one temporary of their own as their result.
    pub fn temporary_count(&self) -> u32 {
        (!self.failures.is_empty()).into()
    }
}

/// Whether it may be part of a run of checks. Reading a size cannot fail, so it can go first.
pub(super) fn is_in_run(inst: &Inst) -> bool {
    match inst {
        Inst::Node(node) => matches!(**node, OpNode::SymSize(_)),
        other => matches!(other, Inst::Check(..)),
    }
}

impl Emitter<'_> {
    /// Emits the checks among the instructions, but for those that cannot fail here.
    pub(super) fn checks(&mut self, insts: &[Inst], chain: &mut Vec<OpNode>) -> Result<()> {
        let checks = insts.iter().filter_map(|inst| match inst {
            Inst::Check(truth, message) => Some((truth, message)),
            _ => None,
        });
        let checks: Vec<Check> =
            checks.filter(|(truth, _)| !truth.known_ne(0) && self.scalars.assume(truth)).collect();
        match self.target >= Target::V1_4 {
            true => checks.chunks(MAX_NESTED).try_for_each(|run| self.nest(run, chain)),
            false => checks.iter().try_for_each(|(truth, _)| self.divide_by(truth, chain)),
        }
    }

    /// Without an If, all that can fail at no cost is a division by zero.
    fn divide_by(&mut self, truth: &Size, chain: &mut Vec<OpNode>) -> Result<()> {
        let (b, out) = (self.scalars.operand(truth, chain)?, self.scalars.fresh());
        chain.push(node!(FloorDivideIntNode { a: IntOrVid::Literal(1), b, out }));
        Ok(())
    }

    fn nest(&mut self, checks: &[Check], chain: &mut Vec<OpNode>) -> Result<()> {
        let Some(((truth, message), rest)) = checks.split_first() else { return Ok(()) };
        let cond = self.scalars.operand(truth, chain)?;
        let else_chain_idx = self.failure(message)?;
        let (mut passed, scope) = (Vec::new(), self.scalars.enter());
        self.nest(rest, &mut passed)?;
        self.scalars.leave(scope);
        let shared = self.check_chains.empty.filter(|_| rest.is_empty());
        let then_chain_idx = shared.unwrap_or_else(|| self.add_chain(passed));
        if rest.is_empty() {
            self.check_chains.empty = Some(then_chain_idx);
        }
        chain.push(IfNode { cond, then_chain_idx, else_chain_idx }.into());
        Ok(())
    }

    fn failure(&mut self, message: &Arc<str>) -> Result<u32> {
        if let Some(&chain) = self.check_chains.failures.get(message) {
            return Ok(chain);
        }
        let out = Tid(self.slots.owners.len() as u32 + self.slots.temporary_count);
        let nodes = match self.slots.constant_count + self.slots.input_count {
            0 => {
                let (shape, scalar_type) = (vec![IntOrVid::Literal(1)], DType::F32.code()?);
                vec![node!(FullNode { out, shape, scalar_type }), failure(message, out, out)]
            }
            _ => vec![failure(message, Tid(0), out)],
        };
        let chain = self.add_chain(nodes);
        self.check_chains.failures.insert(message.clone(), chain);
        Ok(chain)
    }
}
