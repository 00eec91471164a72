//! The real environment, files and time, for flags and server declarations to read.

use std::path::Path;
use std::time::SystemTime;
use std::{env, io};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use stepgraph_schema::Host;

#[derive(Clone, Copy, Default)]
pub(crate) struct SystemHost<'a> {
    pub(crate) envelope_dir: Option<&'a Path>,
}

impl Host for SystemHost<'_> {
    fn var(&self, name: &str) -> Option<String> {
        match name {
            "STEPGRAPH" => env::current_exe().ok()?.to_str().map(str::to_owned),
            "ENVELOPE_DIR" => self.envelope_dir?.to_str().map(str::to_owned),
            _ => env::var(name).ok(),
        }
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        match path {
            "-" => super::read_stdin(),
            _ => super::read_file(Path::new(path)),
        }
    }

    fn is_folder(&self, path: &str) -> bool {
        Path::new(path).is_dir()
    }

    fn now(&self) -> Option<(SystemTime, i32)> {
        let now = Timestamp::now();
        Some((
            SystemTime::now(),
            TimeZone::system().to_offset(now).seconds(),
        ))
    }
}
