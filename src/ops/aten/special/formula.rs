//! Operators on float32 tensors, so that a long formula reads as it is printed.

use std::cell::OnceCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use crate::Error;
use crate::ops::prelude::*;

pub(super) const INF: f64 = f64::INFINITY;
pub(super) const NAN: f64 = f64::NAN;

/// A value in a formula. The first step that fails is kept for [`evaluate`] to report.
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    cx: &'a Cx,
    failure: &'a OnceCell<Error>,
    tensor: Tensor,
}

/// Computes in float32, and rounds to the operands' floating type.
pub(super) fn evaluate<const N: usize>(
    cx: &Cx,
    operands: [Value; N],
    formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
) -> Result<Tensor> {
    cx.in_float32_all(operands, |tensors| {
        let failure = OnceCell::new();
        let result = formula(tensors.map(|tensor| Term { cx, failure: &failure, tensor })).tensor;
        failure.into_inner().map_or(Ok(result), Err)
    })
}

type Unary = fn(Term) -> Term;

/// Registers functions of one tensor.
pub(super) fn register_unary(ops: &mut Registry, functions: &[(&str, Unary)]) {
    for &(names, function) in functions {
        ops.aten(names, move |cx, args| {
            evaluate(cx, [args.tensor("self|x")?.into()], |[x]| function(x))
        });
    }
}

macro_rules! methods {
    ($($unary:ident)*; $($binary:ident)*) => {
        $(pub fn $unary(self) -> Self {
            self.then(self.cx.$unary(self.tensor))
        })*
        $(pub fn $binary(self, other: impl Into<Value>) -> Self {
            self.then(self.cx.$binary(self, other))
        })*
    };
}

impl Term<'_> {
    methods!(abs ceil cos exp floor log log1p round rsqrt sign sin sqrt; eq ne lt le gt ge float_pow);

    fn then(self, step: Result<Tensor>) -> Self {
        match step {
            Ok(tensor) => Self { tensor, ..self },
            Err(error) => {
                self.failure.get_or_init(|| error);
                self
            }
        }
    }

    /// The result of an op that takes one tensor.
    pub fn through(self, op: &str) -> Self {
        self.then(self.cx.call_tensor(op, [("self", self.into())]))
    }

    /// `yes` where this is true, else `no`.
    pub fn choose(self, yes: impl Into<Value>, no: impl Into<Value>) -> Self {
        self.then(self.cx.choose(self.tensor, yes, no))
    }

    /// This, but `other` where the condition holds.
    pub fn unless(self, condition: Self, other: impl Into<Value>) -> Self {
        condition.choose(other, self)
    }

    /// The polynomial with these coefficients, the constant one first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let highest = coefficients.last().copied().unwrap_or(0.0);
        let highest = self.then(self.cx.cast(highest, DType::F32));
        coefficients.iter().rev().skip(1).fold(highest, |sum, &next| sum * self + next)
    }
}

impl From<Term<'_>> for Value {
    fn from(term: Term) -> Self {
        term.tensor.into()
    }
}

macro_rules! operators {
    ($($operator:ident $name:ident $method:ident),*) => {$(
        impl<T: Into<Value>> $operator<T> for Term<'_> {
            type Output = Self;
            fn $name(self, other: T) -> Self {
                self.then(self.cx.$method(self, other))
            }
        }

        impl<'a> $operator<Term<'a>> for f64 {
            type Output = Term<'a>;
            fn $name(self, other: Term<'a>) -> Term<'a> {
                other.then(other.cx.$method(self, other))
            }
        }
    )*};
}

operators!(Add add add, Sub sub sub, Mul mul mul, Div div div, BitAnd bitand and, BitOr bitor or);

impl Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.then(self.cx.neg(self.tensor))
    }
}
