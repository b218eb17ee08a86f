//! Lowers graphs of one signature as the branches of one method, so that they have one state.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::{Driver, refusals};
use crate::base::error::Within;
use crate::front::graph::{self, Arg, Graph, ValueId};
use crate::ir::{Output, Role, Type};
use crate::ops::FromValue;
use crate::ops::portable::Options;
use crate::ops::prelude::*;

/// The types that a graph records for what it takes and gives.
struct Signature {
    inputs: Vec<(ValueId, Type)>,
    outputs: Vec<(DType, Vec<Option<Size>>)>,
}

impl Signature {
    /// `None` unless those are all tensors, and no input is written.
    fn of(graph: &Graph) -> Option<Self> {
        let input = |input: &graph::Input| {
            let &graph::Input::User(id) = input else { return None };
            let record = graph.record(id).filter(|_| graph.written_value(id).is_none())?;
            let shape: Option<Shape> = record.shape.iter().cloned().collect();
            Some((id, Type::new(record.dtype, shape?)))
        };
        let output = |arg: &Arg| {
            graph.record(arg.as_value()?).map(|record| (record.dtype, record.shape.clone()))
        };
        Some(Self {
            inputs: graph.passed().map(input).collect::<Option<_>>()?,
            outputs: graph.returned().map(output).collect::<Option<_>>()?,
        })
    }

    fn kinds(&self) -> [Vec<(DType, usize)>; 2] {
        let inputs = self.inputs.iter().map(|(_, ty)| (ty.dtype, ty.shape.len()));
        [
            inputs.collect(),
            self.outputs.iter().map(|(dtype, shape)| (*dtype, shape.len())).collect(),
        ]
    }

    fn bounds(&self) -> Vec<(i64, i64)> {
        self.inputs.iter().flat_map(|(_, ty)| &ty.shape).map(Size::bounds).collect()
    }
}

/// Named graphs that their inputs' sizes tell apart, the one that takes the fewest sizes first.
pub(crate) struct Together<'a>(Vec<(&'a str, &'a Graph, Signature)>);

impl<'a> Together<'a> {
    pub fn of(graphs: &'a [(String, Graph)]) -> Option<Self> {
        let each =
            graphs.iter().map(|(name, graph)| Some((name.as_str(), graph, Signature::of(graph)?)));
        let mut all: Vec<_> = each.collect::<Option<_>>()?;
        let breadth = |it: &Signature| {
            it.bounds().iter().map(|(min, max)| (max - min + 1) as f64).product::<f64>()
        };
        all.sort_by(|a, b| breadth(&a.2).total_cmp(&breadth(&b.2)));
        let distinct: HashSet<_> = all.iter().map(|it| it.2.bounds()).collect();
        let are_alike = all.windows(2).all(|pair| pair[0].2.kinds() == pair[1].2.kinds());
        (are_alike && distinct.len() == all.len()).then_some(Self(all))
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(|it| it.0).collect()
    }
}

struct Merger<'a> {
    cx: &'a Cx,
    graphs: &'a Together<'a>,
    fallback: &'a Options,
    inputs: Vec<Tensor>,
    /// The method's size that stands for what each graph records for an axis.
    sizes: HashMap<Vec<Option<Size>>, Size>,
    /// By name: a state's position, and its value when a call begins.
    states: IndexMap<&'a str, (usize, Tensor)>,
}

pub(crate) fn lower_together(cx: &Cx, graphs: &Together, fallback: &Options) -> Result<()> {
    let (inputs, sizes, states) = Default::default();
    let mut merger = Merger { cx, graphs, fallback, inputs, sizes, states };
    merger.add_inputs()?;
    merger.add_states()?;
    let mut outputs = merger.choose_from(0)?;
    let after = outputs.split_off(outputs.len() - merger.states.len());
    cx.program_mut().outputs.extend(outputs.into_iter().map(Output::Tensor));
    merger
        .states
        .values()
        .zip(after)
        .try_for_each(|(&(state, _), x)| cx.update_state(state, x.into()))
}

impl Merger<'_> {
    fn add_inputs(&mut self) -> Result<()> {
        let (cx, mut defined, (_, graph, first)) = (self.cx, HashSet::new(), &self.graphs.0[0]);
        for (position, (id, ty)) in first.inputs.iter().enumerate() {
            let size = |axis: usize| {
                let each = Vec::from_iter(
                    self.graphs.0.iter().map(|it| it.2.inputs[position].1.shape[axis].clone()),
                );
                let (min, max) = each.iter().fold((i64::MAX, 0), |(min, max), it| {
                    (min.min(it.bounds().0), max.max(it.upper_bound()))
                });
                let new = || if min == max { min.into() } else { cx.input_symbol(min, max).into() };
                self.sizes.entry(each.into_iter().map(Some).collect()).or_insert_with(new).clone()
            };
            let shape: Shape = (0..ty.shape.len()).map(size).collect();
            let x =
                cx.add_input(&graph.value(*id).name, Type::new(ty.dtype, shape), &mut defined)?;
            self.inputs.push(cx.as_language_input(x, true)?);
        }
        Ok(())
    }

    fn add_states(&mut self) -> Result<()> {
        let mut started = None;
        for (_, graph, _) in &self.graphs.0 {
            let driver = Driver::new(self.cx, graph, self.fallback)?;
            let written =
                Vec::from_iter(graph.held().filter(|it| graph.written_value(it.0).is_some()));
            driver.refuse_shared_memory(&written.iter().map(|it| it.0).collect())?;
            for (_, name, data) in written {
                if !self.states.contains_key(name) && data.byte_len() > 0 {
                    let initial = Tensor::from_value(&driver.constant(name, data, Role::Table)?)?;
                    self.states.insert(name, self.cx.add_state_from(name, initial, &mut started)?);
                }
            }
        }
        Ok(())
    }

    /// The outputs and then the new states, of the first graph from `index` on that takes the call.
    fn choose_from(&self, index: usize) -> Result<Vec<Tensor>> {
        let (cx, (name, _, signature)) = (self.cx, &self.graphs.0[index]);
        let given = self.inputs.iter().flat_map(|&x| cx.shape(x));
        let fits = given
            .zip(signature.bounds())
            .fold(Size::ONE, |fits, (size, (min, max))| fits * size.is_ge(min) * size.is_le(max));
        let own = || self.branch(index).within(|| format!("method {name:?}"));
        if index + 1 < self.graphs.0.len() {
            return cx.branch(Value::Bool(fits), own, || self.choose_from(index + 1));
        }
        cx.check(
            fits,
            format_args!("none of {:?} takes inputs of these sizes", self.graphs.names()),
        )?;
        own()
    }

    fn branch(&self, index: usize) -> Result<Vec<Tensor>> {
        let (cx, (_, graph, signature)) = (self.cx, &self.graphs.0[index]);
        let driver = Driver::new(cx, graph, self.fallback)?;
        for ((id, ty), &x) in signature.inputs.iter().zip(&self.inputs) {
            let mut shape = cx.shape(x);
            for (size, recorded) in shape.iter_mut().zip(&ty.shape) {
                match driver.translate(recorded) {
                    Some(known) => {
                        cx.check(size.is_eq(&known), "the inputs' sizes do not fit together")?;
                        *size = known;
                    }
                    None => _ = driver.reconcile_size(recorded, size),
                }
            }
            driver.set(*id, cx.reshape(x, &shape)?.into());
        }
        let mut after: IndexMap<_, _> =
            self.states.iter().map(|(&name, state)| (name, state.1)).collect();
        for input in &graph.inputs {
            match input {
                graph::Input::User(_) => {}
                graph::Input::Held { value, name, .. } if after.contains_key(name.as_str()) => {
                    driver.set(*value, after[name.as_str()].into())
                }
                _ => driver.bind_input(input, &mut HashSet::new())?,
            }
        }
        driver.check_guards()?;
        // No branch can leave the delegate for a CPU kernel, which only the graph's own list may.
        driver.run(&graph.nodes.clone())?;
        refusals::report(&driver.refusals.take())?;
        for (id, name, _) in graph.held() {
            if let Some((new, state)) = graph.written_value(id).zip(after.get_mut(name)) {
                *state =
                    cx.full_like(*state, driver.argument(&Arg::Value(new))?, cx.dtype(*state))?;
            }
        }
        let outputs = graph.returned().enumerate().map(|(position, arg)| {
            match driver.user_output(arg, position)? {
                Output::Tensor(x) => self.in_common_sizes(x, position),
                _ => Err(invalid!("output {position} is no tensor")),
            }
        });
        outputs.chain(after.into_values().map(Ok)).collect()
    }

    /// An axis that in every graph is as long as an input's is so in the method.
    fn in_common_sizes(&self, x: Tensor, position: usize) -> Result<Tensor> {
        let size = |(axis, own): (usize, Size)| {
            let each = Vec::from_iter(
                self.graphs.0.iter().map(|it| it.2.outputs[position].1[axis].clone()),
            );
            self.sizes.get(&each).cloned().unwrap_or(own)
        };
        self.cx.reshape(x, &Shape::from_iter(self.cx.shape(x).into_iter().enumerate().map(size)))
    }
}
