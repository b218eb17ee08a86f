//! The progress bar of a download, a long compile or a transcription. It draws only on a terminal;
//! elsewhere, calibration leaves a line now and then.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use aten_mlx::Progress;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

/// A compile that ends sooner shows no bar.
const PATIENCE: Duration = Duration::from_millis(300);
/// The time between two lines, where there is no terminal.
const QUIET: Duration = Duration::from_secs(30);
const BYTES: &str = "{msg:14} {wide_bar} {bytes} of {total_bytes}";
const WORK: &str = "{msg:14} {wide_bar} {percent}%, {prefix} left";
const HEARD: &str = "{msg:14} {wide_bar} {pos} of {len} s";
const HEARD_SO_FAR: &str = "{msg:14} {pos} s";

pub struct Bar(ProgressBar);

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

impl Bar {
    pub fn new() -> Self {
        Self(
            ProgressBar::no_length().with_style(style(BYTES)).with_finish(ProgressFinish::AndClear),
        )
    }

    pub fn callback(&self) -> impl Fn(Progress) + Send + Sync + 'static {
        let (bar, start) = (self.0.clone(), Instant::now());
        let times = Mutex::new([start; 2]);
        move |progress| match progress {
            Progress::Measured { done, total } => {
                let [begun, told] = &mut *times.lock().unwrap_or_else(PoisonError::into_inner);
                if done == 0 {
                    *begun = Instant::now();
                    return;
                }
                let left =
                    HumanDuration(begun.elapsed().mul_f64((total - done) as f64 / done as f64));
                bar.set_style(style(if done < total { WORK } else { BYTES }));
                bar.set_prefix(left.to_string());
                bar.set_length(total);
                bar.set_position(done);
                bar.set_message("Measure");
                if bar.is_hidden() && told.elapsed() > QUIET {
                    *told = Instant::now();
                    super::eprint(format_args!("measuring: {}%, {left} left", 100 * done / total));
                }
            }
            _ if start.elapsed() < PATIENCE => {}
            Progress::Started(stage) => bar.set_message(format!("{stage:?}")),
            Progress::Downloaded { bytes, total } => {
                bar.set_length(total);
                bar.set_position(bytes);
                bar.set_message("Download");
            }
            Progress::Written { bytes, total } => {
                bar.set_length(total);
                bar.set_position(bytes);
                bar.set_message("Write");
            }
            _ => {}
        }
    }

    pub fn download_callback(&self) -> impl Fn(u64, u64) + Send + Sync + 'static {
        let bar = self.0.clone();
        move |bytes, total| {
            bar.set_length(total);
            bar.set_position(bytes);
            bar.set_message("Download");
        }
    }

    pub fn transcription_callback(&self) -> impl Fn(f64, Option<f64>) + Send + Sync + 'static {
        let bar = self.0.clone();
        move |seconds, total| {
            bar.set_style(style(if total.is_some() { HEARD } else { HEARD_SO_FAR }));
            bar.update(|state| {
                state.set_len(total.unwrap_or(seconds) as u64);
                state.set_pos(seconds as u64);
            });
            bar.set_message("Transcribe");
        }
    }

    pub fn is_hidden(&self) -> bool {
        self.0.is_hidden()
    }

    /// Runs `print` with the bar out of the way.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        if self.0.message().is_empty() { print() } else { self.0.suspend(print) }
    }

    pub fn finish(self) {
        self.0.finish_and_clear();
    }
}
