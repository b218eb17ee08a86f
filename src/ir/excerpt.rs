//! Copies part of a program into a new one, at a cost that depends on that part alone.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Def, Input, Inst, Program, Tensor};

/// Values and interned sizes get new numbers; symbols keep theirs.
pub(crate) struct Excerpt<'a> {
    source: &'a Program,
    copies: HashMap<Tensor, Tensor>,
    pub program: Program,
}

impl<'a> Excerpt<'a> {
    pub fn of(source: &'a Program) -> Self {
        let program = Program { symbol_count: source.symbol_count, ..Program::default() };
        Self { source, copies: HashMap::default(), program }
    }

    /// Makes a value, which must not have been copied yet, the next input.
    pub fn add_input(&mut self, x: Tensor) {
        let copy = self.program.add_value(self.source.ty(x).clone(), Def::Input);
        self.copies.insert(x, copy);
        self.program.inputs.push(Input::Tensor(copy));
        self.program
            .boundary
            .input_names
            .extend(self.source.boundary.input_names.get(&x).map(|n| (copy, n.clone())));
    }

    pub fn value(&mut self, x: Tensor) -> Tensor {
        let Self { source, copies, program } = self;
        *copies
            .entry(x)
            .or_insert_with(|| program.add_value(source.ty(x).clone(), source.def(x).clone()))
    }

    fn rename<'t>(&mut self, values: impl IntoIterator<Item = &'t mut Tensor>) {
        values.into_iter().for_each(|x| *x = self.value(*x));
    }

    pub fn push(&mut self, mut inst: Inst) {
        match &mut inst {
            Inst::Node(shared) => {
                let node = Arc::make_mut(shared);
                node.for_each_input_mut(&mut |x| *x = self.value(*x));
                node.for_each_output_mut(&mut |x| *x = self.value(*x));
                let mut intern = |vid| self.program.intern(self.source.size(vid).clone());
                node.for_each_vid_input_mut(&mut |vid| *vid = intern(*vid));
                node.vid_output_mut().into_iter().for_each(|vid| *vid = intern(*vid));
                return self.program.push_existing(shared.clone());
            }
            Inst::Check(..) => {}
            Inst::If(choice) => self.rename(&mut choice.results),
            Inst::Scan(scan) => {
                self.rename(scan.initial.iter_mut().chain(&mut scan.sequences));
                self.rename(scan.params.iter_mut().chain(&mut scan.results));
            }
            Inst::Kernel(kernel) => {
                self.rename(kernel.operands_mut());
                self.rename(&mut kernel.results);
            }
        }
        for block in inst.blocks_mut() {
            let outer = std::mem::take(&mut self.program.body);
            block.insts.drain(..).for_each(|inner| self.push(inner));
            block.insts = std::mem::replace(&mut self.program.body, outer);
            self.rename(&mut block.results);
        }
        self.program.body.push(inst);
    }
}
