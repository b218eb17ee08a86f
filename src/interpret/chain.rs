//! Runs a delegate's chains: control flow, and the rules on which slots may be written.

use super::kernels::{index, join, scalar};
use super::slots::Slots;
use super::tensor::Tensor;
use super::{dispatch, host_cache};
use crate::Result;
use crate::base::error::{Within, ensure, invalid};
use crate::ir::kinds::is_view;
use crate::serialize::{Ranges, check_message, limits};
use crate::wire::{MLXGraph, OpNode, ScanNode, SliceUpdateNode, Tid};

pub struct Runner<'a> {
    pub graph: &'a MLXGraph,
    pub ranges: &'a Ranges,
    pub slots: &'a mut Slots,
    pub is_init: bool,
}

impl Runner<'_> {
    pub fn run(&mut self, chain: i64, depth: usize) -> Result<()> {
        limits::check_nesting(depth)?;
        let found = usize::try_from(chain).ok().and_then(|i| self.graph.instruction_chains.get(i));
        let found = found.ok_or_else(|| invalid!("there is no chain {chain}"))?;
        for (i, instruction) in found.instructions.iter().enumerate() {
            match &instruction.op {
                OpNode::If(n) => {
                    let taken = self.slots.int(n.cond)? != 0;
                    if let (false, Some(message)) = (taken, check_message(self.graph, n)) {
                        return Err(invalid!("{message}"));
                    }
                    let branch = if taken { n.then_chain_idx } else { n.else_chain_idx };
                    self.run(branch.into(), depth + 1)?;
                }
                OpNode::Scan(scan) => self.scan(scan, depth).within(|| "Scan")?,
                node => self.step(node).within(|| format!("chain {chain}, node {i} ({node})"))?,
            }
        }
        Ok(())
    }

    fn step(&mut self, node: &OpNode) -> Result<()> {
        self.slots.work.note(node);
        if let Some(vid) = node.vid_output() {
            ensure!(vid.0 < self.graph.num_values, invalid!("there is no slot {vid}"));
            self.slots.values.insert(vid, dispatch::integer(node, self.slots)?);
            return Ok(());
        }
        self.ranges.check_update(node)?;
        if let OpNode::UpdateAndAttend(node) = node {
            let attended = host_cache::update_and_attend(node, self.slots)?;
            return self.set(node.out, attended);
        }
        if let OpNode::SliceUpdate(n) = node
            && n.out == n.dst
        {
            return self.update_in_place(n);
        }
        let results = dispatch::tensors(node, self.slots)?;
        let halves = results.iter().map(|result| result.dtype).filter(|dtype| dtype.is_half());
        self.slots.halves.extend(halves.filter(|_| !is_view(node)));
        let mut outputs = Vec::new();
        node.for_each_output(&mut |tid| outputs.push(tid));
        outputs.into_iter().zip(results).try_for_each(|(tid, result)| self.set(tid, result))
    }

    /// Spares each step of a decoder a copy of its whole cache.
    fn update_in_place(&mut self, n: &SliceUpdateNode) -> Result<()> {
        self.ranges.check_write(n.out, self.is_init)?;
        let (update, axis) = (self.slots.tensor(n.update)?.clone(), self.slots.int(n.axis)?);
        let bounds = [self.slots.int(n.start)?, self.slots.int(n.stop)?];
        let target = self.slots.tensors.get_mut(&n.dst);
        let target = target.ok_or_else(|| invalid!("{} is read before it is set", n.dst))?;
        self.slots.halves.extend(Some(target.dtype).filter(|dtype| dtype.is_half()));
        join::slice_update(target, &update, axis, bounds, n.step)
    }

    fn set(&mut self, tid: Tid, tensor: Tensor) -> Result<()> {
        self.ranges.check_write(tid, self.is_init)?;
        self.slots.tensors.insert(tid, tensor);
        Ok(())
    }

    /// The body rebinds the carries itself; each output slot ends as the stack of its values.
    fn scan(&mut self, scan: &ScanNode, depth: usize) -> Result<()> {
        let first = scan.originals.first().filter(|_| scan.originals.len() == scan.sliced.len());
        let first =
            first.ok_or_else(|| invalid!("needs operands, and a slot for a slice of each"))?;
        let mut collected = vec![Vec::new(); scan.outputs.len()];
        for step in 0..scalar::size(self.slots.tensor(*first)?, scan.scan_axis)? {
            for (&original, &sliced) in scan.originals.iter().zip(&scan.sliced) {
                let original = self.slots.tensor(original)?;
                self.set(sliced, index::take_one(original, step as i32, scan.scan_axis)?)?;
            }
            self.run(scan.body_chain_idx.into(), depth + 1)?;
            for (values, &output) in collected.iter_mut().zip(&scan.outputs) {
                values.push(self.slots.tensor(output)?.clone());
            }
        }
        for (values, &output) in collected.iter().zip(&scan.outputs) {
            self.set(output, join::stack(values, scan.scan_axis)?)?;
        }
        Ok(())
    }
}
