//! Undoes what llama.cpp's converter does to tensors, moving codes and never changing them.

use std::collections::BTreeMap;

use crate::base::error::{Within, ensure, invalid};
use crate::front::checkpoint::{Config, Parameter, Settings};
use crate::weights::Weight;
use crate::{Array, Result};

/// The most heads that a layer's decay rates are read for.
const MAX_HEADS: usize = 1 << 16;

pub(super) fn restore(
    architecture: &str,
    config: &Settings,
    tensors: &mut BTreeMap<String, Parameter>,
) -> Result<()> {
    let config = Config::new(config.clone());
    let has_pairs = ["llama", "mistral3", "smollm3", "granite"].contains(&architecture);
    for (name, tensor) in tensors {
        let parts = Vec::from_iter(name.split('.').skip(3));
        *tensor = match parts[..] {
            // Rope's pairs are neighbours there, and half a head apart here.
            ["self_attn", "q_proj" | "k_proj", _] if has_pairs => {
                let half = config.size("head_dim")? / 2;
                tensor.map_rows(|table| regroup(table, 0, [half, 2], Some(1)))
            }
            ["linear_attn", part, ..] => value_heads(&config, part, tensor),
            ["mlp", "shared_expert_gate", _] => tensor.with_rows(&[1]),
            _ => continue,
        }
        .within(|| format!("tensor {name:?}"))?;
    }
    Ok(())
}

/// Qwen 3.5's value heads take turns among the key heads there, and stay with each one here.
fn value_heads(config: &Config, part: &str, tensor: &Parameter) -> Result<Parameter> {
    let size = |name| config.size(&format!("linear_{name}"));
    let (keys, values) = (size("num_key_heads")?, size("num_value_heads")?);
    let reorder = |table: &Weight, axis| regroup(table, axis, [values / keys, keys], None);
    match part {
        "norm" => Ok(tensor.clone()),
        "A_log" => {
            ensure!(
                tensor.shape() == [values] && values <= MAX_HEADS && tensor.packing.is_none(),
                invalid!("it is not a float for each of {values} heads")
            );
            let logs =
                Vec::from_iter(tensor.data.floats(0..values)?.iter().map(|rate| (-rate).ln()));
            let data = reorder(&Weight::from_array(Array::from_slice(&[values], &logs)?), 0)?;
            Ok(Parameter { data, ..tensor.clone() })
        }
        _ if keys == values => Ok(tensor.clone()),
        "in_proj_qkv" | "conv1d" => {
            let start = 2 * keys * size("key_head_dim")?;
            tensor.map_rows(|table| {
                let rest = table.slice(0, start, table.shape()[0].saturating_sub(start))?;
                Weight::concat(vec![table.slice(0, 0, start)?, reorder(&rest, 0)?])
            })
        }
        // A head is whole words and whole groups, or else the sizes do not divide.
        "out_proj" => tensor.map_rows(|table| reorder(table, table.shape().len() - 1)),
        _ => tensor.map_rows(|table| reorder(table, 0)),
    }
}

/// Splits an axis as `[any, outer, inner, run]`, and swaps the two in the middle. Without a `run`,
/// it takes all that those leave.
fn regroup(
    table: &Weight,
    axis: usize,
    [outer, inner]: [usize; 2],
    run: Option<usize>,
) -> Result<Weight> {
    let (shape, count) = (table.shape(), outer * inner);
    ensure!(
        count > 0 && shape[axis].is_multiple_of(count),
        invalid!("its shape {shape:?} does not divide into the heads")
    );
    let run = run.unwrap_or(shape[axis] / count) * shape[axis + 1..].iter().product::<usize>();
    let any = shape.iter().product::<usize>() / (count * run).max(1);
    table.reshape(&[any, outer, inner, run])?.permute(&[0, 2, 1, 3])?.reshape(shape)
}
