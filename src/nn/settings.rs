//! Settings that every kind of model has.

use crate::Result;
use crate::base::error::{ensure, invalid};
use crate::front::checkpoint::Config;

pub(crate) const MAX_LAYERS: usize = 1024;

/// Settings for bookkeeping, training and sampling.
pub(crate) const HARMLESS: &str = "_* architectures auto_map model_type name_or_path dtype torch_dtype \
    *_version init_method transformers.js_config transformers_weights unsloth* use_cache \
    cache_implementation attn_implementation use_flash_attention* use_flash_attn use_kernels \
    initializer_range *dropout* *_pdrop gradient_checkpointing pretraining_tp is_llama_config \
    neftune_noise_alpha router_aux_loss_coef output_* return_dict* *_token_id *_token_index tokenizer_class \
    id2label label2id problem_type finetuning_task task_specific_params chunk_size_feed_forward \
    pruned_heads torchscript use_bfloat16 is_decoder do_sample temperature top_k top_p typical_p \
    max_length min_length num_beam* num_return_sequences *_penalty *no_repeat_ngram_size \
    *suppress_tokens early_stopping bad_words_ids max_new_tokens model_name num_labels \
    max_sequence_length model_max_length tokenizer_model_max_length tokenizer_padding_side \
    quantization quantization_config";

pub(crate) fn epsilon(config: &Config, key: &str) -> Result<f64> {
    let epsilon: f64 = config.get(key)?;
    ensure!(
        (0.0..=f32::MAX.into()).contains(&epsilon),
        invalid!("the setting {key:?} is {epsilon:e}, and must be finite and 0 or more")
    );
    Ok(epsilon)
}
