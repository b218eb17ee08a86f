//! Weights of a tensor subclass. Each is bound to its values, and keeps its members within reach.

use std::sync::Arc;

use super::{Driver, Site};
use crate::front::graph::{Node, Subclass, ValueId};
use crate::ir::Role;
use crate::ops::args::FromValue;
use crate::ops::prelude::*;
use crate::ops::quantized::{MEMBER_OP, dequantize_class, rounds_activations};

/// A subclass and its name in the model.
pub(super) type Named = (String, Arc<Subclass>);

impl Driver<'_> {
    pub(super) fn bind_subclass(&self, id: ValueId, weight: Named) -> Result<()> {
        let record = self.graph.record(id);
        let record = record.ok_or_else(|| invalid!("the graph does not record it as a tensor"))?;
        let member = |name: &str| self.member(&weight, name);
        let reads_whole =
            |node: &Node| &*node.op != MEMBER_OP && node.args.iter().any(|(_, arg)| arg.names(id));
        ensure!(
            !(rounds_activations(&member) && self.graph.nodes.iter().any(reads_whole)),
            unsupported!(
                "the graph does not show how it rounds activations; call run_decompositions first"
            )
        );
        let values = dequantize_class(self.cx, &weight.1, &member, record.dtype.on_device())?;
        let values = Tensor::from_value(&values)?;
        let shape = self.cx.shape(values);
        ensure!(
            shape.iter().map(Some).eq(record.shape.iter().map(Option::as_ref)),
            invalid!("its codes have the shape {shape:?}, and the graph records another")
        );
        self.subclasses.borrow_mut().insert(values, weight);
        self.set(id, values.into());
        Ok(())
    }

    fn member(&self, (owner, class): &Named, name: &str) -> Result<Value> {
        if let Some((_, data)) = class.tensors.iter().find(|(key, _)| key == name) {
            return self.constant(&format!("{owner}.{name}"), data, Role::Table);
        }
        let found = class.attributes.iter().find(|(key, _)| key == name);
        self.argument(&found.ok_or_else(|| invalid!("its {} has no {name:?}", class.class))?.1)
    }
}

impl Site<'_> {
    /// A tensor inside the subclass that `values` came from.
    pub fn member(self, values: Tensor, name: &str) -> Result<Value> {
        let subclasses = self.driver.subclasses.borrow();
        let weight = subclasses.get(&values);
        let weight =
            weight.ok_or_else(|| unsupported!("only a weight may be a tensor subclass"))?;
        self.driver.member(weight, name)
    }
}
