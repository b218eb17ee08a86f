//! Takes one case along the path of a user's file: read, compile, serialize, interpret.

use std::path::Path;

use aten_mlx::{Compiled, Compiler, Error, ErrorKind, Inspection, Interpreter, Target};

use super::compare::difference;
use super::fixture::{Call, Case, Value};
use crate::support::WRONG_HANDLER;
use crate::support::bytes;

/// What went wrong, if anything did.
type Outcome = Result<(), String>;

pub fn compiler(case: &Case, target: Target) -> Compiler {
    case.default_bound
        .into_iter()
        .fold(Compiler::new().target(target).fallback(false), Compiler::default_bound)
}

pub fn compile(case: &Case, pt2: &Path, target: Target) -> aten_mlx::Result<Compiled> {
    compiler(case, target).compile(pt2)
}

/// Checks the case for the newest target, with and without the passes, and for the oldest target
/// that it should run on.
pub fn check(case: &Case, pt2: &Path) -> Outcome {
    if let Some(fragment) = &case.refused {
        return expect_error(compile(case, pt2, Target::default()).err(), fragment, "compile");
    }
    let oldest = match &case.since {
        Some(since) => since.parse().map_err(|error| format!("since: {error}"))?,
        None => Target::ALL[0],
    };
    let newest = compile_and_run(case, pt2, Target::default(), true, None)?;
    compile_and_run(case, pt2, Target::default(), false, Some(&newest))
        .map_err(|problem| format!("without the passes: {problem}"))?;
    compile_and_run(case, pt2, oldest, true, Some(&newest))
        .map_err(|problem| format!("for target {oldest}: {problem}"))?;
    match Target::ALL.iter().rfind(|&&target| target < oldest) {
        Some(&older) => {
            expect_error(compile(case, pt2, older).err(), "", &format!("compile for {older}"))
        }
        None => Ok(()),
    }
}

/// Returns the program, which is not run again if it is `already_run`.
fn compile_and_run(
    case: &Case,
    pt2: &Path,
    target: Target,
    optimize: bool,
    already_run: Option<&[u8]>,
) -> Result<Vec<u8>, String> {
    let compiled =
        compiler(case, target).optimize(optimize).compile(pt2).map_err(|error| describe(&error))?;
    if let Some(fragment) = &case.warns {
        let warnings = compiled.warnings();
        if !warnings.iter().any(|warning| warning.contains(fragment)) {
            return Err(format!("no warning has {fragment:?}: {warnings:?}"));
        }
    }
    let pte = bytes(&compiled);
    if already_run == Some(&pte) {
        return Ok(pte);
    }
    run_calls(case, pte.clone(), target).map(|()| pte)
}

fn check_problems(pte: &[u8], target: Target) -> Outcome {
    let inspection = Inspection::from_bytes(pte.to_vec()).map_err(|error| describe(&error))?;
    match inspection.with_target(target).problems() {
        [] => Ok(()),
        problems => Err(problems.join("\n")),
    }
}

pub fn run_calls(case: &Case, pte: Vec<u8>, target: Target) -> Outcome {
    check_problems(&pte, target)?;
    let mut interpreter = Interpreter::from_bytes(pte).map_err(|error| describe(&error))?;
    for (k, call) in case.calls.iter().enumerate() {
        run(&mut interpreter, call, case.exact, target)
            .map_err(|problem| format!("call {k}: {problem}"))?;
    }
    Ok(())
}

fn run(interpreter: &mut Interpreter, call: &Call, exact: bool, target: Target) -> Outcome {
    let inputs: Vec<_> = call.inputs.iter().map(Value::array).collect();
    let result = interpreter.run("forward", &inputs);
    if let Some(fragment) = &call.fails {
        // Only from 1.4 on can a check say what failed.
        let fragment = if target < Target::V1_4 { "" } else { fragment };
        return expect_error(result.err(), fragment, "call");
    }
    let outputs = result.map_err(|error| describe(&error))?;
    if outputs.len() != call.outputs.len() {
        return Err(format!("{} outputs, not {}", outputs.len(), call.outputs.len()));
    }
    let mut differences = Vec::new();
    for (n, (got, want)) in outputs.iter().zip(&call.outputs).enumerate() {
        if let Some(difference) = difference(got, &want.array(), exact) {
            let name = format!("output {n} {}", want.label);
            differences.push(format!("{} {difference}", name.trim_end()));
        }
    }
    if differences.is_empty() { Ok(()) } else { Err(differences.join("\n")) }
}

/// A bug of ours is never the expected error.
fn expect_error(error: Option<Error>, fragment: &str, step: &str) -> Outcome {
    let error = error.ok_or_else(|| format!("the {step} succeeded, and should have failed"))?;
    if blames_us(&error) || !error.to_string().contains(fragment) {
        return Err(format!("the {step} should fail with {fragment:?}, not {}", describe(&error)));
    }
    Ok(())
}

/// These graphs are sound, so where the message leaves the choice, the handler is wrong.
fn blames_us(error: &Error) -> bool {
    error.kind() == ErrorKind::Internal || error.to_string().contains(WRONG_HANDLER)
}

fn describe(error: &Error) -> String {
    format!("{:?}: {error}", error.kind())
}
