//! Gives an exported language model what a checkpoint is built with: caches that grow with use, and
//! calls of up to a whole context. It follows `anchor`, and adds nothing that needs anchoring.

mod causal;
mod chunks;
mod growth;

use std::sync::Arc;

use foldhash::HashMap;

use super::Options;
use crate::base::size::Size;
use crate::ir::{Facts, Input, Inst, Program, State, Tensor};
use crate::ops::Cx;
use crate::wire::OpNode;
use crate::{Result, Target};

/// What the graph proves of every call that succeeds.
struct Call {
    tokens: Tensor,
    positions: Tensor,
    start: Size,
    end: Size,
    /// The greatest `end`.
    context: i64,
    /// How many instructions it takes to know that the call succeeds. They read no state.
    checked_after: usize,
    caches: Vec<Cache>,
}

/// A state that is written from `start` to `end` on an axis, and then read below `end` alone.
struct Cache {
    state: usize,
    axis: usize,
}

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    let Some(call) = Call::of(cx) else { return Ok(()) };
    let can_be_cut = chunks::can_be_cut(cx, &call);
    growth::grow(cx, &call)?;
    if can_be_cut { chunks::cut(cx, &call) } else { Ok(()) }
}

impl Call {
    fn of(cx: &Cx) -> Option<Self> {
        let language = cx.notes().language.clone().filter(|language| !language.is_flat)?;
        let (program, start) = (cx.program(), language.start?);
        let [Input::Tensor(tokens), Input::Tensor(positions)] = *program.inputs else {
            return None;
        };
        let is_alone = !program.calls_kernels() && !program.uses_host_cache();
        (is_alone && cx.target() >= Target::V1_4).then_some(())?;
        let end = &start + cx.size(tokens, 1);
        let limits = Facts::of(&program).0.into_iter().filter_map(|room| (room + &end).fixed());
        let checked_after = program.body.iter().rposition(can_fail)? + 1;
        let mut reads_state = false;
        for inst in &program.body[..checked_after] {
            inst.for_each_read(&mut |x| {
                reads_state |= program.states.iter().any(|state| state.before == x)
            });
        }
        let (context, caches) = (limits.min().filter(|_| !reads_state)?, Vec::new());
        let mut call = Self { tokens, positions, start, end, context, checked_after, caches };
        let mut readers = HashMap::default();
        note_readers(&program.body, &mut readers);
        for (state, own) in program.states.iter().enumerate() {
            let axis = call.cache_axis(&program, own, &readers);
            call.caches.extend(axis.map(|axis| Cache { state, axis }));
        }
        (!call.caches.is_empty()).then_some(call)
    }

    fn cache_axis(&self, program: &Program, state: &State, readers: &Readers) -> Option<usize> {
        let [Some(OpNode::SliceUpdate(write))] = **readers.get(&state.before)? else { return None };
        let size = |operand: &_| program.resolve(operand);
        let axis = size(&write.axis).fixed()?;
        let is_below_end = |reader: &Option<&OpNode>| {
            matches!(reader, Some(OpNode::Slice(n)) if size(&n.axis) == axis && n.step == 1
                && size(&n.start).known_ge(0)
                && size(&n.stop).known_ge(0)
                && size(&n.stop).known_le(&self.end))
        };
        let is_linear = (write.dst, write.out, write.step) == (state.before, state.after, 1)
            && (size(&write.start), size(&write.stop)) == (self.start.clone(), self.end.clone())
            && program.ty(state.before).shape[axis as usize].fixed()? >= self.context
            && program.results().filter(|&x| x == state.before || x == state.after).count() == 1
            && readers.get(&state.after)?.iter().all(is_below_end);
        is_linear.then_some(axis as usize)
    }
}

fn can_fail(inst: &Inst) -> bool {
    match inst {
        Inst::Check(truth, _) => !truth.known_ne(0),
        _ => inst.blocks().iter().flat_map(|block| &block.insts).any(can_fail),
    }
}

/// For each value, the nodes that read it. `None` stands for a region that passes it on.
type Readers<'a> = HashMap<Tensor, Vec<Option<&'a OpNode>>>;

fn note_readers<'a>(insts: &'a [Inst], readers: &mut Readers<'a>) {
    for inst in insts {
        let node = if let Inst::Node(node) = inst { Some(&**node) } else { None };
        inst.operands().into_iter().for_each(|x| readers.entry(x).or_default().push(node));
        for block in inst.blocks() {
            note_readers(&block.insts, readers);
            block.results.iter().for_each(|&x| readers.entry(x).or_default().push(None));
        }
    }
}

/// Appends instructions, which then read other values in place of some.
fn append(cx: &Cx, insts: Vec<Inst>, replacements: &HashMap<Tensor, Tensor>) {
    let replace = |x: &mut Tensor| *x = replacements.get(x).copied().unwrap_or(*x);
    for mut inst in insts {
        match &mut inst {
            Inst::Node(node) => {
                Arc::make_mut(node).for_each_input_mut(&mut |x| replace(x));
                cx.program_mut().push_existing(node.clone());
                continue;
            }
            Inst::Scan(scan) => {
                scan.initial.iter_mut().chain(&mut scan.sequences).for_each(replace)
            }
            _ => {}
        }
        for block in inst.blocks_mut() {
            let outer = std::mem::take(&mut cx.program_mut().body);
            append(cx, std::mem::take(&mut block.insts), replacements);
            block.insts = std::mem::replace(&mut cx.program_mut().body, outer);
            block.results.iter_mut().for_each(replace);
        }
        cx.program_mut().body.push(inst);
    }
}
