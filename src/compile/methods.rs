//! Gathers models as the methods of one program.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wildmatch::WildMatch;

use super::folder::{Shapes, Varying};
use super::holders::Holders;
use super::idle;
use super::language;
use super::pipeline::{Pipeline, Subject};
use super::sources::Source;
use crate::base::error::{Within, ensure, invalid, try_map};
use crate::front::checkpoint::Checkpoint;
use crate::front::companions::{Media, tokens_in};
use crate::front::graph::Graph;
use crate::front::pt2::{Archive, graph_in_memory};
use crate::models::{Constants, Extract, FORWARD, Role};
use crate::ops::portable;
use crate::serialize::{Package, Plan};
use crate::{Builder, Compiled, Compiler, Ops, Result, Stage, TensorData, passes};

/// Several models on their way into one file, where equal weights are stored once.
///
/// If one writes a buffer that another has too, [`Compiler::share_state`] must say what is meant.
/// Archives must not change until the result is written.
///
/// ```no_run
/// aten_mlx::Compiler::new()
///     .methods()
///     .archive_as("encode", "encoder.pt2")?
///     .archive_as("decode", "decoder.pt2")?
///     .finish()?
///     .save("model.pte")?;
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Methods {
    pipeline: Pipeline,
    /// Each with its options, halfway through the passes.
    methods: Vec<(String, Ops, Compiler)>,
    sources: Vec<PathBuf>,
    /// Those of `forward`, or else of the first language model.
    derived: Constants,
    /// The method that they are of.
    leader: String,
    /// The checkpoint that they come from, whose tokenizer goes with the program.
    checkpoint: Option<PathBuf>,
    adapter: Option<PathBuf>,
    /// The program without its swappable adapter.
    base: Option<Package>,
    media: Media,
    extracts: &'static [Extract],
    impossible_end: Option<i64>,
    /// Those of `keep_on_cpu` that have named no op so far.
    idle_patterns: Vec<WildMatch>,
    /// What running the methods so far has settled, which holds for later ones too.
    tuned: Arc<passes::Tuned>,
    /// The graphs that share state, which are lowered once all are known.
    waiting: Vec<(String, Graph)>,
    holders: Holders,
    has_exports: bool,
}

impl Methods {
    pub(crate) fn new(compiler: Compiler) -> Self {
        let sources = Vec::from_iter(compiler.measuring.tokenizer.clone());
        let idle_patterns = compiler.fallback.keep_on_cpu.clone();
        Self {
            pipeline: Pipeline::new(compiler),
            idle_patterns,
            methods: Vec::new(),
            sources,
            derived: Constants::new(),
            leader: String::new(),
            checkpoint: None,
            adapter: None,
            base: None,
            media: Media::default(),
            extracts: &[],
            impossible_end: None,
            tuned: Arc::default(),
            waiting: Vec::new(),
            holders: Holders::default(),
            has_exports: false,
        }
    }

    /// Adds an archive's one model as `forward`, or its several models under their own names. A
    /// checkpoint counts as an archive of one model.
    pub fn archive(mut self, path: impl AsRef<Path>) -> Result<Self> {
        if Checkpoint::is_at(path.as_ref()) {
            return self.archive_as(FORWARD, path);
        }
        let archive = self.open(path.as_ref())?;
        match &archive.model_names()[..] {
            [only] => self.add_model(FORWARD, &archive, only),
            names => names.iter().try_for_each(|name| {
                self.add_model(name, &archive, name).within(|| format!("model {name:?}"))
            }),
        }
        .within(|| path.as_ref().display())?;
        Ok(self)
    }

    /// Adds an archive's one model as the method `name`.
    pub fn archive_as(mut self, name: &str, path: impl AsRef<Path>) -> Result<Self> {
        if Checkpoint::is_at(path.as_ref()) {
            let (source, compiler) =
                (self.pipeline.read_checkpoint(path.as_ref()), self.pipeline.compiler.clone());
            source
                .and_then(|source| self.add(source, Some(name), &compiler))
                .within(|| path.as_ref().display())?;
            return Ok(self);
        }
        let archive = self.open(path.as_ref());
        let archive = archive.within(|| format!("method {name:?}"))?;
        match &archive.model_names()[..] {
            [only] => self.add_model(name, &archive, only),
            names => Err(invalid!(
                "the models {names:?} cannot all be named {name:?}; give no name, and they keep \
                 their own"
            )),
        }
        .within(|| path.as_ref().display())?;
        Ok(self)
    }

    /// Adds an exported program that is in memory as the method `name`. `json` is what an archive
    /// holds in `models/`, and the weights go by their names in the model.
    ///
    /// A tensor subclass gives its inner tensors as `NAME.MEMBER`, and adds to the JSON's top level
    /// `"subclasses": {NAME: {"class": "module.Class", "attributes": {...}}}`, with dtypes as text.
    pub fn exported(
        mut self,
        name: &str,
        json: String,
        weights: impl IntoIterator<Item = (String, TensorData)>,
    ) -> Result<Self> {
        let mut by_name = HashMap::new();
        for (key, TensorData { weight, file }) in weights {
            self.sources.extend(file.map(|file| file.to_path_buf()));
            by_name.insert(key, weight);
        }
        let read = || graph_in_memory(json, &by_name, &self.pipeline.compiler.read);
        let graph = self.pipeline.stage(Stage::Read, read);
        graph
            .and_then(|graph| self.add_graph(name, graph))
            .within(|| format!("method {name:?}"))?;
        Ok(self)
    }

    /// Adds a builder's program as the method `name`. It keeps the options of the compiler that
    /// started it, but for constant methods and progress.
    pub fn builder(mut self, name: &str, builder: Builder) -> Result<Self> {
        let (compiler, cx, calls) = builder.into_parts();
        let (built, wanted) = (compiler.target, self.pipeline.compiler.target);
        ensure!(
            built <= wanted,
            invalid!(
                "method {name:?} was built for ExecuTorch {built}, but the target is {wanted}"
            )
        );
        for (op, count) in calls {
            *self.pipeline.report().ops.entry(op).or_default() += count;
        }
        self.holders.add_built(name, &cx);
        self.add(Source::built(name, cx), None, &compiler)?;
        Ok(self)
    }

    /// Adds the compiler's constant methods, and lays the file out.
    pub fn finish(mut self) -> Result<Compiled> {
        self.holders.check(self.pipeline.compiler.shares_state)?;
        if !self.waiting.is_empty() {
            let (graphs, compiler) =
                (std::mem::take(&mut self.waiting), self.pipeline.compiler.clone());
            for (name, cx) in self.pipeline.lower_sharing(graphs)? {
                self.add(Source::built(&name, cx), None, &compiler)
                    .within(|| format!("method {name:?}"))?;
            }
        }
        self.pipeline.report().warnings.extend(self.idle_patterns.iter().map(|pattern| {
            format!("the pattern {:?} matches no op to keep on the CPU", pattern.pattern())
        }));
        let (mut methods, shapes): (Vec<_>, _) = self.lay_out()?.into_iter().unzip();
        let is_language = self.derived.contains_key(language::USES_CACHE);
        let takes_ends = is_language && self.take_ends_from_tokenizer();
        let pipeline = &self.pipeline;
        for name in pipeline.compiler.measuring.calls.keys() {
            ensure!(
                methods.iter().any(|method| method.name == *name),
                invalid!("there are calls to calibrate {name:?} on, but no such method")
            );
        }
        for (name, value) in &language::merge(self.derived, &pipeline.compiler.constants)? {
            ensure!(!name.is_empty(), invalid!("a constant method needs a name"));
            let cx = pipeline.compiler.empty_program();
            value.output(&cx).within(|| format!("constant method {name:?}"))?;
            methods.push(pipeline.lay_out(name, cx, pipeline.compiler.target)?);
        }
        ensure!(!methods.is_empty(), invalid!("a program needs at least one method"));
        methods
            .iter()
            .flat_map(Plan::graphs)
            .for_each(|graph| pipeline.report().count_nodes(graph));
        let extracts = try_map(self.extracts, |it| Ok((it.file, extracted(it, &methods)?)))?;
        // React Native hands a language model to a runner, which reads no schema.
        let varying = match is_language {
            true => None,
            false => Varying::of(&methods, shapes, pipeline.compiler.target),
        };
        let package = pipeline.stage(Stage::LayOut, || Package::new(methods))?;
        let mut report = pipeline.report().clone();
        let idle = idle::warnings(&pipeline.compiler, &report, self.has_exports, takes_ends);
        report.warnings.extend(idle);
        report.file_bytes = package.byte_len();
        report.weight_bytes = package.named_data().map(|(_, data)| data.byte_len() as u64).sum();
        Ok(Compiled {
            package,
            extracts,
            varying,
            report,
            tokenizer: self.pipeline.compiler.measuring.tokenizer,
            is_language,
            observer: self.pipeline.compiler.observer,
            sources: self.sources,
            checkpoint: self.checkpoint,
            adapter: self.adapter,
            base: self.base,
            media: self.media,
            impossible_end: self.impossible_end,
        })
    }

    fn open(&mut self, path: &Path) -> Result<Archive> {
        self.sources.push(path.to_owned());
        self.pipeline.stage(Stage::Read, || Archive::open(path))
    }

    fn add_model(&mut self, name: &str, archive: &Archive, model: &str) -> Result<()> {
        self.check_name(name)?;
        let graph = self
            .pipeline
            .stage(Stage::Read, || archive.graph(model, &self.pipeline.compiler.read))?;
        self.add_graph(name, graph)
    }

    pub(crate) fn add_graph(&mut self, name: &str, graph: Graph) -> Result<()> {
        let graph = self.pipeline.functionalize(graph)?;
        if !self.idle_patterns.is_empty() {
            let mut ops = BTreeMap::new();
            graph.count_ops(&mut ops);
            self.idle_patterns.retain(|pattern| !ops.keys().any(|op| portable::names(pattern, op)));
        }
        self.holders.add_graph(name, &graph)?;
        self.has_exports = true;
        if self.pipeline.compiler.shares_state == Some(true) {
            self.check_name(name)?;
            self.waiting.push((name.into(), graph));
            return Ok(());
        }
        self.add(self.pipeline.exported(name, graph)?, None, &self.pipeline.compiler.clone())
    }

    /// Adds a model's methods. One that is alone may get another `name`.
    pub(crate) fn add(
        &mut self,
        mut source: Source,
        name: Option<&str>,
        compiler: &Compiler,
    ) -> Result<()> {
        if let Some(base) = source.base.take() {
            let compiler = self.add_base(*base, name, compiler)?;
            return self.add(source, name, &compiler);
        }
        let (methods, name) = (source.model.methods(), name.filter(|name| *name != FORWARD));
        ensure!(
            name.is_none() || methods.len() == 1,
            invalid!("its methods have names of their own; give none")
        );
        let leads = self.derived.is_empty()
            || name.is_none() && methods.iter().any(|it| it.name == FORWARD);
        let first = self.methods.len();
        for method in &methods {
            let (name, subject) =
                (name.unwrap_or(&method.name), Subject { source: &source, method });
            self.check_name(name)?;
            let mut options = compiler.for_role(method.role);
            let cx = self.pipeline.lower(subject, &options, compiler.passes.dtype)?;
            if source.checkpoint.is_some() && method.role != Role::Repeat {
                self.holders.add_built(name, &cx);
            }
            self.sources.extend(cx.notes().files.iter().map(|file| file.to_path_buf()));
            let derived = language::runner_constants(&cx, options.passes.dtype)?;
            if leads {
                (self.derived, self.leader) = (derived, name.into());
            }
            if method.role == Role::Repeat && !options.measuring.calls.contains_key(name) {
                options.passes.tuned = self.tuned.clone();
            } else {
                options.passes = self.pipeline.tune(name, subject, &options, &self.tuned)?;
            }
            self.tuned = options.passes.tuned.clone();
            self.methods.push((name.into(), Ops::new(cx), options));
        }
        if leads {
            self.lead_with(&source);
        }
        self.sources.extend(source.files);
        drop(source.model);
        self.methods[first..].iter().try_for_each(|(_, b, options)| {
            self.pipeline
                .stage(Stage::Passes, || passes::run_until_joining(&b.lock().cx, &options.passes))
        })
    }

    /// Compiles a model without its adapter, and gives the options that round its weights alike.
    fn add_base(
        &mut self,
        base: Source,
        name: Option<&str>,
        compiler: &Compiler,
    ) -> Result<Compiler> {
        ensure!(self.base.is_none(), invalid!("Compiler::swappable is for one checkpoint"));
        let (mut alone, mut alike) = (compiler.methods(), compiler.clone());
        alike.passes.shared_codes = Some(Arc::default());
        alone.add(base, name, &alike)?;
        (alike.passes.tuned, alike.measuring.is_done) = (alone.tuned.clone(), true);
        let Compiled { package, report, .. } = alone.finish()?;
        self.pipeline.report().formats.extend(report.formats);
        self.base = Some(package);
        Ok(alike)
    }

    /// Makes a model's constants and its tokenizer the program's.
    fn lead_with(&mut self, Source { model, checkpoint, adapter, .. }: &Source) {
        let (own, given) =
            (model.constants(&self.pipeline.compiler.request()), &self.pipeline.compiler.constants);
        let ends = [given, &own].into_iter().find_map(|all| all.get("get_eos_ids"));
        if checkpoint.is_some() {
            (self.checkpoint, self.adapter) = (checkpoint.clone(), adapter.clone());
            self.media = super::folder::media(&**model, &own);
            self.extracts = model.extracts(&self.pipeline.compiler.request());
            self.impossible_end = ends
                .zip(model.vocabulary())
                .and_then(|(ends, count)| language::impossible_end(ends, count));
        }
        self.derived.extend(own.into_iter().filter(|(name, _)| !given.contains_key(name)));
    }

    /// An export's graph does not say which tokens end an answer. Tells whether its tokenizer did.
    fn take_ends_from_tokenizer(&mut self) -> bool {
        let compiler = &self.pipeline.compiler;
        if self.checkpoint.is_some() || compiler.constants.contains_key("get_eos_ids") {
            return false;
        }
        let named = compiler.measuring.tokenizer.iter();
        let folder = named.map(|path| match path.parent() {
            Some(folder) if path.ends_with("tokenizer.json") => folder,
            _ => path,
        });
        let ends = BTreeSet::from_iter(folder.flat_map(|folder| tokens_in(folder, None).ends));
        let has_ends = !ends.is_empty();
        self.derived.extend(has_ends.then(|| ("get_eos_ids".into(), Vec::from_iter(ends).into())));
        has_ends
    }

    /// Finishes the passes, which join only the layers that every method which has them can join.
    fn lay_out(&mut self) -> Result<Vec<(Plan, Shapes)>> {
        let (methods, pipeline) = (std::mem::take(&mut self.methods), &self.pipeline);
        let joins = methods
            .iter()
            .filter(|_| methods.len() > 1)
            .map(|(_, b, options)| passes::joins(&b.lock().cx, &options.passes));
        let sharing = Arc::new(passes::Sharing::between(&joins.collect::<Result<Vec<_>>>()?));
        let finish = |(name, b, options): (String, Ops, Compiler)| {
            let (cx, all) =
                (b.into_context(), passes::Options { sharing: sharing.clone(), ..options.passes });
            let finished = pipeline.stage(Stage::Passes, || passes::run_from_joining(&cx, &all));
            if name == self.leader {
                language::note_longest_call(&mut self.derived, &cx);
            }
            finished
                .and_then(|()| {
                    let shapes = Shapes::of(&cx.program());
                    Ok((pipeline.lay_out(&name, cx, options.target)?, shapes))
                })
                .within(|| format!("method {name:?}"))
        };
        methods.into_iter().map(finish).collect()
    }

    fn check_name(&self, name: &str) -> Result<()> {
        ensure!(!name.is_empty(), invalid!("a method needs a name"));
        ensure!(
            self.methods.iter().all(|(own, ..)| own != name)
                && self.waiting.iter().all(|(own, _)| own != name),
            invalid!("two methods are named {name:?}; give each a name of its own")
        );
        Ok(())
    }
}

fn extracted(extract: &Extract, plans: &[Plan]) -> Result<Package> {
    let renamed = |plan: &Plan| {
        let (_, name) = extract.methods.iter().find(|(own, _)| *own == plan.name)?;
        Some(Plan { name: name.to_string(), ..plan.clone() })
    };
    Package::new(plans.iter().filter_map(renamed).collect())
}
