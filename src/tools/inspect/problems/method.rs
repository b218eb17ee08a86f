//! What ExecuTorch asks of a method: its tensors' memory, and the arguments of its calls.

use std::collections::HashSet;

use super::Problems;
use crate::base::error::{ensure, invalid};
use crate::base::text::counted;
use crate::serialize::{PteFile, SHARED_MEMORY, limits};
use crate::tools::inspect::summary::{Delegate, Method, at};
use crate::tools::inspect::text::dtype_name;
use crate::wire::program::{
    DelegateCall, ExecutionPlan, InstructionArguments, KernelTypes, Tensor, TensorDataLocation,
    TensorShapeDynamism,
};
use crate::wire::{MLXGraph, SlotType, SlotVariant};
use crate::{DType, Result};

pub(super) fn check(
    method: &Method,
    delegates: &[Delegate],
    file: &PteFile,
    problems: &mut Problems,
) {
    let (name, plan) = (&method.name, &method.plan);
    for (index, value) in plan.values.iter().enumerate() {
        if let Some(KernelTypes::Tensor(tensor)) = &value.val {
            let place = format_args!("method {name:?}, value {index}");
            problems.check(place, check_memory(tensor, plan, file));
        }
    }
    let mut unset = delegates_alone_can_set(plan);
    let instructions = plan.chains.iter().flat_map(|chain| &chain.instructions);
    for (index, instruction) in instructions.enumerate() {
        let place = format_args!("method {name:?}, instruction {index}");
        let (args, called) = match &instruction.instr_args {
            Some(InstructionArguments::KernelCall(call)) => (&call.args, None),
            Some(InstructionArguments::DelegateCall(call)) => (&call.args, Some(call)),
            _ => continue,
        };
        let exist = args.iter().try_for_each(|&arg| at(&plan.values, arg, "value").map(drop));
        if let Some(call) = problems.check(place, exist).and(called)
            && let Some(&number) =
                problems.check(place, at(&method.delegates, call.delegate_index, "delegate"))
            && let Some(mlx) = &delegates[number].mlx
        {
            let place = format_args!("{place} (delegate {number})");
            if problems.check(place, check_call(call, &mlx.graph, plan)).is_some() {
                let inputs = &args[..mlx.graph.input_map.len()];
                if let Some(input) = inputs.iter().find(|input| unset.contains(input)) {
                    problems.add(place, format_args!("value {input} is read before it is written"));
                }
            }
        }
        args.iter().for_each(|arg| _ = unset.remove(arg));
    }
}

/// The tensors that hold nothing until a delegate writes them. One that a kernel is given may be a
/// mutable buffer, and with jumps or moves the order is not known.
fn delegates_alone_can_set(plan: &ExecutionPlan) -> HashSet<i32> {
    let is_shared =
        |x: &Tensor| x.allocation_info.as_ref().is_some_and(|it| it.memory_id == SHARED_MEMORY);
    let (mut unset, mut others) = (HashSet::new(), plan.inputs.clone());
    for (index, value) in (0..).zip(&plan.values) {
        match &value.val {
            Some(KernelTypes::Tensor(x))
                if x.data_buffer_idx == 0 && x.extra_tensor_info.is_none() && !is_shared(x) =>
            {
                unset.insert(index);
            }
            Some(KernelTypes::TensorList(list)) => others.extend(&list.items),
            _ => {}
        }
    }
    for instruction in plan.chains.iter().flat_map(|chain| &chain.instructions) {
        match &instruction.instr_args {
            Some(InstructionArguments::KernelCall(call)) => others.extend(&call.args),
            Some(InstructionArguments::DelegateCall(_) | InstructionArguments::FreeCall(_)) => {}
            _ => return HashSet::new(),
        }
    }
    others.iter().for_each(|other| _ = unset.remove(other));
    unset
}

fn check_memory(tensor: &Tensor, plan: &ExecutionPlan, file: &PteFile) -> Result<()> {
    limits::check_rank(tensor.sizes.len())?;
    let sizes = &tensor.sizes;
    ensure!(sizes.iter().all(|&size| size >= 0), invalid!("it has the shape {sizes:?}"));
    // A type that only CPU kernels have takes at least a byte.
    let size = DType::from_code(tensor.scalar_type).map_or(1, DType::size) as u64;
    let len = sizes.iter().fold(size, |len, &size| len.saturating_mul(size as u64));
    if len == 0 || tensor.shape_dynamism == TensorShapeDynamism::DynamicUnbound {
        return Ok(());
    }
    let mut extra = tensor.extra_tensor_info.iter();
    if let Some(planned) = &tensor.allocation_info {
        let start =
            u64::from(planned.memory_offset_high) << 32 | u64::from(planned.memory_offset_low);
        let (id, arenas) = (planned.memory_id as usize, &plan.non_const_buffer_sizes);
        // Arena 0 is reserved.
        let room = arenas.get(id).filter(|_| id > 0).map_or(0, |&room| room.max(0) as u64);
        ensure!(
            start.saturating_add(len) <= room,
            invalid!(
                "its {len} bytes at offset {start} lie outside the {room} of memory area {id}"
            )
        );
    } else if tensor.data_buffer_idx > 0
        && !extra.any(|extra| extra.location == TensorDataLocation::External)
    {
        ensure!(
            file.has_constant(tensor.data_buffer_idx, len),
            invalid!("the file lacks the {len} bytes of this constant of shape {sizes:?}")
        );
    }
    Ok(())
}

fn check_call(call: &DelegateCall, graph: &MLXGraph, plan: &ExecutionPlan) -> Result<()> {
    let (inputs, outputs) = (&graph.input_map, &graph.output_map);
    ensure!(
        call.args.len() == inputs.len() + outputs.len(),
        invalid!(
            "it passes {} for {} and {}",
            counted(call.args.len(), "argument"),
            counted(inputs.len(), "input"),
            counted(outputs.len(), "output")
        )
    );
    for (position, (slot, &arg)) in inputs.iter().chain(outputs).zip(&call.args).enumerate() {
        let outcome = match (slot.slot_type, &at(&plan.values, arg, "value")?.val) {
            (SlotType::TensorSlot, Some(KernelTypes::Tensor(tensor)))
                if position < inputs.len() =>
            {
                check_input(tensor, slot, graph)
            }
            (SlotType::TensorSlot, Some(KernelTypes::Tensor(tensor))) => {
                DType::from_code(tensor.scalar_type).map(drop)
            }
            (SlotType::TensorSlot, _) => Err(invalid!("value {arg} is not a tensor")),
            (SlotType::IntValueSlot, Some(KernelTypes::Int(_))) => Ok(()),
            (SlotType::IntValueSlot, _) => Err(invalid!("value {arg} is not an integer")),
            // No call can fit these, which is a problem of the delegate.
            _ => Ok(()),
        };
        outcome.map_err(|error| error.within(format_args!("argument {position}")))?;
    }
    Ok(())
}

fn check_input(tensor: &Tensor, slot: &SlotVariant, graph: &MLXGraph) -> Result<()> {
    let given = DType::from_code(tensor.scalar_type)?;
    if let Some(meta) = graph.tensor_meta.get(slot.idx as usize) {
        ensure!(
            meta.scalar_type == tensor.scalar_type,
            invalid!("it is {given}, but the delegate takes {}", dtype_name(meta.scalar_type))
        );
    }
    let order = &tensor.dim_order;
    limits::check_rank(order.len())?;
    let moves = |&&axis: &&u8| tensor.sizes.get(usize::from(axis)).is_some_and(|&size| size > 1);
    ensure!(
        order.iter().filter(moves).is_sorted(),
        invalid!("its axes are stored in the order {order:?}; the delegate takes only row-major")
    );
    Ok(())
}
