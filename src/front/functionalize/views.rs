//! Which results share memory with an operand.

use std::sync::LazyLock;

use foldhash::HashSet;

use super::aliases::Aliases;
use super::first_value;
use super::layout::{Axes, all, equal};
use crate::base::size::Size;
use crate::front::graph::{Arg, Graph, Node, TensorRecord, ValueId, split_overload};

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
    pub sharing: Sharing,
}

/// When a result is a view and not a copy.
pub(super) struct Sharing {
    /// True on the calls where it is a view; `None` if the archive does not tell.
    pub when: Option<Size>,
    /// Whether that follows from the parent's strides.
    pub reads_strides: bool,
    /// True on the calls where the result has other strides than the recorded ones.
    pub strays: Size,
}

impl Sharing {
    fn by_strides(when: Option<Size>) -> Self {
        Self { when, reads_strides: true, strays: Size::ZERO }
    }
}

impl From<bool> for Sharing {
    fn from(is_view: bool) -> Self {
        Self { when: Some(i64::from(is_view).into()), reads_strides: false, strays: Size::ZERO }
    }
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

pub(super) fn links(graph: &Graph, aliases: &Aliases, node: &Node) -> Vec<Link> {
    let name = aten_name(node);
    let may_overlap = matches!(
        name,
        "expand" | "expand_as" | "broadcast_to" | "broadcast_tensors" | "meshgrid" | "unfold"
    );
    let listed = Vec::from_iter(node.arg("tensors").into_iter().flat_map(Arg::values));
    let link = |(index, view): (usize, &Option<ValueId>)| {
        let (parent, view) = (listed.get(index).copied().or(first_value(node))?, (*view)?);
        let sharing = match is_view(name) || is_identity(node) {
            true => true.into(),
            false => sharing(node, listed.len(), graph.record(parent)?, graph.record(view)?),
        };
        let is_copy = sharing.when == Some(Size::ZERO)
            && (!sharing.reads_strides || aliases.has_recorded_strides(parent) == 1);
        (!is_copy).then_some(Link { parent, view, may_overlap, sharing })
    };
    node.results.iter().enumerate().filter_map(link).collect()
}

fn is_view(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| VIEWS.split_whitespace().collect());
    NAMES.contains(name)
}

/// For the ops that copy only when they have to, PyTorch's own rule.
fn sharing(node: &Node, listed: usize, from: &TensorRecord, to: &TensorRecord) -> Sharing {
    let same_dtype = from.dtype == to.dtype;
    let format = match node.arg("memory_format") {
        Some(Arg::Str(format)) if !format.starts_with("preserve") => Some(&**format),
        _ => None,
    };
    let by_axes = |test: &dyn Fn(Axes) -> Size| Sharing::by_strides(Axes::of(from).map(test));
    match aten_name(node) {
        "conj_physical" => (!from.dtype.is_complex()).into(),
        "type_as" | "_autocast_to_full_precision" | "_autocast_to_reduced_precision" => {
            same_dtype.into()
        }
        "to" if same_dtype && !matches!(node.arg("copy"), Some(Arg::Bool(true))) => {
            format.map_or(true.into(), |format| by_axes(&|axes| axes.suggests(format)))
        }
        "contiguous" => by_axes(&|axes| axes.is_contiguous_in(format.unwrap_or_default())),
        "ravel" => by_axes(&|axes| axes.is_contiguous()),
        "flatten_dense_tensors" if listed == 1 => by_axes(&|axes| axes.is_contiguous()),
        "reshape" | "reshape_as" | "flatten" => {
            reshaped(from, to).unwrap_or(Sharing::by_strides(None))
        }
        "sum_to_size" if same_dtype && from.shape.len() == to.shape.len() => {
            let sizes = from.shape.iter().zip(&to.shape);
            let kept = sizes.map(|(a, b)| Some(equal(a.as_ref()?, b.as_ref()?)));
            Sharing { when: kept.collect::<Option<Vec<_>>>().map(all), ..true.into() }
        }
        "cartesian_prod" => (listed == 1).into(),
        "einsum" => (listed == 1 && same_dtype && sums_nothing(node)).into(),
        _ => false.into(),
    }
}

fn reshaped(from: &TensorRecord, to: &TensorRecord) -> Option<Sharing> {
    let axes = Axes::of(from)?;
    let when = axes.can_be_viewed_as(to)?;
    if when.fixed().is_some() {
        return Some(Sharing::by_strides(Some(when)));
    }
    // Where export saw a copy, which is contiguous, a call may see a view with gaps.
    let strays = all([when.clone(), axes.is_contiguous().negated(), Axes::of(to)?.is_contiguous()]);
    Some(Sharing { strays, ..Sharing::by_strides(Some(when)) })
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
