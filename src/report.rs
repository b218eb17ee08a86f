//! What a compile says about itself.

/// What went into a program, and what came out.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// What the user should know, such as a bound that was chosen for them.
    pub warnings: Vec<String>,
}
