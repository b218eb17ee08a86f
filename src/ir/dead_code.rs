//! Drops the instructions that nothing needs.

use foldhash::HashSet;

use super::{Inst, Output, Program};
use crate::size::Size;
use crate::wire::Vid;

struct Needed<'a> {
    program: &'a Program,
    values: Vec<bool>,
    sizes: HashSet<Vid>,
    symbols: HashSet<u32>,
}

impl Program {
    pub fn remove_dead_code(&mut self) {
        let mut body = std::mem::take(&mut self.body);
        let mut needed = Needed {
            program: self,
            values: vec![false; self.value_count()],
            sizes: HashSet::default(),
            symbols: HashSet::default(),
        };
        self.results().for_each(|result| needed.values[result.0 as usize] = true);
        for output in &self.outputs {
            if let Output::Int(size) = output {
                needed.add_size(size);
            }
        }
        needed.sweep(&mut body);
        self.body = body;
    }
}

impl Needed<'_> {
    fn add_size(&mut self, size: &Size) {
        size.for_each_symbol(&mut |symbol| _ = self.symbols.insert(symbol.id));
    }

    fn sweep(&mut self, insts: &mut Vec<Inst>) {
        insts.reverse();
        insts.retain_mut(|inst| {
            let keep = self.needs(inst);
            if keep {
                self.add_reads(inst);
            }
            keep
        });
        insts.reverse();
    }

    fn needs(&self, inst: &Inst) -> bool {
        if let Inst::Node(node) = inst
            && let Some(vid) = node.vid_output()
        {
            let defined = self.program.size(vid).as_linear();
            return defined.is_some_and(|(_, symbol, _)| self.symbols.contains(&symbol.id));
        }
        inst.results().iter().any(|result| self.values[result.0 as usize]) || inst.has_effect()
    }

    fn add_reads(&mut self, inst: &mut Inst) {
        for block in inst.blocks_mut() {
            block.results.iter().for_each(|result| self.values[result.0 as usize] = true);
            self.sweep(&mut block.insts);
        }
        inst.operands().iter().for_each(|operand| self.values[operand.0 as usize] = true);
        match inst {
            Inst::Node(node) => node.for_each_vid_input(&mut |vid| {
                if self.sizes.insert(vid) {
                    self.add_size(self.program.size(vid));
                }
            }),
            Inst::Check(size) => self.add_size(size),
            Inst::If(choice) => self.add_size(&choice.condition),
            Inst::Kernel(kernel) => kernel.sizes().for_each(|size| self.add_size(size)),
            Inst::Scan(_) => {}
        }
    }
}
