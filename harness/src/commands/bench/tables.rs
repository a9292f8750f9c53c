//! Which measurements each table needs, and how it sets them against the targets.

use anyhow::Result;

use super::Metrics;

pub(crate) const ALL: [Table; 6] = [SWITCH, BYTES, SLEEPERS, CPUS, CLOCK, LATENCY];

pub(crate) struct Table {
    pub name: &'static str,
    pub about: &'static str,
    /// The `bench::` checks to run on each kernel.
    pub patched: &'static [&'static str],
    pub unpatched: &'static [&'static str],
    /// For checks that need more than one CPU in virtual time.
    pub cpus: Option<u32>,
    pub(super) render: fn(patched: &Metrics, unpatched: &Metrics) -> Result<String>,
}

const NO_EVENT: &str = "switch_with_no_event";
const EACH_EVENT: &str = "switch_with_each_event";

const SWITCH: Table = Table {
    name: "switch",
    about: "Instructions added to a context switch",
    patched: &[NO_EVENT, EACH_EVENT],
    unpatched: &[NO_EVENT],
    cpus: None,
    render: |patched, unpatched| {
        let (bare, stock) = (
            patched.get(NO_EVENT, "instructions")?,
            unpatched.get(NO_EVENT, "instructions")?,
        );
        // A task's switch out and in again are two switches if the other task has no event.
        let added = |event: &str, mode: &str| {
            let cost = patched.get(EACH_EVENT, &format!("{event}, {mode}"))? - bare;
            anyhow::Ok(if mode == "one side" { 2.0 * cost } else { cost })
        };
        let each_way = |event| {
            anyhow::Ok([
                added(event, "per task")?,
                added(event, "inherited")?,
                added(event, "one side")?,
            ])
        };
        let mut text = row(
            "Instructions added to a context switch",
            ["per task", "inherited", "to idle"],
        );
        for event in [
            "dummy",
            "task-clock",
            "every switch",
            "wallclock",
            "wallclock with wakers",
        ] {
            text += &figures(event, 0, each_way(event)?);
        }
        let dearest = each_way("wallclock")?.into_iter().fold(0.0, f64::max);
        text += &at_most("wallclock, the dearest way", 0, dearest, 700.0);
        let ratio = |peer, mode| anyhow::Ok(added("wallclock", mode)? / added(peer, mode)?);
        text += &at_most(
            "wallclock / task-clock, per task",
            2,
            ratio("task-clock", "per task")?,
            1.0,
        );
        text += &at_most(
            "wallclock / every switch, inherited",
            2,
            ratio("every switch", "inherited")?,
            1.0 / 3.0,
        );
        text += &format!(
            "\n{}",
            row("A context switch with no event", ["unpatched", "patched"])
        );
        text += &figures("instructions", 0, [stock, bare]);
        Ok(text + &figures("added by the series", 0, [bare - stock]))
    },
};

const BYTES_PER_SWITCH: &str = "bytes_per_switch";

const BYTES: Table = Table {
    name: "bytes",
    about: "Bytes written with 8 KiB stacks",
    patched: &[BYTES_PER_SWITCH],
    unpatched: &[],
    cpus: None,
    render: |patched, _| {
        let (peer, ours) = (
            patched.get(BYTES_PER_SWITCH, "every switch")?,
            patched.get(BYTES_PER_SWITCH, "wallclock")?,
        );
        Ok([
            row("Bytes written with 8 KiB stacks", ["per switch"]),
            figures("every switch", 1, [peer]),
            figures("wallclock at 100 Hz", 1, [ours]),
            at_most("wallclock / every switch", 4, ours / peer, 0.01),
        ]
        .concat())
    },
};

const WAKE_UP: &str = "wake_up_latency";

const LATENCY: Table = Table {
    name: "latency",
    about: "How late a real-time thread wakes beside the heaviest events",
    patched: &[WAKE_UP],
    unpatched: &[],
    cpus: None,
    render: |patched, _| {
        let mut text = row("Worst SCHED_FIFO wake-up, by events on each thread", ["us"]);
        for peer in ["no event", "32 task-clock, 100 us"] {
            text += &figures(peer, 0, [patched.get(WAKE_UP, peer)?]);
        }
        for ours in [
            "32 wallclock, 100 us",
            "8 wallclock, 10 us",
            "14 wallclock, 10 us",
            "heaviest, 2 threads",
            "heaviest, 24 threads",
        ] {
            text += &at_most(ours, 0, patched.get(WAKE_UP, ours)?, 500.0);
        }
        Ok(text)
    },
};

const FEW: &str = "thousand_sleepers";
const MANY: &str = "ten_thousand_sleepers";
const DUMMY: &str = "ten_thousand_sleepers_with_a_dummy_event";

const SLEEPERS: Table = Table {
    name: "sleepers",
    about: "CPU, memory and DISABLE with 10,000 sleeping threads",
    patched: &[FEW, MANY],
    unpatched: &[DUMMY],
    cpus: None,
    render: |patched, unpatched| {
        const SLAB: &str = "slab bytes per thread";
        let both = |metric| anyhow::Ok([patched.get(FEW, metric)?, patched.get(MANY, metric)?]);
        let (accounted, cpu) = (both("threads accounted")?, both("percent of a CPU")?);
        let disable = both("DISABLE instructions per thread")?;
        let (stock, ours) = (unpatched.get(DUMMY, SLAB)?, patched.get(MANY, SLAB)?);
        Ok([
            row("Sleeping threads", ["1,000", "10,000"]),
            figures("threads with all their time accounted", 0, accounted),
            figures("percent of a CPU, once settled", 2, cpu),
            figures("DISABLE, instructions per thread", 0, disable),
            at_most(
                "threads unaccounted",
                0,
                11_000.0 - accounted[0] - accounted[1],
                0.0,
            ),
            at_most("percent of a CPU, with 10,000", 2, cpu[1], 1.0),
            at_most(
                "DISABLE per thread, 10,000 / 1,000",
                2,
                disable[1] / disable[0],
                1.1,
            ),
            format!(
                "\n{}",
                row("Slab bytes per sleeping thread", ["dummy", "wallclock"])
            ),
            figures("task, context and event", 0, [stock, ours]),
            at_most("beyond a dummy event, unpatched", 0, ours - stock, 512.0),
        ]
        .concat())
    },
};

const EACH_CPU: &str = "events_for_each_cpu";

const CPUS: Table = Table {
    name: "cpus",
    about: "DISABLE and a report, with an event for each of 1 to 8 CPUs",
    patched: &[EACH_CPU],
    unpatched: &[],
    cpus: Some(8),
    render: |patched, _| {
        let mut text = row("Instructions, by CPUs", ["1", "2", "4", "8"]);
        for (metric, label) in [
            ("DISABLE", "DISABLE of all, per thread"),
            ("report", "a report"),
        ] {
            let at = |cpus| patched.get(EACH_CPU, &format!("{metric}, {cpus}"));
            text += &figures(label, 0, [at(1)?, at(2)?, at(4)?, at(8)?]);
        }
        Ok(text)
    },
};

const UNUSED: &str = "sampled_fault_without_second_clock";
const USED: &str = "sampled_fault_with_each_clock";

const CLOCK: Table = Table {
    name: "clock",
    about: "Instructions that the second clock adds to a sample",
    patched: &[UNUSED, USED],
    unpatched: &[UNUSED],
    cpus: None,
    render: |patched, unpatched| {
        let stock = unpatched.get(UNUSED, "instructions")?;
        let mut text = row("Instructions that the second clock adds", ["to a sample"]);
        text += &figures("a whole sample, unpatched", 0, [stock]);
        text += &at_most(
            "unused",
            0,
            patched.get(UNUSED, "instructions")? - stock,
            20.0,
        );
        for clock in ["MONOTONIC", "MONOTONIC_RAW", "REALTIME", "BOOTTIME", "TAI"] {
            text += &at_most(
                clock,
                0,
                patched.get(USED, &format!("CLOCK_{clock}"))? - stock,
                100.0,
            );
        }
        Ok(text)
    },
};

fn row<const N: usize>(label: &str, cells: [impl AsRef<str>; N]) -> String {
    let cells = cells.map(|cell| format!("{:>12}", cell.as_ref()));
    format!("{label:42}{}\n", cells.concat())
}

fn figures<const N: usize>(label: &str, decimals: usize, values: [f64; N]) -> String {
    row(
        &format!("  {label}"),
        values.map(|value| format!("{value:.decimals$}")),
    )
}

fn at_most(label: &str, decimals: usize, value: f64, limit: f64) -> String {
    let verdict = if value <= limit { "met" } else { "MISSED" };
    let figure = figures(label, decimals, [value]);
    format!(
        "{}   target {limit:.decimals$} or less: {verdict}\n",
        figure.trim_end()
    )
}

#[cfg(test)]
mod tests {
    use super::at_most;

    #[test]
    fn a_target_is_judged_before_rounding() {
        assert!(at_most("ratio", 2, 1.0, 1.0).ends_with("1.00   target 1.00 or less: met\n"));
        assert!(at_most("ratio", 2, 1.004, 1.0).ends_with("1.00   target 1.00 or less: MISSED\n"));
    }
}
