//! A Graphviz picture of the data flow, with a cluster for each method, delegate and inner chain.

mod canvas;
mod delegate;

use std::collections::{HashMap, HashSet};

use super::summary::{Method, Summary, at, operator_name};
use super::text::dtype_name;
use crate::wire::program::{DelegateCall, InstructionArguments, KernelCall, KernelTypes};
use canvas::{CONSTANT, CONTROL, Canvas, KERNEL, PORT, Source};

pub(super) fn draw(summary: &Summary) -> String {
    let (mut canvas, mut drawn) = (Canvas::default(), HashSet::new());
    for method in &summary.methods {
        let names = method.plan.operators.iter().map(operator_name).collect();
        let (canvas, drawn, values) = (&mut canvas, &mut drawn, HashMap::new());
        Drawing { summary, method, canvas, drawn, operators: names, values }.method();
    }
    canvas.finish()
}

struct Drawing<'a> {
    summary: &'a Summary,
    method: &'a Method,
    canvas: &'a mut Canvas,
    /// The delegates whose instructions are in the picture.
    drawn: &'a mut HashSet<usize>,
    operators: Vec<String>,
    /// The source of each of the method's values that was met; a literal has none.
    values: HashMap<i32, Option<Source>>,
}

impl<'a> Drawing<'a> {
    fn method(mut self) {
        let Method { name, plan, inputs, outputs, .. } = self.method;
        self.canvas.open_cluster(&format!("method {name}"));
        for (position, (&index, value)) in plan.inputs.iter().zip(inputs).enumerate() {
            let lines = [&*format!("input {position}"), &value.to_string()];
            self.values.insert(index, Some(self.canvas.node(&lines, PORT, Vec::new())));
        }
        for instruction in plan.chains.iter().flat_map(|chain| &chain.instructions) {
            match &instruction.instr_args {
                Some(InstructionArguments::DelegateCall(call)) => self.delegate(call),
                Some(InstructionArguments::KernelCall(call)) => self.kernel(call),
                Some(InstructionArguments::MoveCall(call)) => {
                    let source = self.source(call.move_from);
                    self.values.insert(call.move_to, source);
                }
                _ => {}
            }
        }
        for (position, (&index, value)) in plan.outputs.iter().zip(outputs).enumerate() {
            let operands = self.sources(&[index]);
            self.canvas.node(&[&format!("output {position}"), &value.to_string()], PORT, operands);
        }
        self.canvas.close_cluster();
    }

    fn delegate(&mut self, call: &DelegateCall) {
        let Ok(&number) = at(&self.method.delegates, call.delegate_index, "delegate") else {
            return;
        };
        let (delegate, title) = (&self.summary.delegates[number], format!("delegate {number}"));
        let graph = delegate.mlx.as_ref().map(|mlx| &mlx.graph);
        let sources: Vec<_> = call.args.iter().map(|&index| self.source(index)).collect();
        match graph.filter(|_| self.drawn.insert(number)) {
            Some(graph) => {
                self.canvas.open_cluster(&title);
                let results = delegate::draw(graph, &sources, self.canvas);
                self.canvas.close_cluster();
                self.values
                    .extend(call.args.iter().copied().skip(graph.input_map.len()).zip(results));
            }
            // An argument that nothing has written is a result.
            None => {
                let note = if graph.is_some() { "as drawn before" } else { &delegate.backend };
                let operands = sources.iter().flatten().copied().collect();
                let node = self.canvas.node(&[&title, note], CONTROL, operands);
                let results = call.args.iter().zip(sources).filter(|(_, source)| source.is_none());
                self.values.extend(results.map(|(&index, _)| (index, Some(node))));
            }
        }
    }

    /// The last argument is what the kernel returns, which may be a list of its results.
    fn kernel(&mut self, call: &KernelCall) {
        let Some((&result, args)) = call.args.split_last() else { return };
        let operands = self.sources(args);
        let name = at(&self.operators, call.op_index, "operator").map_or("", String::as_str);
        let node = Some(self.canvas.node(&[name, "on the CPU"], KERNEL, operands));
        if self.values.insert(result, node).flatten().is_none() {
            self.values.extend(self.items(result).into_iter().map(|item| (item, node)));
        }
    }

    fn sources(&mut self, indices: &[i32]) -> Vec<Source> {
        indices.iter().filter_map(|&index| self.source(index)).collect()
    }

    /// A list of computed values gets a node when it is first read.
    fn source(&mut self, index: i32) -> Option<Source> {
        if !self.values.contains_key(&index) {
            let items = self.items(index).into_iter().filter_map(|item| self.item_source(item));
            let items: Vec<_> = items.collect();
            let source = match items[..] {
                [] => self.item_source(index),
                [only] => Some(only),
                _ => Some(self.canvas.node(&["list"], CONTROL, items)),
            };
            self.values.insert(index, source);
        }
        self.values[&index]
    }

    /// So does a constant.
    fn item_source(&mut self, index: i32) -> Option<Source> {
        if let Some(&known) = self.values.get(&index) {
            return known;
        }
        let KernelTypes::Tensor(tensor) = self.declared(index)? else { return None };
        let name =
            tensor.extra_tensor_info.as_ref().and_then(|e| e.fully_qualified_name.as_deref());
        (tensor.data_buffer_idx > 0 || name.is_some()).then_some(())?;
        let typed = format!("constant: {}{:?}", dtype_name(tensor.scalar_type), tensor.sizes);
        let lines: Vec<_> = name.into_iter().chain([&*typed]).collect();
        let node = Some(self.canvas.node(&lines, CONSTANT, Vec::new()));
        self.values.insert(index, node);
        node
    }

    fn items(&self, list: i32) -> Vec<i32> {
        match self.declared(list) {
            Some(KernelTypes::TensorList(list)) => list.items.clone(),
            Some(KernelTypes::OptionalTensorList(list)) => list.items.clone(),
            Some(KernelTypes::IntList(list)) => {
                list.items.iter().map(|&item| item as i32).collect()
            }
            _ => Vec::new(),
        }
    }

    fn declared(&self, index: i32) -> Option<&'a KernelTypes> {
        self.method.plan.values.get(usize::try_from(index).ok()?)?.val.as_ref()
    }
}
