//! Turns a node that is not lowered into a call of a CPU kernel.

use smallvec::SmallVec;

use super::Driver;
use crate::front::graph::{Arg, Node, Recorded, ValueId};
use crate::ir::{Def, Inst, Kernel, Type};
use crate::ops::portable::{Signature, adapt, kernel_op};
use crate::ops::prelude::*;
use crate::{ErrorKind, Fallback};

/// The release whose portable kernels are listed.
const PORTABLE_RELEASE: Target = Target::V1_6;

impl Driver<'_> {
    /// Lowers a node outside every region, or leaves it to a kernel.
    pub(super) fn node_or_kernel(&self, node: &Node) -> Result<()> {
        let op = &node.op;
        if let Some(pattern) = self.fallback.pattern_for(op) {
            match self.kernel(node, &format!("it matches {:?}", pattern.pattern())) {
                Ok(()) => return Ok(()),
                Err(error) => self.cx.warn(format!("{op} cannot be kept on the CPU: {error}")),
            }
        }
        let emitted = self.cx.program().body.len();
        let Err(error) = self.node(node) else { return Ok(()) };
        let has_kernel = self.kernels.iter().any(|kernel| kernel.is_for(op))
            || Signature::portable(kernel_op(op)).is_some();
        ensure!(
            !self.fallback.is_off && has_kernel && error.kind() == ErrorKind::Unsupported,
            error
        );
        self.cx.program_mut().body.truncate(emitted);
        self.kernel(node, &error.to_string())
            .map_err(|second| unsupported!("{error}; nor can it run on the CPU: {second}"))
    }

    /// Lowers a node of a region, where no kernel can be called.
    pub(super) fn inner_node(&self, node: &Node) -> Result<()> {
        let op = &node.op;
        if self.fallback.pattern_for(op).is_some() {
            self.cx.warn(format!("{op} cannot be kept on the CPU inside a branch, loop or region"));
        }
        self.node(node)
    }

    fn kernel(&self, node: &Node, reason: &str) -> Result<()> {
        node.args.iter().try_for_each(|(_, arg)| self.admit_operand(arg))?;
        let args = node.args.iter().map(|(name, arg)| Ok((name.clone(), self.argument(arg)?)));
        let mut args = args.collect::<Result<Vec<_>>>()?;
        let declared = || self.kernels.iter().filter(|kernel| kernel.is_for(&node.op));
        let fitting = declared().find(|kernel| kernel.bind(&args).is_ok());
        let signature = match fitting.or_else(|| declared().next()) {
            Some(signature) => signature,
            None => {
                let op = adapt(self.cx, &node.op, &mut args)?;
                ensure!(
                    self.cx.target() >= PORTABLE_RELEASE,
                    unsupported!("portable kernels need the target {PORTABLE_RELEASE}")
                );
                Signature::portable(&op).ok_or_else(|| unsupported!("it has no portable kernel"))?
            }
        };
        let (args, count) = (signature.bind(&args)?, node.results.len());
        ensure!(
            signature.gives_list || signature.out_count == count,
            unsupported!("the op has {count} results, and the kernel {}", signature.out_count)
        );
        let types = match *node.results {
            [Some(id)] if matches!(self.graph.value(id).recorded, Recorded::Unknown) => {
                vec![self.inferred_type(node, id)?]
            }
            _ => node.results.iter().map(|&id| self.result_type(id)).collect::<Result<_>>()?,
        };
        let mut results = SmallVec::new();
        for (&id, ty) in node.results.iter().flatten().zip(types) {
            let x = self.cx.program_mut().add_value(ty, Def::Region);
            self.set(id, x.into());
            results.push(x);
        }
        let Signature { name, overload, gives_list, .. } = signature.clone();
        let cause = Fallback {
            op: node.op.to_string(),
            reason: reason.into(),
            place: node.source.to_string(),
        };
        let kernel = Kernel { name, overload, args: args.into(), results, gives_list, cause };
        self.cx.program_mut().body.push(Inst::Kernel(Box::new(kernel)));
        self.cx.warn(format!("{} runs on the CPU: {reason}", node.op));
        Ok(())
    }

    /// A kernel would take a stand-in for the real thing.
    fn admit_operand(&self, arg: &Arg) -> Result<()> {
        for record in arg.values().filter_map(|id| self.graph.record(id)) {
            ensure!(
                !record.shape.contains(&Some(Size::ZERO)),
                unsupported!("an operand has no element")
            );
            record.dtype.code()?;
        }
        Ok(())
    }

    /// The functional form of an in-place op has no recorded type, so its handler is asked.
    fn inferred_type(&self, node: &Node, id: ValueId) -> Result<Type> {
        let emitted = self.cx.program().body.len();
        let result = self.node(node).and_then(|()| self.argument(&Arg::Value(id)));
        self.cx.program_mut().body.truncate(emitted);
        let x = result?.as_tensor().filter(|&x| !self.cx.is_empty(x));
        let x = x.ok_or_else(|| unsupported!("its result is not a tensor with elements"))?;
        Ok(self.cx.ty(x))
    }

    fn result_type(&self, id: Option<ValueId>) -> Result<Type> {
        let recorded = id.and_then(|id| Some((id, self.graph.record(id)?)));
        let (id, record) = recorded.ok_or_else(|| unsupported!("a result is not a tensor"))?;
        record.dtype.code()?;
        let shape = record.shape.iter().map(|size| self.translate(size.as_ref()?));
        let shape = shape.collect::<Option<Shape>>();
        let shape = shape.ok_or_else(|| unsupported!("the shape of a result depends on data"))?;
        let ty = Type::new(record.dtype, shape);
        ensure!(
            !ty.is_empty() || !self.liveness.is_read(id),
            unsupported!("a result has no element")
        );
        Ok(ty)
    }
}
