//! The walk that every rewriting pass makes.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::Result;
use crate::base::error::{ensure, internal};
use crate::ir::{Block, Def, Inst, Output, Tensor};
use crate::ops::Cx;
use crate::wire::OpNode;

/// How often what a rule built may be rewritten in turn.
const MAX_DEPTH: u32 = 12;

/// Looks at a node and its one result, and may build another value to take that result's place.
pub(super) type Rule<'r> = dyn FnMut(&Rewriter, &OpNode, Tensor) -> Result<Option<Tensor>> + 'r;

/// Offers every node to the rule in order, with its operands already rewritten. What the rule
/// builds is offered too. A replacement must have the type of what it replaces.
pub(super) fn rewrite(cx: &Cx, rule: &mut Rule) -> Result<()> {
    let uses = cx.program_mut().remove_dead_code();
    let values: Vec<_> =
        uses.into_iter().map(|uses| Tracked { uses, ..Tracked::default() }).collect();
    let rewriter = Rewriter {
        cx,
        values: values.into(),
        open_blocks: vec![true].into(),
        depth_of_regions: Cell::new(0),
    };
    let body = std::mem::take(&mut cx.program_mut().body);
    body.into_iter().try_for_each(|inst| rewriter.visit(inst, rule, 0, 0))?;
    let mut program = cx.program_mut();
    for output in &mut program.outputs {
        if let Output::Tensor(x) = output {
            *x = rewriter.current(*x);
        }
    }
    program.states.iter_mut().for_each(|state| state.after = rewriter.current(state.after));
    Ok(())
}

/// Shows every node that is needed to `visit`, and changes nothing.
pub(super) fn survey(cx: &Cx, mut visit: impl FnMut(&Rewriter, &OpNode, Tensor)) -> Result<()> {
    rewrite(cx, &mut |cx, node, out| {
        visit(cx, node, out);
        Ok(None)
    })
}

/// The tools of [`Cx`], and what a rule may ask about the values so far.
pub(super) struct Rewriter<'a> {
    cx: &'a Cx,
    values: RefCell<Vec<Tracked>>,
    /// For each block met so far, whether the walk is inside it. The first is the body.
    open_blocks: RefCell<Vec<bool>>,
    depth_of_regions: Cell<usize>,
}

#[derive(Clone, Copy, Default)]
struct Tracked {
    uses: u32,
    block: u32,
    replacement: Option<Tensor>,
}

impl Deref for Rewriter<'_> {
    type Target = Cx;

    fn deref(&self) -> &Cx {
        self.cx
    }
}

impl Rewriter<'_> {
    /// How many operands and results, of all the instructions that are needed, name the value.
    pub fn uses(&self, x: Tensor) -> usize {
        self.edit(x, |value| value.uses as usize)
    }

    /// Whether a value that was met earlier can be read here.
    pub fn is_visible(&self, x: Tensor) -> bool {
        self.open_blocks.borrow()[self.block_of(x)]
    }

    /// Whether the walk is inside an If or a Scan.
    pub fn is_in_region(&self) -> bool {
        self.depth_of_regions.get() > 0
    }

    /// What a value is a broadcast of, or the value itself.
    pub fn unbroadcast(&self, x: Tensor) -> Tensor {
        match self.program().def(x) {
            Def::Node(node) if let OpNode::BroadcastTo(n) = &**node => n.x,
            _ => x,
        }
    }

    /// A number for the block that defines a value met earlier.
    pub fn block_of(&self, x: Tensor) -> usize {
        self.edit(x, |value| value.block as usize)
    }

    /// What has taken the value's place, or the value itself.
    pub fn current(&self, mut x: Tensor) -> Tensor {
        while let Some(next) = self.edit(x, |value| value.replacement) {
            x = next;
        }
        x
    }

    fn edit<R>(&self, x: Tensor, edit: impl FnOnce(&mut Tracked) -> R) -> R {
        let (mut values, index) = (self.values.borrow_mut(), x.0 as usize);
        if index >= values.len() {
            values.resize(index + 1, Tracked::default());
        }
        edit(&mut values[index])
    }

    fn visit(&self, mut inst: Inst, rule: &mut Rule, block: usize, depth: u32) -> Result<()> {
        let results = inst.results();
        results.iter().for_each(|&x| self.edit(x, |value| value.block = block as u32));
        if let Inst::Node(mut node) = inst {
            let mut is_stale = false;
            node.for_each_input(&mut |x| is_stale |= self.current(x) != x);
            if is_stale {
                Arc::make_mut(&mut node).for_each_input_mut(&mut |x| *x = self.current(*x));
                self.program_mut().push_existing(node.clone());
            } else {
                self.program_mut().body.push(Inst::Node(node.clone()));
            }
            return match *results {
                [out] if depth < MAX_DEPTH && self.uses(out) > 0 => {
                    self.offer(&node, out, rule, block, depth)
                }
                _ => Ok(()),
            };
        }
        if let Inst::Scan(scan) = &mut inst {
            scan.initial.iter_mut().chain(&mut scan.sequences).for_each(|x| *x = self.current(*x));
        }
        if let Inst::Kernel(kernel) = &mut inst {
            kernel.operands_mut().for_each(|x| *x = self.current(*x));
        }
        let params = inst.params().to_vec();
        inst.blocks_mut()
            .iter_mut()
            .try_for_each(|inner| self.visit_block(inner, &params, rule))?;
        self.program_mut().body.push(inst);
        Ok(())
    }

    fn visit_block(&self, block: &mut Block, params: &[Tensor], rule: &mut Rule) -> Result<()> {
        let id = self.open_blocks.borrow().len();
        self.open_blocks.borrow_mut().push(true);
        self.depth_of_regions.update(|depth| depth + 1);
        params.iter().for_each(|&param| self.edit(param, |value| value.block = id as u32));
        let outer = std::mem::take(&mut self.program_mut().body);
        block.insts.drain(..).try_for_each(|inst| self.visit(inst, rule, id, 0))?;
        block.insts = std::mem::replace(&mut self.program_mut().body, outer);
        block.results.iter_mut().for_each(|x| *x = self.current(*x));
        self.open_blocks.borrow_mut()[id] = false;
        self.depth_of_regions.update(|depth| depth - 1);
        Ok(())
    }

    fn offer(
        &self,
        node: &OpNode,
        out: Tensor,
        rule: &mut Rule,
        block: usize,
        depth: u32,
    ) -> Result<()> {
        let start = self.program().body.len();
        let replacement = rule(self, node, out)?;
        let built = self.program_mut().body.split_off(start);
        let Some(new) = replacement.filter(|&new| new != out) else { return Ok(()) };
        self.check_replacement(node, out, new)?;
        self.program_mut().provenance.replacements.push((out, new));
        let uses = self.uses(out);
        self.count(new, uses as isize);
        self.count(out, -(uses as isize));
        self.edit(out, |value| value.replacement = Some(new));
        built.into_iter().try_for_each(|inst| self.visit(inst, rule, block, depth + 1))
    }

    fn check_replacement(&self, node: &OpNode, out: Tensor, new: Tensor) -> Result<()> {
        let program = self.program();
        let (before, after) = (program.ty(out), program.ty(new));
        ensure!(
            before.agrees_with(after),
            internal!("a rewrite of `{node}` turns {before} into {after}")
        );
        Ok(())
    }

    /// Changes a value's uses, and those of its operands if it dies or comes to life.
    fn count(&self, x: Tensor, change: isize) {
        let mut work: SmallVec<[_; 8]> = smallvec![(x, change)];
        while let Some((x, change)) = work.pop() {
            let before = self.uses(x);
            let after = before.saturating_add_signed(change);
            self.edit(x, |value| value.uses = after as u32);
            if (before == 0) != (after == 0)
                && let Some(node) = self.node(x).filter(|node| node.output_count() == 1)
            {
                node.for_each_input(&mut |operand| {
                    work.push((self.current(operand), change.signum()))
                });
            }
        }
    }
}
