//! Arithmetic, comparisons and logic. Operands are tensors or numbers, promoted as PyTorch does.

use crate::ops::prelude::*;
use crate::wire::OpNode;

type Binary = fn(Tensor, Tensor) -> OpNode;

macro_rules! binary {
    ($($how:ident { $($name:ident $table:ident),* })*) => {$($(
        pub fn $name(&self, a: impl Into<Value>, b: impl Into<Value>) -> Result<Tensor> {
            self.$how(a.into(), b.into(), |a, b| node!($table { a, b }))
        }
    )*)*};
}

/// Integers and bool give float32.
macro_rules! float_functions {
    ($($name:ident $table:ident),*) => {$(
        pub fn $name(&self, x: Tensor) -> Result<Tensor> {
            self.emit(node!($table { x: self.cast(x, self.dtype(x).or_float())? }))
        }
    )*};
}

impl Cx {
    binary! {
        arithmetic { add AddNode, sub SubtractNode, mul MultiplyNode }
        floating { div DivideNode, float_pow PowerNode }
        promoted {
            maximum MaximumNode, minimum MinimumNode, eq EqualNode, ne NotEqualNode,
            lt LessNode, le LessEqualNode, gt GreaterNode, ge GreaterEqualNode
        }
        logical { and LogicalAndNode, or LogicalOrNode }
        bitwise { bit_and BitwiseAndNode, bit_or BitwiseOrNode, bit_xor BitwiseXorNode }
    }

    float_functions! {
        exp ExpNode, log LogNode, sqrt SqrtNode, rsqrt RsqrtNode, reciprocal ReciprocalNode,
        sin SinNode, cos CosNode, tanh TanhNode, sigmoid SigmoidNode,
        log1p Log1pNode, expm1 Expm1Node, erf ErfNode
    }

    fn promoted(&self, a: Value, b: Value, node: Binary) -> Result<Tensor> {
        let dtype = self.result_type(&[&a, &b])?;
        self.emit(node(self.cast(a, dtype)?, self.cast(b, dtype)?))
    }

    fn arithmetic(&self, a: Value, b: Value, node: Binary) -> Result<Tensor> {
        self.computed(self.result_type(&[&a, &b])?, a, b, node)
    }

    fn floating(&self, a: Value, b: Value, node: Binary) -> Result<Tensor> {
        self.computed(self.result_type(&[&a, &b])?.or_float(), a, b, node)
    }

    fn computed(&self, dtype: DType, a: Value, b: Value, node: Binary) -> Result<Tensor> {
        let kind = node(Tensor::default(), Tensor::default());
        let (neutral, commutes) = match kind {
            OpNode::Add(_) => (0.0, true),
            OpNode::Multiply(_) => (1.0, true),
            OpNode::Subtract(_) => {
                ensure!(dtype != DType::Bool, invalid!("bool tensors cannot be subtracted"));
                (0.0, false)
            }
            _ => (1.0, false),
        };
        if b.fixed() == Some(neutral) {
            return self.cast(a, dtype);
        }
        if commutes && a.fixed() == Some(neutral) {
            return self.cast(b, dtype);
        }
        // PyTorch keeps numbers in float32, so one that float16 cannot hold must not be rounded.
        let fits = dtype != DType::F16 || self.fits_float16(&a) && self.fits_float16(&b);
        let inner = if fits { dtype } else { DType::F32 };
        self.cast(self.emit(node(self.cast(a, inner)?, self.cast(b, inner)?))?, dtype)
    }

    fn logical(&self, a: Value, b: Value, node: Binary) -> Result<Tensor> {
        self.emit(node(self.truth(a)?, self.truth(b)?))
    }

    fn bitwise(&self, a: Value, b: Value, node: Binary) -> Result<Tensor> {
        let dtype = self.result_type(&[&a, &b])?;
        ensure!(!dtype.is_float(), invalid!("bitwise ops take integers or bool, not {dtype}"));
        let (a, b) = (self.cast(a, dtype)?, self.cast(b, dtype)?);
        let node = node(a, b);
        match (&node, dtype) {
            // On MLX 0.32.0's CPU back end, BitwiseXor of bool can return its first operand.
            (OpNode::BitwiseXor(_), DType::Bool) => self.ne(a, b),
            _ if node.oldest_release() <= self.target() => self.emit(node),
            (OpNode::BitwiseOr(_), DType::Bool) => self.or(a, b),
            (OpNode::BitwiseOr(_), _) => {
                self.bit_not(self.bit_and(self.bit_not(a)?, self.bit_not(b)?)?)
            }
            _ => self.bit_and(self.bit_or(a, b)?, self.bit_not(self.bit_and(a, b)?)?),
        }
    }

    pub fn bit_not(&self, x: Tensor) -> Result<Tensor> {
        match self.dtype(x) {
            DType::Bool => self.not(x),
            dtype if dtype.is_integer() => self.emit(node!(BitwiseInvertNode { x })),
            dtype => Err(invalid!("bitwise ops take integers or bool, not {dtype}")),
        }
    }

    /// Whether each element is not zero.
    pub fn truth(&self, value: impl Into<Value>) -> Result<Tensor> {
        match value.into() {
            // A cast takes -0.0 for true on some back ends, and subnormals for false on others.
            Value::Tensor(x) if self.dtype(x).is_float() => self.ne(x, 0),
            other => self.cast(other, DType::Bool),
        }
    }

    pub fn not(&self, x: Tensor) -> Result<Tensor> {
        self.emit(node!(LogicalNotNode { x: self.truth(x)? }))
    }

    /// As `torch.where`.
    pub fn choose(
        &self,
        condition: Tensor,
        yes: impl Into<Value>,
        no: impl Into<Value>,
    ) -> Result<Tensor> {
        let (yes, no) = (yes.into(), no.into());
        let dtype = self.result_type(&[&yes, &no])?;
        let (x, y) = (self.cast(yes, dtype)?, self.cast(no, dtype)?);
        self.emit(node!(WhereNode { condition: self.truth(condition)?, x, y }))
    }

    /// Propagates NaN, and the upper bound wins where the two cross.
    pub fn clamp(&self, x: Tensor, min: Option<Value>, max: Option<Value>) -> Result<Tensor> {
        let (min, max) = self.without_idle_bounds(x, min, max);
        match (min, max) {
            (None, None) => Ok(x),
            (Some(min), None) => self.maximum(x, min),
            (None, Some(max)) => self.minimum(x, max),
            (Some(min), Some(max)) => {
                let dtype = self.result_type(&[&x.into(), &min, &max])?;
                let (a_min, a_max) = (Some(self.cast(min, dtype)?), Some(self.cast(max, dtype)?));
                self.emit(node!(ClipNode { x: self.cast(x, dtype)?, a_min, a_max }))
            }
        }
    }

    /// Drops the integer bounds that no element can pass, which a conversion would wrap.
    fn without_idle_bounds(
        &self,
        x: Tensor,
        min: Option<Value>,
        max: Option<Value>,
    ) -> (Option<Value>, Option<Value>) {
        let are_integers = min.iter().chain(&max).all(|bound| matches!(bound, Value::Int(_)));
        if !are_integers || !self.dtype(x).is_integer() {
            return (min, max);
        }
        let (least, greatest) = self.dtype(x).integer_range();
        (
            min.filter(|min| !matches!(min, Value::Int(min) if min.upper_bound() < least)),
            max.filter(|max| !matches!(max, Value::Int(max) if max.bounds().0 > greatest)),
        )
    }

    pub fn neg(&self, x: Tensor) -> Result<Tensor> {
        ensure!(self.dtype(x) != DType::Bool, invalid!("a bool tensor cannot be negated"));
        self.emit(node!(NegNode { x }))
    }

    pub fn abs(&self, x: Tensor) -> Result<Tensor> {
        let unsigned = self.dtype(x).is_unsigned() || self.dtype(x) == DType::Bool;
        if unsigned { Ok(x) } else { self.emit(node!(AbsNode { x })) }
    }

    pub fn floor(&self, x: Tensor) -> Result<Tensor> {
        if self.dtype(x).is_float() { self.emit(node!(FloorNode { x })) } else { Ok(x) }
    }

    pub fn is_nan(&self, x: Tensor) -> Result<Tensor> {
        if self.dtype(x).is_float() { self.ne(x, x) } else { self.full_like(x, false, DType::Bool) }
    }

    pub fn ceil(&self, x: Tensor) -> Result<Tensor> {
        if self.dtype(x).is_float() { self.emit(node!(CeilNode { x })) } else { Ok(x) }
    }

    /// Ties go to the even neighbour.
    pub fn round(&self, x: Tensor) -> Result<Tensor> {
        if self.dtype(x).is_float() { self.emit(node!(RoundNode { x })) } else { Ok(x) }
    }

    pub fn trunc(&self, x: Tensor) -> Result<Tensor> {
        let node: OpNode = node!(TruncNode { x });
        match self.dtype(x).is_float() {
            false => Ok(x),
            true if node.oldest_release() <= self.target() => self.emit(node),
            true => self.choose(self.lt(x, 0)?, self.ceil(x)?, self.floor(x)?),
        }
    }

    /// NaN gives 0.
    pub fn sign(&self, x: Tensor) -> Result<Tensor> {
        if self.dtype(x) == DType::Bool { Ok(x) } else { self.emit(node!(SignNode { x })) }
    }

    pub fn square(&self, x: Tensor) -> Result<Tensor> {
        if self.dtype(x) == DType::Bool { Ok(x) } else { self.emit(node!(SquareNode { x })) }
    }

    /// True also for -0.0. No node can read the sign of a NaN, which counts as positive.
    pub fn sign_bit(&self, x: Tensor) -> Result<Tensor> {
        match self.dtype(x).is_float() {
            true => self.lt(self.add(x, self.reciprocal(x)?)?, 0),
            false => self.lt(x, 0),
        }
    }

    pub fn log_add_exp(&self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.in_float32_all([a.into(), b.into()], |[a, b]| self.emit(node!(LogAddExpNode { a, b })))
    }

    fn fits_float16(&self, value: &Value) -> bool {
        let normal = f64::from(half::f16::MIN_POSITIVE)..=DType::F16.float_max();
        match value {
            Value::Int(size) => {
                let greatest =
                    size.bounds().0.unsigned_abs().max(size.upper_bound().unsigned_abs());
                normal.contains(&(greatest.max(1) as f64))
            }
            Value::Float(number) => {
                *number == 0.0 || !number.is_finite() || normal.contains(&number.abs())
            }
            Value::DynamicFloat(_) => false,
            Value::Tensor(x) => self.rank(*x) > 0 || self.dtype(*x) == DType::F16,
            _ => true,
        }
    }
}
