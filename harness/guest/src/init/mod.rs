//! Process 1: sets the guest up, does the host's job and reports on it.

mod channel;
mod checks;
mod command;
mod fetch;
mod kernel_log;
mod mounts;
mod network;
pub(crate) mod on_disk;
mod processes;
mod reboot;
mod system;
pub(crate) mod visit;

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    sync::mpsc::{self, Sender},
    thread,
};

use anyhow::{Context, Result};
use channel::Channel;
use kernel_log::KernelLog;
use nix::sys::reboot::{self as power, RebootMode};
use perfclock_protocol::{
    AFTERMATH, ByteBuf, Event, Job, Request, SETUP_PATH, Setup, Task, Tunnels, read_message,
};
pub(crate) use system::CLOCKSOURCE;

pub(crate) fn main() -> ! {
    match reach_host() {
        Ok((channel, setup)) => {
            if let Err(error) = serve(channel, setup) {
                channel.send(&Event::Broken(format!("{error:#}")));
            }
        }
        Err(error) => {
            eprintln!("perfclock-guest: {error:#}");
            let _ = power::reboot(RebootMode::RB_POWER_OFF);
        }
    }
    // The host stops the machine once it has read everything. Powering off could lose the end.
    loop {
        thread::park();
    }
}

fn reach_host() -> Result<(&'static Channel, Setup)> {
    mounts::leave_first_mount().context("cannot mount the root again")?;
    mounts::mount_kernels()?;
    let setup: Setup = File::open(SETUP_PATH)
        .and_then(read_message)
        .context("cannot read the job; is the harness older than the guest's source?")?;
    system::load_modules(&setup.modules)?;
    Ok((Channel::open()?, setup))
}

fn serve(channel: &'static Channel, setup: Setup) -> Result<()> {
    system::prepare()?;
    // Before the shares are mounted, so that no link is made in one.
    if !setup.on_hosts_root {
        system::install_tools()?;
        system::install_config("/boot".as_ref())?;
    }
    match &setup.job {
        Some(job) => prepare_for(job)?,
        // The kernel patches itself at its first entropy, which is slow. So let that be saved too.
        None => system::reseed([0; 32])?,
    }
    let log = KernelLog::follow(channel)?;
    channel.send(&Event::Hello(system::describe()?));
    let job: &Job = Box::leak(setup.job.map_or_else(|| await_job(channel), Ok)?.into());

    let (input_sender, input) = mpsc::channel();
    let tunnels: &Tunnels =
        Box::leak(Tunnels::new(|number, flow| channel.send(&Event::Tunnel(number, flow))).into());
    thread::spawn(move || answer_requests(channel, log, job, tunnels, &input_sender));
    match &job.task {
        Task::Checks { runs, virtual_time } => {
            return checks::run_all(channel, log, &job.environment, runs, *virtual_time);
        }
        Task::Command(spec) => {
            thread::sleep(job.delay);
            let input = spec.takes_input.then_some(input);
            let status = command::run(
                channel,
                &job.environment,
                spec,
                input,
                job.may_reboot,
                || {
                    channel.send(&Event::Reaping);
                    processes::kill_all();
                },
            )?;
            visit::await_last_replies(tunnels);
            if job.keeps_disks {
                reboot::settle_disks();
            }
            log.flush();
            channel.send(&Event::Exited(status));
        }
        Task::Nothing => {}
    }
    thread::sleep(AFTERMATH);
    log.flush();
    channel.send(&Event::Settled);
    Ok(())
}

/// The host may save the guest while it waits here, and then restore it any number of times.
fn await_job(channel: &Channel) -> Result<Job> {
    let job = loop {
        // Any other request was meant for the boot before this one.
        if let Request::Start(job) = channel.receive()? {
            break job;
        }
    };
    prepare_for(&job)?;
    channel.send(&Event::Started);
    Ok(job)
}

fn prepare_for(job: &Job) -> Result<()> {
    match &job.task {
        Task::Checks { .. } => system::await_final_clocksource(),
        Task::Command(spec) => {
            reboot::obey_signals()?;
            system::set_date(job.date)?;
            system::reseed(job.entropy)?;
            // If this fails, the command says that it cannot start.
            let _ = fs::create_dir_all(OsStr::from_bytes(&spec.directory));
        }
        Task::Nothing => {}
    }
    mounts::mount_shares(&job.shares)?;
    if job.has_network {
        network::reach_outside().context("cannot set the network up")?;
    }
    system::write_files(&job.files)
}

fn answer_requests(
    channel: &'static Channel,
    log: &KernelLog,
    job: &Job,
    tunnels: &Tunnels,
    input: &Sender<ByteBuf>,
) {
    processes::favour_this_thread();
    while let Ok(request) = channel.receive() {
        match request {
            Request::Start(_) => {}
            Request::Ping => {
                log.flush();
                channel.send(&Event::Alive);
            }
            Request::DescribeTasks => channel.send(&Event::Tasks(processes::describe())),
            Request::Input(bytes) => drop(input.send(bytes)),
            Request::Resize(size) => command::resize(size),
            Request::Fetch(path) => fetch::send(channel, OsStr::from_bytes(&path).as_ref()),
            Request::Sync => drop(thread::spawn(|| {
                nix::unistd::sync();
                channel.send(&Event::Synced);
            })),
            Request::Connect(number, to) => {
                visit::connect(tunnels, number, to, job).unwrap_or_else(|_| tunnels.refuse(number));
            }
            Request::Tunnel(number, flow) => tunnels.take(number, flow),
        }
    }
}
