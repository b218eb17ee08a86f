//! What a checkpoint saved about its decoding.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::Result;
use crate::front::companions::{Companions, find, parsed};

const CONFIG: &str = "config.json";
const GENERATION: &str = "generation_config.json";
/// 30 s.
const USUAL_STEPS: u32 = 1500;

/// Places and their tokens. Without a token, the place is for the detected language.
type Forced = Vec<(usize, Option<u32>)>;

#[derive(Default, Deserialize)]
pub(super) struct Settings {
    pub language: Option<String>,
    pub task: Option<String>,
    pub forced_decoder_ids: Option<Forced>,
    pub is_multilingual: Option<bool>,
    pub lang_to_id: Option<BTreeMap<String, u32>>,
    pub task_to_id: Option<BTreeMap<String, u32>>,
    pub return_timestamps: Option<bool>,
    pub no_timestamps_token_id: Option<u32>,
    pub prev_sot_token_id: Option<u32>,
    pub max_initial_timestamp_index: Option<u32>,
    pub suppress_tokens: Option<Vec<usize>>,
    pub begin_suppress_tokens: Option<Vec<usize>>,
    /// The length of a window, in steps of a timestamp.
    #[serde(skip)]
    pub steps: usize,
}

#[derive(Default, Deserialize)]
struct Config {
    forced_decoder_ids: Option<Forced>,
    max_source_positions: Option<u32>,
}

impl Settings {
    pub fn read(files: &Companions) -> Result<Self> {
        let name = if find(files, GENERATION).is_some() { GENERATION } else { CONFIG };
        let (saved, config): (Self, Config) = (parsed(files, name)?, parsed(files, CONFIG)?);
        Ok(Self {
            forced_decoder_ids: saved.forced_decoder_ids.or(config.forced_decoder_ids),
            steps: config.max_source_positions.filter(|&steps| steps > 0).unwrap_or(USUAL_STEPS)
                as usize,
            ..saved
        })
    }

    /// The token for silence comes before this one, and the timestamps after it.
    pub fn no_timestamps(&self, id: impl Fn(&str) -> Option<u32>) -> Option<u32> {
        self.no_timestamps_token_id.or_else(|| id("<|notimestamps|>"))
    }
}
