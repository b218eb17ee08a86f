//! Elementary functions of one operand, and rounding.

use std::f64::consts::PI;

use crate::ops::prelude::*;

type Function = fn(&Cx, Tensor) -> Result<Tensor>;

/// A function that is one node, and gives float32 for integers.
macro_rules! float_node {
    ($table:ident) => {
        |cx, x| cx.emit(node!($table { x: cx.cast(x, cx.dtype(x).or_float())? }))
    };
}

const FUNCTIONS: &[(&str, Function)] = &[
    ("abs absolute", Cx::abs),
    ("neg negative", Cx::neg),
    ("sign sgn", Cx::sign),
    ("signbit", |cx, x| {
        if cx.dtype(x).is_float() {
            cx.require_always(cx.eq(x, x)?, "signbit: the sign of a NaN cannot be read")?;
        }
        cx.sign_bit(x)
    }),
    ("square", |cx, x| cx.square(cx.cast(x, cx.result_type(&[&x.into(), &2.into()])?)?)),
    ("sqrt", Cx::sqrt),
    ("rsqrt", Cx::rsqrt),
    ("reciprocal", Cx::reciprocal),
    ("exp", Cx::exp),
    ("expm1 special_expm1", Cx::expm1),
    ("exp2 special_exp2", |cx, x| cx.float_pow(2, x)),
    ("log", Cx::log),
    ("log1p special_log1p", Cx::log1p),
    ("log2", float_node!(Log2Node)),
    ("log10", float_node!(Log10Node)),
    ("sin", Cx::sin),
    ("cos", Cx::cos),
    ("tan", float_node!(TanNode)),
    ("asin arcsin", float_node!(ArcsinNode)),
    ("acos arccos", float_node!(ArccosNode)),
    ("atan arctan", float_node!(ArctanNode)),
    ("sinh", float_node!(SinhNode)),
    ("cosh", float_node!(CoshNode)),
    ("tanh", Cx::tanh),
    ("asinh arcsinh", float_node!(ArcsinhNode)),
    ("acosh arccosh", float_node!(ArccoshNode)),
    ("atanh arctanh", float_node!(ArctanhNode)),
    ("sigmoid special_expit", Cx::sigmoid),
    ("erf special_erf", Cx::erf),
    ("floor", Cx::floor),
    ("ceil", Cx::ceil),
    ("trunc fix", Cx::trunc),
    ("frac", |cx, x| cx.sub(x, cx.trunc(x)?)),
    ("deg2rad", |cx, x| cx.mul(x, PI / 180.0)),
    ("rad2deg", |cx, x| cx.mul(x, 180.0 / PI)),
    ("sinc special_sinc", sinc),
    ("special_entr", entropy),
    ("angle", angle),
    ("logical_not", Cx::not),
];

pub(super) fn register(ops: &mut Registry) {
    for &(names, function) in FUNCTIONS {
        ops.aten(names, move |cx, args| function(cx, args.tensor("self")?));
    }
    ops.aten("round special_round", round);
    ops.aten("logit special_logit", logit);
}

fn round(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, decimals) = (args.tensor("self")?, args.or("decimals", 0i32)?);
    if decimals == 0 {
        return cx.round(x);
    }
    cx.float_dtype(x)?;
    // The node's own `decimals` multiplies by a rounded reciprocal.
    let scale = 10f64.powf(f64::from(decimals).abs());
    cx.in_float32(x, |x| match decimals > 0 {
        true => cx.div(cx.round(cx.mul(x, scale)?)?, scale),
        false => cx.mul(cx.round(cx.div(x, scale)?)?, scale),
    })
}

fn logit(cx: &Cx, args: &Args) -> Result<Tensor> {
    let margin = args.opt::<f64>("eps")?.filter(|&margin| margin >= 0.0);
    cx.in_float32(args.tensor("self")?, |x| {
        let x = match margin {
            // The lower bound wins where the two cross.
            Some(margin) => cx.choose(cx.lt(x, margin)?, margin, cx.minimum(x, 1.0 - margin)?)?,
            None => x,
        };
        cx.log(cx.div(x, cx.sub(1, x)?)?)
    })
}

fn sinc(cx: &Cx, x: Tensor) -> Result<Tensor> {
    cx.in_float32(x, |x| {
        let angle = cx.mul(x, PI)?;
        cx.choose(cx.eq(x, 0)?, 1, cx.div(cx.sin(angle)?, angle)?)
    })
}

fn angle(cx: &Cx, x: Tensor) -> Result<Tensor> {
    let x = cx.cast(x, cx.dtype(x).or_float())?;
    cx.choose(cx.lt(x, 0)?, PI, cx.choose(cx.is_nan(x)?, x, 0)?)
}

fn entropy(cx: &Cx, x: Tensor) -> Result<Tensor> {
    cx.in_float32(x, |x| {
        let inside = cx.choose(cx.eq(x, 0)?, 0, cx.neg(cx.mul(x, cx.log(x)?)?)?)?;
        cx.choose(cx.lt(x, 0)?, f64::NEG_INFINITY, inside)
    })
}
