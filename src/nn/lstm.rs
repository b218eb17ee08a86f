//! An LSTM whose caller keeps its state.

use super::{Call, Layer, Linear, Weights, split};
use crate::{Ops, Result, Tensor};

pub(crate) struct Lstm {
    /// For each layer, what gives the gates from its input, and from its last output.
    pub layers: Vec<[Linear; 2]>,
    pub width: usize,
}

impl Weights {
    pub(crate) fn lstm(&self, at: &str, layers: usize, width: usize) -> Result<Lstm> {
        let gates = |from: &str, layer: usize| -> Result<_> {
            let weight = self.matrix(&format!("{at}.weight_{from}_l{layer}"), &[4 * width, width]);
            let bias = self.tensor(&format!("{at}.bias_{from}_l{layer}"), &[4 * width]);
            Ok(Linear::new(weight?, Some(bias?)))
        };
        let layers = (0..layers).map(|layer| Ok([gates("ih", layer)?, gates("hh", layer)?]));
        Ok(Lstm { layers: layers.collect::<Result<_>>()?, width })
    }
}

impl Lstm {
    /// From a token and the outputs and cells `[layers, 1, width]` before it, to its output and theirs.
    pub fn step(
        &self,
        b: &Ops,
        mut x: Tensor,
        state: [Tensor; 2],
        call: &Call,
    ) -> Result<[Tensor; 3]> {
        let (mut outputs, mut cells) = (Vec::new(), Vec::new());
        for (at, [of_input, of_output]) in self.layers.iter().enumerate() {
            let [output, cell] = state.map(|all| b.narrow(all, 0, at, at + 1));
            let gates =
                b.add(of_input.forward(b, x, call)?, of_output.forward(b, output?, call)?)?;
            let [admit, keep, new, show] = split(b, gates, [self.width; 4])?;
            let admitted = b.mul(b.sigmoid(admit)?, b.tanh(new)?)?;
            let cell = b.add(b.mul(b.sigmoid(keep)?, cell?)?, admitted)?;
            x = b.mul(b.sigmoid(show)?, b.tanh(cell)?)?;
            outputs.push(x);
            cells.push(cell);
        }
        Ok([x, b.cat(&outputs, 0)?, b.cat(&cells, 0)?])
    }
}
