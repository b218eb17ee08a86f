//! Whatever stops the command, the user's files stay as they were.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::TempDir;

use crate::cli::Ended;
use crate::support::in_crate;

/// Holds `model.pt2`, `io`, and the earlier outputs `old.pte` and `old.ptd`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        for (from, to) in [("circle.pt2", "model.pt2"), ("circle.io.safetensors", "io")] {
            let bytes = fs::read(in_crate("examples").join(from)).unwrap();
            fs::write(folder.path().join(to), bytes).unwrap();
        }
        let folder = Self(folder);
        folder.run("compile model.pt2 -o old.pte --weights old.ptd --no-optimize").succeeded();
        folder
    }

    /// The binary, in a process that the shell commands of `setup` have prepared.
    fn command(&self, setup: &str, arguments: &str) -> Command {
        let mut command = Command::new("sh");
        command.args([
            "-c",
            &format!("{setup}\nexec \"$@\""),
            "sh",
            env!("CARGO_BIN_EXE_aten-mlx"),
        ]);
        command.args(arguments.split(' ')).current_dir(&self.0);
        command
    }

    fn run_after(&self, setup: &str, arguments: &str) -> Ended {
        Ended::of(&mut self.command(setup, arguments))
    }

    fn run(&self, arguments: &str) -> Ended {
        self.run_after("", arguments)
    }

    fn link(&self, name: &str, target: &str) {
        symlink(target, self.0.path().join(name)).unwrap();
    }

    /// The checksum of each regular file, hidden ones too.
    fn files(&self) -> BTreeMap<String, u32> {
        let entries = fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_type().unwrap().is_file());
        let sum = |entry: &fs::DirEntry| crc32fast::hash(&fs::read(entry.path()).unwrap());
        files.map(|entry| (entry.file_name().into_string().unwrap(), sum(&entry))).collect()
    }

    /// Starts a compile that stalls with its temporary made, since nothing reads the pipe.
    fn stalled_compile(&self, setup: &str) -> Child {
        // A child inherits an ignored signal, as in a background job, but not a caught one.
        for signal in [SIGHUP, SIGINT] {
            signal_hook::flag::register_conditional_default(signal, Arc::new(true.into())).unwrap();
        }
        let (count, start) = (self.files().len(), Instant::now());
        let setup = format!("mkfifo pipe; {setup}");
        let child = self.command(&setup, "compile model.pt2 -o old.pte --weights pipe").spawn();
        let mut child = child.unwrap();
        while self.files().len() == count {
            if start.elapsed() > Duration::from_secs(60) {
                child.kill().unwrap();
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
        child
    }
}

fn send(signal: i32, child: &Child) {
    let kill = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

#[test]
fn a_signal_ends_the_compile_and_leaves_no_temporary() {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        let folder = Folder::new();
        let before = folder.files();
        let mut child = folder.stalled_compile("");
        send(signal, &child);
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(folder.files(), before);
    }
}

#[test]
fn a_signal_that_nohup_ignores_stays_ignored() {
    let folder = Folder::new();
    let mut child = folder.stalled_compile("trap '' HUP");
    send(SIGHUP, &child);
    send(SIGTERM, &child);
    assert_eq!(child.wait().unwrap().signal(), Some(SIGTERM));
}

#[test]
fn a_failing_write_is_named_and_changes_nothing() {
    let folder = Folder::new();
    let before = folder.files();
    for (blocks, arguments, file) in [
        (1, "compile model.pt2 -o old.pte", "old.pte"),
        (1, "compile model.pt2 -o new.pte", "new.pte"),
        (1, "compile model.pt2 -o old.pte --weights old.ptd", "old.pte"),
        (1, "compile model.pt2 -o /dev/null --weights old.ptd", "old.ptd"),
        (0, "run old.pte --weights old.ptd --inputs io -o out", "out"),
    ] {
        let ended = folder.run_after(&format!("ulimit -f {blocks}"), arguments);
        ended.failed_with(1, &format!("cannot write {file}: File too large"));
        assert_eq!(folder.files(), before, "{arguments}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_under_either_file_of_a_pair_keeps_the_other() {
    let folder = Folder::new();
    let before = folder.files();
    for outputs in ["-o old.pte --weights /dev/full", "-o /dev/full --weights old.ptd"] {
        let ended = folder.run(&format!("compile model.pt2 {outputs}"));
        ended.failed_with(1, "cannot write /dev/full: No space left");
        assert_eq!(folder.files(), before, "{outputs}");
    }
}

#[test]
fn a_closed_pipe_is_no_panic() {
    let folder = Folder::new();
    for (arguments, status) in [
        ("--help", 0),
        ("--version", 0),
        ("ops", 0),
        ("completions zsh", 0),
        ("inspect model.pt2", 0),
        ("inspect old.pte --weights old.ptd --listing", 0),
        ("inspect old.pte --weights old.ptd --json", 0),
        ("verify model.pt2 --expect io", 0),
        ("compile model.pt2 -o new.pte --dump-ir all --timings --keep-on-cpu nothing", 0),
        ("compile model.pt2 -o /dev/stdout", 1),
        ("run new.pte --inputs io -o /dev/stdout", 1),
        ("compile missing.pt2 -o new.pte", 1),
        ("compile", 2),
    ] {
        let closed = || Stdio::from(io::pipe().unwrap().1);
        // Another test's child can hold the reading end for a moment, between fork and exec.
        let ends_so = |_| {
            let mut command = folder.command("", arguments);
            let code = command.stdout(closed()).stderr(closed()).status().unwrap().code();
            assert!(code == Some(status) || code == Some(0), "{arguments}: {code:?}");
            code == Some(status)
        };
        assert!((0..3).any(ends_so), "{arguments} succeeds");
    }
}

#[test]
fn no_input_is_replaced_by_any_path_to_it() {
    let folder = Folder::new();
    fs::create_dir(folder.0.path().join("sub")).unwrap();
    folder.link("here", ".");
    let before = folder.files();
    let run = "run old.pte --weights old.ptd --inputs io -o";
    for (command, input, cause) in [
        ("compile model.pt2 -o", "model.pt2", "is the model being compiled"),
        ("compile to-model.pt2 -o new.pte --weights", "model.pt2", "is the model being compiled"),
        ("compile named=model.pt2 -o", "model.pt2", "is the model being compiled"),
        (run, "io", "is an input of this run"),
        (run, "old.pte", "is an input of this run"),
        (run, "old.ptd", "is an input of this run"),
        ("compile model.pt2 -o new.pte --weights", "new.pte", "both the program and its weights"),
    ] {
        if !folder.0.path().join(format!("to-{input}")).is_symlink() {
            folder.link(&format!("to-{input}"), input);
        }
        for prefix in ["", "./", "sub/../", "here/", "to-"] {
            folder.run(&format!("{command} {prefix}{input}")).failed_with(1, cause);
            assert_eq!(folder.files(), before, "{command} {prefix}{input}");
        }
    }
}

#[test]
fn a_hard_link_as_output_leaves_the_model() {
    let folder = Folder::new();
    let before = folder.files();
    folder.run_after("ln model.pt2 twin", "compile model.pt2 -o twin").succeeded();
    assert_eq!(folder.files()["model.pt2"], before["model.pt2"]);
}

#[test]
fn a_dangling_link_is_written_through_and_a_loop_is_refused() {
    let folder = Folder::new();
    fs::create_dir(folder.0.path().join("sub")).unwrap();
    folder.link("sub/latest.pte", "../new.pte");
    folder.run("compile model.pt2 -o sub/latest.pte").succeeded();
    assert!(folder.0.path().join("sub/latest.pte").is_symlink());
    folder.run("inspect new.pte").succeeded();
    folder.link("loop", "loop");
    folder.run("compile model.pt2 -o loop").failed_with(1, "cannot write loop: its symbolic links");
}

#[test]
fn a_read_only_output_is_refused() {
    let folder = Folder::new();
    fs::set_permissions(folder.0.path().join("old.ptd"), Permissions::from_mode(0o444)).unwrap();
    let before = folder.files();
    let ended = folder.run("compile model.pt2 -o old.pte --weights old.ptd");
    ended.failed_with(1, "cannot write old.ptd: it is read-only");
    assert_eq!(folder.files(), before);
}

#[test]
fn a_program_that_cannot_be_saved_leaves_the_weights() {
    let folder = Folder::new();
    fs::write(folder.0.path().join("old.ptd"), "other weights").unwrap();
    let before = folder.files();
    for output in ["missing/", "missing/.", "missing/new.pte", "old.pte/", &"long".repeat(99)] {
        for weights in ["old.ptd", "new.ptd"] {
            let ended = folder.run(&format!("compile model.pt2 -o {output} --weights {weights}"));
            ended.failed_with(1, "cannot write");
            assert_eq!(folder.files(), before, "{output}");
        }
    }
}
