//! Recurrent layers. Only the hidden state's projection is inside the loop.

use crate::ops::prelude::*;

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Lstm,
    Gru,
    Tanh,
    Relu,
}

pub(super) fn register(ops: &mut Registry) {
    for (name, cell) in [
        ("lstm", Cell::Lstm),
        ("gru", Cell::Gru),
        ("rnn_tanh", Cell::Tanh),
        ("rnn_relu", Cell::Relu),
    ] {
        ops.aten(name, move |cx, args| layers(cx, args, cell));
        ops.aten(&format!("{name}_cell"), move |cx, args| one_step(cx, args, cell));
    }
}

/// One direction of one layer.
struct Unit {
    cell: Cell,
    /// For the input, then for the hidden state.
    weights: [Tensor; 2],
    biases: [Option<Tensor>; 2],
    /// Narrows an LSTM's hidden state.
    projection: Option<Tensor>,
}

impl Unit {
    fn project_input(&self, cx: &Cx, x: Tensor) -> Result<Tensor> {
        cx.matmul_add(x, cx.transposed(self.weights[0])?, self.biases[0])
    }

    /// The next state, which is the hidden one and for an LSTM the cell's.
    fn step(&self, cx: &Cx, projected: Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
        let hidden = state[0];
        let recurrent = cx.matmul_add(hidden, cx.transposed(self.weights[1])?, self.biases[1])?;
        Ok(match self.cell {
            Cell::Tanh => vec![cx.tanh(cx.add(projected, recurrent)?)?],
            Cell::Relu => vec![cx.maximum(cx.add(projected, recurrent)?, 0)?],
            Cell::Gru => {
                let ([x_reset, x_keep, x_new], [h_reset, h_keep, h_new]) =
                    (gates(cx, projected)?, gates(cx, recurrent)?);
                let reset = cx.sigmoid(cx.add(x_reset, h_reset)?)?;
                let keep = cx.sigmoid(cx.add(x_keep, h_keep)?)?;
                let new = cx.tanh(cx.add(x_new, cx.mul(reset, h_new)?)?)?;
                vec![cx.add(new, cx.mul(keep, cx.sub(hidden, new)?)?)?]
            }
            Cell::Lstm => {
                let sums = cx.add(projected, recurrent)?;
                let [admit, keep, _, emit] = gates(cx, cx.sigmoid(sums)?)?;
                let [_, _, new, _] = gates(cx, sums)?;
                let memory = cx.add(cx.mul(keep, state[1])?, cx.mul(admit, cx.tanh(new)?)?)?;
                let hidden = cx.mul(emit, cx.tanh(memory)?)?;
                let narrowed = |weight| cx.matmul(hidden, cx.transposed(weight)?);
                vec![self.projection.map_or(Ok(hidden), narrowed)?, memory]
            }
        })
    }

    /// The last state, and the hidden state at each position on the time axis.
    fn run(
        &self,
        cx: &Cx,
        x: Tensor,
        time: usize,
        state: &[Tensor],
    ) -> Result<(Vec<Tensor>, Tensor)> {
        let (last, outputs) =
            cx.scan(time, state, &[self.project_input(cx, x)?], |state, step| {
                let next = self.step(cx, step[0], state)?;
                let hidden = next[0];
                Ok((next, vec![hidden]))
            })?;
        Ok((last, outputs[0]))
    }
}

/// Equal pieces of the features.
fn gates<const N: usize>(cx: &Cx, x: Tensor) -> Result<[Tensor; N]> {
    let width = cx.size(x, 1).floor_div(N);
    let pieces = cx.split(x, 1, &vec![width; N])?;
    Ok(std::array::from_fn(|gate| pieces[gate]))
}

fn initial_state(cx: &Cx, args: &Args, cell: Cell, rank: usize) -> Result<Vec<Tensor>> {
    let (input, state) = (args.tensor("input")?, args.get::<Vec<Tensor>>("hx")?);
    let (count, dtype) = (if cell == Cell::Lstm { 2 } else { 1 }, cx.float_dtype(input)?);
    ensure!(
        state.len() == count && state.iter().chain([&input]).all(|&x| cx.rank(x) == rank),
        invalid!("it needs an input and {count} state tensors, each of {rank} axes")
    );
    state.into_iter().map(|x| cx.cast(x, dtype)).collect()
}

fn one_step(cx: &Cx, args: &Args, cell: Cell) -> Result<Value> {
    let state = initial_state(cx, args, cell, 2)?;
    let weights = [args.tensor("w_ih")?, args.tensor("w_hh")?];
    let unit =
        Unit { cell, weights, biases: [args.opt("b_ih")?, args.opt("b_hh")?], projection: None };
    let next = unit.step(cx, unit.project_input(cx, args.tensor("input")?)?, &state)?;
    Ok(if cell == Cell::Lstm { next.into() } else { next[0].into() })
}

/// Shares out the parameters, which are listed by layer and then by direction.
fn units(args: &Args, cell: Cell, directions: usize) -> Result<Vec<Unit>> {
    let (params, layers) = (args.get::<Vec<Tensor>>("params")?, args.get::<i32>("num_layers")?);
    let biased: bool = args.get("has_biases")?;
    let (count, plain) = (layers.max(0) as usize * directions, if biased { 4 } else { 2 });
    let projects = cell == Cell::Lstm && params.len() == count * (plain + 1);
    ensure!(
        count > 0 && (projects || params.len() == count * plain),
        invalid!("{} parameters do not make {layers} layers", params.len())
    );
    let unit = |own: &[Tensor]| Unit {
        cell,
        weights: [own[0], own[1]],
        biases: [2, 3].map(|at| biased.then(|| own[at])),
        projection: own.get(plain).copied(),
    };
    Ok(params.chunks(params.len() / count).map(unit).collect())
}

fn layers(cx: &Cx, args: &Args, cell: Cell) -> Result<Vec<Tensor>> {
    ensure!(args.overload() != "data", unsupported!("it takes a packed sequence; pad it instead"));
    let initial = initial_state(cx, args, cell, 3)?;
    let directions = if args.get("bidirectional")? { 2 } else { 1 };
    let units = units(args, cell, directions)?;
    let (training, dropout) = (args.get::<bool>("train")?, args.get::<f64>("dropout")?);
    ensure!(
        !training || dropout == 0.0 || units.len() == directions,
        unsupported!("it drops values; call eval() before exporting")
    );
    let time = usize::from(args.get::<bool>("batch_first")?);
    let (mut x, mut finals) = (args.tensor("input")?, Vec::new());
    for layer in units.chunks(directions) {
        let mut outputs = Vec::new();
        for (direction, unit) in layer.iter().enumerate() {
            let ordered = |x| if direction == 0 { Ok(x) } else { cx.flip(x, &[time]) };
            let state = initial.iter().map(|&all| cx.select(all, 0, finals.len()));
            let state = state.collect::<Result<Vec<_>>>()?;
            let (last, output) = unit.run(cx, ordered(x)?, time, &state)?;
            outputs.push(ordered(output)?);
            finals.push(last);
        }
        x = cx.concat(&outputs, 2)?;
    }
    let stacked = |part: usize| cx.stack(&Vec::from_iter(finals.iter().map(|last| last[part])), 0);
    [Ok(x)].into_iter().chain((0..initial.len()).map(stacked)).collect()
}
