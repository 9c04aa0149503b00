//! A line on the terminal that says what is being waited for.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

const FRAMES: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const FRAME_TIME: Duration = Duration::from_millis(100);

pub struct Progress {
    label: &'static str,
    since: Instant,
    is_shown: bool,
}

impl Progress {
    pub fn new(label: &'static str) -> Self {
        Self { label, since: Instant::now(), is_shown: false }
    }

    pub fn set(&mut self, label: &'static str) {
        *self = Self::new(label);
    }

    /// Draws it until it is cancelled. Off a terminal it draws nothing.
    pub async fn spin(&mut self) {
        if !io::stderr().is_terminal() {
            return std::future::pending().await;
        }
        for frame in FRAMES.into_iter().cycle() {
            tokio::time::sleep(FRAME_TIME).await;
            _ = write!(io::stderr(), "\r{frame} {} ({} s)", self.label, self.since.elapsed().as_secs());
            self.is_shown = true;
        }
    }

    /// Draws a bar in place of the spinner. Off a terminal it draws nothing, and returns false.
    pub fn bar(&mut self, done: u32, all: u32, text: &str) -> bool {
        const WIDTH: u32 = 20;
        self.is_shown = io::stderr().is_terminal();
        if self.is_shown {
            let bar = String::from_iter((1..=WIDTH).map(|cell| if cell * all <= done * WIDTH { '█' } else { '░' }));
            // Wrapping is off meanwhile, or a narrow terminal would scroll.
            _ = write!(io::stderr(), "\r\x1b[K\x1b[?7l{bar} {text}\x1b[?7h");
        }
        self.is_shown
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
