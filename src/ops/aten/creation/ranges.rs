//! Evenly spaced numbers, and grids of them.

use crate::ops::prelude::*;

/// Up to this length, a range of fractions is a constant computed in float64, as in PyTorch.
const MAX_TABLE: i64 = 1 << 16;

/// Beside a dynamic size, a range takes multiples of one over a power of two up to this.
const MAX_DENOMINATOR: i64 = 1 << 10;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("arange", arange);
    ops.aten("linspace", |cx, args| spaced(cx, args, None));
    ops.aten("logspace", |cx, args| spaced(cx, args, Some(args.or("base", 10.0)?)));
    ops.aten("meshgrid", meshgrid);
}

fn arange(cx: &Cx, args: &Args) -> Result<Tensor> {
    let bounds = [args.or("start", 0.into())?, args.value("end")?, args.or("step", 1.into())?];
    let dtype = args.or("dtype", cx.result_type(&bounds.each_ref())?.promote(DType::I64))?;
    if let [Some(start), Some(end), Some(step)] = bounds.each_ref().map(|bound| scaled(bound, 1)) {
        return cx.arange(&start, &end, &step, dtype);
    }
    let len = range_len(&bounds)?;
    let [start, _, step] = bounds;
    // For an integer dtype, PyTorch truncates the start and the step, not each element.
    let inner = if dtype.is_float() { DType::F32 } else { DType::I64 };
    match (table_len(&len), start.fixed(), step.fixed()) {
        (Some(len), Some(start), Some(step)) if dtype.is_float() => {
            table(cx, len, dtype, |index| start + step * index)
        }
        _ => {
            let [start, step] = cx.cast_each([start, step], inner)?;
            cx.cast(cx.add(cx.mul(cx.iota(len, inner)?, step)?, start)?, dtype)
        }
    }
}

/// `number * factor`, if that is an integer.
fn scaled(number: &Value, factor: i64) -> Option<Size> {
    match number {
        Value::Int(size) | Value::Bool(size) => Some(size * factor),
        Value::Float(number) => {
            let product = number * factor as f64;
            (product.fract() == 0.0 && product.abs() < 2f64.powi(53))
                .then(|| (product as i64).into())
        }
        _ => None,
    }
}

fn range_len(bounds: &[Value; 3]) -> Result<Size> {
    ensure!(bounds[2].fixed() != Some(0.0), invalid!("the step of a range is zero"));
    if let [Some(start), Some(end), Some(step)] = bounds.each_ref().map(Value::fixed) {
        let len = ((end - start) / step).ceil();
        ensure!(
            (0.0..=i32::MAX.into()).contains(&len),
            invalid!("no range goes from {start} to {end} in steps of {step}")
        );
        return Ok((len as i64).into());
    }
    for factor in (0..=MAX_DENOMINATOR.ilog2()).map(|power| 1 << power) {
        if let [Some(start), Some(end), Some(step)] = bounds.each_ref().map(|x| scaled(x, factor)) {
            return Ok((end - start).ceil_div(step).at_least(0));
        }
    }
    Err(unsupported!("its length needs float arithmetic during a call; scale a range of integers"))
}

fn table_len(len: &Size) -> Option<usize> {
    len.fixed().filter(|len| (1..=MAX_TABLE).contains(len)).map(|len| len as usize)
}

fn table(cx: &Cx, len: usize, dtype: DType, element: impl Fn(f64) -> f64) -> Result<Tensor> {
    let elements = (0..len).map(|index| element(index as f64));
    let table = match dtype.is_float() {
        true => cx.constant(&[len], &elements.map(|x| x as f32).collect::<Vec<_>>())?,
        false => cx.constant(&[len], &elements.map(|x| x as i64).collect::<Vec<_>>())?,
    };
    cx.cast(table, dtype)
}

/// `linspace`, or the powers of `base` to it. Each half is measured from its own end.
fn spaced(cx: &Cx, args: &Args, base: Option<f64>) -> Result<Tensor> {
    let (start, end) = (args.value("start")?, args.value("end")?);
    let (len, dtype) = (args.get::<Size>("steps")?, args.or("dtype", DType::F32)?);
    ensure!(!len.known_lt(0), invalid!("the number of steps is negative"));
    if len == 0 {
        return cx.full(&[len], 0, dtype);
    }
    let end = if len == 1 { start.clone() } else { end };
    let (gaps, first_half) = ((&len - 1).at_least(1), len.floor_div(2).at_least(1));
    if let (Some(len), Some(start), Some(end)) = (table_len(&len), start.fixed(), end.fixed()) {
        // For an integer dtype PyTorch truncates the ends, unless it raises to one power alone.
        let whole = !dtype.is_float() && len > 1;
        let (start, end) = if whole { (start.trunc(), end.trunc()) } else { (start, end) };
        let (gaps, first_half) = (gaps.upper_bound() as f64, first_half.upper_bound() as f64);
        let step = (end - start) / gaps;
        return table(cx, len, dtype, |index| {
            let x =
                if index < first_half { start + step * index } else { end - step * (gaps - index) };
            base.map_or(x, |base| base.powf(x))
        });
    }
    if len == 1 && base.is_none() {
        return cx.full(&[len], start, dtype);
    }
    ensure!(
        dtype.is_float(),
        unsupported!("which integers it gives depends on float64 rounding during a call")
    );
    let [start, end] = cx.cast_each([start, end], DType::F32)?;
    let index = cx.iota(len, DType::F32)?;
    let step = cx.div(cx.sub(end, start)?, &gaps)?;
    let rising = cx.add(start, cx.mul(step, index)?)?;
    let falling = cx.sub(end, cx.mul(step, cx.sub(gaps, index)?)?)?;
    let x = cx.choose(cx.lt(index, first_half)?, rising, falling)?;
    cx.cast(base.map_or(Ok(x), |base| cx.float_pow(base, x))?, dtype)
}

fn meshgrid(cx: &Cx, args: &Args) -> Result<Vec<Tensor>> {
    let vectors: Vec<Tensor> = args.get("tensors")?;
    ensure!(vectors.iter().all(|&x| cx.rank(x) <= 1), invalid!("expected vectors or 0-d tensors"));
    let mut axes: Vec<usize> = (0..vectors.len()).collect();
    match &*args.or("indexing", String::from("ij"))? {
        "xy" if axes.len() > 1 => axes.swap(0, 1),
        "ij" | "xy" => {}
        other => return Err(invalid!("no indexing {other:?}")),
    }
    let shape: Shape = axes.iter().map(|&axis| cx.size(vectors[axis], 0)).collect();
    let grid = |(&x, &axis)| cx.broadcast_to(cx.on_axis(cx.flatten(x)?, axis, axes.len())?, &shape);
    vectors.iter().zip(&axes).map(grid).collect()
}
