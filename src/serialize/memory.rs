//! Places a method's tensors in the one block of memory that the host provides.

use std::collections::BTreeSet;

use super::{Plan, PlanValue, Step};
use crate::Result;
use crate::base::error::over_limit;

const TENSOR_ALIGNMENT: u64 = 16;

/// The offset of each value and the length of the block, given the bytes that each value needs.
///
/// A tensor's memory is used again after the last step that names it. The method's inputs and
/// outputs keep theirs.
pub(super) fn place(plan: &Plan, lens: &[u64]) -> Result<(Vec<u64>, i64)> {
    let named: Vec<_> = plan.steps.iter().map(|step| named_by(plan, step)).collect();
    let mut last_step = vec![0; lens.len()];
    for (step, values) in named.iter().enumerate() {
        values.iter().for_each(|&value| last_step[value] = step);
    }
    let ports: Vec<_> = plan.inputs.iter().chain(&plan.outputs).copied().collect();
    ports.iter().for_each(|&port| last_step[port] = usize::MAX);

    // Each block is its length and its offset.
    let (mut blocks, mut free, mut end) = (vec![None; lens.len()], BTreeSet::new(), 0u64);
    let steps = named.iter().enumerate().map(|(step, values)| (Some(step), values));
    for (step, values) in [(None, &ports)].into_iter().chain(steps) {
        for &value in
            values.iter().filter(|value| lens[**value] > 0 && !plan.unplanned.contains(value))
        {
            let len = lens[value].next_multiple_of(TENSOR_ALIGNMENT);
            blocks[value].get_or_insert_with(|| {
                let smallest = free.range((len, 0)..).next().copied();
                smallest.and_then(|block| free.take(&block)).unwrap_or_else(|| {
                    let offset = end;
                    end = end.saturating_add(len);
                    (len, offset)
                })
            });
        }
        let ended = values.iter().filter(|&&value| Some(last_step[value]) == step);
        free.extend(ended.filter_map(|&value| blocks[value]));
    }
    let end =
        end.try_into().map_err(|_| over_limit!("its tensors need more memory than exists"))?;
    Ok((blocks.into_iter().map(|block| block.map_or(0, |(_, offset)| offset)).collect(), end))
}

/// A step's arguments, with the items of lists of tensors.
fn named_by(plan: &Plan, step: &Step) -> Vec<usize> {
    let (Step::Delegate { args, .. } | Step::Kernel { args, .. }) = step;
    let items = |&arg: &usize| match &plan.values[arg] {
        PlanValue::Tensors(items) => items.clone(),
        PlanValue::OptionalTensors(items) => items.iter().flatten().copied().collect(),
        _ => vec![arg],
    };
    args.iter().flat_map(items).collect()
}
