//! Process 1: sets the guest up, does the host's job and reports on it.

mod channel;
mod checks;
mod command;
mod fetch;
mod kernel_log;
mod mounts;
mod processes;
mod system;

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    sync::mpsc::{self, Sender},
    thread,
};

use anyhow::{Context, Result};
use channel::Channel;
use kernel_log::KernelLog;
use nix::sys::reboot::{RebootMode, reboot};
use perfclock_protocol::{ByteBuf, Event, JOB_PATH, Job, Request, Share, Task, read_message};
pub(crate) use system::CLOCKSOURCE;

pub(crate) fn main() -> ! {
    match reach_host() {
        Ok((channel, job)) => {
            if let Err(error) = serve(channel, &job) {
                channel.send(&Event::Broken(format!("{error:#}")));
            }
        }
        Err(error) => {
            eprintln!("perfclock-guest: {error:#}");
            let _ = reboot(RebootMode::RB_POWER_OFF);
        }
    }
    // The host stops the machine once it has read everything. Powering off could lose the end.
    loop {
        thread::park();
    }
}

fn reach_host() -> Result<(&'static Channel, Job)> {
    mounts::leave_first_mount().context("cannot mount the root again")?;
    mounts::mount_kernels()?;
    let job: Job = File::open(JOB_PATH)
        .and_then(read_message)
        .context("cannot read the job; is the harness older than the guest's source?")?;
    system::load_modules(&job.modules)?;
    Ok((Channel::open()?, job))
}

fn serve(channel: &'static Channel, job: &Job) -> Result<()> {
    system::prepare()?;
    // Before the shares are mounted, so that no link is made in one.
    if !job.shares.iter().any(Share::is_root) {
        system::install_tools()?;
        system::install_config("/boot".as_ref())?;
    }
    mounts::mount_shares(&job.shares)?;
    match job.task {
        Task::Checks { .. } => system::await_final_clocksource(),
        Task::Commands(_) => system::set_date_if_unknown(job.unix_seconds)?,
    }
    let log = KernelLog::follow(channel)?;
    channel.send(&Event::Hello(system::describe()?));

    let (input_sender, input) = mpsc::channel();
    thread::spawn(move || answer_requests(channel, &input_sender));
    let (environment, mut input) = (&job.environment, Some(input));
    match &job.task {
        Task::Checks { runs, virtual_time } => {
            checks::run_all(channel, log, environment, runs, *virtual_time)
        }
        Task::Commands(specs) => specs.iter().try_for_each(|spec| {
            let input = input.take_if(|_| spec.takes_input);
            command::run(channel, log, environment, spec, input)
        }),
    }
}

fn answer_requests(channel: &Channel, input: &Sender<ByteBuf>) {
    processes::favour_this_thread();
    while let Ok(request) = channel.receive() {
        match request {
            Request::Ping => channel.send(&Event::Alive),
            Request::DescribeTasks => channel.send(&Event::Tasks(processes::describe())),
            Request::Input(bytes) => drop(input.send(bytes)),
            Request::Resize(size) => command::resize(size),
            Request::Fetch(path) => fetch::send(channel, OsStr::from_bytes(&path).as_ref()),
        }
    }
}
