//! Reads all the verdicts on indices and divisors at once, and before any state is final.
//!
//! Each check gets a negative code, and the first that fails is the one that is read. Where the
//! host reads a position anyway, the code takes that one's place, and costs no wait.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;

use super::Options;
use super::constants::uniform;
use super::matching::Trail;
use crate::base::size::{Shape, Size};
use crate::ir::{Block, Def, Inst, Tensor, Type, kinds, node};
use crate::ops::{Cx, unbounded};
use crate::wire::{ItemIntNode, OpNode};
use crate::{DType, Result};

/// A read that carries the codes spans at most this, so that comparing with them cannot overflow.
const MAX_SPAN: f64 = (3 << 29) as f64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Verdict {
    /// A 0-d bool, and the position of the message for when it is false.
    Holds(Tensor, usize),
    /// What a branch or a loop found: a code, or 0.
    Code(Tensor),
}

struct Gatherer<'a> {
    cx: &'a Cx,
    messages: IndexSet<Arc<str>>,
}

/// Instructions without the reads of their verdicts.
#[derive(Default)]
struct Gathered {
    insts: Vec<Inst>,
    verdicts: IndexSet<Verdict>,
    /// How many instructions come before the first verdict, and before the last.
    places: Option<(usize, usize)>,
}

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    if cx.notes().verdicts.is_empty() {
        return Ok(());
    }
    cx.program_mut().remove_dead_code();
    let mut gatherer = Gatherer { cx, messages: IndexSet::new() };
    let body = std::mem::take(&mut cx.program_mut().body);
    let gathered = gatherer.gather(body)?;
    cx.notes_mut().verdicts.clear();
    gatherer.read(gathered)
}

impl Gatherer<'_> {
    fn gather(&mut self, insts: Vec<Inst>) -> Result<Gathered> {
        let (cx, mut gathered, mut unread) = (self.cx, Gathered::default(), HashMap::default());
        for mut inst in insts {
            let verdict = match &mut inst {
                Inst::Node(node) if let Some((symbol, holds)) = self.verdict_read(node) => {
                    unread.insert(symbol, holds);
                    continue;
                }
                Inst::Check(truth, message)
                    if let Some(holds) = only_symbol(truth).and_then(|id| unread.remove(&id)) =>
                {
                    (uniform(cx, holds) != Some(1.0)).then(|| {
                        Verdict::Holds(holds, self.messages.insert_full(message.clone()).0)
                    })
                }
                _ => {
                    let code = self.pass_out(&mut inst)?;
                    gathered.insts.push(inst);
                    code.map(Verdict::Code)
                }
            };
            if verdict.is_some_and(|verdict| gathered.verdicts.insert(verdict)) {
                let here = gathered.insts.len();
                gathered.places.get_or_insert((here, here)).1 = here;
            }
        }
        Ok(gathered)
    }

    /// The symbol that a node reads a verdict into, and that verdict.
    fn verdict_read(&self, node: &OpNode) -> Option<(u32, Tensor)> {
        let (cx, OpNode::ItemInt(read)) = (self.cx, node) else { return None };
        let symbol = only_symbol(cx.program().size(read.out))?;
        let holds = || {
            Trail::through(cx, read.x, |node| matches!(node, OpNode::AsType(n) if n.out == read.x))
                .source
        };
        cx.notes().verdicts.contains(&symbol).then(|| (symbol, holds()))
    }

    /// Gives a branch or a loop that has verdicts one more result: its code.
    fn pass_out(&mut self, inst: &mut Inst) -> Result<Option<Tensor>> {
        let (cx, mut found) = (self.cx, Vec::new());
        for block in inst.blocks_mut() {
            let gathered = self.gather(std::mem::take(&mut block.insts))?;
            block.insts = gathered.insts;
            found.push(gathered.verdicts);
        }
        if found.iter().all(IndexSet::is_empty) {
            return Ok(None);
        }
        let new_code =
            || cx.program_mut().add_value(Type::new(DType::I32, Shape::new()), Def::Region);
        let (zero, code) = (cx.cast(0, DType::I32)?, new_code());
        let finish = |block: &mut Block, verdicts: &IndexSet<Verdict>, at: usize| {
            std::mem::swap(&mut cx.program_mut().body, &mut block.insts);
            let code = self.first_failure(verdicts, zero, 0);
            std::mem::swap(&mut cx.program_mut().body, &mut block.insts);
            code.map(|code| block.results.insert(at, code))
        };
        match inst {
            Inst::If(choice) => {
                for (branch, verdicts) in choice.branches.iter_mut().zip(&found) {
                    finish(branch, verdicts, choice.results.len())?;
                }
                choice.results.push(code);
            }
            Inst::Scan(scan) => {
                let so_far = new_code();
                found[0].shift_insert(0, Verdict::Code(so_far));
                finish(&mut scan.body, &found[0], 0)?;
                scan.initial.insert(0, zero);
                scan.params.insert(0, so_far);
                scan.results.insert(0, code);
            }
            _ => {}
        }
        Ok(Some(code))
    }

    /// `floor` plus the code of the first verdict that fails, or else `good`.
    fn first_failure(
        &self,
        verdicts: &IndexSet<Verdict>,
        good: Tensor,
        floor: i64,
    ) -> Result<Tensor> {
        let cx = self.cx;
        verdicts.iter().try_rfold(good, |later, &verdict| match verdict {
            Verdict::Holds(holds, message) => cx.choose(holds, later, floor - 1 - message as i64),
            Verdict::Code(code) => cx.choose(cx.eq(code, 0)?, later, code),
        })
    }

    fn read(&self, Gathered { mut insts, verdicts, places }: Gathered) -> Result<()> {
        let cx = self.cx;
        let Some((first, last)) = places else {
            cx.program_mut().body = insts;
            return Ok(());
        };
        let carrier = self.carrier(&mut insts, &verdicts);
        let mut later = insts.split_off(carrier.as_ref().map_or(last, |(at, ..)| *at));
        let unsafe_until_read: HashSet<Tensor> =
            insts.iter().skip(first).flat_map(Inst::results).collect();
        cx.program_mut().body = insts;
        let (code, floor) = match carrier {
            Some((_, read, floor)) => {
                let x = self.first_failure(&verdicts, read.x, floor)?;
                cx.emit_all(node!(ItemIntNode { x, out: read.out }))?;
                // Reading that again is free.
                for inst in &mut later {
                    if let Inst::Node(node) = inst
                        && let OpNode::ItemInt(again) = &**node
                        && again.x == read.x
                    {
                        *node = node!(ItemIntNode { x, out: again.out }).into();
                    }
                }
                (cx.program().size(read.out).clone(), floor)
            }
            None => {
                let code = self.first_failure(&verdicts, cx.cast(0, DType::I32)?, 0)?;
                (cx.read_int(code, -(self.messages.len() as i64), 0)?, 0)
            }
        };
        let code = code.as_symbol().map_or(code, unbounded);
        for (position, message) in self.messages.iter().enumerate().rev() {
            cx.check(code.is_ge(floor - position as i64), message)?;
        }
        // A failed call does not roll back, so a state's slot is bound only now.
        let states = cx.program().states.len();
        for state in 0..states {
            let x = cx.program().states[state].after;
            if unsafe_until_read.contains(&x) {
                cx.program_mut().states[state].after = cx.emit(node!(IdCopyNode { x }))?;
            }
        }
        cx.program_mut().body.extend(later);
        Ok(())
    }

    /// Takes out the program's first read, if it is of a clipped value and the verdicts can be had
    /// by then. Gives its place, after what they need, and the least value that it reads.
    fn carrier(
        &self,
        insts: &mut Vec<Inst>,
        verdicts: &IndexSet<Verdict>,
    ) -> Option<(usize, ItemIntNode, i64)> {
        let cx = self.cx;
        let (at, read) = insts.iter().enumerate().find_map(|(at, inst)| match inst {
            Inst::Node(node) if let OpNode::ItemInt(read) = &**node => Some((at, read.clone())),
            _ => None,
        })?;
        let OpNode::Clip(clip) = &*cx.node(read.x)? else { return None };
        let (least, greatest) = (uniform(cx, clip.a_min?)?, uniform(cx, clip.a_max?)?);
        let floor = (greatest.abs() + least.abs() <= MAX_SPAN).then_some(least as i64)?;
        let holds = verdicts.iter().map(|verdict| match verdict {
            Verdict::Holds(holds, _) => Some(*holds),
            Verdict::Code(_) => None,
        });
        let mut needed: HashSet<Tensor> = holds.collect::<Option<_>>()?;
        let mut is_early = vec![false; insts.len()];
        for (place, inst) in insts.iter().enumerate().skip(at).rev() {
            if inst.results().iter().any(|x| needed.contains(x)) {
                is_early[place] = self.can_hoist(inst, &insts[at..place]).then_some(true)?;
                needed.extend(inst.operands());
            }
        }
        let rest = insts.split_off(at).into_iter().zip(&is_early[at..]).skip(1);
        let (early, late): (Vec<_>, Vec<_>) = rest.partition(|(_, is_early)| **is_early);
        let place = at + early.len();
        insts.extend(early.into_iter().chain(late).map(|(inst, _)| inst));
        Some((place, read, floor))
    }

    /// Whether it is cheap, needs no check to be safe, and reads no size that it would pass.
    fn can_hoist(&self, inst: &Inst, passed: &[Inst]) -> bool {
        let (program, Inst::Node(node)) = (self.cx.program(), inst) else { return false };
        let mut sizes = HashSet::default();
        node.for_each_vid_input(&mut |vid| {
            program.size(vid).for_each_symbol(&mut |symbol| _ = sizes.insert(symbol.id))
        });
        let defines_one = |inst: &Inst| match inst {
            Inst::Node(node) => node
                .vid_output()
                .and_then(|vid| only_symbol(program.size(vid)))
                .is_some_and(|id| sizes.contains(&id)),
            _ => false,
        };
        (kinds::is_pointwise(node) || kinds::is_view(node) || matches!(**node, OpNode::All(_)))
            && (sizes.is_empty() || !passed.iter().any(defines_one))
    }
}

fn only_symbol(size: &Size) -> Option<u32> {
    let mut symbols = HashSet::default();
    size.for_each_symbol(&mut |symbol| _ = symbols.insert(symbol.id));
    symbols.iter().next().copied().filter(|_| symbols.len() == 1)
}
