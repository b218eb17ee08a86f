//! Checks a program's invariants:
//!
//! - Every value and symbol is defined before it is read, in its own block or an enclosing one,
//!   and no value is defined twice.
//! - Every node passes inference, which rejects the runtime's traps, and has the types inferred.
//! - Every node is known to the target.
//! - Branches agree with their If in dtype and rank, and carried values and states keep their type.

use foldhash::HashSet;

use super::{Block, Def, Input, Inst, Output, Program, Tensor};
use crate::base::error::{Within, ensure, internal, unsupported};
use crate::base::size::Size;
use crate::wire::OpNode;
use crate::{Result, Target};

struct Verifier<'a> {
    program: &'a Program,
    target: Target,
    visible: Vec<bool>,
    symbols: HashSet<u32>,
}

impl Program {
    pub fn verify(&self, target: Target) -> Result<()> {
        let visible = vec![false; self.value_count()];
        let mut verifier = Verifier { program: self, target, visible, symbols: HashSet::default() };
        for input in &self.inputs {
            match input {
                Input::Tensor(tensor) => verifier.define(*tensor)?,
                Input::Fixed(_) => {}
            }
        }
        self.states.iter().try_for_each(|state| verifier.define(state.before))?;
        self.body.iter().try_for_each(|inst| verifier.inst(inst))?;
        self.results().try_for_each(|result| verifier.read(result))?;
        for output in &self.outputs {
            if let Output::Int(size) = output {
                verifier.read_size(size)?;
            }
        }
        self.states.iter().try_for_each(|state| verifier.same_type(state.before, state.after))
    }
}

impl Verifier<'_> {
    fn define(&mut self, tensor: Tensor) -> Result<()> {
        let was_visible = std::mem::replace(&mut self.visible[tensor.0 as usize], true);
        ensure!(!was_visible, internal!("{tensor} is defined twice"));
        Ok(())
    }

    fn define_symbol(&mut self, size: &Size) -> Result<()> {
        let (_, symbol, _) = size.as_linear().ok_or_else(|| internal!("{size} is not linear"))?;
        self.symbols.insert(symbol.id);
        Ok(())
    }

    fn read(&self, tensor: Tensor) -> Result<()> {
        ensure!(
            self.visible[tensor.0 as usize] || matches!(self.program.def(tensor), Def::Constant(_)),
            internal!("{tensor} is read where it is not defined")
        );
        Ok(())
    }

    fn read_size(&self, size: &Size) -> Result<()> {
        let mut defined = true;
        size.for_each_symbol(&mut |symbol| defined &= self.symbols.contains(&symbol.id));
        ensure!(defined, internal!("the size {size} is read where it is not defined"));
        Ok(())
    }

    fn same_type(&self, a: Tensor, b: Tensor) -> Result<()> {
        let (left, right) = (self.program.ty(a), self.program.ty(b));
        ensure!(left.agrees_with(right), internal!("{a} is {left}, but {b} is {right}"));
        Ok(())
    }

    fn inst(&mut self, inst: &Inst) -> Result<()> {
        inst.operands().into_iter().try_for_each(|operand| self.read(operand))?;
        for block in inst.blocks() {
            self.block(block, inst.params())?;
        }
        match inst {
            Inst::Node(node) => self.node(node, &inst.results()).within(|| node)?,
            Inst::Check(size, _) => self.read_size(size)?,
            Inst::Kernel(kernel) => kernel.sizes().try_for_each(|size| self.read_size(size))?,
            Inst::If(choice) => {
                self.read_size(&choice.condition)?;
                self.require(Target::V1_4, "If")?;
                for branch in &choice.branches {
                    let mut pairs = branch.results.iter().zip(&choice.results);
                    ensure!(
                        pairs.len() == choice.results.len(),
                        internal!("a branch lacks results")
                    );
                    pairs.try_for_each(|(&a, &b)| self.same_type(a, b))?;
                }
            }
            Inst::Scan(scan) => {
                ensure!(!scan.sequences.is_empty(), internal!("a Scan has no sequence"));
                let mut carried = scan.initial.iter().zip(&scan.body.results);
                carried.try_for_each(|(&a, &b)| self.same_type(a, b))?;
            }
        }
        inst.results().into_iter().try_for_each(|result| self.define(result))
    }

    fn require(&self, release: Target, node: &str) -> Result<()> {
        ensure!(release <= self.target, unsupported!("{node} needs ExecuTorch {release} or later"));
        Ok(())
    }

    fn node(&mut self, node: &OpNode, results: &[Tensor]) -> Result<()> {
        self.require(node.oldest_release(), node.name())?;
        let mut sizes = Ok(());
        node.for_each_vid_input(&mut |vid| {
            sizes = sizes.clone().and_then(|()| self.read_size(self.program.size(vid)));
        });
        sizes?;
        let types = self.program.infer(node).map_err(|error| internal!("{error}"))?;
        for (inferred, &result) in types.iter().zip(results) {
            let stated = self.program.ty(result);
            ensure!(inferred.agrees_with(stated), internal!("gives {inferred}, not {stated}"));
        }
        node.vid_output().map_or(Ok(()), |vid| self.define_symbol(self.program.size(vid)))
    }

    fn block(&mut self, block: &Block, params: &[Tensor]) -> Result<()> {
        let outer_symbols = self.symbols.clone();
        params.iter().try_for_each(|&param| self.define(param))?;
        block.insts.iter().try_for_each(|inst| self.inst(inst))?;
        block.results.iter().try_for_each(|&result| self.read(result))?;
        for local in block.insts.iter().flat_map(Inst::results).chain(params.iter().copied()) {
            self.visible[local.0 as usize] = false;
        }
        self.symbols = outer_symbols;
        Ok(())
    }
}
