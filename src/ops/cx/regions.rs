//! Instructions that run on some calls only, or once per step.

use crate::ir::{Block, Def, If, Inst, Scan, Type};
use crate::ops::prelude::*;
use crate::wire::OpNode;

/// The carried values and the outputs, of one step or of a whole scan.
pub(crate) type Scanned = (Vec<Tensor>, Vec<Tensor>);

impl Cx {
    /// The results of `yes` if the condition holds, else those of `no`. The condition is a truth
    /// value, or a tensor of one element. The branches must agree in dtypes and ranks.
    pub fn branch(
        &self,
        condition: impl Into<Value>,
        yes: impl FnOnce() -> Result<Vec<Tensor>>,
        no: impl FnOnce() -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let condition = condition.into();
        if let Some(truth) = condition.fixed() {
            return if truth != 0.0 { yes() } else { no() };
        }
        let branches = [self.block(yes)?, self.block(no)?];
        let [left, right] = branches.each_ref().map(|branch| branch.results.clone());
        ensure!(left.len() == right.len(), invalid!("the branches differ in their results"));
        let pairs: Vec<(Tensor, Tensor)> = left.into_iter().zip(right).collect();
        for &(a, b) in &pairs {
            let (a, b) = (self.program().ty(a).clone(), self.program().ty(b).clone());
            ensure!(
                a.dtype == b.dtype && a.shape.len() == b.shape.len(),
                invalid!("one branch gives {a}, and the other {b}")
            );
        }
        if self.target() < Target::V1_4 {
            return self.run_both(condition, branches, &pairs);
        }
        let condition = match condition {
            Value::Bool(size) | Value::Int(size) => size,
            other => self.read_int(self.reshape(self.truth(other)?, &[])?, 0, 1)?,
        };
        let mut unknown = Vec::new();
        let results: Vec<_> = pairs.iter().map(|&(a, b)| self.either(a, b, &mut unknown)).collect();
        let choice = If { condition, branches, results: results.clone() };
        self.program_mut().body.push(Inst::If(Box::new(choice)));
        for (x, axis) in unknown {
            self.measure(x, axis, self.size(x, axis))?;
        }
        Ok(results)
    }

    /// A value that is one of the two. The axes on which they differ are noted in `unknown`.
    fn either(&self, a: Tensor, b: Tensor, unknown: &mut Vec<(Tensor, usize)>) -> Tensor {
        let (left, right) = (self.shape(a), self.shape(b));
        let size = |(a, b): (&Size, &Size)| {
            let (min, max) = (a.bounds().0.min(b.bounds().0), a.upper_bound().max(b.upper_bound()));
            if a == b { a.clone() } else { self.new_symbol(min.max(0), max).into() }
        };
        let ty = Type::new(self.dtype(a), left.iter().zip(&right).map(size).collect::<Shape>());
        let x = self.program_mut().add_value(ty, Def::Region);
        let is_new =
            |&axis: &usize| left[axis] != right[axis] && self.size(x, axis).fixed().is_none();
        unknown.extend((0..left.len()).filter(is_new).map(|axis| (x, axis)));
        x
    }

    /// For runtimes without If: computes both branches, and picks from their results.
    fn run_both(
        &self,
        condition: Value,
        branches: [Block; 2],
        pairs: &[(Tensor, Tensor)],
    ) -> Result<Vec<Tensor>> {
        let refusal = |why| {
            unsupported!("ExecuTorch 1.3 would run both branches, but {why}; target 1.4 or later")
        };
        ensure!(
            pairs.iter().all(|&(a, b)| self.shape(a) == self.shape(b)),
            refusal("their results differ in shape")
        );
        ensure!(
            !branches.iter().any(|branch| self.can_fail(branch)),
            refusal("one of them checks, indexes or divides by data")
        );
        let condition = self.reshape(self.truth(condition)?, &[])?;
        self.program_mut().body.extend(branches.into_iter().flat_map(|branch| branch.insts));
        pairs.iter().map(|&(a, b)| self.choose(condition, a, b)).collect()
    }

    /// Whether the block could fail, or read stray memory, on data that it was not meant for.
    fn can_fail(&self, block: &Block) -> bool {
        block.insts.iter().any(|inst| match inst {
            Inst::Node(node) => match &**node {
                OpNode::Remainder(division) => {
                    !self.dtype(division.b).is_float() && self.weight(division.b).is_none()
                }
                OpNode::Take(_)
                | OpNode::TakeAlongAxis(_)
                | OpNode::Gather(_)
                | OpNode::GatherMm(_)
                | OpNode::GatherQmm(_)
                | OpNode::ScatterAdd(_)
                | OpNode::IndexCopy(_)
                | OpNode::ItemInt(_) => true,
                _ => inst.has_effect(),
            },
            _ => inst.has_effect() || inst.blocks().iter().any(|inner| self.can_fail(inner)),
        })
    }

    /// Runs `step` for each position on `axis` of the sequences, first to last. It gets the carried
    /// values and that position of each sequence, and gives the next carried values and its
    /// outputs. Returns the last carried values, and the outputs stacked along `axis`.
    ///
    /// A call with no step fails.
    pub fn scan(
        &self,
        axis: usize,
        initial: &[Tensor],
        sequences: &[Tensor],
        step: impl FnOnce(&[Tensor], &[Tensor]) -> Result<Scanned>,
    ) -> Result<Scanned> {
        let first = sequences.first().ok_or_else(|| invalid!("there is nothing to scan"))?;
        let steps = self.size(*first, axis);
        self.check(steps.is_ge(1), "a scan has no step")?;
        let new_value = |like: Tensor, shape: Shape| {
            let ty = Type::new(self.dtype(like), shape);
            self.program_mut().add_value(ty, Def::Region)
        };
        let mut params: Vec<_> = initial.iter().map(|&x| new_value(x, self.shape(x))).collect();
        for &sequence in sequences {
            self.rank_at_least(sequence, axis + 1)?;
            let mut shape = self.shape(sequence);
            self.check(
                shape.remove(axis).is_eq(&steps),
                "the sequences of a scan differ in length",
            )?;
            params.push(new_value(sequence, shape));
        }
        let first_local_symbol = self.new_symbol(0, 0).id;
        let body = self.block(|| {
            let (carried, outputs) = step(&params[..initial.len()], &params[initial.len()..])?;
            ensure!(carried.len() == initial.len(), invalid!("a step drops a carried value"));
            Ok([carried, outputs].concat())
        })?;
        let mut results = Vec::new();
        for (position, &x) in body.results.iter().enumerate() {
            let mut shape = self.shape(x);
            if let Some(&before) = initial.get(position) {
                let (from, to) = (self.program().ty(before).clone(), self.program().ty(x).clone());
                ensure!(from.agrees_with(&to), invalid!("a step turns {from} into {to}"));
                shape = from.shape;
            } else {
                self.rank_at_least(x, axis)?;
                shape.insert(axis, steps.clone());
            }
            let mut varies = false;
            for size in &shape {
                size.for_each_symbol(&mut |symbol| varies |= symbol.id > first_local_symbol);
            }
            ensure!(!varies, unsupported!("the shape of an output differs from step to step"));
            results.push(new_value(x, shape));
        }
        let (carried, outputs) = results.split_at(initial.len());
        let scanned = (carried.to_vec(), outputs.to_vec());
        let (initial, sequences) = (initial.to_vec(), sequences.to_vec());
        let scan = Scan { axis, initial, sequences, params, body, results };
        self.program_mut().body.push(Inst::Scan(Box::new(scan)));
        Ok(scanned)
    }

    /// What `build` emits, kept apart from the instructions so far.
    pub fn block(&self, build: impl FnOnce() -> Result<Vec<Tensor>>) -> Result<Block> {
        let outer = std::mem::take(&mut self.program_mut().body);
        let results = build();
        let insts = std::mem::replace(&mut self.program_mut().body, outer);
        Ok(Block { insts, results: results? })
    }
}
