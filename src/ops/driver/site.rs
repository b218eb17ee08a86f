//! What a handler can learn of the graph node that it is lowering, and ask of the driver.

use super::{Driver, Fit};
use crate::front::graph::{Arg, Node, Recorded, Region};
use crate::ops::cx::dense_strides;
use crate::ops::prelude::*;
use crate::ops::python::Floats;

/// The graph node that a handler is lowering.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Site<'a> {
    pub(super) driver: &'a Driver<'a>,
    pub(super) node: &'a Node,
}

impl<'a> Site<'a> {
    pub fn result_count(self) -> usize {
        self.node.results.len()
    }

    pub fn is_used(self, result: usize) -> bool {
        let value = self.node.results.get(result).copied().flatten();
        value.is_some_and(|value| self.driver.liveness.is_read(value))
    }

    /// The node's one integer result as recorded, if it follows from the sizes known so far.
    pub fn recorded_size(self) -> Option<Size> {
        self.driver.translate(self.recorded_int()?)
    }

    /// The bounds recorded for the node's one integer result.
    pub fn recorded_bounds(self) -> (i64, i64) {
        self.recorded_int().map_or((i64::MIN, i64::MAX), Size::bounds)
    }

    fn recorded_int(self) -> Option<&'a Size> {
        match &self.driver.graph.value((*self.node.results.first()?)?).recorded {
            Recorded::Int(size) => Some(size),
            _ => None,
        }
    }

    /// Whether PyTorch recorded this argument as dense and row-major.
    pub fn is_row_major(self, name: &str) -> bool {
        let Some(&Arg::Value(id)) = self.node.arg(name) else { return false };
        let Some(record) = self.driver.graph.record(id) else { return false };
        let shape: Option<Shape> = record.shape.iter().cloned().collect();
        shape.zip(record.layout.as_ref()).is_some_and(|(shape, layout)| {
            let mut axes = shape.iter().zip(dense_strides(&shape)).zip(&layout.strides);
            axes.all(|((size, dense), stride)| *size == 1 || dense == *stride)
        })
    }

    pub fn floats(self) -> &'a Floats {
        &self.driver.floats
    }

    /// How well float32 holds an argument, if the graph has float64 in it.
    pub fn fit_of(self, name: &str) -> Option<Fit> {
        Some(self.driver.follower()?.fit(self.node.arg(name)?))
    }

    pub fn narrow(self) -> Result<()> {
        self.driver.narrow()
    }

    /// Lowers a region's nodes here, and gives its results.
    pub fn run(self, region: &Region, operands: Vec<Value>) -> Result<Vec<Value>> {
        let (driver, count) = (self.driver, region.params.len());
        ensure!(
            operands.len() == count,
            invalid!("a function of {count} parameters gets {} arguments", operands.len())
        );
        // What a region learns of sizes holds only within it.
        let outer_symbols = driver.symbols.borrow().clone();
        let origin = driver.cx.program().provenance.origin;
        for (&param, operand) in region.params.iter().zip(operands) {
            driver.learn_symbols(param, &operand);
            driver.set(param, operand);
        }
        let outcome = driver.run(&region.nodes);
        driver.symbols.replace(outer_symbols);
        driver.cx.program_mut().provenance.origin = origin;
        outcome?;
        region.results.iter().map(|result| driver.argument(result)).collect()
    }

    /// Runs `lower` with autocast on or off.
    pub fn with_autocast<T>(self, enabled: bool, lower: impl FnOnce() -> T) -> T {
        let before = self.driver.autocast.replace(enabled);
        let result = lower();
        self.driver.autocast.set(before);
        result
    }
}
