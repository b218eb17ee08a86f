//! Orders the body so that few temporaries are alive at once.
//!
//! Effects, checks, regions, definitions of symbols and the makers of results keep their order.
//! Every other node moves to just before its first use, so it never passes a check that guards it.

use std::cmp::Reverse;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Options;
use crate::Result;
use crate::base::size::product;
use crate::ir::kinds::is_view;
use crate::ir::{Inst, Program, Tensor, peak_of};
use crate::ops::Cx;

/// The positions of the instructions that must come before one. All are earlier than its own.
type Needs = SmallVec<[u32; 4]>;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    schedule(&mut cx.program_mut());
    Ok(())
}

fn schedule(program: &mut Program) {
    program.remove_dead_code();
    let order = pulled_order(program);
    if order.is_sorted() && order.len() == program.body.len() {
        return;
    }
    let old = Pressure::of(program, program.body.iter());
    let new = Pressure::of(program, order.iter().map(|&position| &program.body[position]));
    if new != old && new.values <= old.values && new.bytes <= old.bytes {
        let mut body: Vec<_> = program.body.drain(..).map(Some).collect();
        program.body.extend(order.into_iter().filter_map(|position| body[position].take()));
    }
}

fn index(x: Tensor) -> usize {
    x.0 as usize
}

fn pulled_order(program: &Program) -> Vec<usize> {
    let (roots, mut needs) = dependencies(program);
    let (mut order, mut is_met) = (Vec::with_capacity(needs.len()), vec![false; needs.len()]);
    for root in roots {
        is_met[root] = true;
        let mut path = vec![root];
        while let Some(&position) = path.last() {
            match needs[position].pop().map(|next| next as usize) {
                Some(next) if std::mem::replace(&mut is_met[next], true) => {}
                Some(next) => path.push(next),
                None => order.extend(path.pop()),
            }
        }
    }
    order
}

/// The positions of the instructions that keep their order, and what each instruction needs.
///
/// Each list ends with its longest chain: a short one that ran first would wait for it in a slot.
fn dependencies(program: &Program) -> (Vec<usize>, Vec<Needs>) {
    let (mut roots, mut is_result) = (Vec::new(), vec![false; program.value_count()]);
    program.results().for_each(|x| is_result[index(x)] = true);
    let mut makers = vec![None; program.value_count()];
    let replaces: HashMap<_, _> =
        program.states.iter().map(|state| (state.after, state.before)).collect();
    let mut readers: HashMap<_, _> = replaces.values().map(|&x| (x, Needs::new())).collect();
    let (mut all, mut depths) = (Vec::with_capacity(program.body.len()), Vec::<u32>::new());
    for (position, inst) in (0..).zip(&program.body) {
        let (mut needs, results) = (Needs::new(), inst.results());
        let is_pure = matches!(inst, Inst::Node(node) if node.vid_output().is_none());
        if !is_pure || inst.has_effect() || results.iter().any(|&x| is_result[index(x)]) {
            roots.push(position as usize);
        }
        for result in results {
            makers[index(result)] = Some(position);
            // An update lands in its state's slot only once the old value has been read.
            if let Some(readers) = replaces.get(&result).and_then(|old| readers.get_mut(old)) {
                needs.append(readers);
            }
        }
        inst.for_each_read(&mut |x| match makers[index(x)] {
            Some(maker) => needs.push(maker),
            None => readers.get_mut(&x).into_iter().for_each(|readers| readers.push(position)),
        });
        needs.sort_unstable_by_key(|&maker| (depths[maker as usize], Reverse(maker)));
        depths.push(needs.last().map_or(0, |&maker| depths[maker as usize] + 1));
        all.push(needs);
    }
    (roots, all)
}

/// The most that an order keeps alive at once.
#[derive(PartialEq)]
struct Pressure {
    values: u64,
    bytes: u64,
}

impl Pressure {
    fn of<'a>(program: &Program, order: impl Iterator<Item = &'a Inst>) -> Self {
        let count = program.value_count();
        // A view keeps the memory of its owner alive.
        let mut owners: Vec<usize> = (0..count).collect();
        let (mut value_ends, mut memory_ends) = (vec![0; count], vec![0; count]);
        let mut made = Vec::new();
        for (now, inst) in order.enumerate() {
            inst.for_each_read(&mut |x| {
                value_ends[index(x)] = now;
                memory_ends[owners[index(x)]] = now;
            });
            for x in inst.results() {
                made.push((x, now));
                if matches!(inst, Inst::Node(node) if is_view(node)) {
                    owners[index(x)] = owners[index(inst.operands()[0])];
                }
            }
        }
        let last = program.body.len();
        program.results().for_each(|x| memory_ends[owners[index(x)]] = last);
        // Results have slots of their own.
        program.results().for_each(|x| value_ends[index(x)] = 0);
        let values = made.iter().map(|&(x, start)| (start, value_ends[index(x)].max(start), 1));
        let memory =
            made.iter().filter(|&&(x, _)| owners[index(x)] == index(x)).map(|&(x, start)| {
                let ty = program.ty(x);
                let bytes = (product(&ty.shape) * ty.dtype.size()).upper_bound().max(0);
                (start, memory_ends[index(x)].max(start) + 1, bytes as u64)
            });
        Self { values: peak_of(values, last), bytes: peak_of(memory, last + 1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::size::{Size, shape};
    use crate::ir::{Def, Input, Output, State, Type, node};
    use crate::wire::OpNode;
    use crate::{DType, Target};

    fn start() -> (Program, Tensor) {
        let mut program = Program::default();
        let x = program.add_value(Type::new(DType::F32, shape![8]), Def::Input);
        program.inputs.push(Input::Tensor(x));
        (program, x)
    }

    fn push(program: &mut Program, node: OpNode) -> Tensor {
        program.push(node).unwrap()[0]
    }

    /// Makes every term before it adds any.
    fn eager_sum(program: &mut Program, x: Tensor, count: usize) -> Tensor {
        let terms: Vec<_> = (0..count).map(|_| push(program, node!(ExpNode { x }))).collect();
        terms.into_iter().reduce(|a, b| push(program, node!(AddNode { a, b }))).unwrap()
    }

    fn scheduled(mut program: Program, output: Tensor) -> Vec<&'static str> {
        program.outputs.push(Output::Tensor(output));
        schedule(&mut program);
        program.verify(Target::default()).unwrap();
        let name = |inst: &Inst| if let Inst::Node(node) = inst { node.name() } else { "check" };
        program.body.iter().map(name).collect()
    }

    #[test]
    fn nodes_move_to_their_first_use_and_stay_behind_checks() {
        let (mut program, x) = start();
        program.body.push(Inst::Check(Size::ONE, Default::default()));
        let sum = eager_sum(&mut program, x, 20_000);
        assert_eq!(scheduled(program, sum)[..6], ["check", "Exp", "Exp", "Add", "Exp", "Add"]);
    }

    #[test]
    fn an_order_that_is_no_better_is_not_taken() {
        let (mut program, x) = start();
        let a = push(&mut program, node!(SinNode { x }));
        let x = push(&mut program, node!(CosNode { x }));
        let b = push(&mut program, node!(SumNode { x, axes: vec![0] }));
        program.body.push(Inst::Check(Size::ONE, Default::default()));
        let c = push(&mut program, node!(MultiplyNode { a, b }));
        program.outputs.push(Output::Tensor(a));
        assert_eq!(scheduled(program, c), ["Sin", "Cos", "Sum", "check", "Multiply"]);
    }

    #[test]
    fn a_state_is_read_before_it_is_replaced() {
        let (mut program, x) = start();
        let before = program.add_value(program.ty(x).clone(), Def::State);
        let a = push(&mut program, node!(SinNode { x: before }));
        let after = push(&mut program, node!(CosNode { x: before }));
        program.states.push(State { name: "state".into(), before, after, is_threaded: false });
        let b = eager_sum(&mut program, x, 4);
        let output = push(&mut program, node!(MultiplyNode { a, b }));
        assert_eq!(scheduled(program, output)[..5], ["Sin", "Cos", "Exp", "Exp", "Add"]);
    }
}
