//! The `ExecutionPlan` of a method: its values, their planned memory and one delegate call.

use super::{BACKEND_ID, Literal, Method, Port, limits};
use crate::error::{Within, ensure, over_limit};
use crate::wire::program::{
    self, AllocationDetails, BackendDelegate, BackendDelegateDataReference, Chain,
    ContainerMetadata, DataLocation, DelegateCall, EValue, ExecutionPlan, Instruction, KernelTypes,
    TensorShapeDynamism,
};
use crate::{DType, Result};

const TENSOR_ALIGNMENT: i64 = 16;

/// The plan of `method`, whose blob, if it has one, is in the given segment.
pub(super) fn build(method: &Method, blob_segment: Option<u32>) -> Result<ExecutionPlan> {
    let mut arena = Arena::default();
    let (mut values, mut args) = (Vec::new(), Vec::new());
    let mut add = |ports: &[Port], side: &str| -> Result<Vec<i32>> {
        let mut indices = Vec::new();
        for (position, port) in ports.iter().enumerate() {
            let index = values.len() as i32;
            let value = arena.value(port).within(|| format!("{side} {position}"))?;
            values.push(EValue { val: Some(value) });
            indices.push(index);
            args.extend((!port.is_fixed()).then_some(index));
        }
        Ok(indices)
    };
    let (inputs, outputs) = (add(&method.inputs, "input")?, add(&method.outputs, "output")?);

    let (mut chain, mut delegates) = (Chain::default(), Vec::new());
    if let Some(index) = blob_segment {
        let call = DelegateCall { args, ..Default::default() };
        chain.instructions.push(Instruction { instr_args: Some(call.into()) });
        delegates.push(BackendDelegate {
            id: Some(BACKEND_ID.into()),
            processed: Some(BackendDelegateDataReference {
                location: DataLocation::Segment,
                index,
            }),
            compile_specs: Vec::new(),
        });
    }
    Ok(ExecutionPlan {
        name: Some(method.name.clone()),
        container_meta_type: Some(flat_signature(inputs.len(), outputs.len())),
        values,
        inputs,
        outputs,
        chains: vec![chain],
        delegates,
        // Memory 0 is reserved for constants.
        non_const_buffer_sizes: if arena.len == 0 { vec![0] } else { vec![0, arena.len] },
        ..Default::default()
    })
}

/// The one block of memory that the host provides for a method's inputs and outputs.
#[derive(Default)]
struct Arena {
    len: i64,
}

impl Arena {
    fn value(&mut self, port: &Port) -> Result<KernelTypes> {
        Ok(match port {
            Port::Tensor { dtype, sizes, dynamic } => self.tensor(*dtype, sizes, *dynamic)?.into(),
            Port::Int => program::Int::default().into(),
            Port::Fixed(Literal::None) => program::Null {}.into(),
            &Port::Fixed(Literal::Bool(bool_val)) => program::Bool { bool_val }.into(),
            &Port::Fixed(Literal::Int(int_val)) => program::Int { int_val }.into(),
            &Port::Fixed(Literal::Float(double_val)) => program::Double { double_val }.into(),
            Port::Fixed(Literal::Str(text)) => {
                program::String { string_val: Some(text.clone()) }.into()
            }
        })
    }

    fn tensor(&mut self, dtype: DType, sizes: &[i64], dynamic: bool) -> Result<program::Tensor> {
        limits::check_rank(sizes.len())?;
        let too_large = || {
            let hint = if dynamic { "; give its dynamic sizes lower maxima" } else { "" };
            over_limit!(
                "shape {sizes:?} is too large for ExecuTorch's 32-bit sizes and strides{hint}"
            )
        };
        let narrow: Vec<i32> = sizes.iter().map_while(|&size| size.try_into().ok()).collect();
        ensure!(narrow.len() == sizes.len() && narrow.iter().all(|&size| size >= 0), too_large());
        // An empty tensor gets memory too, since the delegate refuses a null pointer.
        let row = narrow.iter().skip(1).try_fold(1i32, |row, &size| row.checked_mul(size.max(1)));
        let count = i64::from(row.ok_or_else(too_large)?) * sizes.first().map_or(1, |&n| n.max(1));
        let offset = self.len;
        let end = count.checked_mul(dtype.size() as i64).and_then(|len| len.checked_add(offset));
        let end = end.and_then(|end| end.checked_add(TENSOR_ALIGNMENT - 1));
        self.len = end.ok_or_else(too_large)? / TENSOR_ALIGNMENT * TENSOR_ALIGNMENT;
        Ok(program::Tensor {
            scalar_type: dtype.code()?,
            dim_order: (0..narrow.len() as u8).collect(),
            sizes: narrow,
            allocation_info: Some(AllocationDetails {
                memory_id: 1,
                memory_offset_low: offset as u32,
                memory_offset_high: (offset >> 32) as u32,
            }),
            shape_dynamism: match dynamic {
                true => TensorShapeDynamism::DynamicBound,
                false => TensorShapeDynamism::Static,
            },
            ..Default::default()
        })
    }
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
