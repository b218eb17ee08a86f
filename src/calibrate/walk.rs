//! Runs a program on many calls side by side, a stretch at a time, so that only the weights of that
//! stretch are in memory.

use std::collections::HashMap;

use rayon::prelude::*;

use super::tables::Tables;
use crate::base::error::{Within, ensure, internal, invalid, unsupported};
use crate::base::size::Size;
use crate::interpret::nodes::{self, Slots, Value};
use crate::ir::{Block, Def, Input, Inst, Literal, Output, Program, Scan, Tensor};
use crate::wire::{IntOrVidOrTid, OpNode, TakeNode};
use crate::{Array, Result};

/// A stretch ends once its weights have this many bytes.
const STRETCH_BYTES: usize = 1 << 20;

/// One call, part of the way through the program.
#[derive(Clone, Default)]
pub(super) struct Frame {
    slots: Slots,
    symbols: HashMap<u32, i64>,
    /// The next instruction of the body.
    pub next: usize,
}

impl Frame {
    pub fn get(&self, x: Tensor) -> Result<&Value> {
        self.slots.tensor(x)
    }

    fn size(&self, size: &Size) -> Result<i64> {
        let value = size.substitute(&|symbol| Some((*self.symbols.get(&symbol.id)?).into()));
        value.and_then(|size| size.fixed()).ok_or_else(|| invalid!("the size {size} has no value"))
    }
}

pub(super) struct Walker<'a> {
    pub program: &'a Program,
    pub is_language: bool,
    /// The last instruction that needs each value.
    last_reads: HashMap<Tensor, usize>,
}

/// The constants of a stretch.
struct Loaded<'a> {
    program: &'a Program,
    tables: &'a Tables,
    values: HashMap<Tensor, Value>,
}

impl<'a> Walker<'a> {
    pub fn new(program: &'a Program, is_language: bool) -> Result<Self> {
        if let Some(kernel) = program.kernels().next() {
            let op = &kernel.cause.op;
            return Err(unsupported!("cannot measure a model in which {op} runs on the CPU"));
        }
        let mut last_reads = HashMap::new();
        for (index, inst) in program.body.iter().enumerate() {
            inst.for_each_read(&mut |x| _ = last_reads.insert(x, index));
        }
        // A language model's calls each start afresh, so its caches need not last.
        let kept = if is_language { 1 } else { usize::MAX };
        last_reads.extend(program.results().take(kept).map(|x| (x, usize::MAX)));
        Ok(Self { program, is_language, last_reads })
    }

    /// A frame at the start of each call. State passes from call to call.
    pub fn begin(&self, calls: &[Vec<Array>]) -> Result<Vec<Frame>> {
        let zeros = self.program.states.iter().map(|state| {
            let ty = self.program.ty(state.before);
            let shape = Vec::from_iter(ty.shape.iter().map(|size| size.upper_bound() as usize));
            Value::scalar(ty.dtype, 0.0).broadcast(&shape)
        });
        let (mut held, mut frames) = (zeros.collect::<Result<Vec<_>>>()?, Vec::new());
        for (k, call) in calls.iter().enumerate() {
            let mut frame = self.bind(call).within(|| format!("call {k}"))?;
            let states = self.program.states.iter();
            frame.slots.tensors.extend(states.clone().map(|state| state.before).zip(held.clone()));
            if !held.is_empty() && !self.is_language {
                let mut ended = [frame.clone()];
                self.advance(&mut ended, self.program.body.len(), &Tables::default())?;
                let after = states.map(|state| self.result(&ended[0], state.after));
                held = after.collect::<Result<_>>()?;
            }
            frames.push(frame);
        }
        Ok(frames)
    }

    fn bind(&self, call: &[Array]) -> Result<Frame> {
        let has_array =
            |input: &&Input| !matches!(input, Input::Fixed(Literal::None | Literal::Str(_)));
        let inputs = Vec::from_iter(self.program.inputs.iter().filter(has_array));
        ensure!(
            call.len() == inputs.len(),
            invalid!("it has {} inputs, and the method takes {}", call.len(), inputs.len())
        );
        let mut frame = Frame::default();
        for (position, (input, array)) in inputs.into_iter().zip(call).enumerate() {
            let &Input::Tensor(x) = input else { continue };
            let (ty, dtype, shape) = (self.program.ty(x), array.dtype(), array.shape());
            let holds = |(size, &given): (&Size, &usize)| {
                (size.bounds().0.min(1)..=size.bounds().1).contains(&(given as i64))
                    && size.fixed().is_none_or(|size| size == given as i64)
            };
            ensure!(
                dtype == ty.dtype
                    && shape.len() == ty.shape.len()
                    && ty.shape.iter().zip(shape).all(holds),
                invalid!("input {position} is {dtype}{shape:?}, which does not fit {ty}")
            );
            frame.slots.tensors.insert(x, Value::from_array(array)?);
        }
        Ok(frame)
    }

    /// Runs frames that stand at one place, up to the instruction `stop`.
    pub fn advance(&self, frames: &mut [Frame], stop: usize, tables: &Tables) -> Result<()> {
        while let Some(start) = frames.first().map(|frame| frame.next).filter(|&next| next < stop) {
            let (end, constants) = self.stretch(start, stop);
            let load = |&x: &Tensor| Ok((x, tables.whole(self.program, x)?));
            let values = constants.par_iter().map(load).collect::<Result<_>>()?;
            let loaded = Loaded { program: self.program, tables, values };
            let outcomes: Vec<Result<()>> = (frames.par_iter_mut())
                .map(|frame| {
                    for index in start..end {
                        loaded.run(&self.program.body[index], frame)?;
                        let is_needed = |x: &Tensor| self.last_reads.get(x) > Some(&index);
                        frame.slots.tensors.retain(|x, _| {
                            is_needed(x) && !matches!(self.program.def(*x), Def::Constant(_))
                        });
                    }
                    frame.next = end;
                    Ok(())
                })
                .collect();
            for (k, outcome) in outcomes.into_iter().enumerate() {
                outcome.within(|| format!("call {k}"))?;
            }
        }
        Ok(())
    }

    /// The end of the stretch that starts here, and the constants that it reads whole.
    fn stretch(&self, start: usize, stop: usize) -> (usize, Vec<Tensor>) {
        let (mut end, mut bytes, mut constants) = (start, 0, Vec::new());
        while end < stop && bytes < STRETCH_BYTES {
            let inst = &self.program.body[end];
            let table = lookup(self.program, inst).map(|(take, _)| take.x);
            inst.for_each_read(&mut |x| {
                if let Some(constant) = self.program.constant(x).filter(|_| Some(x) != table) {
                    bytes += constant.data.byte_len();
                    constants.push(x);
                }
            });
            end += 1;
        }
        constants.sort_by_key(|x| x.0);
        constants.dedup();
        (end, constants)
    }

    /// Runs copies of the frames to the end, and gives the floating outputs of all.
    pub fn outputs(&self, frames: &[Frame], tables: &Tables) -> Result<Vec<Value>> {
        let (mut frames, mut values) = (frames.to_vec(), Vec::new());
        self.advance(&mut frames, self.program.body.len(), tables)?;
        for frame in &frames {
            for output in &self.program.outputs {
                if let &Output::Tensor(x) = output
                    && self.program.ty(x).dtype.is_float()
                {
                    values.push(self.result(frame, x)?);
                }
            }
        }
        Ok(values)
    }

    /// A value that the frame has come to, which may be a constant.
    pub fn result(&self, frame: &Frame, x: Tensor) -> Result<Value> {
        match self.program.constant(x) {
            Some(_) => Tables::default().whole(self.program, x),
            None => frame.get(x).cloned(),
        }
    }
}

/// A node that takes rows of a constant matrix, and its indices.
fn lookup<'a>(program: &Program, inst: &'a Inst) -> Option<(&'a TakeNode, Tensor)> {
    let Inst::Node(node) = inst else { return None };
    let OpNode::Take(take) = &**node else { return None };
    let (0, IntOrVidOrTid::Tid(ids)) = (take.axis, take.index) else { return None };
    (program.constant(take.x)?.data.shape().len() == 2).then_some((take, ids))
}

impl Loaded<'_> {
    fn run(&self, inst: &Inst, frame: &mut Frame) -> Result<()> {
        inst.for_each_read(&mut |x| {
            frame.slots.tensors.extend(self.values.get(&x).map(|value| (x, value.clone())));
        });
        let results = match inst {
            _ if let Some((take, ids)) = lookup(self.program, inst) => {
                vec![self.tables.rows(self.program, take.x, frame.get(ids)?)?]
            }
            Inst::Node(node) => self.node(node, frame)?,
            Inst::Check(size, message) => {
                ensure!(frame.size(size)? != 0, invalid!("{message}"));
                Vec::new()
            }
            Inst::If(choice) => {
                let taken = usize::from(frame.size(&choice.condition)? == 0);
                self.block(&choice.branches[taken], frame)?
            }
            Inst::Scan(scan) => self.scan(scan, frame)?,
            Inst::Kernel(_) => return Err(internal!("a CPU kernel was let through")),
        };
        frame.slots.tensors.extend(inst.results().into_iter().zip(results));
        Ok(())
    }

    fn node(&self, node: &OpNode, frame: &mut Frame) -> Result<Vec<Value>> {
        let mut sizes = Vec::new();
        node.for_each_vid_input(&mut |vid| sizes.push(vid));
        for vid in sizes {
            frame.slots.values.insert(vid, nodes::saturate(frame.size(self.program.size(vid))?));
        }
        if let Some(vid) = node.vid_output() {
            let value = i64::from(nodes::integer(node, &frame.slots)?);
            if let Some((scale, symbol, offset)) = self.program.size(vid).as_linear() {
                frame.symbols.insert(symbol.id, (value - offset) / scale);
            }
            return Ok(Vec::new());
        }
        match node {
            OpNode::UpdateAndAttend(n) => {
                let attended = nodes::update_and_attend(n, &mut frame.slots);
                frame.slots.host_cache.clear();
                Ok(vec![attended?])
            }
            _ => nodes::tensors(node, &frame.slots).within(|| node.name()),
        }
    }

    fn block(&self, block: &Block, frame: &mut Frame) -> Result<Vec<Value>> {
        block.insts.iter().try_for_each(|inst| self.run(inst, frame))?;
        frame.slots.list(&block.results)
    }

    fn scan(&self, scan: &Scan, frame: &mut Frame) -> Result<Vec<Value>> {
        let (mut carried, axis) = (frame.slots.list(&scan.initial)?, scan.axis as i32);
        let sequences = frame.slots.list(&scan.sequences)?;
        let mut outputs = vec![Vec::new(); scan.results.len() - carried.len()];
        for step in 0..sequences[0].shape()[scan.axis] {
            for sequence in &sequences {
                carried.push(nodes::take_one(sequence, step as i32, axis)?);
            }
            frame.slots.tensors.extend(scan.params.iter().copied().zip(carried));
            carried = self.block(&scan.body, frame)?;
            let given = carried.drain(scan.initial.len()..);
            outputs.iter_mut().zip(given).for_each(|(steps, value)| steps.push(value));
        }
        let stacked = outputs.iter().map(|steps| nodes::stack(steps, axis));
        carried.into_iter().map(Ok).chain(stacked).collect()
    }
}
