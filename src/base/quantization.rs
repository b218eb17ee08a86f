//! What the user may ask of quantisation at compile time.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::base::error::{ensure, invalid};
use crate::{DType, Error, Result};

/// A format for weights: codes of a few bits, with a scale for each group of neighbours in a row.
///
/// Its names are `2w`, `3w`, `4w`, `5w`, `6w` and `8w` for integer codes of that many bits, and
/// `nvfp4`, `mxfp4` and `mxfp8` for floating-point codes. A group size may follow, as in `4w:32`.
///
/// ```
/// use aten_mlx::Quantization;
///
/// let four_bits: Quantization = "4w".parse()?;
/// assert_eq!(four_bits.group_size(), 64);
/// assert_eq!(four_bits.with_group_size(32)?, "4w:32".parse()?);
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantization {
    pub(crate) codes: Codes,
    group_size: usize,
}

/// What the codes of a quantised weight are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Codes {
    /// Unsigned integers of this many bits, with a scale and a bias.
    Affine(u8),
    NvFp4,
    MxFp4,
    MxFp8,
}

impl Codes {
    pub fn bits(self) -> usize {
        match self {
            Self::Affine(bits) => bits.into(),
            Self::NvFp4 | Self::MxFp4 => 4,
            Self::MxFp8 => 8,
        }
    }
}

const NAMES: [(&str, Codes); 9] = [
    ("2w", Codes::Affine(2)),
    ("3w", Codes::Affine(3)),
    ("4w", Codes::Affine(4)),
    ("5w", Codes::Affine(5)),
    ("6w", Codes::Affine(6)),
    ("8w", Codes::Affine(8)),
    ("nvfp4", Codes::NvFp4),
    ("mxfp4", Codes::MxFp4),
    ("mxfp8", Codes::MxFp8),
];

/// The group sizes that MLX multiplies by, the default first.
fn group_sizes(codes: Codes) -> &'static [usize] {
    match codes {
        Codes::Affine(_) => &[64, 32, 128],
        Codes::NvFp4 => &[16],
        Codes::MxFp4 | Codes::MxFp8 => &[32],
    }
}

impl Quantization {
    /// How many weights share a scale.
    pub fn group_size(self) -> usize {
        self.group_size
    }

    /// The same codes in groups of another size. Integer codes take 32, 64 or 128; each
    /// floating-point format has one size only.
    pub fn with_group_size(self, group_size: usize) -> Result<Self> {
        let mut sizes = group_sizes(self.codes).to_vec();
        sizes.sort_unstable();
        ensure!(
            sizes.contains(&group_size),
            invalid!("{} has no groups of {group_size}; its sizes are {sizes:?}", self.name())
        );
        Ok(Self { group_size, ..self })
    }

    pub(crate) const fn new(codes: Codes, group_size: usize) -> Self {
        Self { codes, group_size }
    }

    pub(crate) const fn affine(bits: u8, group_size: usize) -> Self {
        Self { codes: Codes::Affine(bits), group_size }
    }

    pub(crate) fn is_affine(self) -> bool {
        matches!(self.codes, Codes::Affine(_))
    }

    /// The type of the scales, and of any biases, of a weight of this type.
    pub(crate) fn scale_type(self, weight: DType) -> DType {
        if self.is_affine() { weight } else { DType::U8 }
    }

    /// What MLX calls the kind of code.
    pub(crate) fn mode(self) -> &'static str {
        if self.is_affine() { "affine" } else { self.name() }
    }

    fn name(self) -> &'static str {
        NAMES.iter().find(|(_, codes)| *codes == self.codes).map_or("", |(name, _)| name)
    }
}

impl FromStr for Quantization {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, group) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let Some(&(_, codes)) = NAMES.iter().find(|(known, _)| *known == name) else {
            let known = NAMES.map(|(name, _)| name).join(", ");
            return Err(invalid!("{name:?} is not a quantisation; choose from {known}"));
        };
        let default = Self { codes, group_size: group_sizes(codes)[0] };
        let Some(group) = group else { return Ok(default) };
        let size = group.parse().map_err(|_| invalid!("{group:?} is not a group size"))?;
        default.with_group_size(size)
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.codes {
            Codes::Affine(_) => write!(f, "{}:{}", self.name(), self.group_size),
            _ => f.write_str(self.name()),
        }
    }
}

/// A weight that can be quantised, as [`Compiler::quantize_with`](crate::Compiler::quantize_with)
/// is shown it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Layer {
    /// Its names in the model. A tied weight may have several.
    pub names: Vec<String>,
    /// Its sizes, with the axis that is cut into groups last: `[out, in]` for a linear layer.
    pub shape: Vec<usize>,
    /// Whether rows are looked up in it, even if a linear layer uses it too.
    pub is_embedding: bool,
    /// What the compiler's other options choose for it. `None` leaves it as it is.
    pub quantization: Option<Quantization>,
}

type Callback = dyn Fn(&Layer) -> Option<Quantization> + Send + Sync;

/// Which weight gets which format.
#[derive(Clone, Default)]
pub(crate) struct Policy {
    pub all: Option<Quantization>,
    /// In place of `all`: the average bits for each weight that measured formats are to fill.
    pub bits: Option<f64>,
    /// Takes the place of `all` for embeddings, if it is set.
    pub embeddings: Option<Option<Quantization>>,
    pub callback: Option<Arc<Callback>>,
}

impl Policy {
    pub fn is_off(&self) -> bool {
        let has_default = self.all.is_some() || self.bits.is_some();
        !has_default && self.embeddings.flatten().is_none() && self.callback.is_none()
    }

    /// The same with no fewer than 8 bits, unless the callback says otherwise.
    pub fn at_least_eight_bits(&self) -> Self {
        let eight = |groups: usize| Quantization::affine(8, groups.max(32));
        let raised = |it: Quantization| if it.codes.bits() < 8 { eight(it.group_size) } else { it };
        let all = self.bits.map_or(self.all.map(raised), |_| Some(eight(64)));
        Self { all, bits: None, embeddings: None, callback: self.callback.clone() }
    }

    /// Sets the layer's quantisation. `measured` is the format that `bits` gives it.
    pub fn choose(&self, layer: &mut Layer, measured: Quantization) {
        let usual = self.bits.map_or(self.all, |_| Some(measured));
        layer.quantization = self.embeddings.filter(|_| layer.is_embedding).unwrap_or(usual);
        if let Some(callback) = &self.callback {
            layer.quantization = callback(layer);
        }
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Policy");
        fields.field("all", &self.all).field("bits", &self.bits);
        fields.field("embeddings", &self.embeddings).finish_non_exhaustive()
    }
}
