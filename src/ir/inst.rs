//! Instructions, and the regions that some of them hold.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Kernel, Tensor};
use crate::base::size::Size;
use crate::wire::OpNode;

#[derive(Clone, Debug)]
pub(crate) enum Inst {
    /// SymSize and ItemInt define the one symbol of the linear size that is their result.
    Node(Arc<OpNode>),
    /// Fails the call if the size is zero, with a message that says what failed.
    Check(Size, Arc<str>),
    If(Box<If>),
    Scan(Box<Scan>),
    /// Only in a program's body, and gone once that is cut into delegates.
    Kernel(Box<Kernel>),
}

/// Instructions that may read any value defined before the instruction that holds them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    pub insts: Vec<Inst>,
    pub results: Vec<Tensor>,
}

#[derive(Clone, Debug)]
pub(crate) struct If {
    pub condition: Size,
    /// The first runs if the condition is not zero, the second if it is.
    pub branches: [Block; 2],
    pub results: Vec<Tensor>,
}

/// Runs `body` once for each position on `axis` of the `sequences`, of which there is at least one.
#[derive(Clone, Debug)]
pub(crate) struct Scan {
    pub axis: usize,
    pub initial: Vec<Tensor>,
    pub sequences: Vec<Tensor>,
    /// The carried values, then one step of each sequence.
    pub params: Vec<Tensor>,
    /// Its results are the next carried values, then one step of each output.
    pub body: Block,
    /// The last carried values, then the outputs stacked along `axis`.
    pub results: Vec<Tensor>,
}

impl Inst {
    pub fn blocks(&self) -> &[Block] {
        match self {
            Inst::Node(_) | Inst::Check(..) | Inst::Kernel(_) => &[],
            Inst::If(choice) => &choice.branches,
            Inst::Scan(scan) => std::slice::from_ref(&scan.body),
        }
    }

    pub fn blocks_mut(&mut self) -> &mut [Block] {
        match self {
            Inst::Node(_) | Inst::Check(..) | Inst::Kernel(_) => &mut [],
            Inst::If(choice) => &mut choice.branches,
            Inst::Scan(scan) => std::slice::from_mut(&mut scan.body),
        }
    }

    /// The values that it reads itself, leaving out those that only its blocks read.
    pub fn operands(&self) -> SmallVec<[Tensor; 4]> {
        let mut operands = SmallVec::new();
        match self {
            Inst::Node(node) => node.for_each_input(&mut |input| operands.push(input)),
            Inst::Scan(scan) => {
                operands.extend(scan.initial.iter().chain(&scan.sequences).copied())
            }
            Inst::Kernel(kernel) => operands.extend(kernel.operands()),
            Inst::Check(..) | Inst::If(_) => {}
        }
        operands
    }

    /// Visits every value that it or its blocks read.
    pub fn for_each_read(&self, visit: &mut dyn FnMut(Tensor)) {
        if let Inst::Node(node) = self {
            return node.for_each_input(visit);
        }
        self.operands().into_iter().for_each(&mut *visit);
        for block in self.blocks() {
            block.insts.iter().for_each(|inst| inst.for_each_read(visit));
            block.results.iter().copied().for_each(&mut *visit);
        }
    }

    pub fn results(&self) -> SmallVec<[Tensor; 4]> {
        let mut results = SmallVec::new();
        match self {
            Inst::Node(node) => node.for_each_output(&mut |output| results.push(output)),
            Inst::If(choice) => results.extend_from_slice(&choice.results),
            Inst::Scan(scan) => results.extend_from_slice(&scan.results),
            Inst::Kernel(kernel) => results.extend_from_slice(&kernel.results),
            Inst::Check(..) => {}
        }
        results
    }

    /// The values that its blocks start with.
    pub fn params(&self) -> &[Tensor] {
        match self {
            Inst::Scan(scan) => &scan.params,
            _ => &[],
        }
    }

    /// Whether it must run even if nothing reads its results.
    pub fn has_effect(&self) -> bool {
        match self {
            Inst::Node(node) => matches!(**node, OpNode::UpdateAndAttend(_)),
            Inst::Check(..) => true,
            _ => self.blocks().iter().flat_map(|block| &block.insts).any(Inst::has_effect),
        }
    }
}
