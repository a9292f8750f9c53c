//! Keeps to `--jobs`. A guest that only waits for late kernel reports does not count.

use std::sync::{
    Mutex,
    mpsc::{self, Receiver, Sender},
};

/// How many guests there can be for each job. So many tests end in one guest's wait.
pub(super) const GUESTS_PER_SEAT: usize = 6;

pub(super) struct Seats {
    free: Mutex<Receiver<()>>,
    freed: Sender<()>,
}

/// The right to run a test, until it is dropped.
pub(super) struct Seat<'a>(&'a Sender<()>);

impl Seats {
    pub(super) fn new(count: usize) -> Self {
        let (freed, free) = mpsc::channel();
        (0..count).for_each(|_| drop(Seat(&freed)));
        Self {
            free: free.into(),
            freed,
        }
    }

    /// Waits for one.
    pub(super) fn take(&self) -> Option<Seat<'_>> {
        self.free.lock().ok()?.recv().ok()?;
        Some(Seat(&self.freed))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let _ = self.0.send(());
    }
}
