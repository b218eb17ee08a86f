//! Collects the facts about a file. The structs' fields are the keys of the JSON.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Serialize, Serializer};
use serde_json::json;

use super::cost::Cost;
use super::footprint::Footprint;
use super::problems::Problems;
use super::text::dtype_name;
use crate::base::error::{Within, ensure, invalid};
use crate::ir::fused::Fused;
use crate::serialize::{BACKEND_ID, PteFile, described_ports, failure_message};
use crate::wire::OpNode;
use crate::wire::delegate::{MLXGraph, SlotType, TensorMeta};
use crate::wire::program::{
    BackendDelegate, ExecutionPlan, InstructionArguments, KernelTypes, Operator,
    TensorShapeDynamism,
};
use crate::{Result, Target};

/// A signature shows this many characters of a string or items of a list; no tensor has more axes.
const LONGEST_VALUE: usize = 64;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Summary {
    pub file_bytes: u64,
    pub weights: Weights,
    /// Those of the `.ptd` file, if one was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_weights: Option<Weights>,
    #[serde(flatten)]
    pub footprint: Footprint,
    #[serde(serialize_with = "as_text")]
    pub oldest_release: Target,
    pub methods: Vec<Method>,
    /// One for each blob, which several methods may call.
    pub delegates: Vec<Delegate>,
    #[serde(serialize_with = "as_text")]
    pub target: Target,
    #[serde(flatten)]
    pub problems: Problems,
    /// Those that do not depend on the target.
    #[serde(skip)]
    pub common_problems: Problems,
}

/// The distinct segments of named data.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Weights {
    pub count: usize,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Method {
    pub name: String,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub planned_bytes: u64,
    /// Positions in [`Summary::delegates`].
    pub delegates: Vec<usize>,
    /// How often each operator runs outside the delegates.
    pub cpu_kernels: BTreeMap<String, usize>,
    #[serde(skip)]
    pub plan: ExecutionPlan,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Value {
    /// The sizes of a dynamic tensor are upper bounds.
    Tensor {
        /// Of an input or output that a delegate names.
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        dtype: String,
        /// The lower bounds of such an input, if it is dynamic.
        #[serde(skip_serializing_if = "Option::is_none")]
        least_sizes: Option<Vec<i32>>,
        sizes: Vec<i32>,
        dynamic: bool,
    },
    /// A value that the file fixes.
    Literal {
        value: serde_json::Value,
    },
    /// An integer that a delegate computes.
    Int,
    TensorList {
        len: usize,
    },
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Delegate {
    pub backend: String,
    #[serde(flatten)]
    pub mlx: Option<MlxDelegate>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct MlxDelegate {
    #[serde(serialize_with = "as_text")]
    pub oldest_release: Target,
    pub slots: Slots,
    /// The size of the constants' data that is in this file or its `.ptd`.
    pub constant_bytes: u64,
    /// Constants whose data the host must supply from another file.
    pub external_constants: usize,
    pub chains: usize,
    pub instructions: usize,
    #[serde(flatten)]
    pub cost: Cost,
    pub nodes: BTreeMap<&'static str, usize>,
    /// What each check says when it fails.
    pub checks: Vec<String>,
    pub generated_kernels: Vec<GeneratedKernel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listing: Option<Vec<String>>,
    #[serde(skip)]
    pub graph: MLXGraph,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct GeneratedKernel {
    pub name: String,
    pub source: String,
    pub description: Fused,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Slots {
    pub constants: u32,
    pub inputs: u32,
    pub outputs: u32,
    pub mutable_buffers: u32,
    pub temporaries: u32,
    pub integers: u32,
}

fn as_text<S: Serializer>(target: &Target, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(target)
}

impl Summary {
    pub(super) fn new(file: &PteFile) -> Result<Self> {
        let program = file.program();
        let (mut methods, mut delegates, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
        for plan in &program.execution_plan {
            let place = || format!("method {:?}", plan.name.as_deref().unwrap_or_default());
            let mut method = Method::new(plan).within(place)?;
            for delegate in &plan.delegates {
                let blob = (&delegate.id, &delegate.processed);
                let index = *seen.entry(blob).or_insert(delegates.len());
                if index == delegates.len() {
                    delegates.push(Delegate::new(file, delegate).within(place)?);
                }
                method.delegates.push(index);
            }
            methods.push(method);
        }
        let described = delegates.iter().map(|delegate| match &delegate.mlx {
            Some(mlx) => described_ports(&mlx.graph),
            None => Vec::new(),
        });
        let described: Vec<_> = described.collect();
        methods.iter_mut().for_each(|method| method.name_ports(&described));
        let named: HashSet<_> = program.named_data.iter().map(|data| data.segment_index).collect();
        let segments = named.iter().filter_map(|&index| program.segments.get(index as usize));
        let releases = delegates.iter().flat_map(|each| &each.mlx).map(|mlx| mlx.oldest_release);
        let problems = Problems::of(file, &methods, &delegates);
        let weights = Weights { count: named.len(), bytes: segments.map(|data| data.size).sum() };
        let external_weights = file
            .external_lens()
            .map(|lens| Weights { count: lens.len(), bytes: lens.fold(0, u64::saturating_add) });
        let all =
            external_weights.iter().fold(weights.bytes, |sum, more| sum.saturating_add(more.bytes));
        Ok(Self {
            file_bytes: file.byte_len(),
            weights,
            external_weights,
            footprint: Footprint::of(all, &methods, &delegates),
            oldest_release: releases.fold(Target::V1_3, Target::max),
            methods,
            delegates,
            target: Target::default(),
            common_problems: problems.clone(),
            problems,
        })
    }
}

impl Method {
    fn new(plan: &ExecutionPlan) -> Result<Self> {
        let (mut calls, mut passed) = (BTreeMap::new(), HashSet::<i32>::new());
        for instruction in plan.chains.iter().flat_map(|chain| &chain.instructions) {
            match &instruction.instr_args {
                Some(InstructionArguments::KernelCall(call)) => {
                    *calls.entry(call.op_index).or_insert(0) += 1;
                    passed.extend(call.args.last());
                }
                Some(InstructionArguments::DelegateCall(call)) => passed.extend(&call.args),
                _ => {}
            }
        }
        let mut cpu_kernels = BTreeMap::new();
        for (index, count) in calls {
            let operator = at(&plan.operators, index, "operator")?;
            *cpu_kernels.entry(operator_name(operator)).or_insert(0) += count;
        }
        let values = |indices: &[i32]| -> Result<Vec<Value>> {
            indices.iter().map(|index| Value::new(plan, *index, passed.contains(index))).collect()
        };
        // The first size is that of the reserved memory for constants.
        let planned = plan.non_const_buffer_sizes.iter().skip(1);
        Ok(Self {
            name: plan.name.clone().unwrap_or_default(),
            inputs: values(&plan.inputs)?,
            outputs: values(&plan.outputs)?,
            planned_bytes: planned.map(|&size| size.max(0) as u64).fold(0, u64::saturating_add),
            delegates: Vec::new(),
            cpu_kernels,
            plan: plan.clone(),
        })
    }

    /// A plan has only upper bounds. The rest comes from the delegates that are given the inputs.
    fn name_ports(&mut self, described: &[Vec<Option<(&str, &TensorMeta)>>]) {
        let mut by_value = HashMap::new();
        for instruction in self.plan.chains.iter().flat_map(|chain| &chain.instructions) {
            if let Some(InstructionArguments::DelegateCall(call)) = &instruction.instr_args
                && let Ok(&delegate) = at(&self.delegates, call.delegate_index, "delegate")
            {
                let inputs = call.args.iter().zip(&described[delegate]);
                by_value.extend(inputs.filter_map(|(value, input)| Some((value, (*input)?))));
            }
        }
        let outputs = self.plan.outputs.iter().zip(&mut self.outputs);
        for (index, input) in self.plan.inputs.iter().zip(&mut self.inputs).chain(outputs) {
            if let Value::Tensor { name, least_sizes, sizes, dynamic, .. } = input
                && let Some((own, meta)) = by_value.get(index)
            {
                *name = Some(own.chars().take(LONGEST_VALUE).collect());
                let least = meta.shape.iter().map(|dim| match dim.value {
                    ..0 => dim.min_value,
                    fixed => fixed,
                });
                *least_sizes = (*dynamic && least.len() == sizes.len()).then(|| least.collect());
            }
        }
    }
}

impl Value {
    fn new(plan: &ExecutionPlan, index: i32, is_computed: bool) -> Result<Self> {
        fn start<T>(items: &[T]) -> &[T] {
            &items[..items.len().min(LONGEST_VALUE)]
        }
        let value = match &at(&plan.values, index, "value")?.val {
            Some(KernelTypes::Tensor(tensor)) => {
                let rank = tensor.sizes.len();
                ensure!(rank <= LONGEST_VALUE, invalid!("value {index} has {rank} dimensions"));
                return Ok(Self::Tensor {
                    name: None,
                    least_sizes: None,
                    dtype: dtype_name(tensor.scalar_type),
                    sizes: tensor.sizes.clone(),
                    dynamic: tensor.shape_dynamism != TensorShapeDynamism::Static,
                });
            }
            Some(KernelTypes::TensorList(list)) => {
                return Ok(Self::TensorList { len: list.items.len() });
            }
            Some(KernelTypes::OptionalTensorList(list)) => {
                return Ok(Self::TensorList { len: list.items.len() });
            }
            Some(KernelTypes::Int(_)) if is_computed => return Ok(Self::Int),
            None | Some(KernelTypes::Null(_)) => json!(null),
            Some(KernelTypes::Int(value)) => json!(value.int_val),
            Some(KernelTypes::Bool(value)) => json!(value.bool_val),
            Some(KernelTypes::Double(value)) => match value.double_val {
                finite if finite.is_finite() => json!(finite),
                other => json!(other.to_string()),
            },
            Some(KernelTypes::String(value)) => {
                let text = value.string_val.as_deref().unwrap_or_default();
                json!(text.chars().take(LONGEST_VALUE).collect::<String>())
            }
            // The items of an integer list are the indices of other values.
            Some(KernelTypes::IntList(list)) => {
                let item = |&index: &i64| match plan.values.get(usize::try_from(index).ok()?)?.val {
                    Some(KernelTypes::Int(ref value)) => Some(value.int_val),
                    _ => None,
                };
                json!(start(&list.items).iter().map(item).collect::<Vec<_>>())
            }
            Some(KernelTypes::DoubleList(list)) => json!(start(&list.items)),
            Some(KernelTypes::BoolList(list)) => json!(start(&list.items)),
        };
        Ok(Self::Literal { value })
    }
}

impl Delegate {
    fn new(file: &PteFile, delegate: &BackendDelegate) -> Result<Self> {
        let backend = delegate.id.clone().unwrap_or_default();
        let graph = (backend == BACKEND_ID).then(|| file.delegate(delegate)).transpose()?;
        Ok(Self { backend, mlx: graph.map(|graph| MlxDelegate::new(file, graph)) })
    }
}

impl MlxDelegate {
    fn new(file: &PteFile, graph: MLXGraph) -> Self {
        let (mut nodes, oldest_release) =
            (BTreeMap::new(), crate::serialize::releases::oldest_release(&graph));
        let mut kernels = BTreeMap::new();
        for instruction in graph.instruction_chains.iter().flat_map(|chain| &chain.instructions) {
            *nodes.entry(instruction.op.name()).or_insert(0) += 1;
            if let OpNode::MetalKernel(n) = &instruction.op
                && let Some(description) = Fused::of(n)
            {
                let (name, source) = (n.name.to_string(), n.source.to_string());
                kernels.insert(n.header.clone(), GeneratedKernel { name, source, description });
            }
        }
        let constants = graph.named_slots.iter().filter(|named| {
            named.slot.slot_type == SlotType::TensorSlot
                && named.slot.idx < graph.num_constant_tensors
        });
        let keys: HashSet<_> = constants.map(|named| &named.name).collect();
        let lens: Vec<_> = keys.iter().filter_map(|key| file.named_data_len(key).ok()).collect();
        Self {
            oldest_release,
            slots: Slots {
                constants: graph.num_constant_tensors,
                inputs: graph.num_input_tensors,
                outputs: graph.num_output_tensors,
                mutable_buffers: graph.num_mutable_buffer_tensors,
                temporaries: graph.num_temp_tensors,
                integers: graph.num_values,
            },
            external_constants: keys.len() - lens.len(),
            constant_bytes: lens.into_iter().fold(0, u64::saturating_add),
            chains: graph.instruction_chains.len(),
            instructions: nodes.values().sum(),
            cost: Cost::of(&graph),
            nodes,
            checks: (0..graph.instruction_chains.len())
                .filter_map(|chain| failure_message(&graph, chain).map(String::from))
                .collect(),
            generated_kernels: kernels.into_values().collect(),
            listing: None,
            graph,
        }
    }
}

pub(super) fn operator_name(operator: &Operator) -> String {
    let parts = [&operator.name, &operator.overload].into_iter().flatten();
    parts.map(String::as_str).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
}

pub(super) fn at<'a, T>(items: &'a [T], index: i32, what: &str) -> Result<&'a T> {
    let item = usize::try_from(index).ok().and_then(|index| items.get(index));
    item.ok_or_else(|| invalid!("there is no {what} {index}"))
}
