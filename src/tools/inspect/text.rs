//! The summary and the listing as text.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::problems::Problems;
use super::summary::{Method, MlxDelegate, Slots, Summary, Value, Weights};
use crate::base::error::internal;
use crate::base::text::{bytes, counted, plain};
use crate::wire::delegate::{MLXGraph, SlotType, SlotVariant, TensorMeta};
use crate::{DType, Result};

const LINE_WIDTH: usize = 100;
/// Where the values of labelled rows start.
const VALUE_COLUMN: usize = 16;

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        row(f, "file", bytes(self.file_bytes))?;
        for (label, weights) in
            [("weights", Some(&self.weights)), ("in the .ptd", self.external_weights.as_ref())]
        {
            if let Some(Weights { count, bytes: size }) = weights {
                row(f, label, format!("{} in {}", bytes(*size), counted(*count, "tensor")))?;
            }
        }
        self.footprint.fmt(f)?;
        row(f, "runs on", format!("ExecuTorch {} and later", self.oldest_release))?;
        for method in &self.methods {
            write!(f, "\n{method}")?;
        }
        for (index, delegate) in self.delegates.iter().enumerate() {
            writeln!(f, "\ndelegate {index}: {}", plain(&delegate.backend))?;
            delegate.mlx.iter().try_for_each(|mlx| mlx.fmt(f))?;
        }
        let (Problems { count, listed }, target) = (&self.problems, self.target);
        let found = if *count == 0 { "no problem".into() } else { counted(*count, "problem") };
        writeln!(f, "\n{found} found for ExecuTorch {target}")?;
        listed.iter().try_for_each(|problem| writeln!(f, "  {}", plain(problem)))?;
        match count - listed.len() {
            0 => Ok(()),
            more => writeln!(f, "  and {more} more"),
        }
    }
}

impl Display for Method {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "method {}", plain(&self.name))?;
        for (side, values) in [("input", &self.inputs), ("output", &self.outputs)] {
            for (index, value) in values.iter().enumerate() {
                row(f, &format!("  {side} {index}"), value)?;
            }
        }
        row(f, "  host memory", bytes(self.planned_bytes))?;
        list(f, "  delegates", self.delegates.iter().map(usize::to_string))?;
        list(f, "  CPU kernels", by_frequency(&self.cpu_kernels))
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor { name, dtype, least_sizes, sizes, dynamic } => {
                name.iter().try_for_each(|name| write!(f, "{}: ", plain(name)))?;
                let Some(least_sizes) = least_sizes else {
                    return write!(f, "{dtype}{sizes:?}{}", if *dynamic { " at most" } else { "" });
                };
                let axes = least_sizes.iter().zip(sizes).map(|(least, most)| match least == most {
                    true => most.to_string(),
                    false => format!("{least}..={most}"),
                });
                write!(f, "{dtype}[{}]", axes.collect::<Vec<_>>().join(", "))
            }
            Self::Literal { value } => write!(f, "{} (fixed)", plain(&value.to_string())),
            Self::Int => f.write_str("int"),
            Self::TensorList { len } => write!(f, "list of {len} tensors"),
        }
    }
}

impl Display for MlxDelegate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Slots { constants, inputs, outputs, mutable_buffers, temporaries, integers } =
            self.slots;
        let slots = format!(
            "{constants} constant, {inputs} input, {outputs} output, {mutable_buffers} state, \
             {temporaries} temporary, {integers} integer"
        );
        row(f, "  slots", slots)?;
        row(f, "  constants", bytes(self.constant_bytes))?;
        if self.external_constants > 0 {
            row(f, "", format!("and {} that are not in this file", self.external_constants))?;
        }
        row(f, "  chains", self.chains)?;
        row(f, "  instructions", self.instructions)?;
        row(f, "  kernels", self.cost.kernels)?;
        row(f, "  launches", self.cost.launches)?;
        row(f, "  host waits", self.cost.host_waits)?;
        let peak =
            self.cost.peak_activation_bytes.map(|peak| format!("about {} at peak", bytes(peak)));
        row(f, "  activations", peak.as_deref().unwrap_or("unknown"))?;
        list(f, "  nodes", by_frequency(&self.nodes))?;
        if !self.generated_kernels.is_empty() {
            list(
                f,
                "  generated",
                self.generated_kernels.iter().map(|kernel| plain(&kernel.name).to_string()),
            )?;
        }
        for (index, message) in self.checks.iter().enumerate() {
            row(f, if index == 0 { "  checks" } else { "" }, plain(message))?;
        }
        if let Some(lines) = &self.listing {
            writeln!(f)?;
            lines.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        Ok(())
    }
}

/// A line for each slot that outlives an instruction, then for each instruction of each chain.
pub(super) fn listing(graph: &MLXGraph) -> Vec<String> {
    let mut metas: HashMap<_, _> = (0..).zip(&graph.tensor_meta).collect();
    let mut names: HashMap<_, _> =
        graph.named_slots.iter().map(|named| (&named.slot, &named.name)).collect();
    let constants = (0..graph.num_constant_tensors).take(graph.tensor_meta.len());
    let constants: Vec<_> =
        constants.map(|idx| SlotVariant { idx, slot_type: SlotType::TensorSlot }).collect();
    let mut lines = Vec::new();
    for (role, slots) in [
        ("constant", &constants),
        ("input", &graph.input_map),
        ("state", &graph.mutable_buffer_map),
        ("output", &graph.output_map),
    ] {
        for slot in slots {
            // A slot is described once, however often it is named.
            let is_tensor = slot.slot_type == SlotType::TensorSlot;
            let meta = is_tensor.then(|| metas.remove(&slot.idx)).flatten();
            let meta = meta.map(|meta| format!(": {}", tensor_type(meta))).unwrap_or_default();
            let name = names.remove(slot).map(|name| format!(" {name:?}")).unwrap_or_default();
            let prefix = if is_tensor { 't' } else { 'v' };
            lines.push(format!("{role} {prefix}{}{meta}{name}", slot.idx));
        }
    }
    for (index, chain) in (0i64..).zip(&graph.instruction_chains) {
        let role = match index {
            _ if index == i64::from(graph.main_chain_idx) => " (main)",
            _ if index == i64::from(graph.init_chain_idx) => " (init)",
            _ => "",
        };
        lines.push(format!("chain {index}{role}:"));
        lines.extend(chain.instructions.iter().map(|each| plain(&format!("  {}", each.op))));
    }
    lines
}

pub(super) fn tensor_type(meta: &TensorMeta) -> String {
    let dims = meta.shape.iter().map(|dim| match (dim.value, dim.max_value) {
        (-1, -1) => "?".to_owned(),
        (-1, most) => format!("{}..={most}", dim.min_value),
        (size, _) => size.to_string(),
    });
    format!("{}[{}]", dtype_name(meta.scalar_type), dims.collect::<Vec<_>>().join(", "))
}

pub(super) fn dtype_name(code: i8) -> String {
    DType::from_code(code).map_or_else(|_| format!("scalar_type_{code}"), |dtype| dtype.to_string())
}

pub(super) fn row(f: &mut Formatter<'_>, label: &str, value: impl Display) -> fmt::Result {
    writeln!(f, "{label:VALUE_COLUMN$}{value}")
}

/// Rows of comma-separated items; none if there are no items.
pub(super) fn list(
    f: &mut Formatter<'_>,
    mut label: &str,
    items: impl Iterator<Item = String>,
) -> fmt::Result {
    let mut line = String::new();
    for item in items {
        if !line.is_empty() {
            if VALUE_COLUMN + line.len() + item.len() + 3 > LINE_WIDTH {
                row(f, std::mem::take(&mut label), std::mem::take(&mut line) + ",")?;
            } else {
                line += ", ";
            }
        }
        line += &item;
    }
    if line.is_empty() { Ok(()) } else { row(f, label, line) }
}

pub(super) fn by_frequency(
    counts: &BTreeMap<impl AsRef<str>, usize>,
) -> impl Iterator<Item = String> {
    let mut counts: Vec<_> = counts.iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.into_iter().map(|(name, count)| format!("{count} {}", plain(name.as_ref())))
}

/// JSON in which those same characters are escapes. They can only occur inside its strings.
pub(super) fn json(value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string_pretty(value).map_err(|error| internal!("{error}"))?;
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character <= '~' || character.escape_debug().len() == 1 {
            escaped.push(character);
        } else {
            let mut units = [0; 2];
            let units = character.encode_utf16(&mut units).iter();
            escaped.extend(units.map(|unit| format!("\\u{unit:04x}")));
        }
    }
    Ok(escaped)
}
