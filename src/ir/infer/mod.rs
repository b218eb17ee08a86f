//! The types of a node's results, by MLX's rules.
//!
//! Inference accepts less than the runtime does: operands that MLX would promote, and nodes that
//! would fall into one of its traps, are internal errors, which the driver rewords because a damaged
//! graph can cause them too. Sizes that provably do not fit are the input's fault. Sizes that cannot
//! be compared are taken on trust, as export guards them.

mod indexing;
mod layers;
mod reductions;
mod shapes;

use smallvec::{SmallVec, smallvec};

pub(crate) use self::indexing::MAX_GATHER_INDICES;
use super::kinds::{self, Elementwise};
use super::{Program, Tensor, Type};
use crate::base::error::{ensure, internal, invalid};
use crate::base::size::{Shape, Size};
use crate::wire::{IntOrVid, OpNode};
use crate::{DType, Result};

pub(super) fn results(program: &Program, node: &OpNode) -> Result<SmallVec<[Type; 1]>> {
    let infer = Infer { program, node };
    Ok(match node {
        OpNode::SymSize(n) => infer.axis(n.a, n.dim).map(|_| smallvec![])?,
        OpNode::ItemInt(n) => infer
            .require(
                matches!(infer.dtype(n.x), DType::I32 | DType::I64),
                "reads only int32 and int64",
            )
            .map(|_| smallvec![])?,
        OpNode::Split(n) => infer.split(n)?,
        OpNode::MetalKernel(n) => infer.metal_kernel(n)?,
        _ => smallvec![infer.single()?],
    })
}

struct Infer<'a> {
    program: &'a Program,
    node: &'a OpNode,
}

impl Infer<'_> {
    fn single(&self) -> Result<Type> {
        if let Some(kind) = kinds::elementwise(self.node) {
            return self.elementwise(kind);
        }
        let families =
            [Self::shape_node, Self::source_node, Self::reduction, Self::indexing, Self::layer];
        for family in families {
            if let Some(ty) = family(self)? {
                return Ok(ty);
            }
        }
        match self.node {
            OpNode::AsType(n) => Ok(Type::new(DType::from_code(n.scalar_type)?, self.shape(n.x))),
            OpNode::Where(n) => {
                self.require(self.dtype(n.condition) == DType::Bool, "needs a bool condition")?;
                Ok(Type::new(
                    self.one_dtype(&[n.x, n.y])?,
                    self.broadcast(&[n.condition, n.x, n.y])?,
                ))
            }
            other => Err(internal!("the compiler does not emit {}", other.name())),
        }
    }

    fn elementwise(&self, kind: Elementwise) -> Result<Type> {
        let operands = self.node.inputs();
        let dtype = self.one_dtype(&operands)?;
        let accepted = match kind {
            Elementwise::Any | Elementwise::Comparison => true,
            Elementwise::Numeric => dtype != DType::Bool,
            Elementwise::Float => dtype.is_float(),
            Elementwise::Bits => !dtype.is_float(),
            Elementwise::Logical => dtype == DType::Bool,
        };
        ensure!(accepted, internal!("{} does not take {dtype}", self.node.name()));
        let dtype = if kind == Elementwise::Comparison { DType::Bool } else { dtype };
        Ok(Type::new(dtype, self.broadcast(&operands)?))
    }

    fn require(&self, holds: bool, rule: &str) -> Result<()> {
        ensure!(holds, internal!("{} {rule}", self.node.name()));
        Ok(())
    }

    fn ty(&self, x: Tensor) -> Type {
        self.program.ty(x).clone()
    }

    fn dtype(&self, x: Tensor) -> DType {
        self.program.ty(x).dtype
    }

    fn shape(&self, x: Tensor) -> Shape {
        self.program.ty(x).shape.clone()
    }

    fn sizes(&self, operands: &[IntOrVid]) -> Shape {
        operands.iter().map(|operand| self.program.resolve(operand)).collect()
    }

    /// The compiler writes every axis as a number from zero.
    fn axis(&self, x: Tensor, axis: impl TryInto<usize>) -> Result<usize> {
        let axis = axis.try_into().ok().filter(|&axis| axis < self.program.ty(x).shape.len());
        axis.ok_or_else(|| internal!("{} names an axis that {x} lacks", self.node.name()))
    }

    fn one_dtype(&self, operands: &[Tensor]) -> Result<DType> {
        self.require(!operands.is_empty(), "needs an operand")?;
        let dtype = self.dtype(operands[0]);
        self.require(operands.iter().all(|&x| self.dtype(x) == dtype), "has mixed dtypes")?;
        Ok(dtype)
    }

    /// The common dtype of operands that must be floating.
    fn float_dtype(&self, operands: impl IntoIterator<Item = Tensor>) -> Result<DType> {
        let dtype = self.one_dtype(&operands.into_iter().collect::<SmallVec<[Tensor; 4]>>())?;
        self.require(dtype.is_float(), "takes only floats")?;
        Ok(dtype)
    }

    fn broadcast(&self, operands: &[Tensor]) -> Result<Shape> {
        let mut shapes = operands.iter().map(|&x| &self.program.ty(x).shape);
        shapes.try_fold(Shape::new(), |shape, next| broadcast_shapes(&shape, next))
    }
}

/// The simpler of two sizes that must be equal, or `None` if they provably are not.
fn unify(a: &Size, b: &Size) -> Option<Size> {
    (!a.known_ne(b)).then(|| if b.complexity() < a.complexity() { b } else { a }.clone())
}

pub(crate) fn broadcast_shapes(a: &[Size], b: &[Size]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape: Shape = long.into();
    for (size, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other.clone();
        } else if *other != 1 && other != size {
            *size = unify(size, other)
                .ok_or_else(|| invalid!("the shapes {a:?} and {b:?} do not broadcast"))?;
        }
    }
    Ok(shape)
}

/// Checks that `from` can be stretched to `to`.
fn fit(from: &[Size], to: &[Size]) -> Result<()> {
    let mut pairs = from.iter().rev().zip(to.iter().rev());
    ensure!(
        from.len() <= to.len() && pairs.all(|(a, b)| *a == 1 || !a.known_ne(b)),
        invalid!("the shape {from:?} does not broadcast to {to:?}")
    );
    Ok(())
}

/// The order of axes that undoes this one.
pub(crate) fn inverse_order(order: &[impl Ord + Copy]) -> Vec<usize> {
    let mut axes: Vec<usize> = (0..order.len()).collect();
    axes.sort_by_key(|&axis| order[axis]);
    axes
}
