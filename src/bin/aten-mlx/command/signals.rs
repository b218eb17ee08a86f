//! Removes half-written files when the command is interrupted.
//!
//! If a handler cannot be installed, the command still works, and only leaves a temporary behind.

/// The signal still ends the process, so that a shell's loop or `make` stops too.
#[cfg(unix)]
pub fn clean_up_when_interrupted() {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
    use signal_hook::iterator::Signals;
    use signal_hook::low_level::emulate_default_handler;

    // Catching SIGXFSZ makes a write past `ulimit -f` fail as it would on a full disk.
    let Ok(mut signals) = Signals::new([SIGXFSZ]) else { return };
    let handle = signals.handle();
    let watcher = std::thread::Builder::new().spawn(move || {
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            let _no_more_saves = aten_mlx::abandon_saves();
            emulate_default_handler(signal).ok();
        }
    });
    if watcher.is_ok() {
        for signal in [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal)) {
            handle.add_signal(signal).ok();
        }
    }
}

/// Whether the parent, such as `nohup`, asked that this signal end nothing.
#[cfg(unix)]
#[expect(unsafe_code, reason = "neither std nor signal-hook can read a signal's action")]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(windows)]
pub fn clean_up_when_interrupted() {
    const STATUS_CONTROL_C_EXIT: u32 = 0xC000_013A;
    let handler = || {
        let _no_more_saves = aten_mlx::abandon_saves();
        std::process::exit(STATUS_CONTROL_C_EXIT.cast_signed());
    };
    ctrlc::set_handler(handler).ok();
}

#[cfg(not(any(unix, windows)))]
pub fn clean_up_when_interrupted() {}
