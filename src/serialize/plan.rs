//! The `ExecutionPlan` of a method: its values, and its calls of delegates and kernels.

use indexmap::{IndexMap, IndexSet};

use super::{
    BACKEND_ID, Literal, PRODUCER, Plan, PlanValue, Port, SHARED_MEMORY, Step, limits, memory,
};
use crate::base::error::{Within, ensure, over_limit};
use crate::weights::Weight;
use crate::wire::program::{
    self, AllocationDetails, BackendDelegate, BackendDelegateDataReference, Chain, CompileSpec,
    ContainerMetadata, DataLocation, DelegateCall, EValue, ExecutionPlan, Instruction, KernelCall,
    KernelTypes, Operator, TensorShapeDynamism,
};
use crate::{DType, Result};

/// `blobs` has the segment of each delegate in order, and `constants` each weight's number in the
/// constant segment.
pub(super) fn build(
    plan: &Plan,
    blobs: &[u32],
    constants: &IndexMap<Weight, u32>,
) -> Result<ExecutionPlan> {
    let place = |index: usize| {
        let position = |ports: &[usize]| ports.iter().position(|&port| port == index);
        let input = position(&plan.inputs).map(|n| format!("input {n}"));
        let port = input.or_else(|| position(&plan.outputs).map(|n| format!("output {n}")));
        port.unwrap_or_else(|| "a tensor outside the delegates".into())
    };
    let values = plan.values.iter().enumerate();
    let values = values.map(|(index, own)| value(own, constants).within(|| place(index)));
    let (mut values, lens): (Vec<_>, Vec<_>) = values.collect::<Result<_>>()?;
    let (offsets, memory_len) = memory::place(plan, &lens)?;
    for (index, (value, offset)) in values.iter_mut().zip(offsets).enumerate() {
        let own = (!plan.unplanned.contains(&index)).then_some((1, offset));
        let shared = plan.shared.0.iter().find(|it| it.0 == index).map(|it| (SHARED_MEMORY, it.1));
        if let KernelTypes::Tensor(tensor) = value
            && tensor.data_buffer_idx == 0
            && let Some((memory_id, offset)) = shared.or(own)
        {
            tensor.allocation_info = Some(AllocationDetails {
                memory_id,
                memory_offset_low: offset as u32,
                memory_offset_high: (offset >> 32) as u32,
            });
        }
    }

    let (mut chain, mut operators, mut delegate_index) = (Chain::default(), IndexSet::new(), -1);
    for step in &plan.steps {
        let call = match step {
            Step::Delegate { args, .. } => {
                delegate_index += 1;
                DelegateCall { delegate_index, args: indices(args), ..Default::default() }.into()
            }
            Step::Kernel { name, overload, args } => {
                let op_index = operators.insert_full((&**name, &**overload)).0 as i32;
                KernelCall { op_index, args: indices(args) }.into()
            }
        };
        chain.instructions.push(Instruction { instr_args: Some(call) });
    }
    let operator = |(name, overload): (&str, &str)| Operator {
        name: Some(name.into()),
        overload: Some(overload.into()),
    };
    let delegate = |&index: &u32| BackendDelegate {
        id: Some(BACKEND_ID.into()),
        processed: Some(BackendDelegateDataReference { location: DataLocation::Segment, index }),
        compile_specs: vec![CompileSpec { key: Some(PRODUCER.0.into()), value: PRODUCER.1.into() }],
    };
    Ok(ExecutionPlan {
        name: Some(plan.name.clone()),
        container_meta_type: Some(flat_signature(plan.inputs.len(), plan.outputs.len())),
        values: values.into_iter().map(|value| EValue { val: Some(value) }).collect(),
        inputs: indices(&plan.inputs),
        outputs: indices(&plan.outputs),
        chains: vec![chain],
        operators: operators.into_iter().map(operator).collect(),
        delegates: blobs.iter().map(delegate).collect(),
        // Memory 0 is reserved for constants.
        non_const_buffer_sizes: match (memory_len, plan.shared.1) {
            (0, 0) => vec![0],
            (own, 0) => vec![0, own],
            (own, shared) => vec![0, own.max(16), shared as i64],
        },
        ..Default::default()
    })
}

fn indices(values: &[usize]) -> Vec<i32> {
    values.iter().map(|&index| index as i32).collect()
}

impl Plan {
    /// How much memory the host reserves for the method's tensors, if it can be built.
    pub(crate) fn planned_bytes(&self) -> Option<u64> {
        let len = |own: &PlanValue| match own {
            PlanValue::Port(Port::Tensor { dtype, sizes, dynamic }) => {
                tensor(*dtype, sizes, *dynamic).ok().map(|(_, len)| len)
            }
            _ => Some(0),
        };
        let lens: Vec<u64> = self.values.iter().map(len).collect::<Option<_>>()?;
        memory::place(self, &lens).ok().map(|(_, len)| len as u64)
    }
}

/// A value, and the bytes of planned memory that it needs.
fn value(value: &PlanValue, constants: &IndexMap<Weight, u32>) -> Result<(KernelTypes, u64)> {
    let unplanned = match value {
        PlanValue::Port(Port::Tensor { dtype, sizes, dynamic }) => {
            return tensor(*dtype, sizes, *dynamic).map(|(tensor, len)| (tensor.into(), len));
        }
        PlanValue::Port(Port::Int) => program::Int::default().into(),
        PlanValue::Port(Port::Fixed(literal)) => match *literal {
            Literal::None => program::Null {}.into(),
            Literal::Bool(bool_val) => program::Bool { bool_val }.into(),
            Literal::Int(int_val) => program::Int { int_val }.into(),
            Literal::Float(double_val) => program::Double { double_val }.into(),
            Literal::Str(ref text) => program::String { string_val: Some(text.clone()) }.into(),
        },
        PlanValue::Constant(weight) => {
            let sizes: Vec<_> = weight.shape().iter().map(|&size| size as i64).collect();
            let (tensor, _) = tensor(weight.dtype(), &sizes, false)?;
            program::Tensor { data_buffer_idx: constants[weight], ..tensor }.into()
        }
        PlanValue::Ints(items) => {
            program::IntList { items: items.iter().map(|&index| index as i64).collect() }.into()
        }
        PlanValue::Floats(items) => program::DoubleList { items: items.clone() }.into(),
        PlanValue::Bools(items) => program::BoolList { items: items.clone() }.into(),
        PlanValue::Tensors(items) => program::TensorList { items: indices(items) }.into(),
        PlanValue::OptionalTensors(items) => {
            let items = items.iter().map(|item| item.map_or(-1, |index| index as i32));
            program::OptionalTensorList { items: items.collect() }.into()
        }
    };
    Ok((unplanned, 0))
}

fn tensor(dtype: DType, sizes: &[i64], dynamic: bool) -> Result<(program::Tensor, u64)> {
    limits::check_rank(sizes.len())?;
    let too_large = || {
        let hint = if dynamic { "; give its dynamic sizes lower maxima" } else { "" };
        over_limit!("shape {sizes:?} is too large for ExecuTorch's 32-bit sizes and strides{hint}")
    };
    let narrow: Vec<i32> = sizes.iter().map_while(|&size| size.try_into().ok()).collect();
    ensure!(narrow.len() == sizes.len() && narrow.iter().all(|&size| size >= 0), too_large());
    // An empty tensor gets memory too, since the delegate refuses a null pointer.
    let row = narrow.iter().skip(1).try_fold(1i32, |row, &size| row.checked_mul(size.max(1)));
    let count = i64::from(row.ok_or_else(too_large)?) * sizes.first().map_or(1, |&n| n.max(1));
    let len = count.checked_mul(dtype.size() as i64).ok_or_else(too_large)?;
    let tensor = program::Tensor {
        scalar_type: dtype.code()?,
        dim_order: (0..narrow.len() as u8).collect(),
        sizes: narrow,
        shape_dynamism: match dynamic {
            true => TensorShapeDynamism::DynamicBound,
            false => TensorShapeDynamism::Static,
        },
        ..Default::default()
    };
    Ok((tensor, len as u64))
}

/// PyTorch's serialized pytrees for positional arguments, and for one result or a tuple of them.
fn flat_signature(inputs: usize, outputs: usize) -> ContainerMetadata {
    let node = |kind: &str, context: &str, children: &[&str]| {
        let children = children.join(", ");
        format!(r#"{{"type": {kind}, "context": {context}, "children_spec": [{children}]}}"#)
    };
    let tuple = |children: &[&str]| node(r#""builtins.tuple""#, r#""null""#, children);
    let leaf = node("null", "null", &[]);
    let keywords = node(r#""builtins.dict""#, r#""[]""#, &[]);
    let arguments = tuple(&[&tuple(&vec![leaf.as_str(); inputs]), &keywords]);
    let results = if outputs == 1 { leaf } else { tuple(&vec![leaf.as_str(); outputs]) };
    ContainerMetadata {
        encoded_inp_str: Some(format!("[1, {arguments}]")),
        encoded_out_str: Some(format!("[1, {results}]")),
    }
}
