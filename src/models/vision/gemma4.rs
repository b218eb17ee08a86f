//! Gemma 4: Gemma's own layers on patches at any size, averaged in squares.

use super::prelude::*;
use crate::front::checkpoint::Config;

pub(super) const FAMILY: Family = Family {
    types: &["gemma4"],
    defaults: [
        r#"{"boi_token_id": 255999, "eoi_token_id": 258882}"#,
        r#"{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16,
        "num_attention_heads": 12, "num_key_value_heads": 12, "head_dim": 64, "patch_size": 16,
        "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-06, "rope_theta": 100.0,
        "pooling_kernel_size": 3, "position_embedding_size": 10240, "layer_norm_eps": 0}"#,
        r#"{"do_normalize": false}"#,
    ],
    load,
};

fn load(model: &Reader) -> Result<Sight> {
    let (config, tower) = (&model.config, &model.tower);
    config.ignore("vision_soft_tokens_per_image");
    tower.ignore("default_output_length *_seq_length global_head_dim max_position_embeddings");
    let stack = Stack { epsilon: epsilon(tower, "rms_norm_eps")?, ..Stack::of(model, tower)? };
    let (width, patch) = (stack.width, tower.size("patch_size")?);
    let side = tower.size("pooling_kernel_size")?;
    let size = model.size(16 * patch * side, patch * side)?;
    let grid = model.grid(size)?;
    let rope = grid.rope(rope_base(tower)?, stack.heads.width, [(1, 0.0), (0, 0.0)], 2)?;
    let patches = "vision_tower.patch_embedder.input_proj";
    let embedded = [width, model.hidden()];
    let layers = layers![
        function(|b, x, _| b.scale(b.sub(x, 0.5)?, 2.0)),
        Patches::channels_last(model.linear(patches, [3 * patch * patch, width], false)?, patch),
        positions(model, grid, width)?,
        stack.blocks(|layer| block(model, &stack, layer, &rope))?,
        grid.averaged(side),
        function(move |b, x, _| b.scale(x, (width as f64).sqrt())),
        tower.flag("standardize")?.then(|| standardized(model, width)).transpose()?,
        Norm { epsilon: stack.epsilon, ..Norm::default() },
        model.linear("embed_vision.embedding_projection", embedded, false)?,
    ];
    let (before, after) = (config.get("boi_token_id")?, config.get("eoi_token_id")?);
    let text = Config::new(model.text.settings.clone());
    let is_two_way = text.expect("use_bidirectional_attention", false).is_err();
    let image = Image {
        filler: text.or("pad_token_id", 0)?,
        two_way: if is_two_way { TwoWay::InSlidingLayers } else { TwoWay::Never },
        ..Image::framed(&[before], grid.coarser(side)?.count(), &[after])
    };
    Ok(Sight::new(size, layers, image, "<|image|>"))
}

/// A table for the column and one for the row.
fn positions(model: &Reader, grid: Grid, width: usize) -> Result<impl Layer + use<>> {
    let count = model.tower.size("position_embedding_size")?;
    ensure!(
        grid.rows.max(grid.columns) <= count,
        invalid!("a side has at most {count} patches; lower Compiler::image_size")
    );
    let name = "vision_tower.patch_embedder.position_embedding_table";
    let table = model.tensor(name, &[2, count, width])?;
    let part = |axis, count| table.map_rows(|it| it.slice(0, axis, 1)?.slice(1, 0, count));
    let (across, down) = (part(0, grid.columns)?, part(1, grid.rows)?.with_rows(&[grid.rows, 1])?);
    Ok(function(move |b, x, call| {
        b.add(x, b.merge(b.add(call.table(b, &across)?, call.table(b, &down)?)?, 0..2)?)
    }))
}

/// In float32, as the sums outgrow float16.
fn standardized(model: &Reader, width: usize) -> Result<impl Layer + use<>> {
    let bias = model.tensor("vision_tower.std_bias", &[width])?;
    let scale = model.tensor("vision_tower.std_scale", &[width])?;
    Ok(function(move |b, x, _| {
        let wide = Call::new(DType::F32);
        b.mul(b.sub(x, wide.table(b, &bias)?)?, wide.table(b, &scale)?)
    }))
}

fn block(model: &Reader, stack: &Stack, layer: usize, rope: &Rope) -> Result<Layers> {
    let at = |name: &str| format!("vision_tower.encoder.layers.{layer}.{name}");
    let linear = |name: &str, sizes| clipped(model, &at(name), sizes);
    let norm = |name: &str, width| model.rms_norm(&at(name), width, stack.epsilon).map(Some);
    let heads = Heads { shared: model.tower.size("num_key_value_heads")?, ..stack.heads };
    let ([queries, keys, _], width) = (heads.checked()?.widths(), stack.width);
    let inputs = Projections::Apart([
        linear("self_attn.q_proj", [width, queries])?,
        linear("self_attn.k_proj", [width, keys])?,
        linear("self_attn.v_proj", [width, keys])?,
    ]);
    let output = linear("self_attn.o_proj", [queries, width])?;
    let norms = [
        norm("self_attn.q_norm", heads.width)?,
        norm("self_attn.k_norm", heads.width)?,
        Some(Norm { epsilon: stack.epsilon, ..Norm::default() }),
    ];
    let attention = Attention::new(&at("self_attn"), heads, inputs, output);
    let attention = Attention { norms, rope: Some(rope.clone()), scale: 1.0, ..attention };
    let inner = model.tower.size("intermediate_size")?;
    let [gate, up] = ["mlp.gate_proj", "mlp.up_proj"].map(|name| linear(name, [width, inner]));
    let mlp = GatedMlp {
        inputs: Pair::Apart([gate?, up?]),
        activation: activation(&model.tower, "hidden_activation")?,
        down: linear("mlp.down_proj", [inner, width])?,
    };
    let attention = Residual::new(norm("input_layernorm", width)?, attention);
    let mlp = Residual::new(norm("pre_feedforward_layernorm", width)?, mlp);
    Ok(layers![
        Residual { after: norm("post_attention_layernorm", width)?, ..attention },
        Residual { after: norm("post_feedforward_layernorm", width)?, ..mlp },
    ])
}

fn clipped(model: &Reader, at: &str, sizes: [usize; 2]) -> Result<Linear> {
    let mut linear = model.linear(&format!("{at}.linear"), sizes, false)?;
    if model.tower.flag("use_clipped_linears")? {
        let limit = |name| -> Result<f64> {
            Ok(model.tensor(&format!("{at}.{name}"), &[])?.data.floats(0..1)?[0].into())
        };
        linear.limits = Some([
            [limit("input_min")?, limit("input_max")?],
            [limit("output_min")?, limit("output_max")?],
        ]);
    }
    Ok(linear)
}
