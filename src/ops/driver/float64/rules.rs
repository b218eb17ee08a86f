//! Which ops on float64 values provably come out the same in float32.

use super::Fit;
use crate::front::graph::{Arg, Node, split_overload};

/// Each element of the result is an element of an operand, or zero.
const MOVES: &str = "alias clone contiguous detach lift_fresh view _unsafe_view view_as reshape \
    reshape_as flatten unflatten ravel squeeze unsqueeze expand expand_as broadcast_to permute t \
    transpose swapaxes swapdims movedim moveaxis numpy_T mT slice narrow select split \
    split_with_sizes chunk tensor_split unbind unfold as_strided diagonal diag diag_embed tril \
    triu cat concat concatenate stack hstack vstack meshgrid broadcast_tensors repeat tile \
    repeat_interleave flip roll index index_select gather take take_along_dim embedding \
    masked_select index_put scatter slice_scatter select_scatter diagonal_scatter pad \
    constant_pad_nd view_as_real view_as_complex complex real imag resolve_conj resolve_neg \
    inplace.view_again inplace.write_back";
const CASTS: &str = "to _to type_as copy inplace.result";
/// These choose among their operands and numbers in a way that rounding does not change.
const CHOICES: &str = "where masked_fill index_fill fill zero full full_like new_full zeros \
    zeros_like new_zeros empty empty_like new_empty scalar_tensor maximum minimum clamp clip \
    clamp_min clamp_max amax amin";
/// These jump, so the least error in an operand could show.
const STEPS: &str = "eq ne lt le gt ge floor ceil round trunc frac sign signbit isnan isinf \
    isfinite max min argmax argmin sort argsort topk any all nonzero count_nonzero logical_not \
    logical_and logical_or logical_xor searchsorted bucketize";
const FUNCTIONS: &str = "pow float_power expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh \
    tanh asinh acosh atanh erf hypot polar hann_window hamming_window";
const POSITIVE_FUNCTIONS: &str = "exp exp2 cosh sigmoid softmax _softmax";
/// These read nothing of a tensor's values. `item` passes its operand's fit on to a Python float.
const INQUIRIES: &str = "sym_size sym_numel sym_stride sym_storage_offset sym_is_contiguous \
    _assert_tensor_metadata item _local_scalar_dense";
/// The arguments that hold values, and not positions, masks or settings.
const OPERANDS: &str = "self other input weight tensors src source values value fill_value s min \
    max exponent start end step real imag abs angle sorted_sequence boundaries base view kept update";

pub(super) fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|each| each == name)
}

/// As in `slice` for `aten.slice_copy.Tensor`.
pub(super) fn short_name(op: &str) -> &str {
    split_overload(op).0.trim_start_matches("aten.").trim_end_matches("_copy")
}

pub(super) fn is_inquiry(name: &str) -> bool {
    is_among(name, INQUIRIES)
}

pub(super) fn is_move(node: &Node) -> bool {
    let combines =
        node.arg("reduce").is_some() || matches!(node.arg("accumulate"), Some(Arg::Bool(true)));
    is_among(short_name(&node.op), MOVES) && !combines
}

/// Whether rounding its operands is the same as rounding its result.
pub(super) fn keeps_values(node: &Node) -> bool {
    let name = short_name(&node.op);
    is_move(node) || is_among(name, CASTS) || is_among(name, CHOICES)
}

/// Whether the op takes only the shape or the dtype from this argument.
pub(super) fn is_template(name: &str, arg: &str) -> bool {
    match arg {
        "self" => {
            name.ends_with("_like") || name.starts_with("new_") || is_among(name, "fill zero copy")
        }
        "other" => name == "to" || name.ends_with("_as"),
        _ => false,
    }
}

pub(super) fn is_operand(name: &str, arg: &str) -> bool {
    is_among(arg, OPERANDS) && !is_template(name, arg)
}

/// A node that has a float64 operand or result.
pub(super) struct Question<'a> {
    pub node: &'a Node,
    pub operands: Vec<(&'a str, Fit)>,
    /// The most elements that its `self` has.
    pub count: f64,
    pub is_complex: bool,
    pub gives_floats: bool,
}

impl Question<'_> {
    /// The fit of what the op's handler gives, if it has one.
    pub fn answer(&self) -> Option<Fit> {
        let name = short_name(&self.node.op);
        let all = Fit::of_any(self.operands.iter().map(|&(_, fit)| fit));
        if name.starts_with("quantized_decomposed.") || name.starts_with("torchao.") {
            // Only their scales are float64, and those that a call chooses are widened float32.
            return Some(if name.contains("choose_qparams") { Fit::EXACT } else { Fit::ROUNDED });
        }
        if self.gives_floats && keeps_values(self.node) {
            return Some(all);
        }
        let is_step = is_among(name, STEPS) && self.node.arg("decimals").is_none();
        match name {
            "max" | "min" if self.node.results.len() == 1 => Some(all),
            _ if is_step || is_among(name, CASTS) => all.is_exact.then_some(Fit::EXACT),
            _ if !self.gives_floats => None,
            "neg" | "conj" | "_conj" | "conj_physical" => Some(all.negated()),
            // A complex product is right in relation to its modulus, though not part by part.
            "mul" if self.is_complex => self.arithmetic(name, all).map(|_| Fit::ROUNDED),
            _ if self.is_complex && !is_among(name, "add sub rsub polar") => None,
            _ => self.arithmetic(name, all),
        }
    }

    fn arithmetic(&self, name: &str, all: Fit) -> Option<Fit> {
        let fit = |arg| self.operands.iter().find(|(own, _)| *own == arg).map(|&(_, fit)| fit);
        let is_plain = |arg| matches!(self.node.arg(arg), None | Some(Arg::None | Arg::Int(1)));
        (is_plain("alpha") && is_plain("rounding_mode")).then_some(())?;
        let one = Fit::of_number(1.0);
        match name {
            "ones" | "ones_like" | "new_ones" | "eye" => Some(one),
            "rand" | "rand_like" | "randn" | "randn_like" => Some(Fit::EXACT),
            "arange" => {
                Fit::of_range(fit("start").unwrap_or(one), fit("end")?, fit("step").unwrap_or(one))
            }
            "abs" | "relu" => Some(all.magnitude()),
            "add" => fit("self")?.plus(fit("other")?),
            "sub" | "rsub" => fit("self")?.plus(fit("other")?.negated()),
            "mul" => fit("self")?.times(fit("other")?),
            "div" | "true_divide" => fit("self")?.over(fit("other")?),
            "square" => all.power(2.0),
            "sqrt" => all.power(0.5),
            "rsqrt" => all.power(-0.5),
            "reciprocal" => all.power(-1.0),
            "pow" | "float_power"
                if let Some(power) = self.exponent().and_then(|by| fit("self")?.power(by)) =>
            {
                Some(power)
            }
            "sum" => all.total(self.count),
            "mean" => all.total(self.count)?.over(Fit::of_integers((0, self.count as i64))),
            _ if is_among(name, FUNCTIONS) => Fit::function([all]),
            _ if is_among(name, POSITIVE_FUNCTIONS) => Fit::function([all]).map(Fit::magnitude),
            _ => None,
        }
    }

    fn exponent(&self) -> Option<f64> {
        match *self.node.arg("exponent")? {
            Arg::Int(number) => Some(number as f64),
            Arg::Float(number) => Some(number),
            _ => None,
        }
    }
}
