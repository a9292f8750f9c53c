//! What a guest that has died can still tell.

use anyhow::{Result, anyhow};
use perfclock_protocol::{Event, Request};

use super::{Death, LAST_WORDS, Session, Turn};
use crate::{
    exit::Fault,
    text::printable,
    vm::{PostMortem, post_mortem, symbols::Symbols},
};

const CONSOLE_LINES: usize = 80;

impl Session<'_> {
    /// Examines a guest that has died. It is of no use afterwards.
    pub(crate) fn post_mortem(&mut self, death: Death) -> Result<PostMortem> {
        let kernel = self.setting.kernel;
        let symbols = self.symbols.get_or_init(|| Symbols::of(kernel));
        let cpus = post_mortem::examine(&mut self.qemu.vm, kernel.arch, symbols)?;
        let mut tasks = None;
        if matches!(death, Death::Hung | Death::Storm) && self.hello.is_some() {
            self.qemu.vm.resume()?;
            self.requests.send(&Request::DescribeTasks);
            let deadline = self.now() + LAST_WORDS;
            while tasks.is_none()
                && self.now() <= deadline
                && let Turn::Said(event) = self.next(Some(deadline))?
            {
                if let Event::Tasks(text) = event {
                    tasks = Some(self.annotate(&text));
                }
            }
        }
        self.is_silent = tasks.is_none();
        let console = printable(&String::from_utf8_lossy(&self.console).replace('\r', ""));
        let lines: Vec<_> = console.lines().collect();
        let console = self.annotate(&lines[lines.len().saturating_sub(CONSOLE_LINES)..].join("\n"));
        Ok(PostMortem {
            cpus,
            tasks,
            console,
        })
    }

    /// An error that starts with `headline` and has the post-mortem.
    pub(crate) fn obituary(&mut self, death: Death, headline: &str) -> anyhow::Error {
        match self.post_mortem(death) {
            Ok(found) => {
                anyhow!("{headline}\n{}", found.to_string().trim_end()).context(Fault::Guest)
            }
            Err(error) => error.context(headline.to_owned()),
        }
    }
}
