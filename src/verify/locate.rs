//! Finds the first graph node whose result is NaN, or differs from the program without passes.
//!
//! Both programs give the results of the graph's nodes as further outputs. Those are added after
//! the passes, which therefore do just what they do in a real compile.

use std::fmt::{self, Display, Formatter};

use foldhash::{HashMap, HashSet};

use super::Example;
use super::compare::Comparison;
use super::model::Model;
use crate::Result;
use crate::error::Within;
use crate::graph::Source;
use crate::inspect::plain;
use crate::ir::kinds::is_view;
use crate::ir::{Def, Inst, Output, Program, Tensor};
use crate::ops::Cx;
use crate::passes::Options;
use crate::serialize::can_be_output;
use crate::wire::OpNode;

/// How many views and casts may be made again for one value.
const MAX_VIEWS: usize = 8;

/// Where to look for the cause of a bad output.
#[derive(Clone, Debug)]
pub(super) enum Lead {
    Nan { call: usize, source: Source },
    Difference { call: usize, source: Source, error: f64, is_rounded: bool },
    NoDifference,
    Untraced(crate::Error),
}

impl Display for Lead {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let line = match self {
            Self::Nan { call, source } => format!("The first NaN is in call {call}, at {source}"),
            Self::Difference { call, source, is_rounded: true, .. } => {
                format!("Rounding first gives NaN or an infinity in call {call}, at {source}")
            }
            Self::Difference { call, source, error, .. } => format!(
                "The passes first change a result, by {error:.2e}, in call {call}, at {source}"
            ),
            Self::NoDifference => "The passes change no result. Were the outputs recorded from \
                                   this model, in eval mode, and has it no random op?"
                .into(),
            Self::Untraced(error) => format!("The nodes cannot be traced: {error}"),
        };
        f.write_str(&plain(&line))
    }
}

/// Traces the NaNs among `outputs`, and those that are not good. A failure to do so is a lead too,
/// since it must not hide the outputs.
pub(super) fn leads(
    model: &Model,
    options: &Options,
    examples: &[Example],
    outputs: &[Comparison],
    is_good: fn(&Comparison) -> bool,
) -> Vec<Lead> {
    let Some(last) = outputs.iter().rfind(|output| output.nans > 0 || !is_good(output)) else {
        return Vec::new();
    };
    let mut search = Search {
        wants_nan: outputs.iter().any(|output| output.nans > 0),
        wants_difference: !outputs.iter().all(is_good),
        is_good,
        leads: Vec::new(),
    };
    match search.run(model, options, &examples[..=last.call]) {
        Ok(()) if search.wants_difference && !options.rounds() => {
            search.leads.push(Lead::NoDifference);
        }
        Ok(()) => {}
        Err(error) => search.leads.push(Lead::Untraced(error)),
    }
    search.leads
}

struct Search {
    wants_nan: bool,
    wants_difference: bool,
    is_good: fn(&Comparison) -> bool,
    leads: Vec<Lead>,
}

impl Search {
    fn run(&mut self, model: &Model, options: &Options, examples: &[Example]) -> Result<()> {
        let subject = model.after_passes(options)?;
        let reference = model.after_passes(&options.without_rounding().without_optimizing())?;
        let sources = add_probes(&subject, &reference);
        let (mut subject, mut reference) = (model.load(subject)?, model.load(reference)?);
        for (call, Example { inputs, .. }) in examples.iter().enumerate() {
            let [actual, expected] = [&mut subject, &mut reference]
                .map(|program| program.run(model.method, inputs).within(|| format!("call {call}")));
            let (actual, expected) = (actual?, expected?);
            let probes = actual.iter().zip(&expected).skip(actual.len() - sources.len());
            for (source, (actual, expected)) in sources.iter().zip(probes) {
                self.note(call, source, &Comparison::of(actual, expected)?, options.rounds());
                if !self.wants_nan && !self.wants_difference {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, call: usize, source: &Source, found: &Comparison, is_rounded: bool) {
        if !(self.is_good)(found) && std::mem::take(&mut self.wants_difference) {
            let (source, error) = (source.clone(), found.largest_error);
            self.leads.push(Lead::Difference { call, source, error, is_rounded });
        }
        if found.nans > 0 && std::mem::take(&mut self.wants_nan) {
            self.leads.push(Lead::Nan { call, source: source.clone() });
        }
    }
}

/// Makes an output of each node's result that both programs compute, and says whose it is.
fn add_probes(subject: &Cx, reference: &Cx) -> Vec<Source> {
    let (mut ours, mut theirs) = (subject.program_mut(), reference.program_mut());
    let [our_results, their_results] = [&ours, &theirs].map(|program| program.node_results.clone());
    let (mut ours, mut theirs) = (Values::of(&mut ours), Values::of(&mut theirs));
    let (mut seen, mut sources) = (HashSet::default(), Vec::new());
    for ((_, our_x), (origin, x)) in our_results.into_iter().zip(their_results) {
        let Some(expected) = theirs.find(x, 0) else { continue };
        let program = &*theirs.program;
        if !seen.insert(x) || is_given(program, expected) || !can_be_output(program.ty(expected)) {
            continue;
        }
        let Some(actual) = ours.find(our_x, MAX_VIEWS) else { continue };
        sources.push(program.source(origin).clone());
        ours.program.outputs.push(Output::Tensor(actual));
        theirs.program.outputs.push(Output::Tensor(expected));
    }
    sources
}

/// Whether the value is only a view of a weight or an input.
fn is_given(program: &Program, mut x: Tensor) -> bool {
    loop {
        match program.def(x) {
            Def::Node(node) if is_view(node) => x = node.inputs()[0],
            def => return matches!(def, Def::Constant { .. } | Def::Input),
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
        let replacements = program.history.replacements.iter().copied().collect();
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
