//! Assigns tensor slots by liveness.
//!
//! Each distinct temporary slot pins a buffer until the call ends, so slots are recycled, and an
//! output's slot holds intermediates until its own value is due.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use foldhash::HashMap;

use crate::ir::{Def, Input, Inst, Output, Program, Tensor};
use crate::wire::Tid;

const END_OF_CALL: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Slots {
    by_value: Vec<Option<Tid>>,
    /// The value that each slot but the temporaries is for: constants, inputs, outputs, states.
    pub owners: Vec<Tensor>,
    pub constant_count: u32,
    pub input_count: u32,
    pub output_count: u32,
    pub temporary_count: u32,
}

/// When a value is written and last read, counted in instructions.
#[derive(Clone, Copy, Default)]
struct Life {
    start: u32,
    end: u32,
    /// How many regions enclose its definition.
    depth: usize,
}

impl Slots {
    pub fn of(&self, value: Tensor) -> Tid {
        self.by_value[value.0 as usize].expect("a verified program defines every value it reads")
    }

    pub fn allocate(program: &Program) -> Self {
        let lives = Lives::of(program);
        let mut slots = Slots { by_value: vec![None; program.value_count()], ..Slots::default() };
        slots.constant_count = slots.reserve(lives.constants.iter().copied());
        slots.input_count = slots.reserve(program.inputs.iter().filter_map(|input| match input {
            Input::Tensor(tensor) => Some(*tensor),
            _ => None,
        }));
        let first_output = slots.owners.len();
        slots.output_count =
            slots.reserve(program.outputs.iter().filter_map(|output| match output {
                Output::Tensor(tensor) => Some(*tensor),
                _ => None,
            }));
        let outputs = first_output..slots.owners.len();
        slots.reserve(program.states.iter().map(|state| state.before));
        for (value, state) in super::threads::of(program) {
            slots.by_value[value.0 as usize] = slots.by_value[state.0 as usize];
        }
        for state in program.states.iter().filter(|state| !state.is_threaded) {
            let unplaced = slots.by_value[state.after.0 as usize].is_none();
            if unplaced && lives.get(state.before).end <= lives.get(state.after).start {
                slots.by_value[state.after.0 as usize] = slots.by_value[state.before.0 as usize];
            }
        }
        slots.place_intermediates(&lives, outputs);
        for &(param, result) in &lives.carried {
            slots.by_value[param.0 as usize] = slots.by_value[result.0 as usize];
        }
        slots
    }

    /// Gives each value that has no slot yet one of its own, and counts those.
    fn reserve(&mut self, values: impl Iterator<Item = Tensor>) -> u32 {
        let before = self.owners.len();
        for value in values {
            self.by_value[value.0 as usize].get_or_insert_with(|| {
                self.owners.push(value);
                Tid(self.owners.len() as u32 - 1)
            });
        }
        (self.owners.len() - before) as u32
    }

    fn place_intermediates(&mut self, lives: &Lives, outputs: std::ops::Range<usize>) {
        // Free slots, each with the time at which its owner needs it.
        let due: HashMap<Tid, u32> =
            outputs.map(|slot| (Tid(slot as u32), lives.get(self.owners[slot]).start)).collect();
        let mut free: BTreeSet<(u32, Tid)> =
            due.iter().map(|(&slot, &time)| (time, slot)).collect();
        let mut taken: BinaryHeap<Reverse<(u32, Tid)>> = BinaryHeap::new();
        for &value in &lives.computed {
            if self.by_value[value.0 as usize].is_some() {
                continue;
            }
            let life = lives.get(value);
            // A node may write the slot of an operand that it is the last to read.
            while let Some(&Reverse((_, slot))) = taken.peek().filter(|next| next.0.0 <= life.start)
            {
                taken.pop();
                free.insert((due.get(&slot).copied().unwrap_or(END_OF_CALL), slot));
            }
            let end = life.end.max(life.start + 1);
            let found = free.range((end, Tid(0))..).next().copied();
            let slot = found.and_then(|entry| free.take(&entry)).map(|(_, slot)| slot);
            let slot = slot.unwrap_or_else(|| {
                self.temporary_count += 1;
                Tid(self.owners.len() as u32 + self.temporary_count - 1)
            });
            self.by_value[value.0 as usize] = Some(slot);
            taken.push(Reverse((end, slot)));
        }
    }
}

struct Lives<'a> {
    program: &'a Program,
    lives: Vec<Life>,
    now: u32,
    /// For each open region, the outer values that it reads, which must outlast it.
    captured: Vec<Vec<Tensor>>,
    /// In the order of their reads, with repeats.
    constants: Vec<Tensor>,
    /// The values that instructions define, in order.
    computed: Vec<Tensor>,
    /// Each carried parameter of a Scan, and the result whose slot it shares.
    carried: Vec<(Tensor, Tensor)>,
}

impl<'a> Lives<'a> {
    fn of(program: &'a Program) -> Self {
        let mut lives = Lives {
            program,
            lives: vec![Life::default(); program.value_count()],
            now: 0,
            captured: Vec::new(),
            constants: Vec::new(),
            computed: Vec::new(),
            carried: Vec::new(),
        };
        program.body.iter().for_each(|inst| lives.visit(inst));
        lives.now = END_OF_CALL;
        program.results().for_each(|result| lives.read(result));
        lives
    }

    fn get(&self, value: Tensor) -> Life {
        self.lives[value.0 as usize]
    }

    fn read(&mut self, value: Tensor) {
        if matches!(self.program.def(value), Def::Constant(_)) {
            self.constants.push(value);
        }
        let life = &mut self.lives[value.0 as usize];
        life.end = self.now;
        if let Some(region) = self.captured.get_mut(life.depth) {
            region.push(value);
        }
    }

    fn write(&mut self, value: Tensor) {
        self.lives[value.0 as usize] = Life { start: self.now, end: 0, depth: self.captured.len() };
        self.computed.push(value);
    }

    fn visit(&mut self, inst: &Inst) {
        self.now += 1;
        let (operands, results) = (inst.operands(), inst.results());
        operands.iter().for_each(|&operand| self.read(operand));
        results.iter().for_each(|&result| self.write(result));
        if inst.blocks().is_empty() {
            return;
        }
        let carried = if let Inst::Scan(scan) = inst { scan.initial.len() } else { 0 };
        let (carried, steps) = inst.params().split_at(carried);
        self.carried.extend(carried.iter().copied().zip(results.iter().copied()));
        steps.iter().for_each(|&step| self.write(step));
        self.captured.push(Vec::new());
        for block in inst.blocks() {
            block.insts.iter().for_each(|inner| self.visit(inner));
            self.now += 1;
            block.results.iter().for_each(|&result| self.read(result));
        }
        let captured = self.captured.pop().unwrap_or_default();
        self.now += 1;
        // The region's own slots are in use throughout, as are all that it reads.
        for &value in captured.iter().chain(&operands).chain(&results).chain(steps) {
            self.read(value);
        }
    }
}
