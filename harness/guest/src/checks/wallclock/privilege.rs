//! What an unprivileged user, or one in a PID namespace, gets to see.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_dumpable;
use nix::sys::ptrace;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use perfclock::attr::{Frames, ReadFormat, Software};
use perfclock::record::CpuMode;
use perfclock::{Builder, Fields, Target};

use crate::prelude::*;
use crate::support::process::{Child, as_ordinary_user};
use crate::support::symbols::KernelSymbols;
use crate::support::sysctl::Override;
use crate::walltime::*;

checks! {
    unprivileged_user_sees_no_kernel_address: [VirtualTime],
    exclude_kernel_overrides_a_request_for_kernel_frames: [VirtualTime],
    forged_ip_reveals_no_kernel_mapping: [VirtualTime],
    unprivileged_user_is_held_to_the_usual_rules,
    set_uid_exec_ends_the_recording: [VirtualTime],
    yama_keeps_a_strangers_stack_but_not_its_time: [Config("SECURITY_YAMA")],
    users_events_leave_room_for_roots,
    users_samples_cannot_read_large_groups,
    ids_are_those_of_the_observers_pid_namespace,
}

fn user_recorder() -> anyhow::Result<Recorder> {
    Ok(Recorder::user_side(MS)?.ring(256 << 10))
}

fn unprivileged_user_sees_no_kernel_address() -> Outcome {
    let recorder = user_recorder()?;
    as_ordinary_user(|| expect_user_side_only(recorder))
}

/// Root may ask for both, and on Linux 6.1 so may anybody.
fn exclude_kernel_overrides_a_request_for_kernel_frames() -> Outcome {
    expect_user_side_only(user_recorder()?.with(|builder| builder.callchain(Frames::All)))
}

/// Covers the three ways to be sampled: by a worker, at a switch, and by the timer in a system call.
fn expect_user_side_only(recorder: Recorder) -> Outcome {
    let recorder = recorder.with(|builder| builder.interrupt_registers(Mark::REGISTERS));
    let blocked = Waiters::start(1)?;
    let busy = Subject::start(|| {
        let (mut zeroes, mut buffer) = (File::open("/dev/zero")?, vec![0; 64 << 10]);
        loop {
            let rest_at = now() + 3 * MS;
            while now() < rest_at {
                zeroes.read_exact(&mut buffer)?;
            }
            sleep(7 * MS);
        }
    })?;
    sleep(10 * MS);
    let recording = recorder.threads(&[blocked.pid(), busy.pid()])?.start()?;
    sleep(50 * MS);
    let profile = recording.finish()?;

    for slice in profile.seen() {
        expect_eq!(
            slice.mode,
            CpuMode::User,
            "mode of {slice}, whose IP is {:#x}",
            slice.ip
        );
        expect_eq!(slice.kernel_frames, [], "kernel frames of {slice}");
        expect!(
            slice.ip >> 63 == 0,
            "expected a user IP in {slice}, observed {:#x}",
            slice.ip
        );
        expect_eq!(
            slice.user_frames.first(),
            Some(&slice.ip),
            "first user frame of {slice}"
        );
        expect_eq!(
            slice.interrupt_registers,
            slice.user_registers,
            "interrupt registers of {slice}"
        );
    }
    let ran = profile.seen().any(|slice| slice.state == State::Running);
    expect!(ran, "expected a stack of the running thread");
    profile.expect_whole_window(busy.pid())?;
    profile.expect_whole_window(blocked.pid())?;
    profile
        .of(blocked.pid())
        .try_for_each(|slice| Mark::of(slice.tid).expect_in(slice))
}

/// A tracer chooses the IP of a stopped thread, and the page size there would give away KASLR.
fn forged_ip_reveals_no_kernel_mapping() -> Outcome {
    let recorder = user_recorder()?.with(|builder| builder.fields(Fields::CODE_PAGE_SIZE));
    let kernel_text = KernelSymbols::load()?.address_of("schedule")?;
    as_ordinary_user(|| {
        let subject = Subject::hold(|| Ok(()))?;
        let pid = Pid::from_raw(subject.pid());
        ptrace::attach(pid)?;
        waitpid(pid, None)?;
        let last_sample = || {
            let recording = recorder.thread(subject.pid())?.start()?;
            sleep(10 * MS);
            let slice = recording.finish()?.slices.pop().context("no sample")?;
            anyhow::Ok((slice.ip, slice.code_page_size))
        };
        expect_eq!(last_sample()?.1, Some(4096), "page size at a true IP");
        set_ip(pid, kernel_text)?;
        expect_eq!(last_sample()?, (kernel_text, Some(0)), "IP and page size");
        Ok(())
    })
}

fn set_ip(tracee: Pid, ip: u64) -> nix::Result<()> {
    let mut registers = ptrace::getregs(tracee)?;
    #[cfg(target_arch = "x86_64")]
    let register = &mut registers.rip;
    #[cfg(target_arch = "aarch64")]
    let register = &mut registers.pc;
    *register = ip;
    ptrace::setregs(tracee, registers)
}

fn expect_denied(what: &str, tid: i32, exclude_kernel: bool) -> Outcome {
    let builder = Builder::wallclock()?;
    let builder = if exclude_kernel {
        builder.exclude_kernel()
    } else {
        builder
    };
    let errno = builder
        .open(Target::thread(tid.cast_unsigned()))
        .map(drop)
        .map_err(|error| error.errno());
    expect_eq!(
        errno,
        Err(Some(libc::EACCES)),
        "result of opening an event on {what}"
    );
    Ok(())
}

fn unprivileged_user_is_held_to_the_usual_rules() -> Outcome {
    let recorder = user_recorder()?;
    let roots = Waiters::start(1)?;
    as_ordinary_user(|| {
        let mut own = Subject::hold(|| {
            set_dumpable(false)?;
            parked(&[])
        })?;
        recorder
            .thread(own.pid())
            .context("recording the user's own process")?;
        expect_denied("the kernel side of its own process", own.pid(), false)?;
        expect_denied("root's process", roots.pid(), true)?;
        own.release()?;
        await_private(own.pid())?;
        expect_denied("its own undumpable process", own.pid(), true)
    })
}

/// Returns once `/proc` keeps the process's private files from the caller.
fn await_private(pid: i32) -> Outcome {
    await_that("the process became private", MS, || {
        Ok(fs::read(format!("/proc/{pid}/syscall")).is_err())
    })
}

fn set_uid_exec_ends_the_recording() -> Outcome {
    let recorder = user_recorder()?;
    let ordinary = workload_command("parked");
    fs::copy(ordinary.get_program(), "set-uid")?;
    fs::set_permissions("set-uid", Permissions::from_mode(0o4755))?;
    as_ordinary_user(|| {
        let exec_called = SharedWord::new()?;
        let mut subject = Subject::hold(|| {
            sleep(50 * MS);
            exec_called.set(now());
            Err(Command::new("./set-uid")
                .args(ordinary.get_args())
                .exec()
                .into())
        })?;
        let tid = subject.pid();
        let recording = recorder.threads(&[tid])?.start()?;
        subject.release()?;
        await_private(tid)?;
        let exec = Moment::since(exec_called.get());
        sleep(5 * SECOND);
        let profile = recording.finish()?;

        let status = fs::read_to_string(format!("/proc/{tid}/status"))?;
        expect!(
            status.contains("Uid:\t1000\t0\t") && status.contains("State:\tS"),
            "expected the program to sleep as root: {status}"
        );
        for slice in &profile.slices {
            expect_in!(
                slice.time,
                ..=exec.latest,
                "TIME of {slice}, against the end of the exec"
            );
        }
        profile.expect_total(tid, profile.window.start.until(exec))?;
        expect_denied("the set-uid program", tid, true)
    })
}

/// The worker that takes a remote sample is in neither namespace's process, and has no id inside.
fn ids_are_those_of_the_observers_pid_namespace() -> Outcome {
    let recorder = Recorder::every(MS)?.with(Mark::fields);
    let observe = |pid: i32, inner_tid: i32| {
        let recording = recorder.thread(pid)?.start()?;
        sleep(20 * MS);
        let profile = recording.finish()?;
        let slice = profile.slices.first().context("no sample")?;
        expect_eq!((slice.pid, slice.tid), (pid, pid), "PID and TID");
        Mark::of(inner_tid).expect_in(slice)
    };
    let in_new_namespace = |body: &dyn Fn() -> Outcome| {
        Child::fork(|| {
            unshare(CloneFlags::CLONE_NEWPID)
                .map_err(Into::into)
                .and_then(|()| body())
        })?
        .wait()
    };

    in_new_namespace(&|| {
        let waiter = Waiters::start(1)?;
        observe(waiter.pid(), 1).context("seen from outside")
    })?;
    in_new_namespace(&|| {
        let observer = Child::fork(|| {
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(
                Some("proc"),
                "/proc",
                Some("proc"),
                MsFlags::empty(),
                None::<&str>,
            )?;
            let _waiter = Waiters::start(1)?;
            observe(2, 2).context("seen from inside")
        });
        observer?.wait()
    })
}

/// At scope 1 a process may attach to its descendants, and not to its siblings.
fn yama_keeps_a_strangers_stack_but_not_its_time() -> Outcome {
    let _scope = Override::set("kernel/yama/ptrace_scope", 1)?;
    let recorder = user_recorder()?.with(|builder| builder.interrupt_registers(Mark::REGISTERS));
    let sample = |tid| {
        let recording = recorder.thread(tid)?.start()?;
        sleep(10 * MS);
        let mut profile = recording.finish()?;
        profile.expect_whole_window(tid)?;
        profile.slices.pop().context("no sample")
    };
    as_ordinary_user(|| {
        let waiter = Waiters::start(1)?;
        let tid = waiter.pid();
        Mark::of(tid).expect_in(&sample(tid)?)?;
        Child::fork(|| {
            let memory = File::open(format!("/proc/{tid}/mem"));
            expect!(memory.is_err(), "expected Yama to refuse a sibling");
            let slice = sample(tid)?;
            let registers = [&slice.user_registers, &slice.interrupt_registers];
            let shown = registers.iter().map(|r| r.values.len()).sum::<usize>()
                + slice.user_frames.len()
                + slice.stack.len();
            expect_eq!((slice.ip, shown), (0, 0), "IP and other words in {slice}");
            expect_eq!(slice.gap, Some(Gap::Withheld), "what {slice} says");
            Ok(())
        })?
        .wait()
    })
}

fn users_events_leave_room_for_roots() -> Outcome {
    let (builder, full) = (Builder::wallclock()?.exclude_kernel(), SharedWord::new()?);
    let opened = SharedWord::new()?;
    let user = Subject::start(|| {
        as_ordinary_user(|| {
            let open = || builder.open(Target::this_thread()).ok();
            let events: Vec<_> = std::iter::from_fn(open).take(100).collect();
            full.set(std::process::id().into());
            opened.await_set()?;
            expect_eq!(events.len(), 16, "events that the user could open");
            Ok(())
        })
    })?;
    let event = builder.open(Target::thread(full.await_set()? as u32));
    opened.set(1);
    user.wait()?;
    Ok(event.map(drop)?)
}

/// Each member's count is read with interrupts disabled, for each sample.
fn users_samples_cannot_read_large_groups() -> Outcome {
    let leader = Builder::wallclock()?
        .period(std::time::Duration::from_millis(10))
        .exclude_kernel()
        .fields(Fields::READ)
        .read_format(ReadFormat::GROUP);
    let member = Builder::software(Software::Dummy).exclude_kernel();
    as_ordinary_user(|| {
        let leader = leader.open(Target::this_thread())?;
        let join = || member.open_in_group(&leader).ok();
        let members: Vec<_> = std::iter::from_fn(join).take(100).collect();
        expect_eq!(1 + members.len(), 64, "events in the group");
        Ok(())
    })
}
