//! Qwen3-VL, Qwen 3.5 and Qwen2.5-VL: patches at any size, joined in squares, which the decoder
//! places by row and column.

use super::prelude::*;
use crate::front::checkpoint::Config;

/// The tower's inner layers give features too, for the decoder's first layers.
pub(super) const QWEN3: Family = Family {
    types: &["qwen3_vl", "qwen3_vl_moe"],
    defaults: [FRAME, QWEN3_TOWER, CLIP_SCALING],
    load: |model| {
        let deep = model.tower.or("deepstack_visual_indexes", vec![8, 16, 24])?;
        load_qwen3(model, &deep, [24, 20, 20])
    },
};

pub(super) const QWEN3_5: Family = Family {
    types: &["qwen3_5", "qwen3_5_moe"],
    defaults: [
        r#"{"vision_start_token_id": 248053, "vision_end_token_id": 248054}"#,
        QWEN3_TOWER,
        CLIP_SCALING,
    ],
    load: |model| {
        model.tower.expect("deepstack_visual_indexes", Vec::<i64>::new())?;
        load_qwen3(model, &[], [11, 11, 10])
    },
};

/// Most layers attend within windows.
pub(super) const QWEN2_5: Family = Family {
    types: &["qwen2_5_vl"],
    defaults: [
        FRAME,
        r#"{"depth": 32, "hidden_size": 3584, "hidden_act": "silu", "intermediate_size": 3420,
        "num_heads": 16, "patch_size": 14, "spatial_merge_size": 2, "temporal_patch_size": 2,
        "window_size": 112, "fullatt_block_indexes": [7, 15, 23, 31], "rope_theta": 10000.0}"#,
        CLIP_SCALING,
    ],
    load: load_qwen2_5,
};

const FRAME: &str = r#"{"vision_start_token_id": 151652, "vision_end_token_id": 151653}"#;
const QWEN3_TOWER: &str = r#"{"depth": 27, "hidden_size": 1152, "hidden_act": "gelu_pytorch_tanh",
    "intermediate_size": 4304, "num_heads": 16, "patch_size": 16, "spatial_merge_size": 2,
    "temporal_patch_size": 2, "num_position_embeddings": 2304, "rope_theta": 10000.0}"#;

/// What the towers share.
struct Tower<'a> {
    model: &'a Reader<'a>,
    stack: Stack<'a>,
    size: [usize; 2],
    grid: Grid,
    /// Of the squares that are joined.
    side: usize,
    rope: Rope,
}

fn load_qwen3(model: &Reader, deep: &[usize], sections: [usize; 3]) -> Result<Sight> {
    let tower = Tower::new(model)?;
    let (stack, grid, side) = (&tower.stack, tower.grid, tower.side);
    let (inner, activation) =
        (model.tower.size("intermediate_size")?, activation(&model.tower, "hidden_act")?);
    let names = ["linear_fc1", "linear_fc2"];
    let block = |layer: usize| -> Result<_> {
        let at = |name| format!("visual.blocks.{layer}.{name}");
        let block = layers![
            Residual::new(stack.norm(&at("norm1"))?, tower.attention(layer)?),
            Residual::new(
                stack.norm(&at("norm2"))?,
                stack.mlp(&at("mlp"), names, inner, activation)?
            ),
        ];
        let merger = deep.iter().position(|&own| own == layer).map(|index| -> Result<Layers> {
            let at = format!("visual.deepstack_merger_list.{index}");
            let norm = model.layer_norm(&format!("{at}.norm"), tower.joined(), 1e-6, true)?;
            Ok(layers![grid.joined(side), norm, tower.merger(&at, names)?])
        });
        Ok((block, merger.transpose()?))
    };
    let blocks = (0..stack.layer_count).map(block).collect::<Result<Vec<_>>>()?;
    let depths = 1 + blocks.iter().filter(|(_, merger)| merger.is_some()).count();
    let last = layers![
        stack.norm("visual.merger.norm")?,
        grid.joined(side),
        tower.merger("visual.merger", names)?
    ];
    let body = function(move |b, mut x, call| {
        let mut features = Vec::new();
        for (block, merger) in &blocks {
            x = block.forward(b, x, call)?;
            features.extend(merger.as_ref().map(|it| it.forward(b, x, call)).transpose()?);
        }
        b.cat(&[vec![last.forward(b, x, call)?], features].concat(), 2)
    });
    let positions = [model.tower.size("num_position_embeddings")?, stack.width];
    let positions = model.tensor("visual.pos_embed.weight", &positions)?;
    let layers = layers![tower.patches(true)?, grid.positions(positions, corner_taps)?, body];
    let [_, down, across] = tower.sections(sections)?;
    let taking_turns = |pair: usize| match pair % 3 {
        1 if pair / 3 < down => 1,
        2 if pair / 3 < across => 2,
        _ => 0,
    };
    Ok(Sight { depths, ..tower.sight(layers, (0..MOST_PAIRS).map(taking_turns).collect())? })
}

fn load_qwen2_5(model: &Reader) -> Result<Sight> {
    model.tower.ignore("tokens_per_second spatial_patch_size");
    let tower = Tower::new(model)?;
    let (stack, grid, side) = (&tower.stack, tower.grid, tower.side);
    let span = model.tower.size("window_size")? / side / model.tower.size("patch_size")? * side;
    ensure!(span > 0, invalid!("\"window_size\" holds no square of patches"));
    let window =
        move |[row, column]: [usize; 2]| (row / span * grid.columns + column / span) as i32;
    let whole: Vec<usize> = model.tower.get("fullatt_block_indexes")?;
    let norm = |at: &str| model.rms_norm(at, stack.width, stack.epsilon);
    let blocks = stack.blocks(|layer| {
        let (attention, is_whole) = (tower.attention(layer)?, whole.contains(&layer));
        let attention = function(move |b, x, call| {
            let own = b.table(&[grid.count()], &Vec::from_iter(grid.places().map(window)))?;
            let (is_near, zero) =
                (b.equal(b.unsqueeze(own, 1)?, own)?, b.full(&[], 0, call.dtype)?);
            let score_bias =
                Some(b.choose(is_near, zero, f64::NEG_INFINITY)?).filter(|_| !is_whole);
            attention.forward(b, x, &Call { score_bias, ..*call })
        });
        let at = |name| format!("visual.blocks.{layer}.{name}");
        Ok(layers![
            Residual::new(norm(&at("norm1"))?, attention),
            Residual::new(norm(&at("norm2"))?, model.tower_mlp(&at("mlp"), true)?),
        ])
    })?;
    let layers = layers![
        tower.patches(false)?,
        blocks,
        norm("visual.merger.ln_q")?,
        grid.joined(side),
        tower.merger("visual.merger.mlp", ["0", "2"])?,
    ];
    let in_runs = tower.sections([16, 24, 24])?.into_iter().enumerate();
    let in_runs = in_runs.flat_map(|(axis, count)| std::iter::repeat_n(axis, count));
    tower.sight(layers, in_runs.take(MOST_PAIRS).collect())
}

/// More than any head has.
const MOST_PAIRS: usize = 1024;

impl<'a> Tower<'a> {
    fn new(model: &'a Reader) -> Result<Self> {
        let config = &model.tower;
        model.rename("vision_tower.", "visual.")?;
        ["in_channels", "in_chans"].iter().try_for_each(|key| config.expect(key, 3))?;
        config.expect("out_hidden_size", model.hidden())?;
        let (width, layer_count) = (config.size("hidden_size")?, config.size("depth")?);
        let count = config.size("num_heads")?;
        let heads = Heads { count, shared: count, width: width / count }.checked()?;
        let stack = Stack { width, layer_count, heads, epsilon: 1e-6, weights: model };
        let side = config.size("spatial_merge_size")?;
        let size = model.size(448, config.size("patch_size")? * side)?;
        let grid = model.grid(size)?;
        let rope = grid.rope(rope_base(config)?, heads.width, [(0, 0.0), (1, 0.0)], 1)?;
        Ok(Self { model, stack, size, grid, side, rope })
    }

    /// The width of a square.
    fn joined(&self) -> usize {
        self.stack.width * self.side * self.side
    }

    /// They are made for films, and an image fills all their frames.
    fn patches(&self, has_bias: bool) -> Result<Layers> {
        let (model, width) = (self.model, self.stack.width);
        let (frames, side) =
            (model.tower.size("temporal_patch_size")?, model.tower.size("patch_size")?);
        let name = "visual.patch_embed.proj.weight";
        let (usual, in_mlx) = ([width, 3, frames, side, side], [width, frames, side, side, 3]);
        let weight = match model.shape(name).is_some_and(|own| own == in_mlx && own != usual) {
            true => model.tensor(name, &in_mlx)?.map_rows(|it| it.permute(&[0, 4, 1, 2, 3]))?,
            false => model.tensor(name, &usual)?,
        };
        let weight = weight.map_rows(|it| it.reshape(&[width, 3 * frames * side * side]))?;
        let bias = model.bias("visual.patch_embed.proj", &[width], has_bias)?;
        let repeated = function(move |b, x, _| {
            let x = b.unsqueeze(x, 2)?;
            b.merge(b.spread(x, &b.resized(x, 2, frames)?)?, 1..3)
        });
        Ok(layers![repeated, Patches::new(Linear::exact(weight, bias), [side; 2])])
    }

    fn attention(&self, layer: usize) -> Result<Attention> {
        let (at, width) = (format!("visual.blocks.{layer}.attn"), self.stack.width);
        let linear = |name, to| self.model.linear(&format!("{at}.{name}"), [width, to], true);
        let inputs = Projections::Joined(linear("qkv", 3 * width)?);
        let attention = Attention::new(&at, self.stack.heads, inputs, linear("proj", width)?);
        Ok(Attention { rope: Some(self.rope.clone()), ..attention })
    }

    fn merger(&self, at: &str, [up, down]: [&str; 2]) -> Result<FeedForward> {
        let linear =
            |name, to| self.model.linear(&format!("{at}.{name}"), [self.joined(), to], true);
        let (up, down) = (linear(up, self.joined())?, linear(down, self.model.hidden())?);
        Ok(FeedForward { up, activation: Activation::named("gelu")?, down })
    }

    /// How many of the decoder's pairs follow time, rows and columns.
    fn sections(&self, usual: [usize; 3]) -> Result<[usize; 3]> {
        let text = Config::new(self.model.text.settings.clone());
        Config::new(Rope::settings(&text)?).or("mrope_section", usual)
    }

    fn sight(&self, layers: Layers, of_pairs: Vec<usize>) -> Result<Sight> {
        let (config, squares) = (&self.model.config, self.grid.coarser(self.side)?);
        let (start, end) =
            (config.get("vision_start_token_id")?, config.get("vision_end_token_id")?);
        let axes = Some(Axes { grid: [squares.rows, squares.columns], of_pairs });
        let image = Image { axes, ..Image::framed(&[start], squares.count(), &[end]) };
        Ok(Sight::new(self.size, layers, image, "<|vision_start|><|image_pad|><|vision_end|>"))
    }
}
