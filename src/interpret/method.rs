//! One loaded method: the checks that ExecuTorch makes on its values, and its calls.

use std::collections::HashMap;

use super::delegate::{Argument, Delegate};
use super::kernel_call::{Kernels, Operand};
use super::layout::{element_count, shape_of};
use super::tensor::Tensor;
use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::serialize::PteFile;
use crate::serialize::SHARED_MEMORY;
use crate::wire::program::{
    self, DelegateCall, ExecutionPlan, InstructionArguments, KernelTypes, TensorShapeDynamism,
};
use crate::{Array, DType, Error, Result, Work};

/// What a method's values hold, by their index. The others are as the plan declares them.
type Values = HashMap<i32, Argument>;

/// The buffers that methods share, by their offsets.
pub type Shared = HashMap<[u32; 2], Tensor>;

pub struct Method {
    delegates: Vec<Delegate>,
    calls: Vec<Call>,
    constants: Values,
    kernels: Kernels,
}

enum Call {
    Delegate(DelegateCall),
    Kernel { name: String, overload: String, args: Vec<i32> },
}

impl Method {
    pub fn load(file: &PteFile, plan: &ExecutionPlan, kernels: Kernels) -> Result<Self> {
        let (calls, mut constants) = (calls(plan, kernels)?, Values::new());
        for (index, value) in (0..).zip(&plan.values) {
            if let Some(KernelTypes::Tensor(tensor)) = &value.val
                && tensor.data_buffer_idx > 0
                && tensor.allocation_info.is_none()
            {
                let tensor = constant(file, tensor).within(|| format!("value {index}"))?;
                constants.insert(index, Argument::Tensor(tensor));
            }
        }
        let load = |entry| Delegate::load(file.delegate(entry)?, &|key| file.named_data(key));
        let delegates = plan.delegates.iter().map(load).collect::<Result<_>>()?;
        Ok(Self { delegates, calls, constants, kernels })
    }

    pub fn has_computed_in(&self, half: DType) -> bool {
        self.delegates.iter().any(|delegate| delegate.has_computed_in(half))
    }

    pub fn take_work(&mut self) -> Work {
        self.delegates.iter_mut().map(Delegate::take_work).fold(Work::default(), Work::plus)
    }

    pub fn call(
        &mut self,
        plan: &ExecutionPlan,
        inputs: &[Array],
        shared: &mut Shared,
    ) -> Result<Vec<Array>> {
        let mut values = self.constants.clone();
        let places = shared_places(plan);
        for &(index, offset, tensor) in &places {
            let (dtype, shape) = declared_type(tensor)?;
            let held = shared
                .get(&offset)
                .filter(|held| (held.dtype, held.shape()) == (dtype, &shape))
                .cloned();
            values.insert(
                index,
                Argument::Tensor(held.map_or_else(|| Tensor::filled(dtype, &shape, 0.0), Ok)?),
            );
        }
        let ports = with_arrays(plan, &plan.inputs)?;
        ensure!(
            inputs.len() == ports.len(),
            invalid!("the number of inputs is {}, but it takes {}", inputs.len(), ports.len())
        );
        for (i, ((index, port), input)) in ports.into_iter().zip(inputs).enumerate() {
            let argument = accept(port, input).map_err(|error| {
                let named = self.axis_past_bound(index, input.shape());
                named.unwrap_or_else(|| error.within(format_args!("input {i}")))
            })?;
            values.extend(argument.map(|argument| (index, argument)));
        }
        for call in &self.calls {
            let call = match call {
                Call::Delegate(call) => call,
                Call::Kernel { name, overload, args } => {
                    call_kernel(plan, self.kernels, (name, overload), args, &mut values)?;
                    continue;
                }
            };
            let index = call.delegate_index;
            let delegate = usize::try_from(index).ok().and_then(|i| self.delegates.get_mut(i));
            let delegate = delegate.ok_or_else(|| invalid!("there is no delegate {index}"))?;
            call_delegate(plan, delegate, &call.args, &mut values)?;
        }
        for (index, offset, _) in places {
            if let Some(Argument::Tensor(tensor)) = values.get(&index) {
                shared.insert(offset, tensor.clone());
            }
        }
        let outputs = with_arrays(plan, &plan.outputs)?.into_iter();
        let output = |(index, port): (i32, &KernelTypes)| match port {
            KernelTypes::Bool(value) => Array::from_slice(&[], &[value.bool_val]),
            KernelTypes::Double(value) => Array::from_slice(&[], &[value.double_val]),
            _ => match argument(plan, &values, index)? {
                Argument::Tensor(tensor) => tensor.to_array(),
                Argument::Int(value) => Array::from_slice(&[], &[value]),
            },
        };
        outputs.map(output).collect()
    }

    /// What the delegate's own check says of a dynamic input that is too large on some axis.
    fn axis_past_bound(&self, value: i32, shape: &[usize]) -> Option<Error> {
        let (name, meta) = self.calls.iter().find_map(|call| {
            let Call::Delegate(call) = call else { return None };
            let delegate = self.delegates.get(usize::try_from(call.delegate_index).ok()?)?;
            delegate.described_input(call.args.iter().position(|&arg| arg == value)?)
        })?;
        let is_dynamic = meta.shape.iter().any(|dim| dim.value < 0);
        (is_dynamic && shape.len() == meta.shape.len()).then_some(())?;
        let is_over =
            |size: usize, bound: i32| usize::try_from(bound).is_ok_and(|most| size > most);
        (0..).zip(shape).zip(&meta.shape).find_map(|((axis, &size), dim)| match dim.value {
            ..0 if is_over(size, dim.max_value) => {
                Some(invalid!("{name}: axis {axis} is over {}", dim.max_value))
            }
            fixed if is_over(size, fixed) => Some(invalid!("{name}: axis {axis} is not {fixed}")),
            _ => None,
        })
    }
}

fn shared_places(plan: &ExecutionPlan) -> Vec<(i32, [u32; 2], &program::Tensor)> {
    let places = (0..).zip(&plan.values).filter_map(|(index, value)| {
        let Some(KernelTypes::Tensor(tensor)) = &value.val else { return None };
        let place =
            tensor.allocation_info.as_ref().filter(|place| place.memory_id == SHARED_MEMORY)?;
        Some((index, [place.memory_offset_high, place.memory_offset_low], &**tensor))
    });
    places.collect()
}

fn calls(plan: &ExecutionPlan, kernels: Kernels) -> Result<Vec<Call>> {
    let mut calls = Vec::new();
    for instruction in plan.chains.iter().flat_map(|chain| &chain.instructions) {
        match &instruction.instr_args {
            Some(InstructionArguments::DelegateCall(call)) => {
                calls.push(Call::Delegate(DelegateCall::clone(call)))
            }
            Some(InstructionArguments::FreeCall(_)) => {}
            Some(InstructionArguments::KernelCall(call)) => {
                let operator = plan.operators.get(call.op_index as usize);
                let operator = operator.cloned().unwrap_or_default();
                let [name, overload] =
                    [operator.name, operator.overload].map(Option::unwrap_or_default);
                // An unknown kernel is refused before anything runs.
                (kernels.arity)(&name, &overload)?;
                calls.push(Call::Kernel { name, overload, args: call.args.clone() });
            }
            _ => return Err(unsupported!("cannot run control flow outside the MLX delegate")),
        }
    }
    Ok(calls)
}

fn declared(plan: &ExecutionPlan, index: i32) -> Result<&KernelTypes> {
    let value = usize::try_from(index).ok().and_then(|index| plan.values.get(index)?.val.as_ref());
    value.ok_or_else(|| invalid!("there is no value {index}"))
}

/// Those of the values that the caller sees as arrays.
fn with_arrays<'a>(plan: &'a ExecutionPlan, all: &[i32]) -> Result<Vec<(i32, &'a KernelTypes)>> {
    let ports = all.iter().map(|&index| Ok((index, declared(plan, index)?)));
    let has_array = |port: &Result<(i32, &KernelTypes)>| {
        !matches!(port, Ok((_, KernelTypes::Null(_) | KernelTypes::String(_))))
    };
    ports.filter(has_array).collect()
}

/// The dtype of a declared tensor, and its shape or the bounds on it.
fn declared_type(tensor: &program::Tensor) -> Result<(DType, Vec<usize>)> {
    let order = &tensor.dim_order;
    ensure!(order.is_sorted(), unsupported!("the MLX delegate has no dimension order {order:?}"));
    Ok((DType::from_code(tensor.scalar_type)?, shape_of(&tensor.sizes)?))
}

fn constant(file: &PteFile, tensor: &program::Tensor) -> Result<Tensor> {
    let (dtype, shape) = declared_type(tensor)?;
    let len = element_count(&shape)? as u64 * dtype.size() as u64;
    Tensor::from_array(&Array::new(dtype, &shape, file.constant(tensor.data_buffer_idx, len)?)?)
}

pub fn plain_integer(array: &Array) -> Result<i64> {
    let (dtype, shape) = (array.dtype(), array.shape());
    ensure!(
        dtype == DType::I64 && shape.is_empty(),
        invalid!("a plain integer is a 0-d int64, not {dtype} of shape {shape:?}")
    );
    Ok(array.to_vec()?[0])
}

/// Checks an input. One that no delegate can read gives no argument.
fn accept(port: &KernelTypes, input: &Array) -> Result<Option<Argument>> {
    let (given, shape) = (input.dtype(), input.shape());
    let frozen = |value: f64| {
        ensure!(shape.is_empty(), invalid!("is a plain value, not a tensor of shape {shape:?}"));
        let number = input.to_f64()?[0];
        // The array may hold the value rounded to float32.
        let same = number as f32 == value as f32 || (number.is_nan() && value.is_nan());
        ensure!(same, invalid!("is {number}, but the export froze it at {value}"));
        Ok(None)
    };
    match port {
        KernelTypes::Tensor(port) => {
            let (dtype, bounds) = declared_type(port)?;
            ensure!(given == dtype, invalid!("is {given}, but the method takes {dtype}"));
            check_shape(port, shape)?;
            ensure!(
                shape.iter().zip(&bounds).all(|(size, bound)| size <= bound),
                invalid!("has shape {shape:?}, which is past the bounds {bounds:?}")
            );
            Ok(Some(Argument::Tensor(Tensor::from_array(input)?)))
        }
        KernelTypes::Int(port) => {
            let (number, value) = (plain_integer(input)?, port.int_val);
            // ExecuTorch compares it with the file's value, even if a delegate reads it.
            ensure!(number == value, invalid!("is {number}, but the export froze it at {value}"));
            Ok(Some(Argument::Int(number)))
        }
        KernelTypes::Bool(port) => frozen(port.bool_val.into()),
        KernelTypes::Double(port) => frozen(port.double_val),
        _ => Err(unsupported!("the interpreter takes no lists")),
    }
}

/// Whether ExecuTorch would resize a declared tensor to `shape`.
fn check_shape(port: &program::Tensor, shape: &[usize]) -> Result<()> {
    let sizes = shape_of(&port.sizes)?;
    ensure!(
        shape.len() == sizes.len(),
        invalid!("has shape {shape:?}, but the method declares rank {}", sizes.len())
    );
    if port.shape_dynamism == TensorShapeDynamism::Static {
        ensure!(shape == sizes, invalid!("has shape {shape:?}, but the method declares {sizes:?}"));
    }
    ensure!(
        element_count(shape)? <= sizes.iter().fold(1, |count, size| size.saturating_mul(count)),
        invalid!("has shape {shape:?}, which is past the bounds {sizes:?}")
    );
    Ok(())
}

fn argument(plan: &ExecutionPlan, values: &Values, index: i32) -> Result<Argument> {
    match (values.get(&index), declared(plan, index)?) {
        (Some(argument), _) => Ok(argument.clone()),
        (None, KernelTypes::Int(value)) => Ok(Argument::Int(value.int_val)),
        (None, KernelTypes::Tensor(_)) => Err(invalid!("value {index} is read before it is set")),
        _ => Err(unsupported!("value {index} is neither a tensor nor an integer")),
    }
}

fn call_delegate(
    plan: &ExecutionPlan,
    delegate: &mut Delegate,
    args: &[i32],
    values: &mut Values,
) -> Result<()> {
    let count = delegate.input_count() + delegate.output_count();
    ensure!(args.len() == count, invalid!("a delegate of {count} arguments gets {}", args.len()));
    let (inputs, outputs) = args.split_at(delegate.input_count());
    let inputs = inputs.iter().map(|&index| argument(plan, values, index));
    let results = delegate.call(&inputs.collect::<Result<Vec<_>>>()?)?;
    for (i, (&index, result)) in outputs.iter().zip(results).enumerate() {
        let result = deliver(declared(plan, index)?, result);
        values.insert(index, result.within(|| format!("delegate output {i}"))?);
    }
    Ok(())
}

fn call_kernel(
    plan: &ExecutionPlan,
    kernels: Kernels,
    (name, overload): (&str, &str),
    args: &[i32],
    values: &mut Values,
) -> Result<()> {
    let (count, out_count) = (kernels.arity)(name, overload)?;
    ensure!(args.len() == count + out_count + 1, invalid!("{name} gets {} arguments", args.len()));
    let outs = match declared(plan, args[count])? {
        KernelTypes::TensorList(list) => &list.items,
        _ => &args[count..count + out_count],
    };
    let dtype = |&index: &i32| match declared(plan, index)? {
        KernelTypes::Tensor(tensor) => DType::from_code(tensor.scalar_type),
        _ => Err(invalid!("value {index} is not a tensor")),
    };
    let dtypes = outs.iter().map(dtype).collect::<Result<Vec<_>>>()?;
    let operands = args[..count].iter().map(|&index| operand(plan, values, index));
    let operands = operands.collect::<Result<_>>()?;
    for (&index, result) in outs.iter().zip((kernels.run)(name, overload, operands, &dtypes)?) {
        let result = Argument::Tensor(Tensor::from_array(&result)?);
        values.insert(index, deliver(declared(plan, index)?, result)?);
    }
    Ok(())
}

fn operand(plan: &ExecutionPlan, values: &Values, index: i32) -> Result<Operand> {
    let item = |index: i32| match index {
        -1 => Ok(Operand::None),
        _ if matches!(declared(plan, index)?, KernelTypes::Null(_)) => Ok(Operand::None),
        _ => match argument(plan, values, index)? {
            Argument::Tensor(tensor) => tensor.to_array().map(Operand::Tensor),
            Argument::Int(number) => Ok(Operand::Int(number)),
        },
    };
    let items = match declared(plan, index)? {
        KernelTypes::Bool(value) => return Ok(Operand::Bool(value.bool_val)),
        KernelTypes::Double(value) => return Ok(Operand::Float(value.double_val)),
        KernelTypes::String(text) => {
            return Ok(text.string_val.clone().map_or(Operand::None, Operand::Text));
        }
        KernelTypes::DoubleList(list) => {
            return Ok(Operand::List(list.items.iter().copied().map(Operand::Float).collect()));
        }
        KernelTypes::BoolList(list) => {
            return Ok(Operand::List(list.items.iter().copied().map(Operand::Bool).collect()));
        }
        KernelTypes::IntList(list) => list.items.iter().map(|&index| index as i32).collect(),
        KernelTypes::TensorList(list) => list.items.clone(),
        KernelTypes::OptionalTensorList(list) => list.items.clone(),
        _ => return item(index),
    };
    items.into_iter().map(item).collect::<Result<_>>().map(Operand::List)
}

/// The runtime casts a result to the dtype of the host's tensor, which it resizes.
fn deliver(port: &KernelTypes, result: Argument) -> Result<Argument> {
    match (port, result) {
        (KernelTypes::Tensor(port), Argument::Tensor(tensor)) => {
            check_shape(port, tensor.shape())?;
            Ok(Argument::Tensor(tensor.cast(declared_type(port)?.0)))
        }
        (KernelTypes::Int(_), result @ Argument::Int(_)) => Ok(result),
        _ => Err(invalid!("is not the kind of value that the method declares")),
    }
}
