//! Draws a delegate's instructions. Slots are recycled, so an edge starts at the last writer.

use std::collections::{BTreeMap, BTreeSet};

use super::canvas::{CONSTANT, CONTROL, Canvas, STATE, STEP, Source};
use crate::serialize::{check_message, tensor_names};
use crate::tools::inspect::slot::Slot;
use crate::tools::inspect::text::tensor_type;
use crate::tools::inspect::visits::Visits;
use crate::wire::{IfNode, MLXGraph, OpNode, ScanNode, Tid};

/// Each level of branches repeats the work for the slots that are written inside it.
const MAX_DEPTH: usize = 8;

type Writers = BTreeMap<Slot, Source>;

struct Drawing<'a> {
    graph: &'a MLXGraph,
    /// How many checks enclose the chain. They are drawn in line, so they add no depth.
    checks: usize,
    canvas: &'a mut Canvas,
    visits: Visits<'a>,
    /// The writers since the innermost branch began, and those before it, outermost first.
    writers: Writers,
    outer: Vec<Writers>,
}

/// Takes the sources of the delegate's inputs, and returns those of its outputs.
pub(super) fn draw(
    graph: &MLXGraph,
    inputs: &[Option<Source>],
    canvas: &mut Canvas,
) -> Vec<Option<Source>> {
    let (visits, writers, outer) = (Visits::new(graph), Writers::new(), Vec::new());
    let mut drawing = Drawing { graph, checks: 0, canvas, visits, writers, outer };
    let states: BTreeSet<_> = graph.mutable_buffer_map.iter().map(|slot| slot.idx).collect();
    let (names, mut lasting) = (tensor_names(graph), Writers::new());
    for (tid, meta) in (0..).zip(&graph.tensor_meta) {
        let (role, style) = match tid {
            _ if tid < graph.num_constant_tensors => ("constant", CONSTANT),
            _ if states.contains(&tid) => ("state", STATE),
            _ => continue,
        };
        let typed = format!("{role} t{tid}: {}", tensor_type(meta));
        let lines: Vec<_> = names.get(&tid).copied().into_iter().chain([&*typed]).collect();
        lasting.insert(Slot::Tensor(Tid(tid)), drawing.canvas.node(&lines, style, Vec::new()));
    }
    drawing.writers = lasting.clone();
    if graph.init_chain_idx >= 0 {
        drawing.cluster(graph.init_chain_idx.into(), "init", 0);
        drawing.writers.retain(|slot, _| lasting.contains_key(slot));
    }
    for (slot, source) in graph.input_map.iter().zip(inputs) {
        drawing.writers.extend(Slot::of(slot).zip(*source));
    }
    drawing.chain(graph.main_chain_idx.into(), 0);
    for slot in states.into_iter().map(|tid| Slot::Tensor(Tid(tid))) {
        if let Some((writer, &state)) = drawing.writer(slot).zip(lasting.get(&slot)) {
            drawing.canvas.feed_back(writer, state);
        }
    }
    graph.output_map.iter().map(|slot| drawing.writer(Slot::of(slot)?)).collect()
}

impl Drawing<'_> {
    fn writer(&self, slot: Slot) -> Option<Source> {
        let mut scopes = self.outer.iter().chain([&self.writers]).rev();
        scopes.find_map(|writers| writers.get(&slot).copied())
    }

    fn node(&mut self, text: &str, style: &str, reads: &[Slot], writes: &[Slot]) -> Source {
        let operands = reads.iter().filter_map(|&slot| self.writer(slot)).collect();
        let node = self.canvas.node(&[text], style, operands);
        self.writers.extend(writes.iter().map(|&slot| (slot, node)));
        node
    }

    fn cluster(&mut self, chain: i64, role: &str, depth: usize) {
        self.canvas.open_cluster(&format!("chain {chain} ({role})"));
        self.chain(chain, depth);
        self.canvas.close_cluster();
    }

    fn chain(&mut self, chain: i64, depth: usize) {
        let Some(instructions) =
            self.visits.enter(chain, depth + self.checks).filter(|_| depth <= MAX_DEPTH)
        else {
            self.node(&format!("chain {chain} is not drawn here"), CONTROL, &[], &[]);
            return;
        };
        for node in instructions.iter().map(|instruction| &instruction.op) {
            match node {
                OpNode::If(branches) => match check_message(self.graph, branches) {
                    // The chain of a check that passes holds only more checks.
                    Some(message) => {
                        self.node(&format!("check: {message}"), CONTROL, &Slot::reads(node), &[]);
                        self.checks += 1;
                        self.chain(branches.then_chain_idx.into(), depth);
                        self.checks -= 1;
                    }
                    None => self.branch(node, branches, depth),
                },
                OpNode::Scan(scan) => self.scan(scan, depth),
                _ => {
                    _ = self.node(&node.to_string(), STEP, &Slot::reads(node), &Slot::writes(node))
                }
            }
        }
    }

    /// What either branch writes passes through the If.
    fn branch(&mut self, node: &OpNode, branches: &IfNode, depth: usize) {
        let sides = [(branches.then_chain_idx, "then"), (branches.else_chain_idx, "else")];
        let written = sides.map(|(chain, role)| {
            self.outer.push(std::mem::take(&mut self.writers));
            self.cluster(chain.into(), role, depth + 1);
            std::mem::replace(&mut self.writers, self.outer.pop().unwrap_or_default())
        });
        let chooser = self.node(&format!("If {}", branches.cond), CONTROL, &Slot::reads(node), &[]);
        for slot in written.iter().flat_map(Writers::keys).copied().collect::<BTreeSet<_>>() {
            let option = |side: &Writers| side.get(&slot).copied().or_else(|| self.writer(slot));
            let options = written.iter().filter_map(option).collect();
            self.writers.insert(slot, self.canvas.choice(chooser, options));
        }
    }

    fn scan(&mut self, scan: &ScanNode, depth: usize) {
        let [originals, sliced, carry, outputs] =
            [&scan.originals, &scan.sliced, &scan.carry, &scan.outputs]
                .map(|tids| tids.iter().copied().map(Slot::Tensor).collect::<Vec<_>>());
        let text = format!("Scan: each step of axis {}", scan.scan_axis);
        let [reads, writes] = [originals, sliced].map(|slots| [slots, carry.clone()].concat());
        let start = self.node(&text, CONTROL, &reads, &writes);
        self.cluster(scan.body_chain_idx.into(), "body", depth + 1);
        for slot in carry {
            self.canvas.feed_back(self.writer(slot).unwrap_or(start), start);
        }
        if !outputs.is_empty() {
            self.node("Scan: stack the steps", CONTROL, &outputs, &outputs);
        }
    }
}
