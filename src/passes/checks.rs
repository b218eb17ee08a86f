//! Makes each check once, as soon as its sizes are known. A call then fails before it does any work
//! or writes any state, and checks that stand together share their instructions.

use foldhash::{HashMap, HashSet};

use super::Options;
use crate::Result;
use crate::ir::Inst;
use crate::ops::Cx;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    let mut program = cx.program_mut();
    // Each instruction comes with the checks that follow it, and the first is none.
    let mut runs: Vec<Vec<Inst>> = vec![Vec::new()];
    let (mut definers, mut made) = (HashMap::default(), HashSet::default());
    // A check may guard what a later one computes, such as a divisor, so they keep their order.
    let mut earliest = 0;
    for inst in std::mem::take(&mut program.body) {
        match &inst {
            Inst::Check(truth, _) => {
                truth.for_each_symbol(&mut |symbol| {
                    earliest =
                        earliest.max(definers.get(&symbol.id).copied().unwrap_or(runs.len() - 1));
                });
                runs[earliest].extend(made.insert(truth.clone()).then_some(inst));
                continue;
            }
            Inst::Node(node) if let Some(vid) = node.vid_output() => {
                program.size(vid).for_each_symbol(&mut |symbol| {
                    _ = definers.entry(symbol.id).or_insert(runs.len())
                });
            }
            _ => {}
        }
        runs.push(vec![inst]);
    }
    program.body = runs.into_iter().flatten().collect();
    Ok(())
}
