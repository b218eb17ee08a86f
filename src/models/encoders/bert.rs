//! BERT, and the families that differ from it in names and positions: RoBERTa, DistilBERT and MPNet.

use super::prelude::*;
use super::reader::activation;

pub(super) const BERT: Family = Family {
    types: &["bert"],
    prefix: "bert.",
    defaults: r#"{"hidden_act": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512,
        "type_vocab_size": 2}"#,
    aliases: "",
    load: |model| load(model, None, &NAMES),
};

pub(super) const ROBERTA: Family = Family {
    types: &["roberta", "xlm-roberta", "camembert"],
    prefix: "roberta.",
    load: |model| {
        let names = Names { head: ["classifier.dense", "classifier.out_proj"], ..NAMES };
        load(model, Some(model.config.or("pad_token_id", 1)?), &names)
    },
    ..BERT
};

pub(super) const DISTILBERT: Family = Family {
    types: &["distilbert"],
    prefix: "distilbert.",
    defaults: r#"{"hidden_act": "gelu", "layer_norm_eps": 1e-12, "max_position_embeddings": 512}"#,
    aliases: "dim=hidden_size n_heads=num_attention_heads n_layers=num_hidden_layers activation=hidden_act",
    load: |model| {
        // Its table of positions is stored either way.
        model.config.ignore("sinusoidal_pos_embds intermediate_size");
        model.config.expect("layer_norm_eps", 1e-12)?;
        let names = Names {
            layers: "transformer.layer",
            attention: ["q_lin", "k_lin", "v_lin", "out_lin"],
            mlp: ["ffn.lin1", "ffn.lin2"],
            norms: ["sa_layer_norm", "output_layer_norm"],
            head: ["pre_classifier", "classifier"],
            head_activation: "relu",
            inner: "hidden_dim",
            has_types: false,
            has_distances: false,
        };
        load(model, None, &names)
    },
};

pub(super) const MPNET: Family = Family {
    types: &["mpnet"],
    prefix: "mpnet.",
    aliases: "",
    load: |model| {
        let names = Names {
            attention: ["attn.q", "attn.k", "attn.v", "attn.o"],
            norms: ["attention.LayerNorm", "output.LayerNorm"],
            head: ["classifier.dense", "classifier.out_proj"],
            has_types: false,
            has_distances: true,
            ..NAMES
        };
        model.config.ignore("relative_attention_num_buckets");
        load(model, Some(1), &names)
    },
    ..DISTILBERT
};

struct Names {
    layers: &'static str,
    attention: [&'static str; 4],
    mlp: [&'static str; 2],
    norms: [&'static str; 2],
    head: [&'static str; 2],
    head_activation: &'static str,
    /// The setting for the width within an MLP.
    inner: &'static str,
    has_types: bool,
    has_distances: bool,
}

const NAMES: Names = Names {
    layers: "encoder.layer",
    attention: ["self.query", "self.key", "self.value", "output.dense"],
    mlp: ["intermediate.dense", "output.dense"],
    norms: ["attention.output.LayerNorm", "output.LayerNorm"],
    head: ["pooler.dense", "classifier"],
    head_activation: "tanh",
    inner: "intermediate_size",
    has_types: true,
    has_distances: false,
};

const POSITIONS: &str = "embeddings.position_embeddings";
/// How many kinds of distance MPNet tells apart.
const BUCKETS: usize = 32;

/// With a `padding` token, the positions count the other tokens, from after that one's id.
fn load(model: &Reader, padding: Option<usize>, names: &Names) -> Result<Vec<Tower>> {
    let (config, stack) = (&model.config, model.stack(&model.config)?);
    config.expect("position_embedding_type", "absolute")?;
    config.expect("is_decoder", false)?;
    let (width, count) = (stack.width, config.size("max_position_embeddings")?);
    let longest = padding.map_or(count, |id| count.saturating_sub(id.saturating_add(1)));
    ensure!(longest > 0, invalid!("its padding token leaves it no position"));
    let mut layers = layers![
        model.embedding("embeddings.word_embeddings", [config.size("vocab_size")?, width])?
    ];
    if names.has_types {
        layers.push(Box::new(model.token_types(width)?));
    }
    layers.push(match padding {
        None => Box::new(stack.positions(POSITIONS, count)?),
        Some(id) => Box::new(counted_positions(
            model.tensor(&format!("{POSITIONS}.weight"), &[count, width])?,
            id,
        )),
    });
    layers.push(Box::new(stack.norm("embeddings.LayerNorm")?));
    let (inner, activation) = (config.size(names.inner)?, activation(config, "hidden_act")?);
    let blocks = stack.blocks(|layer| {
        let at = format!("{}.{layer}", names.layers);
        let [first, second] = names.norms.map(|name| stack.norm(&format!("{at}.{name}")));
        let attention = stack.attention(&format!("{at}.attention"), names.attention)?;
        let mlp = stack.mlp(&at, names.mlp, inner, activation)?;
        Ok(layers![Residual::new(None, attention), first?, Residual::new(None, mlp), second?])
    })?;
    if names.has_distances {
        let table = model
            .tensor("encoder.relative_attention_bias.weight", &[BUCKETS, stack.heads.count])?;
        layers.push(Box::new(with_distances(table, longest, blocks)));
    } else {
        layers.extend(blocks);
    }
    model.text_tower(layers, [width, longest], || {
        model.head_on_start(names.head, names.head_activation, width)
    })
}

fn counted_positions(table: Parameter, padding: usize) -> impl Layer {
    function(move |b, x, call| {
        let is_token =
            b.call("aten.ne.Scalar", [("self", call.tokens.into()), ("other", padding.into())])?;
        let counts = [("self", is_token.into()), ("dim", 1.into()), ("dtype", DType::I32.into())];
        let places = b.choose(is_token, b.call("aten.cumsum", counts)?, 0)?;
        let table = call.table(b, &table)?;
        b.add(x, b.rows(b.narrow(table, 0, padding, b.size(table, 0)?)?, places)?)
    })
}

/// Runs the blocks with a score for each head and distance, which they all add.
fn with_distances(table: Parameter, longest: usize, blocks: Layers) -> impl Layer {
    function(move |b, x, call| {
        let last = longest as i64 - 1;
        let buckets = b.table(&[2 * longest - 1], &Vec::from_iter((-last..=last).map(bucket)))?;
        let by_distance = b.rows(call.table(b, &table)?, buckets)?;
        let keys = b.range(&Size::ZERO, &b.size(x, TIME)?)?;
        let ahead = b.sub(b.add(keys, last)?, b.unsqueeze(keys, 1)?)?;
        let score_bias = Some(b.permute(b.rows(by_distance, ahead)?, &[2, 0, 1])?);
        blocks.forward(b, x, &Call { score_bias, ..*call })
    })
}

/// Distances up to 8 have a bucket each. From there one begins at each half of a doubling.
fn bucket(ahead: i64) -> i32 {
    let distance = ahead.unsigned_abs();
    let own =
        if distance < 8 { distance as i32 } else { (distance.pow(2).ilog2() as i32 + 2).min(15) };
    own + if ahead > 0 { BUCKETS as i32 / 2 } else { 0 }
}
