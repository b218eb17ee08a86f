//! One file for each family. `docs/contributing.md` shows how to add one.

mod gemma3;
mod gemma4;
mod gpt_oss;
mod granite;
mod lfm2;
mod llama;
mod mistral;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen3_5;
mod smollm3;

use self::prelude::*;

pub(super) const FAMILIES: &[Family] = &[
    gemma3::FAMILY,
    gemma4::FAMILY,
    gemma4::UNIFIED,
    gpt_oss::FAMILY,
    granite::FAMILY,
    lfm2::FAMILY,
    llama::FAMILY,
    mistral::FAMILY,
    mistral::MINISTRAL3,
    phi3::FAMILY,
    qwen2::FAMILY,
    qwen3::FAMILY,
    qwen3::MIXTURE,
    qwen3_5::FAMILY,
    qwen3_5::MIXTURE,
    smollm3::FAMILY,
];

pub(super) struct Family {
    /// The values of `model_type` that name it.
    pub types: &'static [&'static str],
    /// What transformers takes for the settings that are left out, as JSON.
    pub defaults: &'static str,
    /// What it adds to the weights of its norms.
    pub norm_offset: f64,
    pub describe: fn(&Reader) -> Result<Steps>,
}

mod prelude {
    pub(super) use super::Family;
    pub(super) use crate::Result;
    pub(super) use crate::base::error::{ensure, invalid};
    pub(super) use crate::front::checkpoint::{Config, Packing, Parameter, Settings};
    pub(super) use crate::models::description::*;
    pub(super) use crate::models::layers::*;
    pub(super) use crate::models::reader::Reader;
}
