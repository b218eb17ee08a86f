//! The ExecuTorch releases that a program can be compiled for.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use crate::base::error::invalid;
use crate::{Error, Result};

/// The oldest ExecuTorch release that must be able to run a program.
///
/// Each release added nodes to the MLX delegate, and a runtime refuses a node that it does not
/// know. Older releases also ship an MLX with bugs, which a program for them works round. Targets
/// are ordered by age, and the default is the newest.
///
/// ```
/// use aten_mlx::Target;
///
/// assert_eq!("1.4".parse::<Target>()?, Target::V1_4);
/// assert!(Target::V1_4 < Target::default());
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Target {
    /// ExecuTorch 1.3.1 and later.
    V1_3,
    /// ExecuTorch 1.4.1 and later.
    V1_4,
    /// ExecuTorch 1.5.1 and later.
    V1_5,
    /// ExecuTorch 1.6.0 and later.
    #[default]
    V1_6,
}

impl Target {
    /// Every target, oldest first.
    pub const ALL: &[Self] = &[Self::V1_3, Self::V1_4, Self::V1_5, Self::V1_6];

    fn name(self) -> &'static str {
        match self {
            Self::V1_3 => "1.3",
            Self::V1_4 => "1.4",
            Self::V1_5 => "1.5",
            Self::V1_6 => "1.6",
        }
    }

    /// The tag of the last node that the release knows.
    pub(crate) fn last_tag(self) -> u8 {
        match self {
            Self::V1_3 => 129,
            Self::V1_4 => 133,
            Self::V1_5 => 136,
            Self::V1_6 => 137,
        }
    }
}

/// A bug on Metal in the MLX of some releases: 0.31.1 in ExecuTorch 1.3, and 0.32.0 in 1.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MlxBug {
    /// Rope on one token computes only the first of a batch.
    BatchedRope,
    /// A product with weights of small floats misreads the scales if it has too few outputs.
    NarrowProduct,
    /// Sorts and reductions misread a view with a negative stride.
    ReversedView,
    /// Products by sorted indices misread strided rows and biases.
    SortedGather,
    /// Any and All take -0.0 for true.
    NegativeZero,
}

impl MlxBug {
    /// The fewest outputs that escape [`Self::NarrowProduct`].
    pub const LEAST_OUTPUTS: i64 = 8;

    pub fn fixed_in(self) -> Target {
        match self {
            Self::BatchedRope | Self::NarrowProduct => Target::V1_4,
            Self::ReversedView | Self::SortedGather | Self::NegativeZero => Target::V1_5,
        }
    }
}

impl Target {
    /// Whether a release that must run the program has the bug.
    pub(crate) fn has(self, bug: MlxBug) -> bool {
        self < bug.fixed_in()
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads `1.3`, or a full version such as `1.3.1`.
impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let release = match text.rsplit_once('.') {
            Some((release, patch)) if release.contains('.') && patch.parse::<u8>().is_ok() => {
                release
            }
            _ => text,
        };
        Self::ALL.iter().copied().find(|target| target.name() == release).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|target| target.name()).collect();
            invalid!("unknown ExecuTorch release {text:?}: the targets are {}", known.join(", "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip() {
        for &target in Target::ALL {
            assert_eq!(target.to_string().parse::<Target>().unwrap(), target);
        }
        assert_eq!("1.3.1".parse::<Target>().unwrap(), Target::V1_3);
        assert_eq!(Target::ALL.last(), Some(&Target::default()));
    }

    #[test]
    fn an_unknown_release_lists_the_known_ones() {
        for text in ["", "1", "1.2", "1.30", "1.3.", "1.3.x", "1.3.1.1"] {
            let message = text.parse::<Target>().unwrap_err().to_string();
            assert!(message.ends_with("the targets are 1.3, 1.4, 1.5, 1.6"), "{message}");
        }
    }
}
