//! What the PMU does not support is refused, with the errno that the ABI gives.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use nix::errno::Errno::{self, EINVAL, EOPNOTSUPP};
use perfclock::attr::{Software, Wallclock};
use perfclock::sys::bindings::{self as abi, perf_event_attr};
use perfclock::sys::ioctls;
use perfclock::{Attr, Builder, Event, Target};

use crate::prelude::*;
use crate::support::hardware::cycle_counter;

/// Declares one check for each change that must turn an accepted attr into a refused one.
macro_rules! refused_attrs {
    ($($check:ident: $errno:ident, $change:expr;)*) => {$(
        checks! { $check }

        fn $check() -> Outcome {
            let change: fn(&mut perf_event_attr) = $change;
            let mut attr = accepted()?.attr();
            change(attr.raw_mut());
            attach("attr", format!("{attr:?}"));
            expect_refusal(Event::open_raw(&attr, 0, -1, None, 0), $errno)
        }
    )*};
}

refused_attrs! {
    refuses_unknown_states: EINVAL, |attr| attr.config = 1 << abi::PERF_WALLCLOCK_MAX;
    refuses_config1: EINVAL, |attr| attr.__bindgen_anon_3.config1 = 4;
    refuses_config2: EINVAL, |attr| attr.__bindgen_anon_4.config2 = 1;
    refuses_a_period_under_10_us: EINVAL, |attr| attr.__bindgen_anon_1.sample_period = MIN_PERIOD - 1;
    refuses_sampling_without_the_period_field: EINVAL, |attr| attr.sample_type = 0;
    refuses_exclude_user: EOPNOTSUPP, |attr| attr.set_exclude_user(1);
    refuses_sigtrap: EOPNOTSUPP, |attr| {
        attr.set_sigtrap(1);
        attr.set_remove_on_exec(1);
    };
    refuses_branch_stacks: EOPNOTSUPP, |attr| {
        attr.sample_type |= u64::from(abi::PERF_SAMPLE_BRANCH_STACK);
        attr.branch_sample_type = abi::PERF_SAMPLE_BRANCH_ANY.into();
    };
    refuses_aux_samples: EOPNOTSUPP, |attr| attr.sample_type |= u64::from(abi::PERF_SAMPLE_AUX);
    refuses_aux_output: EOPNOTSUPP, |attr| attr.set_aux_output(1);
}

checks! {
    refuses_config3,
    refuses_config4,
    refuses_a_seventeenth_event_on_one_cpu,
    refuses_to_count_for_a_whole_cpu,
    refuses_to_lead_a_hardware_event,
    refuses_to_follow_a_hardware_event,
    refuses_ioc_period,
    refuses_ioc_refresh,
    refuses_ioc_set_bpf,
}

const MIN_PERIOD: u64 = abi::PERF_WALLCLOCK_MIN_PERIOD as u64;

/// The settings that each check starts from, once the kernel has been seen to accept them.
fn accepted() -> perfclock::Result<Builder<Wallclock>> {
    let builder = Builder::wallclock()?.period(Duration::from_nanos(MIN_PERIOD));
    builder.open(Target::this_thread()).map(|_| builder)
}

fn expect_refusal(opened: perfclock::Result<Event>, errno: Errno) -> Outcome {
    let result = opened
        .map(drop)
        .map_err(|error| Errno::from_raw(error.errno().unwrap_or(0)));
    expect_eq!(result, Err(errno), "result of perf_event_open");
    Ok(())
}

fn refuses_config3() -> Outcome {
    let mut attr = accepted()?.attr();
    attr.raw_mut().config3 = 1;
    // Before Linux 6.3 the attr ends ahead of this field, which every PMU then refuses.
    let mut probe = Builder::software(Software::Dummy).attr();
    probe.raw_mut().config3 = 1;
    let has_field = Event::open_raw(&probe, 0, -1, None, 0).is_ok();
    expect_refusal(
        Event::open_raw(&attr, 0, -1, None, 0),
        if has_field { EINVAL } else { Errno::E2BIG },
    )
}

/// The field follows the end of the attr that the bindings know.
fn refuses_config4() -> Outcome {
    #[repr(C)]
    struct LongerAttr(perf_event_attr, u64);

    let open = |attr: Attr| {
        let mut longer = LongerAttr(*attr.raw(), 1);
        longer.0.size = size_of::<LongerAttr>() as u32;
        // SAFETY: the kernel reads and writes no more than `size` bytes.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_perf_event_open, &raw mut longer, 0, -1, -1, 0)
        })
    };
    let has_field = open(Builder::software(Software::Dummy).attr()).is_ok();
    let errno = if has_field { EINVAL } else { Errno::E2BIG };
    expect_eq!(
        open(accepted()?.attr()),
        Err(errno),
        "result of perf_event_open"
    );
    Ok(())
}

fn refuses_a_seventeenth_event_on_one_cpu() -> Outcome {
    let (builder, anywhere) = (accepted()?, Target::this_thread());
    let mut events = Vec::new();
    for target in [anywhere, anywhere.on_cpu(0)] {
        for _ in 0..16 {
            events.push(builder.open(target)?);
        }
        expect_refusal(builder.open(target), Errno::ENOSPC)?;
    }
    Ok(())
}

fn refuses_to_count_for_a_whole_cpu() -> Outcome {
    expect_refusal(Builder::wallclock()?.open_cpu_wide(0), EINVAL)
}

fn refuses_to_lead_a_hardware_event() -> Outcome {
    let leader = accepted()?.open(Target::this_thread())?;
    expect_refusal(cycle_counter()?.open_in_group(&leader), EINVAL)
}

fn refuses_to_follow_a_hardware_event() -> Outcome {
    let member = accepted()?;
    let leader = cycle_counter()?.open(Target::this_thread())?;
    expect_refusal(member.open_in_group(&leader), EINVAL)
}

fn expect_ioctl_refusal(errno: Errno, request: impl FnOnce(i32) -> i32) -> Outcome {
    let event = accepted()?.open(Target::this_thread())?;
    expect_eq!(
        Errno::result(request(event.as_fd().as_raw_fd())),
        Err(errno),
        "result of the ioctl"
    );
    Ok(())
}

fn refuses_ioc_period() -> Outcome {
    // SAFETY: the descriptor is a perf event, and the period outlives the call.
    expect_ioctl_refusal(EINVAL, |fd| unsafe {
        ioctls::PERIOD(fd, &(2 * MIN_PERIOD))
    })
}

fn refuses_ioc_refresh() -> Outcome {
    // SAFETY: the descriptor is a perf event, and the request takes no pointer.
    expect_ioctl_refusal(EOPNOTSUPP, |fd| unsafe { ioctls::REFRESH(fd, 1) })
}

fn refuses_ioc_set_bpf() -> Outcome {
    // SAFETY: the descriptor is a perf event, and the request takes no pointer.
    expect_ioctl_refusal(EOPNOTSUPP, |fd| unsafe { ioctls::SET_BPF(fd, 0) })
}
