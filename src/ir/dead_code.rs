//! Drops the instructions that nothing needs, and counts the uses of what is left.

use foldhash::HashSet;

use super::{Inst, Output, Program};
use crate::base::size::Size;
use crate::wire::Vid;

struct Needed<'a> {
    program: &'a Program,
    uses: Vec<u32>,
    sizes: HashSet<Vid>,
    symbols: HashSet<u32>,
}

impl Program {
    /// Returns how many operands and results name each value.
    pub fn remove_dead_code(&mut self) -> Vec<u32> {
        let mut body = std::mem::take(&mut self.body);
        let mut needed = Needed {
            program: self,
            uses: vec![0; self.value_count()],
            sizes: HashSet::default(),
            symbols: HashSet::default(),
        };
        self.results().for_each(|result| needed.uses[result.0 as usize] += 1);
        for output in &self.outputs {
            if let Output::Int(size) = output {
                needed.add_size(size);
            }
        }
        needed.sweep(&mut body);
        let uses = needed.uses;
        self.body = body;
        uses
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
        inst.results().iter().any(|result| self.uses[result.0 as usize] > 0) || inst.has_effect()
    }

    fn add_reads(&mut self, inst: &mut Inst) {
        for block in inst.blocks_mut() {
            block.results.iter().for_each(|result| self.uses[result.0 as usize] += 1);
            self.sweep(&mut block.insts);
        }
        inst.operands().iter().for_each(|operand| self.uses[operand.0 as usize] += 1);
        match inst {
            Inst::Node(node) => node.for_each_vid_input(&mut |vid| {
                if self.sizes.insert(vid) {
                    self.add_size(self.program.size(vid));
                }
            }),
            Inst::Check(size, _) => self.add_size(size),
            Inst::If(choice) => self.add_size(&choice.condition),
            Inst::Kernel(kernel) => kernel.sizes().for_each(|size| self.add_size(size)),
            Inst::Scan(_) => {}
        }
    }
}
