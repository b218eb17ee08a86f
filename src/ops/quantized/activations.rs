//! Rounds tensors to integers during a call, as graphs for other back ends do.

use super::affine::{Shift, blocked, dequantize_codes};
use crate::ops::prelude::*;

const PT2E: &str = "quantized_decomposed";

/// Which elements share a scale.
#[derive(Clone, Copy)]
enum Per {
    Tensor,
    Channel,
    Token,
    Group,
    Block,
}

pub(super) fn register(ops: &mut Registry) {
    let kinds = [
        ("tensor", Per::Tensor),
        ("channel", Per::Channel),
        ("token", Per::Token),
        ("channel_group", Per::Group),
    ];
    for (name, per) in kinds {
        ops.add(PT2E, &format!("quantize_per_{name}"), move |cx, args| quantize(cx, args, per));
        ops.add(PT2E, &format!("dequantize_per_{name}"), move |cx, args| dequantize(cx, args, per));
    }
    ops.add("torchao", "quantize_affine", |cx, args| quantize(cx, args, Per::Block));
    ops.aten("fake_quantize_per_tensor_affine", |cx, args| fake_quantize(cx, args, Per::Tensor));
    ops.aten("fake_quantize_per_channel_affine", |cx, args| fake_quantize(cx, args, Per::Channel));
    ops.aten("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", |cx, args| {
        ensure!(!args.is_used(1), unsupported!("the mask is only for training"));
        let is_on = cx.reshape(cx.truth(args.tensor("fake_quant_enabled")?)?, &[])?;
        let rounded = fake_quantize(cx, args, Per::Tensor)?;
        Ok(vec![cx.choose(is_on, rounded, args.tensor("self")?)?.into(), Value::None])
    });
    for (name, per) in [("tensor", Per::Tensor), ("channel", Per::Channel)] {
        ops.aten(&format!("fake_quantize_per_{name}_affine_cachemask"), move |cx, args| {
            ensure!(!args.is_used(1), unsupported!("the mask is only for training"));
            Ok(vec![fake_quantize(cx, args, per)?.into(), Value::None])
        });
    }
}

/// A tensor, and how it is rounded.
struct Grid {
    x: Tensor,
    block: Shape,
    scale: Value,
    zero: Option<Tensor>,
}

impl Grid {
    fn read(cx: &Cx, args: &Args, per: Per) -> Result<Self> {
        let x = args.tensor("input|self|w_int8")?;
        let (mut block, last) = (cx.shape(x), cx.rank(x).saturating_sub(1));
        match per {
            Per::Tensor => {}
            Per::Channel => block[args.axis("axis", cx.rank_at_least(x, 1)?)?] = Size::ONE,
            Per::Token => block[..last].fill(Size::ONE),
            Per::Group => {
                cx.rank_at_least(x, 1)?;
                block[..last].fill(Size::ONE);
                block[last] = block[last].at_most(args.or::<i64>("group_size", 128)?);
            }
            Per::Block => block = args.get("block_size")?,
        }
        let zero =
            args.opt::<Value>("zero_point|zero_points")?.map(|zero| cx.cast(zero, DType::F32));
        let zero = zero.transpose()?.filter(|&zero| !cx.is_empty(zero));
        Ok(Self { x, block, scale: args.value("scale|scales")?, zero })
    }

    /// The integers, as floats. Only `adds_first` rounds after adding the zero point.
    fn levels(
        &self,
        cx: &Cx,
        x: Tensor,
        inverse: Tensor,
        [least, most]: [i64; 2],
        adds_first: bool,
    ) -> Result<Tensor> {
        let (split, counts) = blocked(&cx.shape(x), &self.block)?;
        let per_block =
            |x| if cx.numel(x) == 1 { cx.reshape(x, &[]) } else { cx.reshape(x, &counts) };
        let shifted =
            |x| self.zero.map_or(Ok(x), |zero| cx.add(x, cx.cast(per_block(zero)?, cx.dtype(x))?));
        let scaled = cx.mul(cx.reshape(x, &split)?, per_block(inverse)?)?;
        let levels =
            if adds_first { cx.round(shifted(scaled)?)? } else { shifted(cx.round(scaled)?)? };
        cx.reshape(cx.clamp(levels, Some(least.into()), Some(most.into()))?, &cx.shape(x))
    }

    fn values(
        &self,
        cx: &Cx,
        codes: Tensor,
        range: Option<[i32; 2]>,
        dtype: DType,
    ) -> Result<Tensor> {
        let scale = self.scale.as_tensor().map_or_else(|| cx.cast(&self.scale, DType::F32), Ok)?;
        dequantize_codes(
            cx,
            codes,
            range,
            &self.block,
            scale,
            self.zero.map_or(Shift::None, Shift::ZeroPoint),
            dtype,
        )
    }
}

fn range(args: &Args, dtype: DType) -> Result<[i64; 2]> {
    let (least, most) = dtype.integer_range();
    Ok([args.or("quant_min", least)?, args.or("quant_max", most)?])
}

fn integer_type(args: &Args, name: &str) -> Result<DType> {
    let dtype: DType = args.get(name)?;
    ensure!(
        dtype.is_integer(),
        unsupported!("activations are rounded to integers, not to {dtype}")
    );
    Ok(dtype)
}

fn quantize(cx: &Cx, args: &Args, per: Per) -> Result<Tensor> {
    let (grid, dtype) = (Grid::read(cx, args, per)?, integer_type(args, "dtype|output_dtype")?);
    let x = if matches!(per, Per::Tensor | Per::Channel) { cx.widen(grid.x)? } else { grid.x };
    let inverse = match grid.scale.fixed() {
        Some(scale) => cx.cast(scale.recip(), DType::F32)?,
        None => cx.reciprocal(cx.to_tensor(&grid.scale)?)?,
    };
    let adds_first = matches!(per, Per::Token | Per::Group);
    let codes = cx.cast(grid.levels(cx, x, inverse, range(args, dtype)?, adds_first)?, dtype)?;
    if cx.skips_rounding_of(grid.x) {
        cx.notes_mut().unrounded.insert(codes, grid.x);
    }
    Ok(codes)
}

fn dequantize(cx: &Cx, args: &Args, per: Per) -> Result<Tensor> {
    let grid = Grid::read(cx, args, per)?;
    // PT2E's weights are bytes that may use all their range, whatever these say.
    let narrow = matches!(per, Per::Group).then(|| range(args, cx.dtype(grid.x))).transpose()?;
    args.ignore(&["dtype", "quant_min", "quant_max"]);
    let values =
        grid.values(cx, grid.x, narrow.map(|ends| ends.map(|end| end as i32)), DType::F32)?;
    cx.cast(values, args.or("out_dtype|output_dtype", DType::F32)?)
}

fn fake_quantize(cx: &Cx, args: &Args, per: Per) -> Result<Tensor> {
    let (grid, range) = (Grid::read(cx, args, per)?, range(args, DType::I32)?);
    if cx.skips_rounding_of(grid.x) {
        return Ok(grid.x);
    }
    let adds_first = matches!(per, Per::Channel) && cx.dtype(args.tensor("zero_point")?).is_float();
    let inverse = cx.reciprocal(cx.cast(&grid.scale, DType::F32)?)?;
    let levels = grid.levels(cx, cx.widen(grid.x)?, inverse, range, adds_first)?;
    cx.cast(grid.values(cx, levels, None, DType::F32)?, cx.dtype(grid.x))
}

impl Cx {
    /// Whether the user drops the rounding of activations, and an input feeds this.
    fn skips_rounding_of(&self, x: Tensor) -> bool {
        let (mut pending, mut seen) = (vec![x], std::collections::HashSet::new());
        while let Some(x) = pending.pop().filter(|_| self.settings.has_float_activations) {
            match self.node(x) {
                Some(node) => pending.extend(node.inputs().into_iter().filter(|&x| seen.insert(x))),
                None if self.weight(x).is_none() => return true,
                None => {}
            }
        }
        false
    }
}
