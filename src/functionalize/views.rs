//! Which results share memory with an operand.

use std::sync::LazyLock;

use foldhash::HashSet;

use super::layout::{is_contiguous, record, same_strides};
use super::{first_value, values_in};
use crate::graph::{Arg, Graph, Node, TensorRecord, ValueId, split_overload};

/// The ops whose results are always views.
const VIEWS: &str = "\
    view view_as _unsafe_view _reshape_alias unflatten squeeze unsqueeze atleast_1d atleast_2d \
    atleast_3d expand expand_as broadcast_to broadcast_tensors meshgrid permute transpose t \
    swapaxes swapdims movedim moveaxis numpy_T matrix_H mT mH adjoint slice select narrow split \
    split_with_sizes unsafe_split unsafe_split_with_sizes chunk unsafe_chunk unbind tensor_split \
    hsplit vsplit dsplit diagonal linalg_diagonal unfold real imag view_as_real view_as_complex \
    conj _conj _neg_view resolve_conj resolve_neg";

/// A result that shares memory with `parent`.
pub(super) struct Link {
    pub parent: ValueId,
    pub view: ValueId,
    /// Whether two of its elements may be one element of the parent.
    pub may_overlap: bool,
    /// False if the archive does not tell whether it is a view or a copy.
    pub is_certain: bool,
}

fn aten_name(node: &Node) -> &str {
    split_overload(&node.op).0.strip_prefix("aten.").unwrap_or_default()
}

/// Whether the op returns its first operand as it is.
pub(super) fn is_identity(node: &Node) -> bool {
    match aten_name(node) {
        "alias" | "detach" | "lift_fresh" | "positive" | "requires_grad" => true,
        "dropout" | "feature_dropout" | "alpha_dropout" | "feature_alpha_dropout" => {
            matches!(node.arg("train"), Some(Arg::Bool(false)))
                || matches!(node.arg("p"), Some(Arg::Float(0.0) | Arg::Int(0)))
        }
        _ => false,
    }
}

pub(super) fn links(graph: &Graph, node: &Node) -> Vec<Link> {
    let name = aten_name(node);
    let may_overlap = matches!(
        name,
        "expand" | "expand_as" | "broadcast_to" | "broadcast_tensors" | "meshgrid" | "unfold"
    );
    let mut listed = Vec::new();
    node.arg("tensors").inspect(|tensors| values_in(tensors, &mut listed));
    let link = |(index, view): (usize, &Option<ValueId>)| {
        let (parent, view) = (listed.get(index).copied().or(first_value(node))?, (*view)?);
        let shares = match is_view(name) || is_identity(node) {
            true => Some(true),
            false => {
                let (from, to) = (record(graph, parent)?, record(graph, view)?);
                returns_view(node, listed.len(), from, to)
            }
        };
        (shares != Some(false)).then_some(Link {
            parent,
            view,
            may_overlap,
            is_certain: shares.is_some(),
        })
    };
    node.results.iter().enumerate().filter_map(link).collect()
}

fn is_view(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| VIEWS.split_whitespace().collect());
    NAMES.contains(name)
}

/// Whether an op that copies only when it has to gave a view; `None` if the records do not tell.
fn returns_view(
    node: &Node,
    listed: usize,
    from: &TensorRecord,
    to: &TensorRecord,
) -> Option<bool> {
    let (name, same_dtype) = (aten_name(node), from.dtype == to.dtype);
    Some(match name {
        "conj_physical" => !from.dtype.is_complex(),
        "type_as" | "_autocast_to_full_precision" | "_autocast_to_reduced_precision" => same_dtype,
        "to" | "contiguous" => {
            let copies = !same_dtype || matches!(node.arg("copy"), Some(Arg::Bool(true)));
            let keeps_format =
                name == "to" && !matches!(node.arg("memory_format"), Some(Arg::Str(_)));
            !copies && (keeps_format || same_strides(from, to)?)
        }
        // A copy is contiguous, and a view is contiguous only if its operand is.
        "reshape" | "reshape_as" | "flatten" | "ravel" => {
            is_contiguous(from)? || !is_contiguous(to)?
        }
        "sum_to_size" => same_dtype && from.shape == to.shape,
        "cartesian_prod" => listed == 1,
        "einsum" => listed == 1 && same_dtype && sums_nothing(node),
        _ => false,
    })
}

/// Whether an einsum of one operand only reorders axes and takes diagonals.
fn sums_nothing(node: &Node) -> bool {
    let Some(Arg::Str(equation)) = node.arg("equation") else { return false };
    match equation.split_once("->") {
        Some((input, output)) => input.chars().all(|label| label == ' ' || output.contains(label)),
        None => {
            let mut labels = equation.chars().filter(char::is_ascii_alphabetic);
            labels.all(|label| equation.matches(label).count() == 1)
        }
    }
}
