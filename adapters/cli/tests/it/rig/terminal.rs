//! A pseudo-terminal for a process's stdin and stderr.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::{Running, wait_until};

pub(crate) struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    pub(crate) fn start(mut command: Command) -> (Self, Running) {
        let keyboard = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        grantpt(&keyboard).unwrap();
        unlockpt(&keyboard).unwrap();
        let name = ptsname(&keyboard, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let line = rustix::fs::open(name, flags, Mode::empty()).unwrap();
        let running = Running::start_with(command.env("TERM", "xterm"), |command| {
            command.stdin(line.try_clone().unwrap()).stderr(line);
        });
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut source, sink) = (keyboard.try_clone().unwrap(), Arc::clone(&screen));
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..length]);
            }
        });
        (Self { keyboard, screen }, running)
    }

    #[track_caller]
    pub(crate) fn await_text(&self, text: &str) {
        wait_until(text, || {
            String::from_utf8_lossy(&self.screen.lock().unwrap()).contains(text)
        });
    }

    #[track_caller]
    pub(crate) fn answer(&mut self, prompt: &str, line: &str) {
        self.await_text(prompt);
        writeln!(self.keyboard, "{line}").unwrap();
    }
}
