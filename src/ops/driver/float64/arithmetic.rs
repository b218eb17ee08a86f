//! Computes ops on constants in float64.

use super::constant::{Budget, Call, Constant, Operand};
use super::is_wide;
use super::rules::{is_among, short_name};
use crate::Array;
use crate::ops::prelude::*;
use crate::ops::python::{floor_divide, remainder};
use crate::weights::Weight;

/// The most terms of one product of matrices.
const MAX_TERMS: usize = 1 << 28;
/// The arguments that the result's type already accounts for.
const SETTINGS: &str = "dtype size stride layout device pin_memory memory_format non_blocking copy";

/// The names of a function's operands, each with its value if it is left out, and the function.
type Elementwise = (&'static [(&'static str, f64)], fn([f64; 3]) -> f64);

fn elementwise(name: &str) -> Option<Elementwise> {
    const ONE: &[(&str, f64)] = &[("self", 0.0)];
    const TWO: &[(&str, f64)] = &[("self", 0.0), ("other", 0.0)];
    const SCALED: &[(&str, f64)] = &[("self", 0.0), ("other", 0.0), ("alpha", 1.0)];
    Some(match name {
        "zeros" | "zeros_like" | "new_zeros" | "zero" => (&[], |_| 0.0),
        "empty" | "empty_like" | "new_empty" => (&[], |_| 0.0),
        "ones" | "ones_like" | "new_ones" => (&[], |_| 1.0),
        "full" | "full_like" | "new_full" => (&[("fill_value", 0.0)], |[x, ..]| x),
        "fill" => (&[("value", 0.0)], |[x, ..]| x),
        "scalar_tensor" => (&[("s", 0.0)], |[x, ..]| x),
        "copy" => (&[("src", 0.0)], |[x, ..]| x),
        "to" | "_to" | "type_as" | "inplace.result" => (ONE, |[x, ..]| x),
        "neg" => (ONE, |[x, ..]| -x),
        "abs" => (ONE, |[x, ..]| x.abs()),
        "relu" => (ONE, |[x, ..]| maximum(x, 0.0)),
        "square" => (ONE, |[x, ..]| x * x),
        "sqrt" => (ONE, |[x, ..]| x.sqrt()),
        "rsqrt" => (ONE, |[x, ..]| x.sqrt().recip()),
        "reciprocal" => (ONE, |[x, ..]| x.recip()),
        "exp" => (ONE, |[x, ..]| libm::exp(x)),
        "exp2" => (ONE, |[x, ..]| libm::exp2(x)),
        "expm1" => (ONE, |[x, ..]| libm::expm1(x)),
        "log" => (ONE, |[x, ..]| libm::log(x)),
        "log2" => (ONE, |[x, ..]| libm::log2(x)),
        "log10" => (ONE, |[x, ..]| libm::log10(x)),
        "log1p" => (ONE, |[x, ..]| libm::log1p(x)),
        "sin" => (ONE, |[x, ..]| libm::sin(x)),
        "cos" => (ONE, |[x, ..]| libm::cos(x)),
        "tan" => (ONE, |[x, ..]| libm::tan(x)),
        "asin" => (ONE, |[x, ..]| libm::asin(x)),
        "acos" => (ONE, |[x, ..]| libm::acos(x)),
        "atan" => (ONE, |[x, ..]| libm::atan(x)),
        "sinh" => (ONE, |[x, ..]| libm::sinh(x)),
        "cosh" => (ONE, |[x, ..]| libm::cosh(x)),
        "tanh" => (ONE, |[x, ..]| libm::tanh(x)),
        "erf" => (ONE, |[x, ..]| libm::erf(x)),
        "sigmoid" => (ONE, |[x, ..]| 1.0 / (1.0 + libm::exp(-x))),
        "floor" => (ONE, |[x, ..]| x.floor()),
        "ceil" => (ONE, |[x, ..]| x.ceil()),
        "round" => (ONE, |[x, ..]| x.round_ties_even()),
        "trunc" => (ONE, |[x, ..]| x.trunc()),
        "frac" => (ONE, |[x, ..]| x.fract()),
        "add" => (SCALED, |[a, b, alpha]| a + alpha * b),
        "sub" => (SCALED, |[a, b, alpha]| a - alpha * b),
        "rsub" => (SCALED, |[a, b, alpha]| b - alpha * a),
        "mul" => (TWO, |[a, b, _]| a * b),
        "div" | "true_divide" => (TWO, |[a, b, _]| a / b),
        "floor_divide" => (TWO, |[a, b, _]| if b == 0.0 { a / b } else { floor_divide(a, b) }),
        "trunc_divide" => (TWO, |[a, b, _]| (a / b).trunc()),
        "remainder" => (TWO, |[a, b, _]| remainder(a, b)),
        "fmod" => (TWO, |[a, b, _]| a % b),
        "atan2" => (TWO, |[a, b, _]| libm::atan2(a, b)),
        "maximum" => (TWO, |[a, b, _]| maximum(a, b)),
        "minimum" => (TWO, |[a, b, _]| minimum(a, b)),
        "eq" => (TWO, |[a, b, _]| (a == b).into()),
        "ne" => (TWO, |[a, b, _]| (a != b).into()),
        "lt" => (TWO, |[a, b, _]| (a < b).into()),
        "le" => (TWO, |[a, b, _]| (a <= b).into()),
        "gt" => (TWO, |[a, b, _]| (a > b).into()),
        "ge" => (TWO, |[a, b, _]| (a >= b).into()),
        "pow" | "float_power" => (&[("self", 0.0), ("exponent", 0.0)], |[a, b, _]| libm::pow(a, b)),
        "clamp" | "clip" | "clamp_min" | "clamp_max" => (
            &[("self", 0.0), ("min", f64::NEG_INFINITY), ("max", f64::INFINITY)],
            |[x, min, max]| minimum(maximum(x, min), max),
        ),
        "where" => (&[("condition", 0.0), ("self", 0.0), ("other", 0.0)], choose),
        "masked_fill" => (&[("mask", 0.0), ("value", 0.0), ("self", 0.0)], choose),
        _ => return None,
    })
}

fn choose([truth, yes, no]: [f64; 3]) -> f64 {
    if truth != 0.0 { yes } else { no }
}

fn maximum(a: f64, b: f64) -> f64 {
    if a.is_nan() || a > b { a } else { b }
}

fn minimum(a: f64, b: f64) -> f64 {
    if a.is_nan() || a < b { a } else { b }
}

pub(super) fn is_elementwise(name: &str) -> bool {
    elementwise(name).is_some()
}

pub(super) fn compute(call: &Call, result: &Constant, budget: &Budget) -> Option<Array> {
    // A sum into integers converts each term first.
    (is_wide(result.dtype) || is_elementwise(short_name(&call.op))).then_some(())?;
    let work = Work { call, shape: &result.bounds, budget };
    let values = work.values()?;
    let wide = if result.dtype.is_complex() { result.dtype } else { DType::F64 };
    let bytes = values.into_iter().flat_map(f64::to_le_bytes).collect();
    Weight::from_bytes(wide, work.shape, bytes).ok()?.cast(result.dtype).ok()?.read().ok()
}

struct Work<'a> {
    call: &'a Call,
    /// That of the result.
    shape: &'a [usize],
    budget: &'a Budget,
}

impl Work<'_> {
    fn values(&self) -> Option<Vec<f64>> {
        let name = match (short_name(&self.call.op), self.text("rounding_mode")) {
            ("div", Some("floor")) => "floor_divide",
            ("div", Some("trunc")) => "trunc_divide",
            (name, _) => name,
        };
        if let Some(function) = elementwise(name) {
            return self.each(function);
        }
        match name {
            "arange" => {
                let (start, step) = (self.number("start", 0.0)?, self.number("step", 1.0)?);
                Some((0..*self.shape.first()?).map(|index| start + step * index as f64).collect())
            }
            "linspace" => self.spaced(),
            "logspace" => {
                let base = self.number("base", 10.0)?;
                Some(self.spaced()?.into_iter().map(|x| libm::pow(base, x)).collect())
            }
            "eye" => {
                let &[rows, columns] = self.shape else { return None };
                Some((0..rows * columns).map(|at| (at / columns == at % columns).into()).collect())
            }
            "polar" => {
                const PARTS: &[(&str, f64)] = &[("abs", 0.0), ("angle", 0.0)];
                let real = self.each((PARTS, |[abs, angle, _]| abs * libm::cos(angle)))?;
                let imaginary = self.each((PARTS, |[abs, angle, _]| abs * libm::sin(angle)))?;
                Some(real.into_iter().zip(imaginary).flat_map(<[f64; 2]>::from).collect())
            }
            "cumsum" => self.scan(|a, b| a + b),
            "cumprod" => self.scan(|a, b| a * b),
            "sum" | "mean" => self.total(name == "mean"),
            "outer" => self.contract(&[self.tensor("self")?, self.tensor("vec2")?], "i,j->ij"),
            "matmul" | "mm" | "bmm" => self.product(),
            "einsum" => {
                let operands = self.call.arg("tensors")?.items().iter().map(Operand::tensor);
                self.contract(&operands.collect::<Option<Vec<_>>>()?, self.text("equation")?)
            }
            _ => None,
        }
    }

    fn tensor(&self, name: &str) -> Option<&Constant> {
        self.call.arg(name)?.tensor()
    }

    fn number(&self, name: &str, default: f64) -> Option<f64> {
        self.call.arg(name).map_or(Some(default), Operand::number)
    }

    fn text(&self, name: &str) -> Option<&str> {
        match self.call.arg(name)? {
            Operand::Plain(Value::Str(text)) => Some(text),
            _ => None,
        }
    }

    fn each(&self, (operands, function): Elementwise) -> Option<Vec<f64>> {
        let is_read = |name: &str| {
            operands.iter().any(|(own, _)| *own == name)
                || is_among(name, SETTINGS)
                || name == "rounding_mode"
        };
        self.call.args.iter().all(|(name, _)| is_read(name)).then_some(())?;
        let mut columns = Vec::new();
        for &(name, default) in operands {
            let (values, shape) = match self.tensor(name) {
                Some(x) => (x.values(self.budget)?, &x.bounds[..]),
                None => (vec![self.number(name, default)?], &[][..]),
            };
            let axes = Vec::from_iter(self.shape.len().checked_sub(shape.len())?..self.shape.len());
            columns.push((values, strides(shape, &axes, self.shape)?));
        }
        let element = |at| {
            let operand = |index: usize| {
                columns.get(index).map_or(0.0, |(values, by)| values[offset(at, self.shape, by)])
            };
            function(std::array::from_fn(operand))
        };
        Some((0..self.shape.iter().product()).map(element).collect())
    }

    /// Each half is measured from its own end, as in PyTorch.
    fn spaced(&self) -> Option<Vec<f64>> {
        let (start, end) = (self.number("start", 0.0)?, self.number("end", 0.0)?);
        let len = *self.shape.first()?;
        let step = (end - start) / (len - 1).max(1) as f64;
        let element = |index: usize| match index < (len / 2).max(1) {
            true => start + step * index as f64,
            false => end - step * (len - 1 - index) as f64,
        };
        Some((0..len).map(element).collect())
    }

    fn scan(&self, combine: fn(f64, f64) -> f64) -> Option<Vec<f64>> {
        let mut values = self.tensor("self")?.values(self.budget)?;
        let axis = wrapped(self.number("dim", 0.0)?, self.shape.len());
        let (len, inner) =
            (*self.shape.get(axis)?, self.shape[axis + 1..].iter().product::<usize>());
        for at in (0..values.len()).filter(|at| at / inner % len > 0) {
            values[at] = combine(values[at - inner], values[at]);
        }
        Some(values)
    }

    fn total(&self, is_mean: bool) -> Option<Vec<f64>> {
        let x = self.tensor("self")?;
        let rank = x.bounds.len();
        let dims = self.call.arg("dim").map_or(&[][..], Operand::items).iter();
        let axes: Vec<_> =
            dims.map(|dim| Some(wrapped(dim.number()?, rank))).collect::<Option<_>>()?;
        let kept = (0..rank).filter(|axis| !axes.is_empty() && !axes.contains(axis));
        let kept: String = kept.map(label).collect();
        let sums = self.contract(&[x], &format!("{}->{kept}", labels(0..rank)))?;
        let count = if is_mean { x.bounds.iter().product::<usize>() / sums.len() } else { 1 };
        Some(sums.into_iter().map(|sum| sum / count as f64).collect())
    }

    fn product(&self) -> Option<Vec<f64>> {
        let (a, b) = (self.tensor("self")?, self.tensor("other").or(self.tensor("mat2"))?);
        let batch = self.shape.len().checked_sub(2)?;
        let of =
            |x: &Constant| Some(labels(batch.checked_sub(x.bounds.len().checked_sub(2)?)?..batch));
        self.contract(&[a, b], &format!("{}IK,{}KJ->{}IJ", of(a)?, of(b)?, labels(0..batch)))
    }

    /// An einsum that names its result.
    fn contract(&self, operands: &[&Constant], equation: &str) -> Option<Vec<f64>> {
        let equation = equation.replace(' ', "");
        let (inputs, output) = equation.split_once("->")?;
        let named = |term: &str| term.replace("...", "").chars().count();
        let batch = self.shape.len().saturating_sub(named(output));
        let spelt = |term: &str, rank: usize| {
            let unnamed = rank.saturating_sub(named(term));
            Some(term.replace("...", &labels(batch.checked_sub(unnamed)?..batch)))
        };
        let output = spelt(output, self.shape.len())?;
        let mut order: Vec<char> = output.chars().collect();
        let mut sizes = vec![1; order.len()];
        let mut axes_of = Vec::new();
        for (x, term) in operands.iter().zip(inputs.split(',')) {
            let (labels, mut axes) = (spelt(term, x.bounds.len())?, Vec::new());
            for ((label, size), &bound) in labels.chars().zip(&x.shape).zip(&x.bounds) {
                if !order.contains(&label) {
                    order.push(label);
                    sizes.push(1);
                }
                let axis = order.iter().position(|&own| own == label)?;
                (size.fixed().is_some() || output.contains(label)).then_some(())?;
                sizes[axis] = sizes[axis].max(bound);
                axes.push(axis);
            }
            axes_of.push(axes);
        }
        let terms = sizes.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        let terms = terms.filter(|&terms| terms <= MAX_TERMS)?;
        let summed: usize = sizes[output.chars().count()..].iter().product();
        let factors = operands
            .iter()
            .zip(axes_of)
            .map(|(x, axes)| Some((x.values(self.budget)?, strides(&x.bounds, &axes, &sizes)?)));
        let factors = factors.collect::<Option<Vec<_>>>()?;
        let term = |at| -> f64 {
            factors.iter().map(|(values, by)| values[offset(at, &sizes, by)]).product()
        };
        Some((0..terms).step_by(summed).map(|at| (at..at + summed).map(term).sum()).collect())
    }
}

fn wrapped(dim: f64, rank: usize) -> usize {
    (dim as i64).rem_euclid(rank.max(1) as i64) as usize
}

/// One that no equation of the user's has.
fn label(axis: usize) -> char {
    char::from_u32(u32::from('α') + axis as u32).unwrap_or_default()
}

fn labels(axes: std::ops::Range<usize>) -> String {
    axes.map(label).collect()
}

/// How far an array of this shape steps along each axis of `whole`, of which it has `axes`.
fn strides(shape: &[usize], axes: &[usize], whole: &[usize]) -> Option<Vec<usize>> {
    let (mut strides, mut stride) = (vec![0; whole.len()], 1);
    for (&size, &axis) in shape.iter().zip(axes).rev().filter(|(size, _)| **size != 1) {
        (size == whole[axis]).then_some(())?;
        strides[axis] += stride;
        stride *= size;
    }
    Some(strides)
}

fn offset(mut at: usize, shape: &[usize], strides: &[usize]) -> usize {
    let mut offset = 0;
    for (size, stride) in shape.iter().zip(strides).rev() {
        offset += at % size * stride;
        at /= size;
    }
    offset
}
