//! Asking a run in any process to stop, so that it can be cancelled.
//!
//! The request is a locked file beside the journal. It reaches one run and signals no process,
//! and it ends with the process that made it, even if the file stays.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use smol::Timer;

use stepgraph_engine::Failure;

use super::invalid;
use crate::state;

/// How often a process that waits for a journal tries its lock.
pub(super) const LOCK_INTERVAL: Duration = Duration::from_millis(100);

/// How often a run looks for a request where the system cannot notify it.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A request that stands for as long as this value lives.
struct CancelRequest {
    path: PathBuf,
    _lock: File,
}

impl CancelRequest {
    /// `None` while another process has the file locked.
    fn try_create(journal: &Path) -> io::Result<Option<Self>> {
        let path = request_path(journal);
        let mut options = OpenOptions::new();
        options.append(true).create(true).mode(state::PRIVATE);
        let file = options.open(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { path, _lock: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for CancelRequest {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// What `try_lock` gives, once whoever has `journal` locked has been asked to stop and has done so.
pub(crate) async fn stop_holder<T>(
    journal: &Path,
    try_lock: impl Fn() -> Result<Option<T>, Failure>,
) -> Result<T, Failure> {
    let mut request = None;
    loop {
        if let Some(locked) = try_lock()? {
            return Ok(locked);
        }
        if request.is_none() {
            request = CancelRequest::try_create(journal).map_err(|cause| {
                let path = journal.display();
                invalid(format!("cannot ask the run of {path} to stop: {cause}"))
            })?;
        }
        Timer::after(LOCK_INTERVAL).await;
    }
}

/// Ready once someone asks the run of `journal` to stop.
pub(crate) async fn wait(journal: &Path) {
    // A short run ends before it has paid for a watch.
    Timer::after(POLL_INTERVAL).await;
    #[cfg(target_os = "linux")]
    let watch = watch::Watch::new(journal);
    while !is_requested(journal) {
        #[cfg(target_os = "linux")]
        if let Some(watch) = &watch
            && watch.changed().await.is_ok()
        {
            continue;
        }
        Timer::after(POLL_INTERVAL).await;
    }
}

pub(crate) fn is_requested(journal: &Path) -> bool {
    let path = request_path(journal);
    let is_locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    path.is_file() && File::open(path).is_ok_and(is_locked)
}

fn request_path(journal: &Path) -> PathBuf {
    let mut path = fs::canonicalize(journal).unwrap_or_else(|_| journal.into());
    path.as_mut_os_string().push(".cancel");
    path
}

#[cfg(target_os = "linux")]
mod watch {
    use std::io;
    use std::os::fd::OwnedFd;
    use std::path::Path;
    use std::sync::LazyLock;

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use smol::Async;

    /// All runs share one, since a user may have only a few.
    static INOTIFY: LazyLock<Option<Async<OwnedFd>>> =
        LazyLock::new(|| Async::new(inotify::init(CreateFlags::CLOEXEC).ok()?).ok());

    /// Notices another process's attempts to lock a journal, which it repeats while it waits.
    pub(super) struct Watch {
        inotify: &'static Async<OwnedFd>,
        id: i32,
    }

    impl Watch {
        pub(super) fn new(journal: &Path) -> Option<Self> {
            let inotify = INOTIFY.as_ref()?;
            let id = inotify::add_watch(inotify, journal, WatchFlags::CLOSE_WRITE).ok()?;
            Some(Self { inotify, id })
        }

        /// Ready after an event of any watched journal.
        pub(super) async fn changed(&self) -> io::Result<()> {
            self.inotify.readable().await?;
            while rustix::io::read(self.inotify, &mut [0; 1024]).is_ok() {}
            Ok(())
        }
    }

    impl Drop for Watch {
        fn drop(&mut self) {
            let _ = inotify::remove_watch(self.inotify, self.id);
        }
    }
}
