//! Element types, and PyTorch's rules for combining them.

use std::fmt;

/// The element type of a tensor.
///
/// The runtime has those for which [`DType::is_native`] holds. The others occur only in source
/// graphs and stored weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    U8,
    I8,
    I16,
    I32,
    I64,
    U32,
    F16,
    BF16,
    F32,
    F64,
    U16,
    U64,
    Complex32,
    Complex64,
    Complex128,
    F8E4M3,
    F8E5M2,
    F8E8M0,
}

use DType::*;

/// The runtime's types, with their codes in ExecuTorch's `ScalarType`.
const NATIVE: [(DType, i8); 10] = [
    (U8, 0),
    (I8, 1),
    (I16, 2),
    (I32, 3),
    (I64, 4),
    (F16, 5),
    (F32, 6),
    (Bool, 11),
    (BF16, 15),
    (U32, 28),
];

impl DType {
    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Bool | U8 | I8 | F8E4M3 | F8E5M2 | F8E8M0 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 | Complex32 => 4,
            I64 | U64 | F64 | Complex64 => 8,
            Complex128 => 16,
        }
    }

    /// Whether the MLX delegate has this type.
    pub fn is_native(self) -> bool {
        NATIVE.iter().any(|&(dtype, _)| dtype == self)
    }

    /// Whether this is a real floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64 | F8E4M3 | F8E5M2 | F8E8M0)
    }

    /// Whether this is an integer type. Bool is not one.
    pub fn is_integer(self) -> bool {
        self.is_unsigned() || matches!(self, I8 | I16 | I32 | I64)
    }

    pub(crate) fn is_unsigned(self) -> bool {
        matches!(self, U8 | U16 | U32 | U64)
    }

    pub(crate) fn is_half(self) -> bool {
        matches!(self, F16 | BF16)
    }

    pub(crate) fn is_complex(self) -> bool {
        matches!(self, Complex32 | Complex64 | Complex128)
    }

    /// The `ScalarType` code of a native type.
    pub(crate) fn code(self) -> crate::Result<i8> {
        let found = NATIVE.iter().find(|&&(dtype, _)| dtype == self);
        found
            .map(|&(_, code)| code)
            .ok_or_else(|| crate::base::error::unsupported!("the MLX delegate has no {self}"))
    }

    /// The native type with this `ScalarType` code.
    pub(crate) fn from_code(code: i8) -> crate::Result<Self> {
        let found = NATIVE.iter().find(|&&(_, known)| known == code);
        found.map(|&(dtype, _)| dtype).ok_or_else(|| {
            crate::base::error::unsupported!("the MLX delegate has no scalar type {code}")
        })
    }

    /// The type that stands in for this one inside a program.
    pub(crate) fn on_device(self) -> Self {
        match self {
            F64 => F32,
            Complex128 => Complex64,
            other => other,
        }
    }

    /// The type in which PyTorch computes on values of this one: float32 for halves.
    pub(crate) fn widened(self) -> Self {
        if self.is_half() { F32 } else { self }
    }

    /// This type if it is floating, else float32, as for the result of `sin` or `/`.
    pub(crate) fn or_float(self) -> Self {
        if self.is_float() { self } else { F32 }
    }

    /// Bool < integer < float < complex.
    pub(crate) fn category(self) -> u8 {
        match self {
            Bool => 0,
            _ if self.is_integer() => 1,
            _ if self.is_float() => 2,
            _ => 3,
        }
    }

    /// The common type of two dimensioned tensors, in PyTorch and in MLX alike.
    pub(crate) fn promote(self, other: Self) -> Self {
        if self.category() != other.category() {
            return if self.category() > other.category() { self } else { other };
        }
        let (narrow, wide) =
            if self.size() <= other.size() { (self, other) } else { (other, self) };
        match (narrow, wide) {
            _ if narrow == wide => wide,
            (F16, BF16) | (BF16, F16) => F32,
            (U8, I8) | (I8, U8) => I16,
            (U32, I32) => I64,
            _ if wide.is_unsigned() && !narrow.is_unsigned() => I64,
            _ => wide,
        }
    }

    /// The least and greatest value of an integer type or of bool.
    pub(crate) fn integer_range(self) -> (i64, i64) {
        match self {
            Bool => (0, 1),
            U8 => (0, u8::MAX.into()),
            U16 => (0, u16::MAX.into()),
            U32 => (0, u32::MAX.into()),
            I8 => (i8::MIN.into(), i8::MAX.into()),
            I16 => (i16::MIN.into(), i16::MAX.into()),
            I32 => (i32::MIN.into(), i32::MAX.into()),
            _ => (i64::MIN, i64::MAX),
        }
    }

    /// The greatest finite value of a floating type.
    pub(crate) fn float_max(self) -> f64 {
        match self {
            F16 => half::f16::MAX.into(),
            BF16 => half::bf16::MAX.into(),
            _ => f32::MAX.into(),
        }
    }

    /// The distance from 1 to the next value of a floating type.
    pub(crate) fn epsilon(self) -> f64 {
        match self {
            F16 => half::f16::EPSILON.into(),
            BF16 => half::bf16::EPSILON.into(),
            _ => f32::EPSILON.into(),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Bool => "bool",
            U8 => "uint8",
            I8 => "int8",
            I16 => "int16",
            I32 => "int32",
            I64 => "int64",
            U32 => "uint32",
            F16 => "float16",
            BF16 => "bfloat16",
            F32 => "float32",
            F64 => "float64",
            U16 => "uint16",
            U64 => "uint64",
            Complex32 => "complex32",
            Complex64 => "complex64",
            Complex128 => "complex128",
            F8E4M3 => "float8_e4m3fn",
            F8E5M2 => "float8_e5m2",
            F8E8M0 => "float8_e8m0fnu",
        })
    }
}
