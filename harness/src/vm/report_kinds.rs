//! Which lines of the kernel's log begin a bug report, and which taints prove that there was one.

/// How such a line begins. `*` stands for any text.
///
/// These are the messages of the kernel's bug finders, and those others before a stack dump that
/// only a bug in the kernel can cause. Running out of memory, an injected fault and SysRq also
/// dump a stack, and are no bugs.
const BEGINNINGS: &[&str] = &[
    // WARN and most of lockdep; the sanitizers, atomic sleep and bad pages; SLUB.
    "WARNING: ",
    "BUG: ",
    "BUG ",
    "UBSAN: ",
    "ODEBUG: ",
    // An oops, or worse.
    "kernel BUG at",
    "Kernel BUG at",
    "Oops",
    "Internal error:",
    "general protection fault",
    "Unable to handle kernel",
    "Thread overran stack",
    "*: Corrupted page table at ",
    // The rest of lockdep.
    "[ BUG: ",
    "INFO: trying to register non-static key",
    // Nothing moves.
    "INFO: task ",
    "*INFO: rcu*stall",
    "watchdog: BUG: ",
    "*Watchdog detected hard LOCKUP",
    "*csd: Detected non-responsive CSD lock",
    "unregister_netdevice: waiting for ",
    "*NETDEV WATCHDOG: *timed out",
    // Memory is lost or overwritten.
    "kmemleak: * new suspected memory leaks",
    "kmemleak: Cannot insert ",
    "kmemleak: * unknown object at ",
    "kmemleak: Found object by alias ",
    "pagealloc: memory corruption",
    "pagealloc: single bit error",
    "Corrupted low memory at ",
    "*: bad pgd *(",
    "*: bad p4d *(",
    "*: bad pud *(",
    "*: bad pmd *(",
    // An interface is misused.
    "unchecked MSR access error",
    "bad: scheduling from the idle thread",
    "schedule_timeout: wrong timeout value",
    "irq *: nobody cared",
    "irq event *: bogus return value",
    "iounmap: bad address",
    "Unexpected gfp: ",
    "sysfs: cannot create duplicate filename",
    "kobject*something is seriously wrong",
    "*NEIGH: BUG, ",
    "*Destroying alive neighbour",
];

/// Taint bits that only a bug sets.
const TAINTS: &[(u32, &str)] = &[
    (5, "a bad page or a KASAN report"),
    (7, "an oops"),
    (9, "a WARN"),
    (14, "a soft lockup"),
];

pub(super) fn begins_a_report(text: &str) -> bool {
    BEGINNINGS.iter().any(|pattern| begins_like(text, pattern))
}

fn begins_like(text: &str, pattern: &str) -> bool {
    let mut parts = pattern.split('*');
    let rest = parts.next().and_then(|first| text.strip_prefix(first));
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

pub(super) fn cause_of_taint(bits: u64) -> Option<&'static str> {
    let found = TAINTS.iter().find(|(bit, _)| bits & (1 << bit) != 0);
    found.map(|&(_, cause)| cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_report_is_known() {
        let missed = [
            "WARNING: CPU: 1 PID: 70 at kernel/events/core.c:235 event_function+0xd0/0xe0",
            "WARNING: possible circular locking dependency detected",
            "[ BUG: Invalid wait context ]",
            "BUG: KASAN: slab-use-after-free in perf_output_begin+0x3c/0x400",
            "BUG: MAX_LOCKDEP_CHAINS too low!",
            "BUG kmalloc-64 (Not tainted): Right Redzone overwritten",
            "rcu: INFO: rcu_sched self-detected stall on CPU",
            "rcu: INFO: rcu_preempt detected expedited stalls on CPUs/tasks: { 1-.... }",
            "INFO: rcu_tasks detected stalls on tasks:",
            "watchdog: Watchdog detected hard LOCKUP on cpu 1",
            "watchdog: CPU0: Watchdog detected hard LOCKUP on cpu 1",
            "NMI watchdog: Watchdog detected hard LOCKUP on cpu 1",
            "smp: csd: Detected non-responsive CSD lock (#1) on CPU#0, waiting 5000000032 ns",
            "unregister_netdevice: waiting for veth0 to become free. Usage count = 2",
            "kmemleak: 3 new suspected memory leaks (see /sys/kernel/debug/kmemleak)",
            "kmemleak: Trying to color unknown object at 0xffff888003a1c000 as Grey",
            "pagealloc: memory corruption",
            "pagealloc: single bit error",
            "mm/pgtable-generic.c:54: bad pmd 00000000c0ffee00(0000000012345678)",
            "unchecked MSR access error: WRMSR to 0x38f (tried to write 0x1) at rIP: 0xffff",
            "irq 11: nobody cared (try booting with the \"irqpoll\" option)",
            "sysfs: cannot create duplicate filename '/devices/wallclock'",
        ];
        let missed = missed.iter().filter(|text| !begins_a_report(text));
        assert_eq!(Vec::from_iter(missed), [&""; 0]);
    }

    #[test]
    fn what_a_slow_host_or_a_program_causes_is_no_report() {
        let taken = [
            "hrtimer: interrupt took 4163021 ns",
            "INFO: NMI handler (perf_event_nmi_handler) took too long to run: 1.2 msecs",
            "rcu: \tRCU CPU stall warnings timeout set to 60 (rcu_cpu_stall_timeout).",
            "kmemleak: Kernel memory leak detector initialized (mem pool available: 15906)",
            "Spectre V2 : WARNING: Unprivileged eBPF is enabled with eIBRS on",
            "hog invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0",
            "FAULT_INJECTION: forcing a failure.",
            "traps: crash[70] general protection fault ip:401000 sp:7ffc0000 error:0",
        ];
        let taken = taken.iter().filter(|text| begins_a_report(text));
        assert_eq!(Vec::from_iter(taken), [&""; 0]);
    }
}
