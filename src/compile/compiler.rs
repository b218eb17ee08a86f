//! The way from a model to a program: the crate's front door.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::compile::handler::Handlers;
use crate::compile::report::Observer;
use crate::front::pt2::ReadOptions;
use crate::models::{Purpose, Request, Role, VISION_ENCODER};
use crate::ops::{Cx, Language, Settings};
use crate::{
    Array, Builder, Compiled, Constant, DType, Layer, Methods, Progress, Quantization, Result,
    Target,
};
use crate::{nn, passes};

/// Compiles models, with the options set on it.
///
/// ```no_run
/// aten_mlx::Compiler::new().compile("model.pt2")?.save("model.pte")?;
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Compiler {
    pub(crate) target: Target,
    pub(crate) read: ReadOptions,
    pub(crate) constants: IndexMap<String, Constant>,
    pub(crate) passes: passes::Options,
    pub(crate) fallback: crate::ops::portable::Options,
    pub(crate) observer: Observer,
    pub(crate) handlers: Handlers,
    /// Whether inputs, and whether outputs, are left out of the planned memory.
    pub(crate) unplanned: [bool; 2],
    pub(crate) shares_state: Option<bool>,
    pub(crate) state_inputs: Vec<wildmatch::WildMatch>,
    pub(crate) has_float_activations: bool,
    pub(crate) has_metal_kernels: bool,
    pub(crate) trusts_indices: bool,
    pub(crate) is_llm: bool,
    pub(crate) language: Language,
    pub(crate) context: Option<usize>,
    pub(crate) purpose: Purpose,
    pub(crate) adapter: Option<PathBuf>,
    pub(crate) is_swappable: bool,
    pub(crate) measuring: super::measuring::Options,
}

impl Compiler {
    /// A compiler for the newest ExecuTorch release.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses only what this ExecuTorch release, and every later one, can run.
    pub fn target(mut self, target: Target) -> Self {
        self.target = target;
        self
    }

    /// Sets the upper bound of the dynamic sizes that were exported without one, and of the steps of
    /// a `while_loop` that has no counter.
    pub fn default_bound(mut self, bound: i64) -> Self {
        self.read.default_bound = Some(bound);
        self
    }

    /// Turns the optimising passes, which are on by default, on or off.
    pub fn optimize(mut self, optimize: bool) -> Self {
        self.passes.optimize = optimize;
        self
    }

    /// The names of the passes, in the order in which they run.
    pub fn pass_names() -> impl Iterator<Item = &'static str> {
        passes::names()
    }

    /// Shows `dump` each method's program after each pass that runs, with that pass's name.
    /// The text is for people, and may change between releases.
    ///
    /// ```
    /// aten_mlx::Compiler::new().dump_ir(|pass, program| eprintln!("after {pass}:\n{program}"));
    /// ```
    pub fn dump_ir(mut self, dump: impl Fn(&str, &dyn Display) + Send + Sync + 'static) -> Self {
        self.passes.dump = Some(Arc::new(move |pass, program| dump(pass, program)));
        self
    }

    /// Tells `callback` of each stage as it starts, and of the output as it is written. It is
    /// called on the thread that compiles or writes.
    ///
    /// ```
    /// aten_mlx::Compiler::new().progress(|progress| {
    ///     if let aten_mlx::Progress::Written { bytes, total } = progress {
    ///         eprint!("\r{}%", 100 * bytes / total);
    ///     }
    /// });
    /// ```
    pub fn progress(mut self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.observer = Observer(Some(Arc::new(callback)));
        self
    }

    /// Adds a method that takes nothing and returns `value`, in place of an earlier one of this
    /// name. ExecuTorch's language-model runners read their settings from such methods.
    ///
    /// ```
    /// aten_mlx::Compiler::new().constant("get_max_seq_len", 2048).constant("get_eos_ids", [0, 2]);
    /// ```
    pub fn constant(mut self, name: impl Into<String>, value: impl Into<Constant>) -> Self {
        self.constants.insert(name.into(), value.into());
        self
    }

    /// Says that each method is a language model, which takes int64 tokens `[1, n]` and their
    /// consecutive positions `[n]`, keeps a cache, and gives logits. That is checked.
    ///
    /// It then gives the last token's logits alone, takes at most one [chunk](Self::chunk) in a
    /// call, and gets the constants that runners ask for. [`Self::dtype`] casts its cache too.
    ///
    /// ```no_run
    /// let compiler = aten_mlx::Compiler::new().llm(true).constant("get_eos_ids", [2]);
    /// compiler.compile("model.pt2")?.save("model.pte")?;
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn llm(mut self, llm: bool) -> Self {
        self.is_llm = llm;
        self
    }

    /// Sets how many tokens of a call a language model computes at once. The default is 512.
    pub fn chunk(mut self, tokens: u32) -> Self {
        self.language.chunk = tokens.into();
        self
    }

    /// Compiles a checkpoint for this task, in place of the one that it was saved for.
    pub fn task(mut self, task: crate::Task) -> Self {
        self.purpose.task = Some(task);
        self
    }

    /// Keeps a chat model's vision tower, and gives it the methods that `MultimodalRunner` calls.
    pub fn vision(mut self, vision: bool) -> Self {
        self.purpose.has_vision = vision;
        self
    }

    /// Sets the size of the images that [`Self::vision`] takes, for a model that takes several.
    pub fn image_size(mut self, width: u32, height: u32) -> Self {
        self.purpose.image_size = Some([height as usize, width as usize]);
        self
    }

    /// Reads a checkpoint with this function, in place of a built-in family: see [`nn`](crate::nn).
    /// The result is a chat model, for which every other option holds.
    pub fn decoder(mut self, load: fn(&nn::Reader) -> Result<nn::Decoder>) -> Self {
        self.purpose.decoder = Some(load);
        self
    }

    /// Applies the LoRA adapter in this folder, as PEFT or mlx-lm saves it, to a checkpoint. It is
    /// merged into float weights, and stays beside quantised ones.
    ///
    /// ```no_run
    /// let compiler = aten_mlx::Compiler::new().adapter("my-lora/").quantize("8w".parse()?);
    /// compiler.compile("SmolLM2-135M/")?.save_folder("tuned")?;
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn adapter(mut self, folder: impl Into<PathBuf>) -> Self {
        self.adapter = Some(folder.into());
        self
    }

    /// Never merges an adapter. [`Compiled::save_split`] then puts it in the program, and writes
    /// the same weights for every adapter of the checkpoint, or for none.
    pub fn swappable(mut self, swappable: bool) -> Self {
        self.is_swappable = swappable;
        self
    }

    /// Sets the most tokens of a checkpoint's conversation or text. A conversation's default is 4096.
    pub fn context(mut self, tokens: u32) -> Self {
        self.context = Some(tokens as usize);
        self
    }

    /// Has a checkpoint's file guess so many tokens where the latest ones stood before, and run them
    /// in the same pass. The logits stay the same, and a right guess reads no weight. 0 turns it off.
    pub fn lookahead(mut self, guesses: u32) -> Self {
        self.language.guesses = guesses as usize;
        self
    }

    /// Whether a language model gives the logits of every token, and not of the last alone.
    pub fn all_logits(mut self, all: bool) -> Self {
        self.language.has_all_logits = all;
        self
    }

    /// Quantises the weights of linear layers, experts and embeddings. One whose rows do not
    /// divide into groups stays as it is, with a warning.
    ///
    /// ```no_run
    /// let compiler = aten_mlx::Compiler::new().quantize("4w".parse()?);
    /// compiler.compile("model.pt2")?.save("model.pte")?;
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn quantize(mut self, quantization: Quantization) -> Self {
        self.passes.quantization.all = Some(quantization);
        self.passes.quantization.bits = None;
        self
    }

    /// In place of [`Self::quantize`]: runs the model to see how much each layer's rounding costs,
    /// and picks formats that fill this average of bits for each weight, scales included.
    /// [`Report::formats`](crate::Report::formats) tells which.
    pub fn bits(mut self, average: f64) -> Self {
        self.passes.quantization.bits = Some(average);
        self
    }

    /// Runs the model, and chooses each layer's codes to make up for the errors so far. This takes
    /// minutes. A language model needs nothing more; others need [`Self::calibration_calls`].
    ///
    /// ```no_run
    /// let compiler = aten_mlx::Compiler::new().quantize("4w".parse()?).calibrate(true);
    /// compiler.compile("SmolLM2-135M/")?.save("model.pte")?;
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn calibrate(mut self, calibrate: bool) -> Self {
        self.measuring.calibrates = calibrate;
        self
    }

    /// Calibrates a model of text on this text, in place of the built-in one.
    pub fn calibration_text(mut self, text: &str) -> Self {
        self.measuring.text = Some(text.into());
        self.calibrate(true)
    }

    /// Calibrates a method on these calls, each as [`Interpreter::run`](crate::Interpreter::run)
    /// takes it.
    pub fn calibration_calls(mut self, method: impl Into<String>, calls: Vec<Vec<Array>>) -> Self {
        self.measuring.calls.insert(method.into(), calls.into());
        self.calibrate(true)
    }

    /// The text on which [`Self::verify`] measures a model of text, in place of the built-in one.
    pub fn evaluation_text(mut self, text: &str) -> Self {
        self.measuring.evaluation_text = Some(text.into());
        self
    }

    /// The image after which [`Self::verify`] measures a model with [vision](Self::vision), in place
    /// of a synthetic one. It needs the `generate` feature.
    pub fn evaluation_image(mut self, path: impl Into<PathBuf>) -> Self {
        self.measuring.evaluation_image = Some(path.into());
        self
    }

    /// Reads texts with this `tokenizer.json`, or that of this folder. A checkpoint has its own, and
    /// a model without one is measured on what it samples. It needs the `generate` feature.
    ///
    /// An export's folder gets these files, and an exported language model their end tokens.
    pub fn tokenizer(mut self, path: impl Into<PathBuf>) -> Self {
        self.measuring.tokenizer = Some(path.into());
        self
    }

    /// Gives embeddings, and the linear layers tied to them, a format of their own.
    /// `None` leaves them as they are.
    pub fn quantize_embeddings(mut self, quantization: impl Into<Option<Quantization>>) -> Self {
        self.passes.quantization.embeddings = Some(quantization.into());
        self
    }

    /// Has the last word on each weight that can be quantised. `None` leaves it as it is.
    ///
    /// ```
    /// let eight_bits = "8w".parse()?;
    /// let compiler = aten_mlx::Compiler::new().quantize("4w".parse()?).quantize_with(move |layer| {
    ///     if layer.names[0].contains("down_proj") { Some(eight_bits) } else { layer.quantization }
    /// });
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn quantize_with(
        mut self,
        choose: impl Fn(&Layer) -> Option<Quantization> + Send + Sync + 'static,
    ) -> Self {
        self.passes.quantization.callback = Some(Arc::new(choose));
        self
    }

    /// Casts a float32 model's weights and activations to [`DType::BF16`] or [`DType::F16`].
    /// Inputs, outputs and state keep their types, and so does what needs float32's range.
    ///
    /// A checkpoint is built in this type, which may also be [`DType::F32`].
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.passes.dtype = Some(dtype);
        self
    }

    /// Makes one state of the exported programs' buffers of one name. Programs of one signature
    /// become the one method `forward`, which chooses by its inputs' sizes. Others keep the state in
    /// memory that the host must share between them. A warning says which.
    ///
    /// `false` gives each method its own state. Until this is called, state that looks shared is
    /// refused: a buffer that one method writes and another has, or that an archive may hold twice.
    pub fn share_state(mut self, share: bool) -> Self {
        self.shares_state = Some(share);
        self
    }

    /// Makes state, which starts as zeros, of the inputs that a program writes and whose names match
    /// `pattern`. The method then neither takes nor returns them.
    pub fn state_inputs(mut self, pattern: &str) -> Self {
        self.state_inputs.push(wildmatch::WildMatch::new(pattern));
        self
    }

    /// Drops the rounding of activations from a graph that was quantised for another back end, which
    /// is faster on MLX. Its results then differ from PyTorch's.
    pub fn float_activations(mut self, float: bool) -> Self {
        self.has_float_activations = float;
        self
    }

    /// Computes an exported program's float64 values in float32, which can change its results. By
    /// default constants are computed in float64, and what float32 could get wrong is refused.
    pub fn narrow_float64(mut self, narrow: bool) -> Self {
        self.fallback.narrows_float64 = narrow;
        self
    }

    /// Generates a Metal kernel for each long chain of element-wise nodes, and for the gated delta
    /// rule. It is off by default: no such kernel has run on Metal yet, and MLX's CPU back end runs none.
    pub fn metal_kernels(mut self, generate: bool) -> Self {
        self.has_metal_kernels = generate;
        self
    }

    /// Drops the checks on indices and integer divisors. A bad one then reads stray memory or ends
    /// the process, where it would have failed the call.
    pub fn trust_indices(mut self, trust: bool) -> Self {
        self.trusts_indices = trust;
        self
    }

    /// Whether the host reserves memory for a method's inputs, and for its outputs, as it does by
    /// default. If not, the method uses the caller's own tensors.
    pub fn plan_memory(mut self, inputs: bool, outputs: bool) -> Self {
        self.unplanned = [!inputs, !outputs];
        self
    }

    /// Whether an op that the delegate cannot run goes to a CPU kernel, if it has one. This is on
    /// by default; off, such an op is an error.
    pub fn fallback(mut self, fallback: bool) -> Self {
        self.fallback.is_off = !fallback;
        self
    }

    /// Runs the ops of an archive that match `pattern` on the CPU. It is a name such as `add`,
    /// `aten.add` or `aten.add.Tensor`, in which `*` stands for any text.
    pub fn keep_on_cpu(mut self, pattern: impl Into<String>) -> Self {
        self.fallback.keep_on_cpu.push(wildmatch::WildMatch::new(&pattern.into()));
        self
    }

    /// Declares an out-variant kernel that the application registers with ExecuTorch, for the op of
    /// the same name to fall back on. A schema that cannot be read fails the compile.
    ///
    /// ```
    /// aten_mlx::Compiler::new().kernel("my::blur.out(Tensor x, int radius=1, *, Tensor(a!) out)");
    /// ```
    pub fn kernel(mut self, schema: impl Into<String>) -> Self {
        self.fallback.schemas.push(schema.into());
        self
    }

    /// Compiles a file that `torch.export.save` wrote. The weights stay in it until the result
    /// is written, so it must not change before then.
    ///
    /// One model becomes the method `forward`. Several become methods of their own names.
    ///
    /// A folder is read as a checkpoint, and a chat model's gets what [`Self::llm`] gives.
    ///
    /// ```no_run
    /// aten_mlx::Compiler::new().context(2048).compile("SmolLM2-135M/")?.save("model.pte")?;
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn compile(&self, path: impl AsRef<Path>) -> Result<Compiled> {
        self.methods().archive(path)?.finish()
    }

    /// Starts a program of several methods, from archives and builders.
    pub fn methods(&self) -> Methods {
        Methods::new(self.clone())
    }

    /// Starts a program that Rust code describes op by op.
    pub fn builder(&self) -> Builder {
        Builder::new(self.clone())
    }

    /// The context of one of the user's methods.
    pub(crate) fn method_context(&self) -> Cx {
        let mut cx = self.empty_program();
        cx.settings.has_metal_kernels = self.has_metal_kernels;
        cx.settings.has_float_activations = self.has_float_activations;
        cx.notes_mut().language = self.is_llm.then(|| self.language.clone());
        cx
    }

    pub(crate) fn request(&self) -> Request {
        let has_language_options = self.is_llm || self.language != Language::default();
        Request {
            dtype: self.passes.dtype,
            narrows_float64: self.fallback.narrows_float64,
            context: self.context,
            guesses: self.language.guesses,
            has_language_options,
            is_measured: false,
            is_flat: false,
        }
    }

    /// The options that hold for a method of this role.
    pub(crate) fn for_role(&self, role: Role) -> Self {
        let mut own = self.clone();
        match role {
            Role::Plain | Role::Repeat | Role::Encoder(_) => {}
            Role::Tower => {
                own.passes.quantization = own.passes.quantization.at_least_eight_bits();
                own.measuring.calibrates &= own.measuring.calls.contains_key(VISION_ENCODER);
                own.is_llm = false;
            }
            Role::Language => own.is_llm = true,
            Role::Exact => {
                (own.passes, own.measuring) = (own.passes.without_rounding(), Default::default());
                own.is_llm = false;
            }
        }
        own
    }

    pub(crate) fn empty_program(&self) -> Cx {
        let settings = Settings {
            target: self.target,
            default_bound: self.read.default_bound,
            trusts_indices: self.trusts_indices,
            ..Settings::default()
        };
        Cx::new(self.handlers.0.clone(), settings)
    }

    /// Makes a method of each named program.
    #[cfg(test)]
    pub(crate) fn finish(&self, programs: Vec<(&str, Cx)>) -> Result<Compiled> {
        let mut methods = self.methods();
        programs.into_iter().try_for_each(|(name, cx)| {
            methods.add(super::sources::Source::built(name, cx), None, self)
        })?;
        methods.finish()
    }
}
