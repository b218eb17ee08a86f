//! The way from a model to a program: the crate's front door.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::error::{Within, ensure, invalid};
use crate::functionalize::functionalize;
use crate::ops::{Cx, Registry, lower};
use crate::passes;
use crate::pt2::{Archive, ReadOptions};
use crate::serialize::{Package, lay_out};
use crate::{Builder, Compiled, Constant, DType, Layer, Quantization, Report, Result, Target};

/// The method that ExecuTorch runs unless told otherwise.
pub(crate) const FORWARD: &str = "forward";

/// Compiles models, with the options set on it.
///
/// ```no_run
/// aten_mlx::Compiler::new().compile("model.pt2")?.save("model.pte")?;
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Compiler {
    target: Target,
    read: ReadOptions,
    constants: IndexMap<String, Constant>,
    passes: passes::Options,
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

    /// Sets the upper bound of the dynamic sizes that were exported without one.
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
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.passes.dtype = Some(dtype);
        self
    }

    /// Compiles a file that `torch.export.save` wrote. The weights stay in it until the result
    /// is written, so it must not change before then.
    ///
    /// One model becomes the method `forward`. Several become methods of their own names.
    pub fn compile(&self, path: impl AsRef<Path>) -> Result<Compiled> {
        let archive = Archive::open(&path)?;
        self.compile_archive(&archive).within(|| path.as_ref().display())
    }

    fn compile_archive(&self, archive: &Archive) -> Result<Compiled> {
        let names = archive.model_names();
        let lowered = names.iter().map(|name| match names.len() {
            1 => Ok((FORWARD, self.lower_model(archive, name)?)),
            _ => {
                Ok((&**name, self.lower_model(archive, name).within(|| format!("model {name:?}"))?))
            }
        });
        self.finish(lowered.collect::<Result<_>>()?)
    }

    fn lower_model(&self, archive: &Archive, name: &str) -> Result<Cx> {
        let mut graph = archive.graph(name, &self.read)?;
        functionalize(&mut graph)?;
        let cx = self.context();
        graph.warnings.iter().for_each(|warning| cx.warn(warning));
        cx.program_mut().parameters.extend(graph.parameters.iter().cloned());
        lower(&cx, &graph)?;
        Ok(cx)
    }

    /// Starts a program that Rust code describes op by op.
    pub fn builder(&self) -> Builder {
        Builder::new(self.clone())
    }

    pub(crate) fn context(&self) -> Cx {
        Cx::new(Registry::standard(), self.target, self.read.default_bound)
    }

    /// Makes a method of each named program.
    pub(crate) fn finish(&self, programs: Vec<(&str, Cx)>) -> Result<Compiled> {
        let (mut methods, mut warnings) = (Vec::new(), Vec::new());
        for (name, cx) in programs {
            passes::run(&cx, &self.passes)?;
            let (program, said) = cx.finish();
            warnings.extend(said);
            methods.push(lay_out(name, program, self.target)?);
        }
        for (name, value) in &self.constants {
            ensure!(!name.is_empty(), invalid!("a constant method needs a name"));
            let cx = self.context();
            value.output(&cx).within(|| format!("constant method {name:?}"))?;
            methods.push(lay_out(name, cx.finish().0, self.target)?);
        }
        Ok(Compiled { package: Package::new(methods)?, report: Report { warnings } })
    }
}
