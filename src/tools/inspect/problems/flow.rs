//! Follows a delegate's chains: which slots each needs, which it sets, and what it may not write.
//!
//! A chain is walked once, and its [`Effect`] stands in for it wherever it is run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::rc::Rc;

use super::nodes::check_result;
use super::{Problems, Site};
use crate::Result;
use crate::base::error::{ensure, invalid};
use crate::serialize::{Ranges, limits};
use crate::tools::inspect::slot::Slot;
use crate::wire::{IntOrVid, MLXGraph, OpNode, ScanNode, SlotVariant, Tid};

/// How many slots of effects may be passed to callers: this many, and more for each read or write.
/// Only long chains that many instructions share come near it.
const FIRST_CREDIT: usize = 1 << 19;
const CREDIT_PER_ACCESS: usize = 4;

/// What running a chain asks of the slots, and does to them.
#[derive(Default)]
struct Effect {
    /// The first read of each slot that the chain may not have written by then.
    needs: BTreeMap<Slot, Site>,
    /// The slots that it writes whichever branches it takes.
    sets: BTreeSet<Slot>,
    /// How many levels of chains it runs.
    height: usize,
}

enum Visit {
    Running,
    Done(Rc<Effect>),
}

struct Flow<'a> {
    graph: &'a MLXGraph,
    ranges: &'a Ranges,
    delegate: usize,
    problems: &'a mut Problems,
    visits: HashMap<usize, Visit>,
    is_init: bool,
    /// The runtime has no room for the state slots past this one.
    last_state: Option<u32>,
    /// `None` once it has run out.
    credit: Option<usize>,
}

pub(super) fn check(graph: &MLXGraph, ranges: &Ranges, delegate: usize, problems: &mut Problems) {
    let last_state = graph.mutable_buffer_map.iter().map(|slot| slot.idx).max();
    let (visits, credit) = (HashMap::new(), Some(FIRST_CREDIT));
    Flow { graph, ranges, delegate, problems, visits, is_init: false, last_state, credit }.check();
}

impl Flow<'_> {
    fn check(mut self) {
        let (graph, ranges, place) =
            (self.graph, self.ranges, format!("delegate {}", self.delegate));
        // The main chain goes first, so a chain that both run is held to its stricter rules.
        let main = self.run(graph.main_chain_idx.into(), format_args!("{place}, main chain"), 0);
        self.is_init = true;
        let init = Some(graph.init_chain_idx).filter(|&index| index >= 0);
        let init =
            init.and_then(|index| self.run(index.into(), format_args!("{place}, init chain"), 0));
        self.is_init = false;
        if self.credit.is_none() {
            let cause = "its chains are run from too many places to check what they read";
            return self.problems.add(place, cause);
        }

        let is_state =
            |slot: &Slot| matches!(slot, Slot::Tensor(tid) if ranges.buffers.contains(&tid.0));
        let states = graph.mutable_buffer_map.iter().filter_map(Slot::of).filter(is_state);
        let mut call = Effect { sets: states.collect(), ..Effect::default() };
        if let Some(init) = init {
            self.report_needs(&init, &call.sets);
            call.sets.extend(init.sets.iter().copied().filter(is_state));
        }
        for (index, input) in graph.input_map.iter().enumerate() {
            let place = format_args!("{place}, input {index}");
            match self.problems.check(place, port(input)) {
                // Only a node may not write there.
                Some(slot @ Slot::Tensor(tid)) if ranges.inputs.contains(&tid.0) => {
                    call.sets.insert(slot);
                }
                Some(slot) => self.write(slot, place, &mut call),
                None => {}
            }
        }
        let Some(main) = main else { return };
        self.report_needs(&main, &call.sets);
        for (index, output) in graph.output_map.iter().enumerate() {
            let outcome = port(output).and_then(|slot| {
                let is_set = call.sets.contains(&slot) || main.sets.contains(&slot);
                ensure!(
                    !self.needs_writing(slot)? || is_set,
                    invalid!("a call can end without writing {slot}")
                );
                Ok(())
            });
            self.problems.check(format_args!("{place}, output {index}"), outcome);
        }
    }

    fn report_needs(&mut self, effect: &Effect, set: &BTreeSet<Slot>) {
        for (slot, site) in effect.needs.iter().filter(|(slot, _)| !set.contains(slot)) {
            self.problems.add(site, format_args!("{slot} can be read before it is written"));
        }
    }

    /// The effect of a chain that `caller` runs, or `None` if it cannot.
    fn run(&mut self, chain: i64, caller: impl Display, depth: usize) -> Option<Rc<Effect>> {
        let outcome = self.effect_of(chain, depth);
        self.problems.check(caller, outcome)
    }

    fn effect_of(&mut self, chain: i64, depth: usize) -> Result<Rc<Effect>> {
        let chains = &self.graph.instruction_chains;
        let index = usize::try_from(chain).ok().filter(|&index| index < chains.len());
        let chain = index.ok_or_else(|| invalid!("there is no chain {chain}"))?;
        match self.visits.get(&chain) {
            Some(Visit::Running) => {
                return Err(invalid!("chain {chain} runs itself, which can overflow the stack"));
            }
            Some(Visit::Done(effect)) => {
                return limits::check_nesting(depth + effect.height).map(|()| effect.clone());
            }
            None => limits::check_nesting(depth)?,
        }
        self.visits.insert(chain, Visit::Running);
        let mut effect = Effect::default();
        for (index, instruction) in chains[chain].instructions.iter().enumerate() {
            let site = Site { delegate: self.delegate, chain, index, node: instruction.op.name() };
            self.step(&instruction.op, site, depth, &mut effect);
        }
        let effect = Rc::new(effect);
        self.visits.insert(chain, Visit::Done(effect.clone()));
        Ok(effect)
    }

    fn step(&mut self, node: &OpNode, site: Site, depth: usize, effect: &mut Effect) {
        if let OpNode::Scan(scan) = node {
            return self.scan(scan, site, depth, effect);
        }
        Slot::reads(node).into_iter().for_each(|slot| self.read(slot, site, effect));
        self.problems.check(site, self.ranges.check_update(node).and_then(|()| check_result(node)));
        Slot::writes(node).into_iter().for_each(|slot| self.write(slot, site, effect));
        if let OpNode::If(n) = node {
            let both = [n.then_chain_idx, n.else_chain_idx];
            let taken = match n.cond {
                IntOrVid::Literal(0) => &both[1..],
                IntOrVid::Vid(_) if both[0] != both[1] => &both,
                _ => &both[..1],
            };
            let run = |&chain: &u32| self.run(chain.into(), site, depth + 1);
            let branches: Vec<_> = taken.iter().filter_map(run).collect();
            self.run_one_of(&branches, effect);
        }
    }

    /// A scan is taken to make at least one step. Later ones find more slots set than the first.
    fn scan(&mut self, scan: &ScanNode, site: Site, depth: usize, effect: &mut Effect) {
        if scan.originals.is_empty() || scan.sliced.len() < scan.originals.len() {
            self.problems.add(site, "it needs operands, and a slot for a slice of each");
        }
        for (&original, &sliced) in scan.originals.iter().zip(&scan.sliced) {
            self.read(Slot::Tensor(original), site, effect);
            self.write(Slot::Tensor(sliced), site, effect);
        }
        let body = self.run(scan.body_chain_idx.into(), site, depth + 1);
        self.run_one_of(body.as_slice(), effect);
        for &output in &scan.outputs {
            if body.is_some() {
                self.read(Slot::Tensor(output), site, effect);
            }
            self.write(Slot::Tensor(output), site, effect);
        }
    }

    fn run_one_of(&mut self, branches: &[Rc<Effect>], effect: &mut Effect) {
        let cost = branches.iter().map(|branch| branch.needs.len() + branch.sets.len()).sum();
        self.credit = self.credit.and_then(|credit| credit.checked_sub(cost));
        let (Some(_), Some((first, others))) = (self.credit, branches.split_first()) else {
            return;
        };
        for branch in branches {
            effect.height = effect.height.max(branch.height + 1);
            for (slot, site) in branch.needs.iter().filter(|(slot, _)| !effect.sets.contains(slot))
            {
                effect.needs.entry(*slot).or_insert(*site);
            }
        }
        let is_in_all = |slot: &&Slot| others.iter().all(|other| other.sets.contains(slot));
        effect.sets.extend(first.sets.iter().filter(is_in_all));
    }

    /// Whether a slot starts out empty. It fails if there is no such slot.
    fn needs_writing(&self, slot: Slot) -> Result<bool> {
        let (exists, is_constant) = match slot {
            Slot::Tensor(Tid(tid)) => (tid < self.ranges.end, self.ranges.constants.contains(&tid)),
            Slot::Integer(vid) => (vid.0 < self.graph.num_values, false),
        };
        ensure!(exists, invalid!("there is no slot {slot}"));
        Ok(!is_constant)
    }

    fn read(&mut self, slot: Slot, site: Site, effect: &mut Effect) {
        self.earn();
        let needs_writing = self.problems.check(site, self.needs_writing(slot));
        if needs_writing == Some(true) && !effect.sets.contains(&slot) {
            effect.needs.entry(slot).or_insert(site);
        }
    }

    fn write(&mut self, slot: Slot, place: impl Display, effect: &mut Effect) {
        self.earn();
        let outcome = match slot {
            Slot::Tensor(tid)
                if self.ranges.buffers.contains(&tid.0) && Some(tid.0) > self.last_state =>
            {
                Err(invalid!("the state {tid} is not listed among the mutable buffers"))
            }
            Slot::Tensor(tid) => self.ranges.check_write(tid, self.is_init),
            Slot::Integer(_) => self.needs_writing(slot).map(drop),
        };
        self.problems.check(place, outcome);
        effect.sets.insert(slot);
    }

    fn earn(&mut self) {
        self.credit = self.credit.map(|credit| credit + CREDIT_PER_ACCESS);
    }
}

fn port(slot: &SlotVariant) -> Result<Slot> {
    let kind = slot.slot_type;
    Slot::of(slot).ok_or_else(|| invalid!("the runtime cannot pass a slot of kind {kind:?}"))
}
