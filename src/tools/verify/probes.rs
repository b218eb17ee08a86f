//! Makes further outputs of the results of the graph's nodes, in two programs of one model.
//!
//! They are added after the passes, which therefore do just what they do in a real compile.

use foldhash::{HashMap, HashSet};

use crate::base::size::product;
use crate::front::graph::Source;
use crate::ir::kinds::is_view;
use crate::ir::{Def, Inst, Output, Program, Tensor};
use crate::serialize::can_be_output;
use crate::wire::OpNode;

/// How many views and casts may be made again for one value.
const MAX_VIEWS: usize = 8;

/// The result of a graph node, as a value of the program before its passes.
pub(super) struct Probe {
    pub value: Tensor,
    pub source: Source,
}

/// Probes each result that both compute, in order. A call fails if one of them has no element, so
/// those that might not have any are taken only `with_empty`.
pub(super) fn add(subject: &mut Program, reference: &mut Program, with_empty: bool) -> Vec<Probe> {
    let results = subject
        .provenance
        .node_results
        .clone()
        .into_iter()
        .zip(reference.provenance.node_results.clone());
    let (mut ours, mut theirs) = (Values::of(subject), Values::of(reference));
    let (mut seen, mut probes) = (HashSet::default(), Vec::new());
    for ((_, our_value), (origin, value)) in results {
        let Some(expected) = theirs.find(value, 0) else { continue };
        let (program, ty) = (&*theirs.program, theirs.program.ty(expected));
        let fits = can_be_output(ty) && (with_empty || product(&ty.shape).known_ge(1));
        if !fits || is_given(program, expected) || !seen.insert(value) {
            continue;
        }
        let Some(actual) = ours.find(our_value, MAX_VIEWS) else { continue };
        probes.push(Probe { value, source: program.provenance.sources[origin as usize].clone() });
        ours.program.outputs.push(Output::Tensor(actual));
        theirs.program.outputs.push(Output::Tensor(expected));
    }
    probes
}

/// Whether the value is only a view of a weight or an input.
fn is_given(program: &Program, mut x: Tensor) -> bool {
    loop {
        match program.def(x) {
            Def::Node(node) if is_view(node) => x = node.inputs()[0],
            def => return matches!(def, Def::Constant(_) | Def::Input),
        }
    }
}

/// What has become of the values that a program had before its passes.
struct Values<'a> {
    program: &'a mut Program,
    replacements: HashMap<Tensor, Tensor>,
    /// The results and symbols of the body's own instructions.
    computed: HashSet<Tensor>,
    symbols: HashSet<u32>,
}

impl<'a> Values<'a> {
    fn of(program: &'a mut Program) -> Self {
        let mut symbols = HashSet::default();
        for inst in &program.body {
            if let Inst::Node(node) = inst
                && let Some(vid) = node.vid_output()
            {
                program.size(vid).for_each_symbol(&mut |symbol| _ = symbols.insert(symbol.id));
            }
        }
        let replacements = program.provenance.replacements.iter().copied().collect();
        let computed = program.body.iter().flat_map(Inst::results).collect();
        Self { program, replacements, computed, symbols }
    }

    /// The value that stands for `x`. Passes leave many as a view or a cast that nothing reads any
    /// more, so up to `views` of those are made again.
    fn find(&mut self, mut x: Tensor, views: usize) -> Option<Tensor> {
        while let Some(&next) = self.replacements.get(&x) {
            x = next;
        }
        let mut node = match self.program.def(x) {
            Def::Node(node) if !self.computed.contains(&x) => OpNode::clone(node),
            Def::Region if !self.computed.contains(&x) => return None,
            _ => return Some(x),
        };
        let mut has_sizes = true;
        node.for_each_vid_input(&mut |vid| {
            let size = self.program.size(vid);
            size.for_each_symbol(&mut |symbol| has_sizes &= self.symbols.contains(&symbol.id));
        });
        let is_cheap = is_view(&node) || matches!(node, OpNode::AsType(_));
        (is_cheap && has_sizes && node.output_count() == 1).then_some(())?;
        let operand = self.find(node.inputs()[0], views.checked_sub(1)?)?;
        node.for_each_input_mut(&mut |x| *x = operand);
        self.program.push(node).ok()?.pop()
    }
}
