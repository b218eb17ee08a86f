//! What the runtime asks of a delegate as it loads it: its version, types, constants and state.

use std::collections::HashSet;
use std::ops::Range;

use super::Problems;
use crate::Result;
use crate::base::error::{ensure, invalid};
use crate::serialize::{PteFile, limits, tensor_names};
use crate::tools::inspect::text::tensor_type;
use crate::wire::{MLXGraph, SlotType, SlotVariant, TensorMeta};

/// The codes that ExecuTorch has, though the delegate computes with only some.
const SCALAR_TYPES: Range<i8> = 0..30;

pub(super) fn check_graph(graph: &MLXGraph, place: &str, problems: &mut Problems) {
    problems.check(place, check_version(graph.version.as_deref().unwrap_or_default()));
    problems.check(place, limits::check_count(graph.table_count() as u64, "FlatBuffer tables"));
    for (tid, meta) in graph.tensor_meta.iter().enumerate() {
        problems.check(format_args!("{place}, the type of t{tid}"), check_meta(meta));
    }
    let mut seen = HashSet::new();
    for slot in graph.mutable_buffer_map.iter().filter(|slot| seen.insert(*slot)) {
        problems.check(format_args!("{place}, state t{}", slot.idx), check_state(graph, slot));
    }
}

pub(super) fn check_constants(
    graph: &MLXGraph,
    file: &PteFile,
    place: &str,
    problems: &mut Problems,
) {
    let (count, names) = (graph.num_constant_tensors, tensor_names(graph));
    for (tid, meta) in (0..count).zip(&graph.tensor_meta) {
        match names.get(&tid) {
            Some(name) => {
                _ = problems.check(
                    format_args!("{place}, constant t{tid} {name:?}"),
                    check_constant(meta, name, file),
                )
            }
            None => problems.add(format_args!("{place}, constant t{tid}"), "it has no name"),
        }
    }
    let typed = graph.tensor_meta.len();
    if typed < count as usize {
        problems.add(
            format_args!("{place}, constant t{typed}"),
            format_args!("it has no type: there are {count} constants and {typed} types"),
        );
    }
}

/// The runtime reads the leading integer.
fn check_version(version: &str) -> Result<()> {
    let text = version.trim_ascii_start();
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let rest = digits.trim_start_matches(|character: char| character.is_ascii_digit());
    let number = text[..text.len() - rest.len()].parse::<i32>();
    ensure!(
        version.is_empty() || number.is_ok_and(|number| number <= 1),
        invalid!("its format has version {version:?}; the runtime accepts 1")
    );
    Ok(())
}

fn check_meta(meta: &TensorMeta) -> Result<()> {
    limits::check_rank(meta.shape.len())?;
    let code = meta.scalar_type;
    ensure!(SCALAR_TYPES.contains(&code), invalid!("there is no scalar type {code}"));
    for (axis, dim) in meta.shape.iter().enumerate() {
        let (size, min, max) = (dim.value, dim.min_value, dim.max_value);
        ensure!(size >= -1, invalid!("axis {axis} has size {size}"));
        ensure!(
            size >= 0 || (min >= 0 && (max == -1 || max >= min)),
            invalid!("axis {axis} has the bounds {min} and {max}")
        );
    }
    Ok(())
}

fn check_state(graph: &MLXGraph, slot: &SlotVariant) -> Result<()> {
    ensure!(slot.slot_type == SlotType::TensorSlot, invalid!("it is not a tensor slot"));
    let meta = graph.tensor_meta.get(slot.idx as usize);
    limits::check_state(meta.ok_or_else(|| invalid!("it has no type"))?)
}

fn check_constant(meta: &TensorMeta, name: &str, file: &PteFile) -> Result<()> {
    let needed = limits::byte_len(meta)?;
    // The runtime looks the name up as a C string.
    let key = name.split('\0').next().unwrap_or_default();
    match file.named_data_len(key) {
        Ok(len) if len < needed => Err(invalid!(
            "it has {len} bytes, but {} takes {needed}; the runtime would read past its end",
            tensor_type(meta)
        )),
        Err(_) if key != name => Err(invalid!("the runtime would cut its name at the NUL")),
        // Data that is absent may be in a file of weights that was not given.
        _ => Ok(()),
    }
}
