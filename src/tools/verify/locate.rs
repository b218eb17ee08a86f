//! Follows a bad output back, through results that are bad too, to the first of them.

use std::fmt::{self, Display, Formatter};

use foldhash::{HashMap, HashSet};

use super::Example;
use super::compare::Comparison;
use super::model::Model;
use super::probes::{self, Probe};
use crate::base::text::plain;
use crate::front::graph::Source;
use crate::ir::{Inst, Literal, Output, Program, Tensor};
use crate::passes::Options;
use crate::wire::OpNode;
use crate::{Error, Result};

/// What can be wrong with a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Nan,
    /// It differs from the program without passes.
    Changed,
    /// Quantising or casting makes it NaN or infinite.
    Overflowed,
}

impl Fault {
    fn shows_in(self, value: &Comparison) -> bool {
        match self {
            Self::Nan => value.nans > 0,
            Self::Changed => !value.agrees(),
            Self::Overflowed => !value.is_sound(),
        }
    }
}

/// Where to look for the cause of a bad output.
#[derive(Clone, Debug)]
pub(super) enum Lead {
    Node { fault: Fault, call: usize, source: Source },
    NanInput { call: usize, position: usize },
    Unchanged,
    Random,
    Untraced(Error),
}

impl Display for Lead {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let line = match self {
            Self::Node { fault, call, source } => {
                let finding = match fault {
                    Fault::Nan => "The first NaN is",
                    Fault::Changed => "The passes first change a result",
                    Fault::Overflowed => "Rounding first gives NaN or an infinity",
                };
                format!("{finding} in call {call}, at {source}")
            }
            Self::NanInput { call, position } => {
                format!("call{call}.input{position} holds NaN already")
            }
            Self::Unchanged => "The passes change no result. Were the outputs recorded from this \
                                model, in eval mode?"
                .into(),
            Self::Random => "The model draws random numbers, which differ from run to run".into(),
            Self::Untraced(error) => format!("The nodes cannot be traced: {error}"),
        };
        f.write_str(&plain(&line))
    }
}

/// Traces the first output that has each fault. A failure to do so is a lead too, since it must not
/// hide the outputs.
pub(super) fn leads(
    model: &Model,
    options: &Options,
    examples: &[Example],
    outputs: &[Comparison],
    faults: &[Fault],
) -> Vec<Lead> {
    let first = |&fault: &Fault| Some((fault, outputs.iter().find(|x| fault.shows_in(x))?));
    let found: Vec<_> = faults.iter().filter_map(first).collect();
    let Some(last) = found.iter().map(|(_, output)| output.call).max() else { return Vec::new() };
    let examples = &examples[..=last];
    let record = |with_empty| Trace::record(model, options, examples, with_empty);
    let trace = match record(true).or_else(|_| record(false)) {
        Ok(trace) => trace,
        Err(error) => return vec![Lead::Untraced(error)],
    };
    let mut leads = Vec::new();
    for (fault, output) in found {
        match fault {
            Fault::Changed if draws_at_random(&trace.program.body) => leads.push(Lead::Random),
            Fault::Changed => leads.push(trace.root(fault, output).unwrap_or(Lead::Unchanged)),
            Fault::Overflowed => leads.extend(trace.root(fault, output)),
            Fault::Nan => {
                leads.extend(trace.root(fault, output));
                leads.extend(nan_input(&examples[..=output.call]));
            }
        }
    }
    leads
}

fn draws_at_random(insts: &[Inst]) -> bool {
    insts.iter().any(|inst| match inst {
        Inst::Node(node) => matches!(&**node, OpNode::RandomBits(bits) if bits.seed.is_none()),
        _ => inst.blocks().iter().any(|block| draws_at_random(&block.insts)),
    })
}

fn nan_input(examples: &[Example]) -> Option<Lead> {
    let has_nan = |values: Vec<f64>| values.into_iter().any(f64::is_nan);
    examples.iter().enumerate().find_map(|(call, example)| {
        let position = example.inputs.iter().position(|x| x.to_f64().is_ok_and(has_nan))?;
        Some(Lead::NanInput { call, position })
    })
}

/// How the results of the graph's nodes compare with those of the program without passes.
struct Trace {
    /// Before its passes.
    program: Program,
    probes: Vec<Probe>,
    /// For each call, one for each probe.
    results: Vec<Vec<Comparison>>,
}

impl Trace {
    fn record(
        model: &Model,
        options: &Options,
        examples: &[Example],
        with_empty: bool,
    ) -> Result<Self> {
        let compiled = |options| model.pipeline.run_passes(model.flat(options)?, options);
        let plain = Options::plain();
        let (subject, reference) = (compiled(options)?, compiled(&plain)?);
        let probes =
            probes::add(&mut subject.program_mut(), &mut reference.program_mut(), with_empty);
        let (mut subject, mut reference) = (model.load(subject)?, model.load(reference)?);
        let mut results = Vec::new();
        for Example { inputs, .. } in examples {
            let actual = subject.run(&model.method.name, inputs)?;
            let expected = reference.run(&model.method.name, inputs)?;
            let (pairs, coarsest) = (actual.iter().zip(&expected), subject.coarsest_float());
            let probed = pairs.skip(actual.len() - probes.len());
            results
                .push(probed.map(|(a, b)| Comparison::of(a, b, coarsest)).collect::<Result<_>>()?);
        }
        Ok(Self { program: model.flat(&Options::plain())?.finish().0, probes, results })
    }

    /// The earliest probe with the fault from which the output follows with no sound probe between.
    /// That passes over a NaN that a `where` discards.
    fn root(&self, fault: Fault, output: &Comparison) -> Option<Lead> {
        let Self { program, probes, results } = self;
        let numbers: HashMap<_, _> = probes.iter().map(|probe| probe.value).zip(0..).collect();
        let made = |inst| Inst::results(inst).into_iter().map(move |x| (x, inst));
        let makers: HashMap<_, _> = program.body.iter().flat_map(made).collect();
        let updates: HashMap<_, _> =
            program.states.iter().map(|state| (state.before, state.after)).collect();
        let mut work = vec![(output.call, output_value(program, output.position)?)];
        let (mut met, mut faulty) = (HashSet::default(), Vec::<(usize, usize)>::new());
        while let Some((call, x)) = work.pop() {
            let number = numbers.get(&x).copied();
            let is_sound = number.is_some_and(|n: usize| !fault.shows_in(&results[call][n]));
            if is_sound || !met.insert((call, x)) {
                continue;
            }
            faulty.extend(number.map(|number| (call, number)));
            work.extend(call.checked_sub(1).zip(updates.get(&x).copied()));
            if let Some(maker) = makers.get(&x) {
                maker.for_each_read(&mut |operand| work.push((call, operand)));
            }
        }
        let (call, number) = faulty.into_iter().min()?;
        Some(Lead::Node { fault, call, source: probes[number].source.clone() })
    }
}

/// The tensor at a position among the outputs that have an array.
fn output_value(program: &Program, position: usize) -> Option<Tensor> {
    let has_array =
        |output: &&Output| !matches!(output, Output::Fixed(Literal::None | Literal::Str(_)));
    match program.outputs.iter().filter(has_array).nth(position)? {
        Output::Tensor(x) => Some(*x),
        _ => None,
    }
}
