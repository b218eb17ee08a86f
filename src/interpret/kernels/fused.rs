//! Generated Metal kernels, run from their descriptions. A read outside an input fails.

use super::binary::{greater_of, lesser_of};
use crate::base::error::{ensure, invalid, unsupported};
use crate::interpret::layout::{element_count, shape_of};
use crate::interpret::slots::Slots;
use crate::interpret::tensor::{Tensor, round_all};
use crate::ir::fused::{Chain, DeltaRule, Fused, Kind, Load, Op, Step};
use crate::wire::MetalKernelNode;
use crate::{DType, Result};

/// How many threads are run at a time.
const BATCH: usize = 4096;

pub fn run(node: &MetalKernelNode, slots: &Slots) -> Result<Vec<Tensor>> {
    let fused =
        Fused::of(node).ok_or_else(|| unsupported!("the interpreter cannot run Metal source"))?;
    let (inputs, sizes) =
        (slots.list(&node.inputs)?, shape_of(&slots.ints(&node.output_shapes_flat)?)?);
    let grid = <[usize; 3]>::try_from(shape_of(&slots.ints(&node.grid)?)?)
        .ok()
        .filter(|grid| !grid.contains(&0));
    let grid = grid.ok_or_else(|| invalid!("the grid is not three positive sizes"))?;
    ensure!(inputs.iter().all(|x| x.rank() > 0), invalid!("an input with no axis is no pointer"));
    let results = match &fused {
        Fused::Chain(it) => vec![chain(it, &inputs, grid)?],
        Fused::DeltaRule(it) => delta_rule(it, &inputs, element_count(&grid)?)?,
    };
    let (mut sizes, mut outputs) = (&sizes[..], Vec::new());
    for ((result, &rank), &code) in
        results.iter().zip(&node.output_shape_lengths).zip(&node.output_dtypes)
    {
        let shape =
            sizes.split_off(..rank as usize).ok_or_else(|| invalid!("an output lacks sizes"))?;
        ensure!(result.dtype == DType::from_code(code)?, invalid!("an output has another type"));
        outputs.push(result.reshape(shape)?);
    }
    Ok(outputs)
}

fn chain(
    Chain { inputs: loads, steps }: &Chain,
    inputs: &[Tensor],
    grid: [usize; 3],
) -> Result<Tensor> {
    let count = element_count(&grid)?;
    for (load, input) in loads.iter().zip(inputs) {
        ensure!(
            input.dtype == load.kind.dtype() && place(load, grid, count - 1) < input.len(),
            invalid!(
                "an input of {} {:?} does not fit the grid {grid:?}",
                input.dtype,
                input.shape()
            )
        );
    }
    let (inputs, mut results) =
        (Vec::from_iter(inputs.iter().map(Tensor::floats)), Vec::with_capacity(count));
    for first in (0..count).step_by(BATCH) {
        let (threads, mut values) = (first..count.min(first + BATCH), Vec::<Vec<f32>>::new());
        for Step { op, of, kind } in steps {
            let each = threads.clone().map(|thread| match *op {
                Op::Load(input) => inputs[input][place(&loads[input], grid, thread)],
                _ => apply(
                    *op,
                    [0, 1, 2]
                        .map(|at| of.get(at).map_or(0.0, |&step| values[step][thread - first])),
                ),
            });
            let mut own = Vec::from_iter(
                each.map(|x| if *kind == Kind::Bool { f32::from(x != 0.0) } else { x }),
            );
            round_all(kind.dtype(), &mut own);
            values.push(own);
        }
        results.extend(values.pop().unwrap_or_default());
    }
    Ok(Tensor::from_floats(steps[steps.len() - 1].kind.dtype(), &[count], results))
}

fn place(load: &Load, [width, height, _]: [usize; 3], thread: usize) -> usize {
    let (x, y, z) = (thread % width, thread / width % height, thread / width / height);
    let (pitch, x) = load
        .window
        .map_or((width, x), |it| (it.pitch as usize, it.start as usize + x * it.step as usize));
    let axes = [(pitch, x), (height, y), (1, z)].into_iter().zip(load.along).rev();
    axes.filter(|axis| axis.1).fold(0, |outer, ((size, at), _)| outer * size + at)
}

fn apply(op: Op, [a, b, c]: [f32; 3]) -> f32 {
    let sigmoid = || 1.0 / (1.0 + (-a).exp());
    match op {
        Op::Number(bits) => f32::from_bits(bits),
        Op::Load(_) | Op::Cast => a,
        Op::Neg => -a,
        Op::Abs => a.abs(),
        Op::Square => a * a,
        Op::Sqrt => a.sqrt(),
        Op::Rsqrt => a.sqrt().recip(),
        Op::Reciprocal => a.recip(),
        Op::Exp => a.exp(),
        Op::Log => a.ln(),
        Op::Tanh => a.tanh(),
        Op::Sigmoid => sigmoid(),
        Op::Silu => a * sigmoid(),
        Op::Gelu => 0.5 * a * libm::erfcf(-a * std::f32::consts::FRAC_1_SQRT_2),
        Op::GeluTanh => {
            0.5 * a
                * (1.0 + (std::f32::consts::FRAC_2_PI.sqrt() * (a + 0.044715 * a * a * a)).tanh())
        }
        Op::Add => a + b,
        Op::Subtract => a - b,
        Op::Multiply => a * b,
        Op::Divide => a / b,
        Op::Maximum => greater_of(a, b),
        Op::Minimum => lesser_of(a, b),
        Op::Less => f32::from(a < b),
        Op::LessEqual => f32::from(a <= b),
        Op::Equal => f32::from(a == b),
        Op::NotEqual => f32::from(a != b),
        Op::Where => {
            if a != 0.0 {
                b
            } else {
                c
            }
        }
    }
}

fn delta_rule(rule: &DeltaRule, inputs: &[Tensor], rows: usize) -> Result<Vec<Tensor>> {
    let [sharing, keys, values] =
        [rule.sharing, rule.key_width, rule.value_width].map(|size| size as usize);
    let misfit = || invalid!("the inputs do not fit the delta rule's sizes");
    let (&[batch, groups, 1, tokens, _], true) = (inputs[0].shape(), keys > 0) else {
        return Err(misfit());
    };
    let shapes = [(1, keys), (1, keys), (sharing, values), (sharing, 1), (sharing, 1)];
    let shapes = shapes.map(|(heads, width)| [batch, groups, heads, tokens, width]).into_iter();
    let mut pairs = inputs.iter().zip(shapes.chain([[batch, groups, sharing, values, keys]]));
    ensure!(
        pairs.all(|(x, shape)| x.dtype == DType::F32 && x.shape() == shape)
            && rows * keys == inputs[5].len(),
        misfit()
    );
    let [q, k, v, decays, rates] = std::array::from_fn(|at| inputs[at].floats());
    let (mut outputs, mut state) = (vec![0.0; v.len()], inputs[5].floats().into_owned());
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    for (row, held) in state.chunks_mut(keys).enumerate() {
        let head = row / values;
        for token in 0..tokens {
            let (own, key) = (head * tokens + token, (head / sharing * tokens + token) * keys);
            let value = own * values + row % values;
            held.iter_mut().for_each(|x| *x *= decays[own]);
            let change = (v[value] - dot(held, &k[key..])) * rates[own];
            held.iter_mut().zip(&k[key..]).for_each(|(x, key)| *x += change * key);
            outputs[value] = dot(held, &q[key..]);
        }
    }
    Ok([outputs, state].map(|all| Tensor::from_floats(DType::F32, &[all.len()], all)).into())
}
