//! What an op does besides computing its results.

use std::ops::Range;

use crate::front::graph::{Arg, Node, split_overload};

/// Ops that write arguments although their names do not say so: the op, those arguments, and the
/// flag that must be true, if there is one.
///
/// The handler returns the new value of each, in this order, after the op's own results (or after
/// one None if it has none). It returns them where `Args::is_used` says so, and None elsewhere.
const HIDDEN_WRITES: &[(&str, &[&str], Option<&str>)] = &[
    ("aten.batch_norm", STATISTICS, Some("training")),
    ("aten.native_batch_norm", STATISTICS, Some("training")),
    ("aten._native_batch_norm_legit", STATISTICS, Some("training")),
    ("aten._batch_norm_impl_index", STATISTICS, Some("training")),
    ("aten.cudnn_batch_norm", STATISTICS, Some("training")),
    ("aten._batch_norm_with_update", STATISTICS, None),
    ("aten.batch_norm_update_stats", STATISTICS, None),
    ("aten.instance_norm", STATISTICS, Some("use_input_stats")),
    ("aten.rrelu_with_noise", &["noise"], Some("training")),
    (
        "aten.fused_moving_avg_obs_fake_quant",
        &["running_min", "running_max", "scale", "zero_point"],
        None,
    ),
    ("torchaudio._lfilter_core_loop", &["padded_output_waveform"], None),
    ("mlx.kv_cache_update", &["cache"], None),
    ("mlx.gated_delta_rule", &["state"], None),
];
const STATISTICS: &[&str] = &["running_mean", "running_var"];

pub(super) enum Effect {
    None,
    /// Turns its first argument into this view of it, as `t_` does.
    Reshapes(String),
    /// Stores the results of `op` in the arguments at `targets`, which `op` may take too.
    Overwrites {
        op: String,
        targets: Range<usize>,
        are_operands: bool,
    },
    /// Writes the named arguments besides giving its own results.
    AlsoWrites(&'static [&'static str]),
    /// Its meaning depends on how its operand lies in memory.
    ReadsStorage,
    /// A writing op that `auto_functionalized` holds.
    Wrapped,
}

impl Effect {
    pub fn of(node: &Node) -> Self {
        let (name, overload) = split_overload(&node.op);
        if let Some(names) = hidden_writes(node) {
            return Self::AlsoWrites(names);
        }
        if name.starts_with("higher_order.auto_functionalized") {
            return Self::Wrapped;
        }
        let Some(name) = name.strip_prefix("aten.").filter(|_| !node.args.is_empty()) else {
            return Self::None;
        };
        if let Some(pure) = without_underscore(name) {
            let op = format!("aten.{pure}.{}", overload_of_in_place(&pure, overload));
            return match &*pure {
                "t" | "transpose" | "swapaxes" | "swapdims" | "squeeze" | "unsqueeze"
                | "as_strided" => Self::Reshapes(op),
                _ => Self::Overwrites { op, targets: 0..1, are_operands: true },
            };
        }
        if let Some(overload) = overload_without_out(name, overload) {
            // The tensors to write come last, and are the results; a list has no results.
            let count = if node.arg("out").is_some() { 1 } else { node.results.len() };
            let targets = node.args.len().saturating_sub(count)..node.args.len();
            let op = format!("aten.{name}.{overload}");
            return Self::Overwrites { op, targets, are_operands: false };
        }
        match name {
            "as_strided" | "as_strided_copy" | "as_strided_scatter" => Self::ReadsStorage,
            _ => Self::None,
        }
    }
}

/// The arguments that this call writes, by [`HIDDEN_WRITES`].
pub(super) fn hidden_writes(node: &Node) -> Option<&'static [&'static str]> {
    let name = split_overload(&node.op).0;
    let &(_, names, flag) = HIDDEN_WRITES.iter().find(|(op, ..)| *op == name)?;
    let is_on = flag.is_none_or(|flag| matches!(node.arg(flag), Some(Arg::Bool(true))));
    let is_given = names.iter().any(|name| matches!(node.arg(name), Some(Arg::Value(_))));
    (is_on && is_given).then_some(names)
}

/// `add` for `add_`, and `__or__` for `__ior__`.
fn without_underscore(name: &str) -> Option<String> {
    match name {
        "__iand__" | "__ior__" | "__ixor__" | "__ilshift__" | "__irshift__" => {
            Some(format!("__{}", &name[3..]))
        }
        "set_data" => Some("set".into()),
        _ if name.ends_with("__") => None,
        _ => name.strip_suffix('_').map(Into::into),
    }
}

fn overload_of_in_place<'a>(name: &str, overload: &'a str) -> &'a str {
    match (name, overload) {
        ("pow" | "float_power", "Scalar") => "Tensor_Scalar",
        ("pow" | "float_power", "Tensor") => "Tensor_Tensor",
        _ => overload,
    }
}

/// The overload that returns what this one stores in its `out=` arguments, if it has any.
fn overload_without_out(name: &str, overload: &str) -> Option<String> {
    let is_out = |word: &str| word == "out" || word.starts_with("Out");
    Some(match (name, overload) {
        ("max" | "min", "out") => "other".into(),
        (_, "dim_max" | "dim_min" | "dim_values") => "dim".into(),
        (_, "values_stable") => "stable".into(),
        (_, "values" | "output" | "unary_out" | "all_out" | "grad_input")
        | (_, "eigenvalues" | "eigvals" | "inverse" | "result" | "sign" | "L" | "U" | "X")
        | ("geqrf", "a") => "default".into(),
        _ if overload.split('_').any(is_out) => {
            let words: Vec<_> = overload.split('_').filter(|word| !is_out(word)).collect();
            if words.is_empty() { "default".into() } else { words.join("_") }
        }
        _ => return None,
    })
}
