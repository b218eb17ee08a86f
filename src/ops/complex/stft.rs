//! The short-time Fourier transform and its inverse.

use super::dft::Signal;
use super::fft::{Kind, Scale, result, transform};
use super::tensor;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("stft", stft);
    ops.aten("istft", istft);
}

/// How a signal is cut into frames.
struct Framing {
    len: Size,
    hop: Size,
    /// Padded to the length of a frame.
    window: Signal,
}

fn framing(cx: &Cx, args: &Args) -> Result<Framing> {
    let len: i32 = args.get("n_fft")?;
    let (hop, width) = (args.or("hop_length", len / 4)?, args.or("win_length", len)?);
    ensure!(hop > 0, invalid!("hop_length must be positive"));
    ensure!(0 < width && width <= len, invalid!("win_length must be from 1 to n_fft"));
    let ones = cx.full(&[width.into()], 1, DType::F32)?;
    let window = Signal::read(cx, &args.or("window", Value::from(ones))?)?;
    let [given] = cx.dims(window.real)?;
    cx.check(given.is_eq(width), "stft: the window does not have win_length elements")?;
    let before = (len - width) / 2;
    let window =
        window.map(|x| cx.pad(x, &[(0, before.into(), (len - width - before).into())], 0))?;
    Ok(Framing { len: len.into(), hop: hop.into(), window })
}

fn stft(cx: &Cx, args: &Args) -> Result<Value> {
    let Framing { len, hop, window } = framing(cx, args)?;
    ensure!(!args.or("align_to_window", false)?, unsupported!("align_to_window is not supported"));
    let mut x = Signal::read(cx, &args.value("self")?)?;
    let time = cx.rank_at_least(x.real, 1)? - 1;
    let mode = args.or("pad_mode", String::from("reflect"))?;
    if args.or("center", args.overload() == "center")? {
        x = x.map(|x| {
            let (rows, widths) = (cx.unsqueeze(x, 0)?, vec![len.floor_div(2); 2]);
            let args = [("self", rows.into()), ("pad", widths.into()), ("mode", (*mode).into())];
            cx.squeeze(tensor(cx.call("aten.pad", args))?, 0)
        })?;
    }
    let samples = cx.size(x.real, time);
    cx.check(samples.is_ge(&len), "stft: the signal is shorter than n_fft")?;
    let mut shape = cx.resized(x.real, time, (&samples - &len).floor_div(&hop) + 1);
    shape.push(len.clone());
    ensure!(time <= 1, invalid!("the signal must have one or two axes"));
    let strides = [samples, hop, Size::ONE];
    let frames = x.map(|x| cx.strided(x, &shape, &strides[1 - time..], &Size::ZERO))?;
    let frames = frames.times(cx, window, |a, b| cx.mul(a, b))?;
    let is_complex = frames.imaginary.is_some();
    let kind = if args.or("onesided", !is_complex)? { Kind::FromReal } else { Kind::Complex };
    let scale = if args.or("normalized", false)? { Scale::RootOfLength } else { Scale::One };
    let spectra = transform(cx, frames, &[(time + 1, len)], kind, false, scale)?;
    let spectra = spectra.map(|x| cx.transposed(x))?.to_complex(cx)?;
    match args.or("return_complex", is_complex)? {
        true => Ok(spectra),
        false => cx.call("aten.view_as_real", [("self", spectra)]),
    }
}

fn istft(cx: &Cx, args: &Args) -> Result<Value> {
    let Framing { len, hop, window } = framing(cx, args)?;
    ensure!(window.imaginary.is_none(), unsupported!("the window may not be complex"));
    let x = Signal::read(cx, &args.value("self")?)?;
    let time = cx.rank_at_least(x.real, 2)? - 2;
    let count = cx.size(x.real, time + 1);
    // The number of frequencies tells whether they are one-sided, and a real result needs only half.
    args.ignore(&["onesided"]);
    let kind = if args.or("return_complex", false)? { Kind::Complex } else { Kind::ToReal };
    let scale = if args.or("normalized", false)? { Scale::RootOfLength } else { Scale::Length };
    let spectra = x.map(|x| cx.transposed(x))?;
    let frames = transform(cx, spectra, &[(time + 1, len.clone())], kind, true, scale)?;

    let total = (&count - 1) * &hop + &len;
    let starts = cx.unsqueeze(cx.mul(cx.iota(&count, DType::I32)?, &hop)?, 1)?;
    let places = cx.flatten(cx.add(starts, cx.iota(&len, DType::I32)?)?)?;
    let margin = if args.or("center", true)? { len.floor_div(2) } else { Size::ZERO };
    let wanted = args.or("length", &total - &margin * 2)?;
    let stop = (&margin + &wanted).at_most(&total);
    let overlap = |frames: Tensor| {
        let axis = cx.rank(frames) - 2;
        let flat = cx.merge_axes(cx.mul(frames, window.real)?, axis..axis + 2)?;
        let zeros = cx.full(&cx.resized(flat, axis, &total), 0, DType::F32)?;
        let sums = cx.scatter_add(zeros, axis, cx.with_rank(places, axis + 1)?, flat)?;
        cx.slice(sums, axis, &margin, &stop)
    };
    let envelope = overlap(cx.broadcast_to(window.real, &[count, len.clone()])?)?;
    let missing = [(time, Size::ZERO, &margin + &wanted - &stop)];
    result(cx, frames.map(|x| cx.pad(cx.div(overlap(x)?, envelope)?, &missing, 0))?, kind)
}
