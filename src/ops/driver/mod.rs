//! Runs the handlers over a graph, and checks each result against the type that PyTorch recorded.

mod dtypes;
mod fallback;
mod float64;
mod liveness;
mod recorded;
mod refusals;
mod signature;
mod site;
mod state;
mod subclasses;
mod together;

use std::cell::{Cell, RefCell};

use foldhash::HashMap;

use self::float64::Float64;
pub(super) use self::float64::{Fit, needs_float64};
use self::liveness::Liveness;
use self::refusals::Refusal;
pub(super) use self::site::Site;
pub(crate) use self::together::{Together, lower_together};
use super::prelude::*;
use super::python::Floats;
use super::quantized::MEMBER_OP;
use crate::ErrorKind;
use crate::base::error::{Within, internal, over_limit};
use crate::front::graph::{Arg, Graph, Node, ValueId};
use crate::ops::portable::{Options, Signature};

/// A few ops grow to thousands of nodes, so a small graph could fill the memory. This is four times
/// what a delegate can hold, which leaves room for all that the passes remove.
const MAX_TENSORS: usize = 2_000_000;

/// Builds a functional graph's program in `cx`, or fails with a list of all that is refused.
pub(crate) fn lower(cx: &Cx, graph: &Graph, fallback: &Options) -> Result<()> {
    let driver = Driver::new(cx, graph, fallback)?;
    cx.program_mut().reserve(graph.nodes.len());
    driver.bind_inputs()?;
    driver.check_guards()?;
    let updates = driver.bind_states()?;
    driver.run(&graph.nodes)?;
    refusals::report(&driver.refusals.take())?;
    driver.update_states(&updates)?;
    driver.bind_outputs()?;
    driver.return_written_inputs()
}

struct Driver<'a> {
    cx: &'a Cx,
    graph: &'a Graph,
    fallback: &'a Options,
    /// Those that the user declared.
    kernels: Vec<Signature>,
    liveness: Liveness,
    values: RefCell<Vec<Option<Value>>>,
    /// What each of the graph's symbols is in the program.
    symbols: RefCell<HashMap<u32, Size>>,
    /// The subclass that each dequantised weight came from.
    subclasses: RefCell<HashMap<Tensor, subclasses::Named>>,
    refusals: RefCell<Vec<Refusal>>,
    floats: Floats,
    /// Unless the graph has none, or the user has it narrowed.
    float64: Option<Float64<'a>>,
    /// Whether the nodes being lowered lie in a region that turns autocast on.
    autocast: Cell<bool>,
}

impl<'a> Driver<'a> {
    fn new(cx: &'a Cx, graph: &'a Graph, fallback: &'a Options) -> Result<Self> {
        Ok(Self {
            cx,
            graph,
            fallback,
            kernels: fallback.kernels()?,
            liveness: Liveness::of(graph),
            values: RefCell::new(vec![None; graph.values.len()]),
            symbols: RefCell::default(),
            subclasses: RefCell::default(),
            refusals: RefCell::default(),
            floats: Floats::default(),
            float64: Float64::of(graph).filter(|_| !fallback.narrows_float64),
            autocast: Cell::new(false),
        })
    }

    fn run(&self, nodes: &[Node]) -> Result<()> {
        let is_outermost = std::ptr::eq(nodes, self.graph.nodes.as_slice());
        for node in nodes.iter().filter(|node| self.liveness.needs(node)) {
            self.cx.program_mut().provenance.begin(node.source.clone());
            let outcome =
                if is_outermost { self.node_or_kernel(node) } else { self.inner_node(node) };
            ensure!(
                self.cx.program().value_count() <= MAX_TENSORS,
                over_limit!("the program passes {MAX_TENSORS} tensors at {}", node.source)
            );
            let Err(error) = outcome else { continue };
            let refusal = Refusal { op: node.op.clone(), source: node.source.clone(), error };
            ensure!(
                !matches!(refusal.error.kind(), ErrorKind::Internal | ErrorKind::Io)
                    || !self.refusals.borrow().is_empty(),
                refusal.into_error()
            );
            self.refusals.borrow_mut().push(refusal);
            // Later nodes are still tried, so that the user hears of every refusal at once.
            for &result in node.results.iter().flatten() {
                self.set(result, self.stand_in(result));
            }
        }
        Ok(())
    }

    fn node(&self, node: &Node) -> Result<()> {
        // A member of a subclass is a weight, so another dtype may stand in for its own.
        let is_weight = &*node.op == MEMBER_OP;
        if !is_weight {
            self.admit_dtypes(node)?;
        }
        let empty_results = self.empty_results(node)?;
        let follower = self.follower().filter(|_| !is_weight && empty_results.is_none());
        follower.inspect(|follower| follower.enter(node));
        let results = match empty_results {
            Some(results) => results,
            None => {
                let values =
                    node.args.iter().map(|(name, arg)| Ok((name.clone(), self.argument(arg)?)));
                let mut args = Args::new(&node.op, values.collect::<Result<Vec<_>>>()?);
                args.site = Some(Site { driver: self, node });
                let value = match self.autocast.get() {
                    true => self.dispatch_autocast(node, &args)?,
                    false => self.cx.dispatch(&args)?,
                };
                self.admit_floats(node, &args, &value)?;
                value.flatten()
            }
        };
        let mut results = results.into_iter();
        for (position, id) in node.results.iter().enumerate() {
            let value = results.next().unwrap_or(Value::None);
            let Some(id) = *id else { continue };
            if matches!(value, Value::None) && !self.liveness.is_read(id) {
                continue;
            }
            let value = if is_weight { Ok(value) } else { self.reconcile(id, value) };
            let value = value.within(|| format!("result {position}"))?;
            self.set(id, value);
        }
        let spare = results.filter(|value| !matches!(value, Value::None)).count();
        ensure!(spare == 0, internal!("it gives {spare} more results than PyTorch recorded"));
        follower.map_or(Ok(()), |follower| follower.settle(node))
    }

    fn set(&self, id: ValueId, value: Value) {
        if let Value::Tensor(x) = value {
            self.cx.program_mut().provenance.note_result(x);
        }
        self.values.borrow_mut()[id.0 as usize] = Some(value);
    }

    fn argument(&self, arg: &Arg) -> Result<Value> {
        Ok(match arg {
            Arg::None => Value::None,
            Arg::Value(id) => self.values.borrow()[id.0 as usize].clone().ok_or_else(|| {
                invalid!("{:?} is read before it is made", self.graph.value(*id).name)
            })?,
            Arg::Bool(truth) => (*truth).into(),
            Arg::Int(number) => (*number).into(),
            Arg::Float(number) => (*number).into(),
            Arg::Complex(real, imaginary) => Value::complex(*real, *imaginary),
            Arg::Str(text) => Value::Str(text.clone()),
            Arg::DType(dtype) => (*dtype).into(),
            Arg::List(items) => {
                Value::List(items.iter().map(|item| self.argument(item)).collect::<Result<_>>()?)
            }
            Arg::Region(region) => Value::Region(region.clone()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Compiler;
    use crate::front::pt2::Archive;
    use crate::ir::{Def, Type};

    #[test]
    fn lowering_stops_at_the_node_that_makes_too_many_tensors() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/circle.pt2");
        let (archive, compiler) = (Archive::open(path).unwrap(), Compiler::new());
        let (graph, cx) =
            (archive.graph("model", &compiler.read).unwrap(), compiler.empty_program());
        for _ in 0..MAX_TENSORS {
            cx.program_mut().add_value(Type::new(DType::F32, Shape::new()), Def::Input);
        }
        let error = lower(&cx, &graph, &compiler.fallback).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit);
        assert!(error.to_string().contains("2000000 tensors at node linear"), "{error}");
    }
}
