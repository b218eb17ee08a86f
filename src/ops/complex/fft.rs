//! The ops of `torch.fft`.

use super::dft::{Dft, Signal};
use crate::ops::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Complex,
    /// The last axis named keeps half of its frequencies.
    FromReal,
    /// The last axis named has half of its frequencies.
    ToReal,
}

/// What the sums are divided by.
#[derive(Clone, Copy)]
pub(super) enum Scale {
    One,
    RootOfLength,
    Length,
}

pub(super) fn register(ops: &mut Registry) {
    for (name, kind, inverse) in [
        ("fft", Kind::Complex, false),
        ("ifft", Kind::Complex, true),
        ("rfft", Kind::FromReal, false),
        ("ihfft", Kind::FromReal, true),
        ("hfft", Kind::ToReal, false),
        ("irfft", Kind::ToReal, true),
    ] {
        for (suffix, dims) in [("", Some(&[-1][..])), ("2", Some(&[-2, -1][..])), ("n", None)] {
            let name = format!("fft_{name}{suffix}");
            ops.aten(&name, move |cx, args| public(cx, args, kind, inverse, dims));
        }
    }
    ops.aten("_fft_c2c", |cx, args| core(cx, args, Kind::Complex, !args.get("forward")?));
    ops.aten("_fft_c2r", |cx, args| core(cx, args, Kind::ToReal, true));
    ops.aten("_fft_r2c", |cx, args| {
        core(cx, args, if args.get("onesided")? { Kind::FromReal } else { Kind::Complex }, false)
    });
    ops.aten("fft_fftshift", |cx, args| shift(cx, args, |len| len.ceil_div(2)));
    ops.aten("fft_ifftshift", |cx, args| shift(cx, args, |len| len.floor_div(2)));
    ops.aten("fft_fftfreq", |cx, args| {
        frequencies(cx, args, |len| {
            let steps = cx.iota(len, DType::I32)?;
            cx.choose(cx.lt(steps, len.ceil_div(2))?, steps, cx.sub(steps, len)?)
        })
    });
    ops.aten("fft_rfftfreq", |cx, args| {
        frequencies(cx, args, |len| cx.iota(len.floor_div(2) + 1, DType::I32))
    });
}

fn public(cx: &Cx, args: &Args, kind: Kind, inverse: bool, dims: Option<&[i64]>) -> Result<Value> {
    let x = Signal::read(cx, &args.value("self")?)?;
    let rank = cx.rank_at_least(x.real, dims.map_or(0, <[i64]>::len))?;
    let lengths: Option<Vec<Size>> = args.opt("n|s")?;
    let count = dims.map(<[i64]>::len).or(lengths.as_ref().map(Vec::len)).unwrap_or(rank);
    let axes = args.axes("dim", rank)?.unwrap_or((rank.saturating_sub(count)..rank).collect());
    let lengths = lengths.unwrap_or_else(|| vec![Size::from(-1); axes.len()]);
    ensure!(lengths.len() == axes.len(), invalid!("it needs one length for each axis"));
    let scale = match (args.opt::<String>("norm")?.as_deref(), inverse) {
        (None | Some("backward"), false) | (Some("forward"), true) => Scale::One,
        (None | Some("backward"), true) | (Some("forward"), false) => Scale::Length,
        (Some("ortho"), _) => Scale::RootOfLength,
        (Some(norm), _) => return Err(invalid!("the normalisation {norm:?} is unknown")),
    };
    let length = |(&axis, given): (&usize, Size)| match given == -1 {
        false => (axis, given),
        true if kind == Kind::ToReal && axes.last() == Some(&axis) => {
            (axis, (cx.size(x.real, axis) - 1) * 2)
        }
        true => (axis, cx.size(x.real, axis)),
    };
    let axes: Vec<_> = axes.iter().zip(lengths).map(length).collect();
    result(cx, transform(cx, x, &axes, kind, inverse, scale)?, kind)
}

fn core(cx: &Cx, args: &Args, kind: Kind, inverse: bool) -> Result<Value> {
    let x = Signal::read(cx, &args.value("self")?)?;
    let axes = args.axes("dim", cx.rank(x.real))?.unwrap_or_default();
    let mut axes: Vec<_> = axes.into_iter().map(|axis| (axis, cx.size(x.real, axis))).collect();
    if let (Some(last), Some(len)) = (axes.last_mut(), args.opt("last_dim_size")?) {
        last.1 = len;
    }
    let scale = match args.get::<i64>("normalization")? {
        0 => Scale::One,
        1 => Scale::RootOfLength,
        2 => Scale::Length,
        other => return Err(invalid!("the normalisation {other} is unknown")),
    };
    result(cx, transform(cx, x, &axes, kind, inverse, scale)?, kind)
}

pub(super) fn result(cx: &Cx, x: Signal, kind: Kind) -> Result<Value> {
    if kind == Kind::ToReal { Ok(x.real.into()) } else { x.to_complex(cx) }
}

/// Transforms each axis at the length given for it.
pub(super) fn transform(
    cx: &Cx,
    mut x: Signal,
    axes: &[(usize, Size)],
    kind: Kind,
    inverse: bool,
    scale: Scale,
) -> Result<Signal> {
    let Some(((last, len), others)) = axes.split_last() else {
        ensure!(kind == Kind::Complex, invalid!("it needs at least one axis"));
        return Ok(x);
    };
    let dft = |len: &Size| Dft { cx, len: len.clone(), inverse };
    x = match kind {
        Kind::Complex => dft(len).apply(x, *last, len)?,
        Kind::FromReal => {
            ensure!(x.imaginary.is_none(), invalid!("the input must be real"));
            dft(len).apply(x, *last, &dft(len).half())?
        }
        Kind::ToReal => x,
    };
    for (axis, len) in others {
        x = dft(len).apply(x, *axis, len)?;
    }
    if kind == Kind::ToReal {
        x = dft(len).to_real(x, *last)?;
    }
    let points = || axes.iter().try_fold(cx.cast(1, DType::F32)?, |all, (_, len)| cx.mul(all, len));
    let divisor = match scale {
        Scale::One => return Ok(x),
        Scale::RootOfLength => cx.sqrt(points()?)?,
        Scale::Length => points()?,
    };
    x.map(|x| cx.div(x, divisor))
}

/// Rotates each axis so that it starts at the position `first(len)`.
fn shift(cx: &Cx, args: &Args, first: fn(&Size) -> Size) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axes = args.axes("dim", cx.rank(x))?.unwrap_or_else(|| (0..cx.rank(x)).collect());
    axes.into_iter().try_fold(x, |x, axis| {
        let len = cx.size(x, axis);
        let first = first(&len);
        cx.concat(&[cx.slice(x, axis, &first, len)?, cx.slice(x, axis, 0, first)?], axis)
    })
}

fn frequencies(cx: &Cx, args: &Args, steps: impl Fn(&Size) -> Result<Tensor>) -> Result<Tensor> {
    let (len, dtype) = (args.get::<Size>("n")?, args.or("dtype", DType::F32)?);
    ensure!(!len.known_lt(0), invalid!("the length {len} is negative"));
    ensure!(dtype.is_float(), unsupported!("frequencies must be floating, not {dtype}"));
    let duration = cx.mul(cx.cast(&len, DType::F32)?, args.or("d", 1.0)?)?;
    cx.cast(cx.div(steps(&len)?, duration)?, dtype)
}
