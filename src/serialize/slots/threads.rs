//! Keeps a state in its own slot on its way through branches and loops. MLX writes a cache in place
//! only if no other slot still holds the old one.

use foldhash::{HashMap, HashSet};

use crate::ir::{Block, Inst, Program, Tensor};

/// For each value that can take a state's slot, what that state holds when the call begins.
pub(super) fn of(program: &Program) -> HashMap<Tensor, Tensor> {
    let mut threads = HashMap::default();
    if program.states.iter().all(|state| !state.is_threaded) {
        return threads;
    }
    let mut parents = HashMap::default();
    note_parents(&program.body, &mut parents);
    for state in program.states.iter().filter(|state| state.is_threaded) {
        let line =
            Vec::from_iter(std::iter::successors(Some(state.after), |x| parents.get(x).copied()));
        if line.last() == Some(&state.before) {
            threads.extend(line.into_iter().map(|x| (x, state.before)));
        }
    }
    add_replacements(&program.body, &mut threads);
    loop {
        let mut walk =
            Walk { threads: &threads, holders: HashMap::default(), intruders: HashSet::default() };
        walk.insts(&program.body);
        program.results().for_each(|x| walk.read(x));
        let intruders = walk.intruders;
        if intruders.is_empty() {
            return threads;
        }
        // What a loop carries has one slot, so it cannot be left out by itself.
        let loops = program.body.iter().filter(|inst| matches!(inst, Inst::Scan(_)));
        let carried = loops.flat_map(|inst| inst.params().iter().copied().chain(inst.results()));
        let broken: HashSet<_> =
            carried.filter(|x| intruders.contains(x)).map(|x| threads[&x]).collect();
        threads.retain(|x, state| !intruders.contains(x) && !broken.contains(state));
    }
}

/// A value's parent is what it is a later version of. Of two branches, the second keeps or does least.
fn note_parents(insts: &[Inst], parents: &mut HashMap<Tensor, Tensor>) {
    for inst in insts {
        inst.blocks().iter().for_each(|block| note_parents(&block.insts, parents));
        let mut note = |children: &[Tensor], own: &[Tensor]| {
            parents.extend(children.iter().copied().zip(own.iter().copied()))
        };
        match inst {
            Inst::Node(node) => note(&inst.results(), node.updated().as_slice()),
            Inst::If(choice) => note(&choice.results, &choice.branches[1].results),
            Inst::Scan(scan) => {
                note(&scan.params, &scan.initial);
                note(&scan.results[..scan.initial.len()], &scan.body.results);
            }
            _ => {}
        }
    }
}

/// What a first branch makes to replace a state goes to its slot too, or it would outlive its use.
fn add_replacements(insts: &[Inst], threads: &mut HashMap<Tensor, Tensor>) {
    for inst in insts {
        if let Inst::If(choice) = inst {
            let first = &choice.branches[0];
            let nodes = first.insts.iter().filter(|inst| matches!(inst, Inst::Node(_)));
            let made = HashSet::from_iter(nodes.flat_map(Inst::results));
            for (result, own) in choice.results.iter().zip(&first.results) {
                if let Some(&state) = threads.get(result).filter(|_| made.contains(own)) {
                    threads.entry(*own).or_insert(state);
                }
            }
        }
        inst.blocks().iter().for_each(|block| add_replacements(&block.insts, threads));
    }
}

/// Follows what each state's slot holds, to find the values that replace one which is read later.
struct Walk<'a> {
    threads: &'a HashMap<Tensor, Tensor>,
    holders: HashMap<Tensor, Tensor>,
    intruders: HashSet<Tensor>,
}

impl Walk<'_> {
    fn read(&mut self, x: Tensor) {
        let holder = self.threads.get(&x).and_then(|state| self.holders.get(state));
        self.intruders.extend(holder.filter(|&&holder| holder != x));
    }

    fn write(&mut self, x: Tensor) {
        self.holders.extend(self.threads.get(&x).map(|&state| (state, x)));
    }

    fn copy(&mut self, from: &[Tensor], to: &[Tensor]) {
        for (&from, &to) in from.iter().zip(to) {
            self.read(from);
            self.write(to);
        }
    }

    fn block(&mut self, block: &Block, results: &[Tensor]) {
        self.insts(&block.insts);
        self.copy(&block.results, results);
    }

    fn insts(&mut self, insts: &[Inst]) {
        for inst in insts {
            match inst {
                Inst::If(choice) => {
                    let before = self.holders.clone();
                    self.block(&choice.branches[0], &choice.results);
                    let mut changed = std::mem::replace(&mut self.holders, before.clone());
                    self.block(&choice.branches[1], &choice.results);
                    changed.retain(|state, holder| before.get(state) != Some(holder));
                    self.holders.extend(changed);
                }
                Inst::Scan(scan) => {
                    self.copy(&scan.initial, &scan.params);
                    scan.sequences.iter().for_each(|&x| self.read(x));
                    self.block(&scan.body, &scan.results);
                }
                _ => {
                    inst.operands().into_iter().for_each(|x| self.read(x));
                    inst.results().into_iter().for_each(|x| self.write(x));
                }
            }
        }
    }
}
