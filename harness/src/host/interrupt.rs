//! Clean-up for when a signal ends the harness, and destructors do not run.
//!
//! Nothing here runs on SIGKILL, so a child must also arrange to die with its parent.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
    low_level::{emulate_default_handler, raise},
};

type Actions = BTreeMap<u64, Box<dyn FnOnce() + Send>>;

static ACTIONS: Mutex<Actions> = Mutex::new(BTreeMap::new());

fn actions() -> MutexGuard<'static, Actions> {
    ACTIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn install() -> anyhow::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    thread::spawn(move || {
        let mut signals = signals.forever();
        if let Some(signal) = signals.next() {
            if Grace::begin() {
                signals.next();
            }
            // The lock is held to the end. That parks any thread that drops a `Guard`,
            // before it can report its killed child as a failure.
            let mut actions = actions();
            while let Some((_, action)) = actions.pop_last() {
                action();
            }
            let _ = emulate_default_handler(signal);
        }
    });
    Ok(())
}

/// Runs `action` if INT, TERM or HUP arrives while the guard lives, newest first.
pub(crate) fn on_signal(action: impl FnOnce() + Send + 'static) -> Guard {
    hold().on_signal(action)
}

/// Puts off the handling of signals, so that a child can be started and guarded in one step.
/// The holder must not drop a `Guard`.
pub(crate) fn hold() -> Hold {
    Hold(actions())
}

pub(crate) struct Hold(MutexGuard<'static, Actions>);

impl Hold {
    pub(crate) fn on_signal(mut self, action: impl FnOnce() + Send + 'static) -> Guard {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let key = NEXT.fetch_add(1, Ordering::Relaxed);
        self.0.insert(key, Box::new(action));
        Guard(key)
    }
}

#[must_use = "dropping the guard cancels the action"]
pub(crate) struct Guard(u64);

impl Drop for Guard {
    fn drop(&mut self) {
        actions().remove(&self.0);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    None,
    Offered,
    Begun,
    Noticed,
}

static GRACE: Mutex<Stage> = Mutex::new(Stage::None);

fn stage() -> MutexGuard<'static, Stage> {
    GRACE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives its holder time to save something after a signal. The signal takes its course when this
/// is dropped, or when a second one comes.
pub(crate) struct Grace(());

impl Grace {
    pub(crate) fn offer() -> Self {
        *stage() = Stage::Offered;
        Self(())
    }

    /// A holder that does not ask this within a few seconds is taken to be stuck.
    pub(crate) fn has_begun(&self) -> bool {
        let mut stage = stage();
        if *stage == Stage::Begun {
            *stage = Stage::Noticed;
        }
        *stage == Stage::Noticed
    }

    fn begin() -> bool {
        let mut now = stage();
        if *now != Stage::Offered {
            return false;
        }
        *now = Stage::Begun;
        thread::spawn(|| {
            thread::sleep(Duration::from_secs(5));
            if *stage() == Stage::Begun {
                let _ = raise(SIGTERM);
            }
        });
        true
    }
}

impl Drop for Grace {
    fn drop(&mut self) {
        if std::mem::replace(&mut *stage(), Stage::None) != Stage::Offered {
            // It only wakes the handler, which ends the process with the first signal.
            let _ = raise(SIGTERM);
            loop {
                thread::park();
            }
        }
    }
}
