//! The JSON that `torch.export` writes, borrowed from its text. Unused fields are skipped.

use std::borrow::{Borrow, Cow};
use std::ops::Deref;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{Error as _, IgnoredAny};
use serde_json::value::RawValue;

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid, unsupported};

/// The major version of the schema, unchanged since torch 2.6.
const SCHEMA_MAJOR: u32 = 8;
pub(super) const STRIDED: u32 = 7;

/// A string that is copied only if it has escapes.
#[derive(Deserialize, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[serde(transparent)]
pub(super) struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// A number, or `"Infinity"`, `"-Infinity"` or `"NaN"`, parsed with correct rounding.
pub(super) struct Float(pub f64);

impl<'de> Deserialize<'de> for Float {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(deserializer)?.get();
        text.trim_matches('"').parse().map(Self).map_err(|_| D::Error::custom("expected a float"))
    }
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Program<'a> {
    pub graph_module: GraphModule<'a>,
    /// Keyed by a symbol, or by an expression such as `2*s0 + 1`.
    pub range_constraints: IndexMap<Text<'a>, Range>,
    /// Python expressions, from torch 2.9 on.
    #[serde(default)]
    pub guards_code: Vec<Text<'a>>,
    schema_version: Version,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a schema version")]
enum Version {
    Parts {
        major: u32,
    },
    /// As the first releases wrote it.
    Number(u32),
}

#[derive(Deserialize)]
pub(super) struct Range {
    pub min_val: Option<i128>,
    pub max_val: Option<i128>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct GraphModule<'a> {
    pub graph: Graph<'a>,
    pub signature: Signature<'a>,
    /// These two say how the arguments were nested, which only guards need.
    pub module_call_graph: Option<&'a RawValue>,
    pub treespec_namedtuple_fields: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Graph<'a> {
    pub inputs: Vec<Argument<'a>>,
    pub outputs: Vec<Argument<'a>>,
    pub nodes: Vec<Node<'a>>,
    /// Each is parsed when it is used, so a fault in another does not matter.
    pub tensor_values: HashMap<Text<'a>, &'a RawValue>,
    pub sym_int_values: HashMap<Text<'a>, SymInt<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Node<'a> {
    pub target: Text<'a>,
    pub inputs: Box<[NamedArgument<'a>]>,
    pub outputs: Box<[Argument<'a>]>,
    pub metadata: Option<&'a RawValue>,
    pub name: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct NamedArgument<'a> {
    pub name: Text<'a>,
    pub arg: Argument<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct TensorMeta<'a> {
    pub dtype: u32,
    pub sizes: Vec<SymInt<'a>>,
    pub strides: Vec<SymInt<'a>>,
    pub storage_offset: SymInt<'a>,
    pub layout: u32,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) enum SymInt<'a> {
    #[serde(rename = "as_int")]
    Int(i64),
    #[serde(rename = "as_expr")]
    Expression { expr_str: Text<'a>, hint: Option<Hint> },
}

/// The value that a size had in the example.
#[derive(Deserialize)]
pub(super) struct Hint {
    pub as_int: Option<i64>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Named<'a> {
    pub name: Text<'a>,
}

/// Also stands for the schema's narrower unions, whose members have the same names.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", bound(deserialize = "'de: 'a"))]
#[expect(clippy::enum_variant_names, reason = "the names are the format's")]
pub(super) enum Argument<'a> {
    AsNone(IgnoredAny),
    AsTensor(Named<'a>),
    AsTensors(Vec<Named<'a>>),
    AsNestedTensors(Vec<Vec<Named<'a>>>),
    /// A symbolic integer, float or truth value.
    AsName(Text<'a>),
    AsBool(bool),
    AsBools(Vec<bool>),
    /// Python's integers can be wider than 64 bits.
    AsInt(serde_json::Number),
    AsInts(Vec<i64>),
    AsIntLists(Vec<Vec<i64>>),
    AsFloat(Float),
    AsFloats(Vec<Float>),
    AsFloatLists(Vec<Vec<Float>>),
    AsComplex {
        real: Float,
        imag: Float,
    },
    AsString(Text<'a>),
    AsStrings(Vec<Text<'a>>),
    AsScalarType(u32),
    AsMemoryFormat(usize),
    AsLayout(usize),
    AsDevice {
        r#type: Text<'a>,
    },
    AsOperator(Text<'a>),
    AsGraph {
        graph: Box<Graph<'a>>,
    },
    AsCustomObj {
        class_fqn: Text<'a>,
    },
    AsStringToArgument(Box<IndexMap<Text<'a>, Argument<'a>>>),
    #[serde(rename = "as_sym_int", alias = "as_sym_bool", alias = "as_sym_float")]
    #[serde(alias = "as_optional_tensor")]
    AsOne(Box<Argument<'a>>),
    #[serde(rename = "as_sym_ints", alias = "as_sym_bools", alias = "as_sym_floats")]
    #[serde(alias = "as_optional_tensors")]
    AsMany(Vec<Argument<'a>>),
}

impl Argument<'_> {
    /// The name of the value, if this is a single one.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::AsTensor(Named { name }) | Self::AsName(name) => Some(name),
            Self::AsOne(inner) => inner.name(),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct Signature<'a> {
    pub input_specs: Vec<InputSpec<'a>>,
    pub output_specs: Vec<OutputSpec<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", bound(deserialize = "'de: 'a"))]
pub(super) enum InputSpec<'a> {
    UserInput {
        arg: Argument<'a>,
    },
    ConstantInput {
        value: Argument<'a>,
    },
    Parameter {
        arg: Named<'a>,
        #[serde(rename = "parameter_name")]
        name: Text<'a>,
    },
    #[serde(rename = "buffer", alias = "tensor_constant")]
    Held {
        arg: Named<'a>,
        #[serde(rename = "buffer_name", alias = "tensor_constant_name")]
        name: Text<'a>,
    },
    CustomObj {
        custom_obj_name: Text<'a>,
    },
    Token {
        arg: Named<'a>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", bound(deserialize = "'de: 'a"))]
pub(super) enum OutputSpec<'a> {
    #[serde(alias = "loss_output")]
    UserOutput(IgnoredAny),
    #[serde(rename = "buffer_mutation", alias = "parameter_mutation")]
    HeldMutation {
        #[serde(rename = "buffer_name", alias = "parameter_name")]
        name: Text<'a>,
    },
    UserInputMutation {
        user_input_name: Text<'a>,
    },
    #[serde(rename = "gradient_to_parameter", alias = "gradient_to_user_input")]
    Gradient(IgnoredAny),
    Token(IgnoredAny),
}

/// Where a model's weights or constants are.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct PayloadConfig<'a> {
    pub config: IndexMap<Text<'a>, PayloadMeta<'a>, RandomState>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) struct PayloadMeta<'a> {
    pub path_name: Text<'a>,
    pub use_pickle: bool,
    /// A [`TensorMeta`].
    pub tensor_meta: Option<&'a RawValue>,
}

pub(super) fn parse_program(text: &str) -> Result<Program<'_>> {
    #[derive(Deserialize)]
    struct Versioned {
        schema_version: Version,
    }
    match serde_json::from_str::<Program>(text) {
        Ok(program) => program.of_known_version(),
        Err(error) => {
            // Another version is the better explanation of a failure.
            if let Ok(program) = serde_json::from_str::<Versioned>(text) {
                program.schema_version.check()?;
            }
            Err(invalid!("not a valid exported program").because(error))
        }
    }
}

impl Program<'_> {
    fn of_known_version(self) -> Result<Self> {
        self.schema_version.check().map(|()| self)
    }
}

impl Version {
    fn check(&self) -> Result<()> {
        let (Self::Parts { major } | Self::Number(major)) = *self;
        let age = if major < SCHEMA_MAJOR { "old" } else { "new" };
        ensure!(
            major == SCHEMA_MAJOR,
            unsupported!(
                "the archive is too {age}: its export schema is version {major}, and only \
                 {SCHEMA_MAJOR} is read; export the model again with a torch from 2.6 to 2.15"
            )
        );
        Ok(())
    }
}

/// Quotes the bare `Infinity` and `NaN` of older releases, which are not JSON, if there are any.
pub(super) fn quote_non_finite(text: &str) -> Option<String> {
    let (mut quoted, mut copied) = (String::new(), 0);
    let (mut in_string, mut escaped) = (false, false);
    for (position, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'-' | b'I' | b'N' if !in_string && position >= copied => {
                let mut words = ["-Infinity", "Infinity", "NaN"].into_iter();
                if let Some(word) = words.find(|word| text[position..].starts_with(word)) {
                    quoted.extend([&text[copied..position], "\"", word, "\""]);
                    copied = position + word.len();
                }
            }
            _ => {}
        }
    }
    (copied > 0).then(|| quoted + &text[copied..])
}

/// Each type with its code in the schema and the prefix of its storage class in pickles.
pub(super) const DTYPES: [(DType, u32, Option<&str>); 19] = [
    (DType::U8, 1, Some("Byte")),
    (DType::I8, 2, Some("Char")),
    (DType::I16, 3, Some("Short")),
    (DType::I32, 4, Some("Int")),
    (DType::I64, 5, Some("Long")),
    (DType::F16, 6, Some("Half")),
    (DType::F32, 7, Some("Float")),
    (DType::F64, 8, Some("Double")),
    (DType::Complex32, 9, None),
    (DType::Complex64, 10, Some("ComplexFloat")),
    (DType::Complex128, 11, Some("ComplexDouble")),
    (DType::Bool, 12, Some("Bool")),
    (DType::BF16, 13, Some("BFloat16")),
    (DType::U16, 28, None),
    (DType::F8E4M3, 29, None),
    (DType::F8E5M2, 30, None),
    (DType::F8E8M0, 33, None),
    (DType::U32, 34, None),
    (DType::U64, 35, None),
];

pub(super) fn dtype(code: u32) -> Result<DType> {
    let found = DTYPES.iter().find(|known| known.1 == code);
    found.map(|known| known.0).ok_or_else(|| match code {
        31 => unsupported!("the MLX delegate has no float8_e4m3fnuz"),
        32 => unsupported!("the MLX delegate has no float8_e5m2fnuz"),
        _ => unsupported!("unknown element type {code}"),
    })
}

pub(super) fn layout_name(code: usize) -> Result<&'static str> {
    let names =
        ["sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc", "mkldnn", "strided"];
    names.get(code.wrapping_sub(1)).copied().ok_or_else(|| invalid!("unknown layout {code}"))
}

pub(super) fn memory_format_name(code: usize) -> Result<&'static str> {
    let names = ["contiguous_format", "channels_last", "channels_last_3d", "preserve_format"];
    names.get(code.wrapping_sub(1)).copied().ok_or_else(|| invalid!("unknown memory format {code}"))
}

impl<'a> TensorMeta<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        serde_json::from_str(text)
            .map_err(|error| invalid!("not a valid tensor type").because(error))
    }

    /// The element type, provided that the tensor is dense and of a sane rank.
    pub fn checked_dtype(&self) -> Result<DType> {
        super::check_rank(self.sizes.len())?;
        ensure!(
            self.layout == STRIDED,
            unsupported!("the MLX delegate has no {} tensors", layout_name(self.layout as usize)?)
        );
        dtype(self.dtype)
    }
}
