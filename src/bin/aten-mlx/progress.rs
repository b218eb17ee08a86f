//! The progress bar of a download or a long compile. It draws only on a terminal.

use std::time::{Duration, Instant};

use aten_mlx::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A compile that ends sooner shows no bar.
const PATIENCE: Duration = Duration::from_millis(300);

pub struct Bar(ProgressBar);

impl Bar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{msg:14} {wide_bar} {bytes} of {total_bytes}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub fn callback(&self) -> impl Fn(Progress) + Send + Sync + 'static {
        let (bar, start) = (self.0.clone(), Instant::now());
        move |progress| match progress {
            _ if start.elapsed() < PATIENCE => {}
            Progress::Started(stage) => bar.set_message(format!("{stage:?}")),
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

    /// Runs `print` with the bar out of the way.
    pub fn suspend(&self, print: impl FnOnce()) {
        if self.0.message().is_empty() { print() } else { self.0.suspend(print) }
    }

    pub fn finish(self) {
        self.0.finish_and_clear();
    }
}
