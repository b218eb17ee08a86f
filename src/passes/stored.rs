//! Finds the constants behind a layer's operands.

use std::sync::Arc;

use super::rewrite::Rewriter;
use crate::ir::{Constant, Role, Tensor};
use crate::weights::Weight;
use crate::wire::{AddmmNode, OpNode};

#[derive(Clone)]
pub(super) struct Stored {
    pub name: Arc<str>,
    pub data: Weight,
    pub role: Role,
    /// How many read it, unless a view of it has several readers.
    pub readers: Option<usize>,
}

impl Stored {
    /// A constant that has elements.
    pub fn of(cx: &Rewriter, x: Tensor) -> Option<Self> {
        let program = cx.program();
        let Constant { name, data, role, .. } =
            program.constant(x).filter(|x| x.data.byte_len() > 0)?;
        Some(Self {
            name: name.clone(),
            data: data.clone(),
            role: *role,
            readers: Some(cx.uses(x)),
        })
    }

    /// The matrix of a plain linear layer, and its axis of outputs.
    pub fn of_linear(cx: &Rewriter, n: &AddmmNode) -> Option<(Self, usize)> {
        (n.alpha == 1.0 && n.beta == 1.0 && cx.rank(n.mat2) == 2).then_some(())?;
        match cx.node(n.mat2).as_deref() {
            Some(OpNode::Transpose(view)) if view.perm == [1, 0] => {
                let mut stored = Self::of(cx, view.x)?;
                stored.readers = stored.readers.filter(|_| cx.uses(n.mat2) == 1);
                Some((stored, 0))
            }
            _ => Some((Self::of(cx, n.mat2)?, 1)),
        }
    }

    /// Whether nothing else reads it, so that a changed copy does not grow the file.
    pub fn has_one_use(&self) -> bool {
        self.readers == Some(1)
    }

    /// Adds a constant of the same name and role.
    pub fn with_data(&self, cx: &Rewriter, data: Weight) -> Tensor {
        cx.program_mut().add_constant_as(self.name.clone(), data, self.role)
    }
}
