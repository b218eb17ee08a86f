//! Gives each instruction the earliest stage that its operands allow.
//!
//! A stage is one delegate and then the kernels that can run once it has. So there are as many
//! stages as the longest chain of dependencies changes sides.

use foldhash::HashMap;

use crate::Result;
use crate::base::error::unsupported;
use crate::base::size::Size;
use crate::ir::{Def, Inst, Program, Tensor};

/// Moving one state may move others. States still moving after this many rounds chase a kernel.
const MAX_ROUNDS: usize = 64;

pub(super) struct Stages<'a> {
    program: &'a Program,
    /// The position in the body of what makes each value, or defines each symbol.
    makers: Vec<Option<u32>>,
    definers: HashMap<u32, usize>,
    /// Whether an instruction is repeated in each delegate that needs it: it defines a symbol, or
    /// follows from constants and sizes alone.
    pub is_repeated: Vec<bool>,
    pub of_inst: Vec<usize>,
    /// The stage that holds each state, by the state's value at the start of a call.
    pub of_state: HashMap<Tensor, usize>,
}

impl<'a> Stages<'a> {
    pub fn assign(program: &'a Program) -> Result<Self> {
        let (definers, is_repeated, of_inst) = Default::default();
        let makers = vec![None; program.value_count()];
        let of_state = program.states.iter().map(|state| (state.before, 0)).collect();
        let mut stages = Self { program, makers, definers, is_repeated, of_inst, of_state };
        program.body.iter().enumerate().for_each(|(position, inst)| stages.index(position, inst));
        let mut moving = None;
        for _ in 0..MAX_ROUNDS {
            stages.level();
            moving = None;
            for state in &program.states {
                let written = stages.ready(state.after, false);
                if written > stages.of_state[&state.before] {
                    stages.of_state.insert(state.before, written);
                    moving = moving.or(Some(&state.name));
                }
            }
            if moving.is_none() {
                break;
            }
        }
        moving.map_or(Ok(stages), |name| {
            Err(unsupported!(
                "an op on the CPU lies between the read and the write of the state {name:?}, \
                 which must stay inside one delegate"
            ))
        })
    }

    fn index(&mut self, position: usize, inst: &Inst) {
        let is_fixed = |&x: &Tensor| {
            matches!(self.program.def(x), Def::Constant(_))
                || self.maker(x).is_some_and(|maker| self.is_repeated[maker])
        };
        let is_repeated = match inst {
            Inst::Node(node) if let Some(vid) = node.vid_output() => {
                if let Some((_, symbol, _)) = self.program.size(vid).as_linear() {
                    self.definers.entry(symbol.id).or_insert(position);
                }
                true
            }
            Inst::Node(node) => {
                !node.name().starts_with("Random") && inst.operands().iter().all(is_fixed)
            }
            _ => false,
        };
        self.is_repeated.push(is_repeated);
        inst.results().into_iter().for_each(|x| self.makers[x.0 as usize] = Some(position as u32));
    }

    fn level(&mut self) {
        self.of_inst.clear();
        // Nothing may run before a check that guards it.
        let mut guarded = 0;
        for inst in &self.program.body {
            let (mut stage, is_kernel) = (guarded, matches!(inst, Inst::Kernel(_)));
            inst.for_each_read(&mut |x| stage = stage.max(self.ready(x, is_kernel)));
            self.for_each_definer(inst, &mut |definer| {
                stage = stage.max(self.of_inst.get(definer).copied().unwrap_or(0));
            });
            if inst.has_effect() {
                guarded = stage;
            }
            self.of_inst.push(stage);
        }
    }

    pub fn maker(&self, x: Tensor) -> Option<usize> {
        self.makers[x.0 as usize].map(|position| position as usize)
    }

    /// The first stage in which a kernel, or else a delegate, can read the value.
    pub fn ready(&self, x: Tensor, for_kernel: bool) -> usize {
        let Some(maker) = self.maker(x) else { return self.of_state.get(&x).copied().unwrap_or(0) };
        let changes_sides = !for_kernel && matches!(self.program.body[maker], Inst::Kernel(_));
        self.of_inst[maker] + usize::from(changes_sides)
    }

    /// The positions of the instructions that define a size's symbols.
    pub fn definers_of(&self, size: &Size) -> Vec<usize> {
        let mut found = Vec::new();
        size.for_each_symbol(&mut |symbol| found.extend(self.definers.get(&symbol.id)));
        found
    }

    /// Visits the definers of the symbols that an instruction or its blocks read.
    pub fn for_each_definer(&self, inst: &Inst, visit: &mut dyn FnMut(usize)) {
        let mut read = |size: &Size| self.definers_of(size).into_iter().for_each(&mut *visit);
        match inst {
            Inst::Node(node) => node.for_each_vid_input(&mut |vid| read(self.program.size(vid))),
            Inst::Check(size, _) => read(size),
            Inst::If(choice) => read(&choice.condition),
            Inst::Kernel(kernel) => kernel.sizes().for_each(read),
            Inst::Scan(_) => {}
        }
        for inner in inst.blocks().iter().flat_map(|block| &block.insts) {
            self.for_each_definer(inner, visit);
        }
    }
}
