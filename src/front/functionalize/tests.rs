//! Compares random chains of views and writes with a model in which a view is a list of addresses.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{call, functionalize};
use crate::base::size::Size;
use crate::front::graph::{Arg, Graph, Input, Layout, Node, Output, Recorded, Source};
use crate::front::graph::{TensorRecord, ValueId, ValueInfo};
use crate::{Array, Compiler, DType, Interpreter};

/// A tensor as PyTorch has it, in one memory that all tensors share.
#[derive(Clone)]
struct Strided {
    id: ValueId,
    shape: Vec<usize>,
    strides: Vec<usize>,
    offset: usize,
    /// Where its storage starts in the memory.
    storage: usize,
}

impl Strided {
    fn dense(shape: Vec<usize>, storage: usize) -> Self {
        let strides = (1..=shape.len()).map(|next| shape[next..].iter().product()).collect();
        Self { id: ValueId(0), shape, strides, offset: 0, storage }
    }

    fn addresses(&self) -> Vec<usize> {
        let axes = self.shape.iter().zip(&self.strides);
        axes.fold(vec![self.storage + self.offset], |starts, (&size, &stride)| {
            starts.iter().flat_map(|start| (0..size).map(move |i| start + i * stride)).collect()
        })
    }

    /// The view of this shape with the same addresses, if there is one.
    fn reshaped(&self, shape: Vec<usize>) -> Option<Self> {
        let (addresses, mut view) = (self.addresses(), Self::dense(shape, self.storage));
        view.offset = self.offset;
        for stride in &mut view.strides {
            *stride = addresses.get(*stride).map_or(Some(1), |x| x.checked_sub(addresses[0]))?;
        }
        (view.addresses() == addresses).then_some(view)
    }
}

/// A graph, and what eager execution has made of it so far.
#[derive(Default)]
struct Model {
    graph: Graph,
    memory: Vec<i64>,
    tensors: Vec<Strided>,
}

fn int(number: usize) -> Arg {
    Arg::Int(number as i64)
}

impl Model {
    fn new() -> Self {
        let mut model = Self { memory: (0..24).collect(), ..Self::default() };
        let x = model.define(Strided::dense(vec![2, 3, 4], 0));
        model.graph.inputs.push(Input::User(x.id));
        model.copy("clone", &x, x.shape.clone(), vec![]);
        model
    }

    fn define(&mut self, tensor: Strided) -> Strided {
        let strides = tensor.strides.iter().map(|&stride| Size::from(stride)).collect();
        let recorded = Recorded::Tensor(std::sync::Arc::new(TensorRecord {
            dtype: DType::I64,
            shape: tensor.shape.iter().map(|&size| Some(size.into())).collect(),
            layout: Some(Layout { strides, offset: tensor.offset.into() }),
        }));
        Strided { id: self.graph.add_value(ValueInfo { name: "x".into(), recorded }), ..tensor }
    }

    fn op(&mut self, name: &str, x: &Strided, args: Vec<(&str, Arg)>, result: Strided) {
        let result = self.define(result);
        let args = [("self", Arg::Value(x.id))].into_iter().chain(args);
        self.graph.nodes.push(call(&format!("aten.{name}"), args, result.id, &Source::default()));
        self.tensors.push(result);
    }

    fn values(&self, x: &Strided) -> Vec<i64> {
        x.addresses().into_iter().map(|address| self.memory[address]).collect()
    }

    fn copy(&mut self, name: &str, x: &Strided, shape: Vec<usize>, args: Vec<(&str, Arg)>) {
        let result = Strided::dense(shape, self.memory.len());
        self.memory.extend(self.values(x));
        self.op(name, x, args, result);
    }

    /// Does one step, chosen by `kind`, on one of the latest tensors.
    fn step(&mut self, [kind, which, a, b, c]: [usize; 5]) {
        let x = self.tensors[self.tensors.len() - 1 - which % self.tensors.len()].clone();
        let (mut y, rank, count) = (x.clone(), x.shape.len(), x.addresses().len());
        let (axis, other) = (a % rank.max(1), b % rank.max(1));
        match kind {
            0 if rank > 0 => {
                let (start, step) = (b % x.shape[axis], 1 + c % 2);
                y.offset += start * x.strides[axis];
                y.shape[axis] = (x.shape[axis] - start).div_ceil(step);
                y.strides[axis] *= step;
                let args = vec![("dim", int(axis)), ("start", int(start)), ("step", int(step))];
                self.op("slice", &x, args, y);
            }
            1 if rank > 0 => {
                let index = b % y.shape.remove(axis);
                y.offset += index * y.strides.remove(axis);
                self.op("select", &x, vec![("dim", int(axis)), ("index", int(index))], y);
            }
            2 if rank > 0 => {
                y.shape.swap(axis, other);
                y.strides.swap(axis, other);
                self.op("transpose", &x, vec![("dim0", int(axis)), ("dim1", int(other))], y);
            }
            3 if axis != other => {
                let kept = |all: &[usize], last| {
                    let rest = (0..rank).filter(|i| ![axis, other].contains(i)).map(|i| all[i]);
                    rest.chain([last]).collect()
                };
                y.shape = kept(&x.shape, x.shape[axis].min(x.shape[other]));
                y.strides = kept(&x.strides, x.strides[axis] + x.strides[other]);
                self.op("diagonal", &x, vec![("dim1", int(axis)), ("dim2", int(other))], y);
            }
            4 if (1..5).contains(&rank) => {
                let window = 1 + b % x.shape[axis];
                let step = window + c % 2;
                y.shape[axis] = (x.shape[axis] - window) / step + 1;
                y.strides[axis] *= step;
                y.shape.push(window);
                y.strides.push(x.strides[axis]);
                let args = [("dimension", axis), ("size", window), ("step", step)];
                self.op("unfold", &x, args.map(|(name, number)| (name, int(number))).into(), y);
            }
            5 => {
                let first = (1..=1 + a).rfind(|first| count % first == 0).unwrap();
                let shape = vec![first, count / first];
                let args = vec![("shape", Arg::List(shape.iter().copied().map(int).collect()))];
                match x.reshaped(shape.clone()) {
                    Some(view) => self.op("reshape", &x, args, view),
                    None => self.copy("reshape", &x, shape, args),
                }
            }
            6 if x.addresses().windows(2).all(|pair| pair[1] == pair[0] + 1) => {
                self.op("contiguous", &x, vec![], y);
            }
            6 => self.copy("contiguous", &x, y.shape, vec![]),
            7 => self.copy("clone", &x, y.shape, vec![]),
            8 => {
                x.addresses().into_iter().for_each(|address| self.memory[address] = c as i64);
                self.op("fill_.Scalar", &x, vec![("value", int(c))], y);
            }
            _ => {
                x.addresses().into_iter().for_each(|at| self.memory[at] += 100 * (c as i64 + 1));
                self.op("add_.Tensor", &x, vec![("other", int(100 * (c + 1)))], y);
            }
        }
    }

    fn functional(&self, outputs: &[Strided]) -> Graph {
        let outputs = outputs.iter().map(|x| Output::User(Arg::Value(x.id))).collect();
        let mut graph = Graph { outputs, ..self.graph.clone() };
        functionalize(&mut graph, |_| true).unwrap();
        graph
    }

    fn check(&self, outputs: &[Strided]) {
        let (compiler, mut bytes) = (Compiler::new(), Vec::new());
        let cx = compiler.empty_program();
        crate::ops::lower(&cx, &self.functional(outputs), &Default::default()).unwrap();
        compiler.finish(vec![("forward", cx)]).unwrap().write(&mut bytes).unwrap();
        let input = Array::from_slice(&[2, 3, 4], &self.memory[..24]).unwrap();
        let results = Interpreter::from_bytes(bytes).unwrap().run("forward", &[input]).unwrap();
        assert_eq!(results.len(), outputs.len());
        for (result, x) in results.iter().zip(outputs) {
            assert_eq!((result.shape(), result.to_vec().unwrap()), (&*x.shape, self.values(x)));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_alias_sees_every_write(
        steps in prop::collection::vec([0..11usize, 0..5, 0..6, 0..6, 0..6], 1..30),
    ) {
        let mut model = Model::new();
        steps.into_iter().for_each(|step| model.step(step));
        model.check(&model.tensors);
    }
}

/// The number of nodes after many views, each made by `step` and then written.
fn nodes_after(views: usize, step: impl Fn(&mut Model)) -> usize {
    let mut model = Model::new();
    for _ in 0..views {
        step(&mut model);
        model.step([9, 0, 0, 0, 0]);
    }
    model.functional(&model.tensors[..1]).nodes.len()
}

#[test]
fn the_cost_is_linear_in_the_number_of_views() {
    const VIEWS: usize = 5_000;
    let siblings = nodes_after(VIEWS, |model| model.step([1, model.tensors.len() - 1, 0, 0, 0]));
    let nested = nodes_after(VIEWS, |model| model.step([2, 0, 0, 1, 0]));
    assert_eq!([siblings, nested], [1 + 4 * VIEWS; 2]);
}

#[test]
fn a_refused_write_is_reported_once() {
    let mut model = Model::new();
    model.step([1, 0, 0, 0, 0]);
    let row = model.tensors[1].clone();
    model.op("unheard_of_", &row, vec![], row.clone());
    let error = crate::ops::lower(
        &Compiler::new().empty_program(),
        &model.functional(&model.tensors),
        &Default::default(),
    );
    let message = error.unwrap_err().to_string();
    assert!(message.starts_with("1 node cannot") && message.contains("unheard_of"), "{message}");
}

#[test]
fn a_wrapped_op_writes_a_view_of_a_copy() {
    let mut model = Model::new();
    let x = model.tensors[0].clone();
    let copy = model.define(x.clone());
    let args = [
        ("0", Arg::Str("mlx.kv_cache_update.default".into())),
        ("_cache_base_index", int(0)),
        ("_cache_slice_dim", int(0)),
        ("_cache_slice_start", int(1)),
        ("_cache_slice_end", int(2)),
        ("_all_bases", Arg::List(vec![Arg::Value(x.id)])),
    ];
    let node = call("higher_order.auto_functionalized_v2", args, copy.id, &Source::default());
    model.graph.nodes.push(Node { results: vec![None, Some(copy.id)], ..node });
    let graph = model.functional(&[x.clone(), copy]);
    let ops: Vec<&str> = graph.nodes[2..].iter().map(|node| &*node.op).collect();
    assert_eq!(ops, ["aten.slice.Tensor", "mlx.kv_cache_update.default", "inplace.write_back"]);
    let written = graph.nodes[4].results[0].unwrap();
    assert!(matches!(
        graph.outputs[..],
        [Output::User(Arg::Value(old)), Output::User(Arg::Value(new))] if old == x.id && new == written
    ));
}
