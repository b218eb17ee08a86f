//! Models, which are whatever gives methods, and those that are built from a checkpoint.
//!
//! A family reads a checkpoint into the layers of `nn`. A task gives it the methods that a host calls.

mod encoders;
mod families;
mod gguf;
mod parakeet;
mod settings;
mod tasks;
mod text_model;
mod vision;
mod whisper;

use indexmap::IndexMap;

pub use self::tasks::Task;
#[cfg(feature = "generate")]
pub(crate) use self::tasks::see::TOKEN_EMBEDDING;
pub(crate) use self::tasks::see::{TEXT_DECODER, VISION_ENCODER};
use crate::base::error::{Setting, ensure, invalid, unsupported};
use crate::front::checkpoint::Checkpoint;
use crate::{Constant, DType, Ops, Result, nn};

/// The method that ExecuTorch runs unless told otherwise.
pub(crate) const FORWARD: &str = "forward";

/// The constant method that describes the others to React Native ExecuTorch.
pub(crate) const SCHEMA: &str = "get_model_schema";

/// What a speech model builds for measuring alone: its decoder without state. It takes all the tokens
/// and the encoder's output, and gives the logits after each token.
pub(crate) const TEACHER_FORCED: &str = "teacher_forced";

/// The way out for a model that is not built here.
const BY_EXPORT: &str =
    "the Python package compiles most others: python -m aten_mlx.export MODEL -o FOLDER/";

pub(crate) type Constants = IndexMap<String, Constant>;

pub(crate) trait Model {
    fn methods(&self) -> Vec<Method>;

    /// Builds one of them into an empty program.
    fn build(&self, b: &Ops, method: &str, request: &Request) -> Result<()>;

    /// The constant methods that go with them, which the user may overrule.
    fn constants(&self, _: &Request) -> Constants {
        Constants::new()
    }

    /// The programs that its folder has beside the whole one.
    fn extracts(&self, _: &Request) -> &'static [Extract] {
        &[]
    }

    /// How many tokens it can choose from, if it writes text.
    fn vocabulary(&self) -> Option<usize> {
        None
    }
}

/// Some of a model's methods, for a host that wants them in a file of their own.
#[derive(Debug)]
pub(crate) struct Extract {
    pub file: &'static str,
    /// Each one's name in the model, and in the file.
    pub methods: &'static [(&'static str, &'static str)],
}

#[derive(Clone)]
pub(crate) struct Method {
    pub name: String,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Plain,
    /// It takes tokens and their positions, and gives logits.
    Language,
    /// It takes a batch of texts or images.
    Encoder(Task),
    /// It takes a chat model's image.
    Tower,
    /// It has no weights to round.
    Exact,
    /// It has the weights of earlier methods, rounded as they are there, and a state of its own.
    Repeat,
}

/// What the user asks of a method.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub dtype: Option<DType>,
    pub narrows_float64: bool,
    pub context: Option<usize>,
    pub guesses: usize,
    /// Whether any option is set that only a language model has.
    pub has_language_options: bool,
    /// Whether it is built only to be measured, on as many tokens as one call takes.
    pub is_measured: bool,
    /// Whether its layers must lie outside any loop, for a tool to look into.
    pub is_flat: bool,
}

pub(crate) type Load = fn(&nn::Reader) -> Result<nn::Decoder>;

/// What the user asks of a checkpoint.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Purpose {
    pub task: Option<Task>,
    pub has_vision: bool,
    /// Height and width.
    pub image_size: Option<[usize; 2]>,
    /// In place of the family that the checkpoint names.
    pub decoder: Option<Load>,
}

pub(crate) fn read(mut checkpoint: Checkpoint, purpose: Purpose) -> Result<Box<dyn Model>> {
    let Purpose { task, has_vision, image_size, decoder } = purpose;
    if let Some(load) = decoder {
        ensure!(
            task.is_none_or(|task| task == Task::Chat) && !has_vision && !checkpoint.is_gguf,
            unsupported!("Compiler::decoder makes a chat model of a folder, for text alone")
        );
        let model = text_model::TextModel::own(&mut checkpoint, load)?;
        return Ok(Box::new(tasks::Chat::new(model, &checkpoint)?));
    }
    if has_vision {
        ensure!(
            task.is_none_or(|task| task == Task::Chat),
            invalid!("Compiler::vision is for chat; leave out Compiler::task")
        );
        return Ok(Box::new(tasks::See::read(checkpoint, image_size)?));
    }
    ensure!(image_size.is_none(), invalid!("Compiler::image_size needs Compiler::vision"));
    let kind = checkpoint.config.get("model_type");
    ensure!(
        kind.is_some() || checkpoint.config.get("pretrained_cfg").is_none(),
        unsupported!("it is a model of timm, which is not built here; {BY_EXPORT}")
    );
    if let Some((kind, read)) =
        families::OTHERS.iter().find(|(own, _)| kind.is_some_and(|kind| kind == own))
    {
        ensure!(task.is_none(), invalid!("{kind} has one task; leave out Compiler::task"));
        return read(checkpoint);
    }
    let family = encoders::Family::named(&checkpoint.config);
    let task = task.map_or_else(|| Task::of(&checkpoint, family.is_none()), Ok)?;
    let encoder = match (family, task) {
        (None, Task::Chat) => return Ok(Box::new(tasks::Chat::read(checkpoint)?)),
        (None, _) => encoders::of_decoder(&mut checkpoint, task)?,
        (Some(_), Task::Chat) => return Err(invalid!("it is an encoder, which cannot chat")),
        (Some(family), _) => family.read(&mut checkpoint, task)?,
    };
    Ok(Box::new(tasks::Encode::new(encoder, checkpoint, task)?))
}

impl Method {
    pub fn one(name: &str, role: Role) -> Vec<Self> {
        vec![Self { name: name.into(), role }]
    }
}

impl Request {
    /// The type to build in, after which no pass casts the program.
    fn built_type(&self, b: &Ops, stored: DType) -> Result<DType> {
        if stored == DType::F64 && self.dtype.is_none() {
            ensure!(
                self.narrows_float64,
                unsupported!(
                    "its weights are float64, which the MLX delegate lacks; use \
                     Compiler::narrow_float64 or Compiler::dtype to build it in a narrower type"
                )
            );
            b.warn_of(
                Setting::NarrowFloat64,
                "as Compiler::narrow_float64 asks, the float64 checkpoint is built in float32",
            );
        }
        let dtype = self.dtype.unwrap_or(if stored.is_half() { stored } else { DType::F32 });
        ensure!(
            dtype.is_half() || dtype == DType::F32,
            invalid!("a checkpoint can be built in float32, float16 or bfloat16, not {dtype}")
        );
        b.lock().cx.notes_mut().has_final_types = true;
        Ok(dtype)
    }
}
