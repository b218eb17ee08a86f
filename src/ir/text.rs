//! A program as text, for dumps and tests.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use super::{Constant, Input, Inst, Output, Program, Tensor};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for input in &self.inputs {
            match input {
                Input::Tensor(tensor) => writeln!(f, "input {tensor}: {}", self.ty(*tensor))?,
                Input::Fixed(literal) => writeln!(f, "input {literal:?}")?,
            }
        }
        for state in &self.states {
            writeln!(f, "state {}: {} {:?}", state.before, self.ty(state.before), state.name)?;
        }
        let mut read: BTreeSet<Tensor> = self.results().collect();
        self.body.iter().for_each(|inst| inst.for_each_read(&mut |x| _ = read.insert(x)));
        for tensor in read {
            if let Some(Constant { name, .. }) = self.constant(tensor) {
                writeln!(f, "constant {tensor}: {} {name:?}", self.ty(tensor))?;
            }
        }
        self.write_insts(f, &self.body, "")?;
        for state in &self.states {
            writeln!(f, "update {} = {}", state.before, state.after)?;
        }
        self.outputs.iter().try_for_each(|output| match output {
            Output::Tensor(tensor) => writeln!(f, "output {tensor}"),
            Output::Int(size) => writeln!(f, "output {size}"),
            Output::Fixed(literal) => writeln!(f, "output {literal:?}"),
        })
    }
}

fn list(tensors: &[Tensor]) -> String {
    tensors.iter().map(Tensor::to_string).collect::<Vec<_>>().join(", ")
}

impl Program {
    fn write_insts(&self, f: &mut fmt::Formatter<'_>, insts: &[Inst], indent: &str) -> fmt::Result {
        for inst in insts {
            let results = list(&inst.results());
            f.write_str(indent)?;
            match inst {
                Inst::Node(node) => write!(f, "{node}")?,
                Inst::Check(size, message) => write!(f, "check {size} else {message:?}")?,
                Inst::Kernel(kernel) => {
                    write!(f, "{results} = kernel {} {}", kernel.name, list(&inst.operands()))?
                }
                Inst::If(choice) => write!(f, "{results} = if {}", choice.condition)?,
                Inst::Scan(scan) => write!(
                    f,
                    "{results} = scan axis={} initial=[{}] sequences=[{}] as [{}]",
                    scan.axis,
                    list(&scan.initial),
                    list(&scan.sequences),
                    list(&scan.params)
                )?,
            }
            writeln!(f, "{}", self.annotation(inst))?;
            for block in inst.blocks() {
                self.write_insts(f, &block.insts, &format!("{indent}  "))?;
                writeln!(f, "{indent}  yield {}", list(&block.results))?;
            }
        }
        Ok(())
    }

    /// The types of the results, and what each size operand stands for.
    fn annotation(&self, inst: &Inst) -> String {
        let mut text = String::new();
        inst.results().iter().for_each(|&result| _ = write!(text, " : {}", self.ty(result)));
        if let Inst::Node(node) = inst {
            let mut explain = |vid| _ = write!(text, " ; {vid} is {}", self.size(vid));
            node.for_each_vid_input(&mut explain);
            node.vid_output().into_iter().for_each(explain);
        }
        text
    }
}
