//! Cuts a program into delegates and the kernel calls between them.

use std::collections::BTreeSet;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use smallvec::SmallVec;

use super::stages::Stages;
use crate::base::error::{Within, ensure, try_map, unsupported};
use crate::base::size::Size;
use crate::ir::{
    Def, Excerpt, Input, Inst, Kernel, KernelArg, Literal, Output, Program, State, Tensor,
};
use crate::passes::anchor_states;
use crate::serialize::{Plan, PlanValue, Port, Step, lay_out, tensor_port};
use crate::wire::OpNode;
use crate::{Result, Target};

/// A size that can pass this has no real bound, so no memory can be planned for it.
const UNBOUNDED: i64 = 1 << 29;

/// Lays a program out as a method: one delegate, unless it calls kernels.
pub(crate) fn plan_method(name: &str, mut program: Program, target: Target) -> Result<Plan> {
    if !program.calls_kernels() {
        return lay_out(name, program, target).map(Plan::from);
    }
    program.remove_dead_code();
    ensure!(
        !program.body.iter().any(uses_host_cache),
        unsupported!("a method that uses the host's cache cannot also run ops on the CPU")
    );
    let stages = Stages::assign(&program)?;
    let count = stages.of_inst.iter().chain(stages.of_state.values()).max().map_or(1, |n| n + 1);
    let mut cut = Cut {
        program: &program,
        stages,
        plan: Plan { name: name.into(), ..Plan::default() },
        values: vec![None; program.value_count()],
        parts: (0..=count).map(|_| Part::default()).collect(),
    };
    cut.signature()?;
    cut.distribute()?;
    cut.plan.steps.reserve(2 * count);
    // A delegate's outputs are what later ones ask of it, so the last is built first.
    for stage in (0..=count).rev() {
        let mut part = std::mem::take(&mut cut.parts[stage]);
        cut.plan.steps.extend(part.kernels.drain(..).rev());
        if part.has_work() {
            let delegate = cut.delegate(stage, part, target)?;
            cut.plan.steps.push(delegate);
        }
    }
    cut.plan.steps.reverse();
    Ok(cut.plan)
}

fn uses_host_cache(inst: &Inst) -> bool {
    matches!(inst, Inst::Node(node) if matches!(**node, OpNode::UpdateAndAttend(_)))
        || inst.blocks().iter().flat_map(|block| &block.insts).any(uses_host_cache)
}

struct Cut<'a> {
    program: &'a Program,
    stages: Stages<'a>,
    plan: Plan,
    /// The plan's value for each tensor that exists outside the delegates.
    values: Vec<Option<u32>>,
    parts: Vec<Part>,
}

/// What one stage does.
#[derive(Default)]
struct Part {
    /// Positions in the body.
    insts: Vec<usize>,
    states: Vec<State>,
    /// The delegate's outputs, each with its value in the plan.
    tensors: Vec<(Tensor, usize)>,
    sizes: IndexMap<Size, usize, RandomState>,
    kernels: SmallVec<[Step; 1]>,
}

impl Part {
    fn has_work(&self) -> bool {
        self.insts.len() + self.states.len() + self.tensors.len() + self.sizes.len() > 0
    }
}

impl Cut<'_> {
    fn signature(&mut self) -> Result<()> {
        for input in &self.program.inputs {
            let value = match input {
                Input::Tensor(x) => self.tensor(*x)?,
                Input::Fixed(literal) => self.literal(literal.clone()),
            };
            self.plan.inputs.push(value);
        }
        for (position, output) in self.program.outputs.iter().enumerate() {
            let value = match output {
                // Any stage may still read the input, so one more delegate writes it at the end.
                Output::Tensor(x)
                    if self.program.boundary.written_inputs.iter().any(|it| it.1 == position) =>
                {
                    let value = self.plan.add(PlanValue::Port(tensor_port(self.program.ty(*x))?));
                    let last = self.parts.len() - 1;
                    self.parts[last].tensors.push((*x, value));
                    value
                }
                Output::Tensor(x) => self.tensor(*x)?,
                Output::Int(size) => self.size(size),
                Output::Fixed(literal) => self.literal(literal.clone()),
            };
            self.plan.outputs.push(value);
        }
        Ok(())
    }

    fn distribute(&mut self) -> Result<()> {
        let mut checks = Vec::new();
        for (position, inst) in self.program.body.iter().enumerate() {
            let stage = self.stages.of_inst[position];
            match inst {
                Inst::Kernel(kernel) => {
                    let call = self.kernel(kernel).within(|| &kernel.name)?;
                    self.parts[stage].kernels.push(call);
                }
                Inst::Check(..) => checks.push((position, stage)),
                _ if self.stages.is_repeated[position] => {}
                _ => self.parts[stage].insts.push(position),
            }
        }
        for state in &self.program.states {
            self.parts[self.stages.of_state[&state.before]].states.push(state.clone());
        }
        // Kernels check their own arguments, so a check waits for a delegate that exists anyway.
        let busy: BTreeSet<_> =
            (0..self.parts.len()).filter(|&n| self.parts[n].has_work()).collect();
        for (position, stage) in checks {
            self.parts[*busy.range(stage..).next().unwrap_or(&stage)].insts.push(position);
        }
        Ok(())
    }

    fn literal(&mut self, literal: Literal) -> usize {
        self.plan.add(PlanValue::Port(Port::Fixed(literal)))
    }

    /// The plan's value for a tensor. If a delegate makes it, that delegate now puts it there.
    fn tensor(&mut self, x: Tensor) -> Result<usize> {
        if let Some(value) = self.values[x.0 as usize] {
            return Ok(value as usize);
        }
        let (ty, def) = (self.program.ty(x), self.program.def(x));
        ensure!(
            ty.shape.iter().all(|size| size.fixed().is_some() || size.upper_bound() < UNBOUNDED),
            unsupported!(
                "a tensor whose size has no upper bound cannot leave its delegate; \
                 state one with torch._check"
            )
        );
        let value = self.plan.add(match def {
            Def::Constant(constant) => PlanValue::Constant(constant.data.clone()),
            _ => PlanValue::Port(tensor_port(ty)?),
        });
        self.values[x.0 as usize] = Some(value as u32);
        let is_delegated = match self.stages.maker(x) {
            Some(maker) => !matches!(self.program.body[maker], Inst::Kernel(_)),
            None => matches!(def, Def::State),
        };
        if is_delegated {
            self.parts[self.stages.ready(x, false)].tensors.push((x, value));
        }
        Ok(value)
    }

    fn size(&mut self, size: &Size) -> usize {
        if let Some(fixed) = size.fixed() {
            return self.literal(Literal::Int(fixed));
        }
        let definers = self.stages.definers_of(size).into_iter();
        let stage = definers.map(|definer| self.stages.of_inst[definer]).max().unwrap_or(0);
        let entry = self.parts[stage].sizes.entry(size.clone());
        *entry.or_insert_with(|| self.plan.add(PlanValue::Port(Port::Int)))
    }

    fn tensors(&mut self, all: impl IntoIterator<Item = Tensor>) -> Result<Vec<usize>> {
        all.into_iter().map(|x| self.tensor(x)).collect()
    }

    fn argument(&mut self, arg: &KernelArg) -> Result<usize> {
        let list = match arg {
            KernelArg::Literal(literal) => return Ok(self.literal(literal.clone())),
            KernelArg::Int(size) => return Ok(self.size(size)),
            KernelArg::Tensor(x) => return self.tensor(*x),
            KernelArg::Ints(all) => PlanValue::Ints(all.iter().map(|n| self.size(n)).collect()),
            KernelArg::Floats(all) => PlanValue::Floats(all.clone()),
            KernelArg::Bools(all) => PlanValue::Bools(all.clone()),
            KernelArg::Tensors(all) => PlanValue::Tensors(self.tensors(all.iter().copied())?),
            KernelArg::OptionalTensors(all) => {
                let items = all.iter().map(|item| item.map(|x| self.tensor(x)).transpose());
                PlanValue::OptionalTensors(items.collect::<Result<_>>()?)
            }
        };
        Ok(self.plan.add(list))
    }

    fn kernel(&mut self, kernel: &Kernel) -> Result<Step> {
        let mut args = try_map(&kernel.args, |arg| self.argument(arg))?;
        let mut outs = self.tensors(kernel.results.iter().copied())?;
        if kernel.gives_list {
            outs = vec![self.plan.add(PlanValue::Tensors(outs))];
        }
        // After the schema's arguments comes one value for what the kernel returns.
        let returned = match *outs {
            [only] => only,
            _ => self.plan.add(PlanValue::Tensors(outs.clone())),
        };
        args.extend(outs.into_iter().chain([returned]));
        Ok(Step::Kernel { name: kernel.name.clone(), overload: kernel.overload.clone(), args })
    }

    /// The instructions of a delegate with those that it repeats, and the tensors that it is given.
    fn contents(
        &self,
        stage: usize,
        part: &Part,
    ) -> (BTreeSet<usize>, IndexSet<Tensor, RandomState>) {
        let (mut insts, mut inputs) = (BTreeSet::new(), IndexSet::default());
        let mut read = |x: Tensor, work: &mut Vec<usize>| match self.stages.maker(x) {
            Some(maker) if self.stages.is_repeated[maker] => work.push(maker),
            Some(maker) if self.stages.of_inst[maker] < stage => _ = inputs.insert(x),
            None if matches!(self.program.def(x), Def::Input)
                || self.stages.of_state.get(&x).is_some_and(|&home| home < stage) =>
            {
                inputs.insert(x);
            }
            _ => {}
        };
        let mut work = part.insts.clone();
        work.extend(part.sizes.keys().flat_map(|size| self.stages.definers_of(size)));
        part.tensors.iter().for_each(|&(x, _)| read(x, &mut work));
        part.states.iter().for_each(|state| read(state.after, &mut work));
        while let Some(position) = work.pop() {
            if insts.insert(position) {
                let inst = &self.program.body[position];
                inst.for_each_read(&mut |x| read(x, &mut work));
                self.stages.for_each_definer(inst, &mut |definer| work.push(definer));
            }
        }
        (insts, inputs)
    }

    fn delegate(&mut self, stage: usize, part: Part, target: Target) -> Result<Step> {
        let (insts, inputs) = self.contents(stage, &part);
        let mut excerpt = Excerpt::of(self.program);
        inputs.iter().for_each(|&x| excerpt.add_input(x));
        insts.into_iter().for_each(|position| excerpt.push(self.program.body[position].clone()));
        for State { name, before, after, .. } in part.states {
            let (before, after) = (excerpt.value(before), excerpt.value(after));
            excerpt.program.states.push(State { name, before, after, is_threaded: false });
        }
        let mut args = self.tensors(inputs)?;
        for (x, value) in part.tensors {
            let output = Output::Tensor(excerpt.value(x));
            excerpt.program.outputs.push(output);
            args.push(value);
        }
        for (size, value) in part.sizes {
            excerpt.program.outputs.push(Output::Int(size));
            args.push(value);
        }
        anchor_states(&mut excerpt.program)?;
        let method = lay_out(&self.plan.name, excerpt.program, target);
        let method = method.within(|| "a delegate between ops on the CPU")?;
        Ok(Step::Delegate { method: Box::new(method), args })
    }
}
