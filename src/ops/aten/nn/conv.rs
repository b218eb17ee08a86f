//! Convolutions. The runtime's are channels-last, and have no bias.

use super::conv_nodes::{Axis, Convolution};
use super::{first_spatial_axis, setting};
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    for spatial in 1..=3 {
        for (name, transposed) in [("conv", false), ("conv_transpose", true)] {
            ops.aten(&format!("{name}{spatial}d"), move |cx, args| {
                convolve(cx, args, spatial, transposed)
            });
        }
    }
    ops.aten("convolution _convolution", |cx, args| {
        args.ignore(&["benchmark", "deterministic", "cudnn_enabled", "allow_tf32"]);
        let spatial = cx.rank_at_least(args.tensor("weight")?, 3)? - 2;
        ensure!(spatial <= 3, invalid!("a convolution has at most 3 spatial axes"));
        convolve(cx, args, spatial, args.get("transposed")?)
    });
    ops.aten("conv_tbc", |cx, args| {
        let (x, weight) = (args.tensor("self")?, args.tensor("weight")?);
        cx.dims::<3>(x).and(cx.dims::<3>(weight))?;
        let operands = [
            ("input", cx.move_axis(x, 0, 2)?.into()),
            ("weight", cx.swap_axes(weight, 0, 2)?.into()),
            ("bias", args.value("bias")?),
            ("padding", args.or("pad", Size::ZERO)?.into()),
        ];
        cx.move_axis(cx.call_tensor("aten.conv1d.default", operands)?, 2, 0)
    });
}

fn convolve(cx: &Cx, args: &Args, spatial: usize, transposed: bool) -> Result<Tensor> {
    let (input, weight) = (args.tensor("input")?, args.tensor("weight")?);
    let (batched, last) = (first_spatial_axis(cx, input, spatial)? == 2, spatial + 1);
    let (dtype, kernel) = (cx.dtype(input), cx.shape(weight));
    ensure!(dtype != DType::Bool, invalid!("bool tensors cannot be convolved"));
    let groups: i32 = args.or("groups", 1)?;
    ensure!(
        kernel.len() == last + 1 && !cx.is_empty(weight),
        invalid!("{kernel:?} is not the shape of a {spatial}-D convolution's weight")
    );
    ensure!(
        groups >= 1 && !kernel[0].modulo(groups).known_ne(0),
        invalid!("{} channels do not fill {groups} groups", kernel[0])
    );
    let (stride, dilation) =
        (setting(args, "stride", spatial, 1)?, setting(args, "dilation", spatial, 1)?);
    let extra = setting(args, "output_padding", spatial, 0)?;
    let reach: Shape = (0..spatial).map(|at| (&kernel[at + 2] - 1) * dilation[at]).collect();
    let padding = padding(args, &reach, &stride)?;

    // Metal's kernel for this case is far faster than its general one, but does not pad.
    let is_depthwise = groups > 1
        && kernel[..2] == [groups.into(), Size::ONE]
        && (&stride[..], &dilation[..]) == (&[1], &[1]);

    // What the node cannot pad or crop is done to its input, or if transposed to its result.
    let (mut axes, mut borders) = (Vec::new(), Vec::new());
    for (at, [before, after]) in padding.into_iter().enumerate() {
        let native = before.fixed().and_then(|width| i32::try_from(width).ok());
        let native = native.filter(|&width| match transposed {
            true => reach[at].known_ge(width),
            false if is_depthwise => false,
            // MLX 0.32.0's CPU back end writes past a result that is narrower than the padding.
            false => {
                let padded = cx.size(input, cx.rank(input) - spatial + at) + &before + &after;
                let positions = (padded - &reach[at]).ceil_div(stride[at]);
                !(positions * stride[at]).known_lt(width)
            }
        });
        let (padding, output_padding) = native.map_or((0, 0), |width| (width, extra[at]));
        axes.push(Axis { stride: stride[at], dilation: dilation[at], padding, output_padding });
        let (before, after) = (before - padding, after - padding);
        borders.push(match transposed {
            true => (at + 1, -before, -after + (extra[at] - output_padding)),
            false => (at + 1, before, after),
        });
    }
    let convolution = Convolution { axes, groups, transposed };
    let x = cx.move_axis(cx.with_rank(input, last + 1)?, 1, last)?;
    let weight = cx.cast(weight, dtype)?;
    let mut out = if transposed {
        let by_group = [groups.into(), kernel[0].floor_div(groups)];
        let w = cx.move_axis(cx.reshape_axes(weight, 0..1, &by_group)?, 1, last + 1)?;
        cx.pad(convolution.apply(cx, x, cx.merge_axes(w, 0..2)?)?, &borders, 0)?
    } else {
        convolution.apply(cx, cx.pad(x, &borders, 0)?, cx.move_axis(weight, 1, last)?)?
    };
    if let Some(bias) = args.opt::<Tensor>("bias")? {
        let ([given], channels) = (cx.dims(bias)?, cx.size(out, last));
        ensure!(!given.known_ne(&channels), invalid!("{given} biases for {channels} channels"));
        out = cx.add(out, cx.cast(bias, dtype)?)?;
    }
    let out = cx.move_axis(out, last, 1)?;
    if batched { Ok(out) } else { cx.squeeze(out, 0) }
}

/// The widths before and after each axis. `reach` is how far a kernel extends past its first tap.
fn padding(args: &Args, reach: &[Size], stride: &[i32]) -> Result<Vec<[Size; 2]>> {
    let widths = match args.opt("padding")? {
        Some(Value::Str(mode)) if &*mode == "same" => {
            ensure!(stride.iter().all(|&step| step == 1), invalid!("\"same\" needs a stride of 1"));
            return Ok(reach
                .iter()
                .map(|all| [all.floor_div(2), all - all.floor_div(2)])
                .collect());
        }
        Some(Value::Str(mode)) => {
            ensure!(&*mode == "valid", invalid!("there is no padding called {mode:?}"));
            None
        }
        _ => args.per_axis::<Size>("padding", reach.len())?,
    };
    let widths = widths.unwrap_or(vec![Size::ZERO; reach.len()]);
    ensure!(!widths.iter().any(|width| width.known_lt(0)), invalid!("the padding is negative"));
    Ok(widths.into_iter().map(|width| [width.clone(), width]).collect())
}
