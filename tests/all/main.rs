//! The integration tests, as one binary so that they link once. See `docs/reference/contributing.md`.

#[cfg(feature = "cli")]
mod bad_input;
mod bitwise;
mod builder;
mod casting;
#[cfg(feature = "cli")]
mod checkpoints;
mod checks;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod compatibility;
mod constants;
mod conversations;
mod coverage;
mod delta_rule;
#[cfg(feature = "cli")]
mod errors;
mod examples;
mod experts;
mod fallback;
mod float64;
mod fusions;
#[cfg(feature = "cli")]
mod generate;
#[cfg(feature = "cli")]
mod hub;
mod inspect;
#[cfg(all(unix, feature = "cli"))]
mod interrupted;
mod kernels;
mod language;
mod mutations;
mod near_misses;
mod op_list;
mod outputs;
mod passes;
mod passes_weights;
mod peaks;
mod public_api;
mod quantize;
mod quantized_inputs;
mod random;
mod random_graphs;
mod recorded;
mod regions;
mod sharing;
mod stack;
mod support;
mod targets;
mod verify;
mod writes;
