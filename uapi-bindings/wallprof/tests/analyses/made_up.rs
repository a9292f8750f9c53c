//! Writes recordings in format 1 by hand, so that every figure is known exactly.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Command, Output};

use object::{Object, ObjectSymbol};
use perfclock::sys::bindings as abi;
pub(crate) use perfclock::wallclock::State::{self, Iowait, Runnable, Running, Sleep};
use serde_json::json;
use tempfile::TempDir;

pub(crate) const MS: u64 = 1_000_000;
const PERIOD: u64 = 10 * MS;
const BASE: u64 = 0x40_0000;
const KERNEL_FUNCTION: u64 = 0xffff_ffff_8100_0000;
const CALL_SIZE: u64 = 5;
const FUTEX: u64 = 0x5000;

/// A process and a thread.
pub(crate) type Ids = (u32, u32);

pub(crate) struct Recording {
    directory: TempDir,
    addresses: HashMap<String, u64>,
    records: Vec<(u64, Vec<u8>)>,
    /// The uptime at the start, in nanoseconds. Other times count from there, in milliseconds.
    start: u64,
    has_wakers: bool,
    /// Of the next sample.
    waker: Waker,
}

/// Ids and a `perf_wallclock_waker_kind`.
pub(crate) type Waker = (Ids, u32);
const NOBODY: Waker = ((0, 0), abi::PERF_WALLCLOCK_WAKER_NONE);
pub(crate) const TIMER: Waker = ((0, 0), abi::PERF_WALLCLOCK_WAKER_TIMER);

pub(crate) fn by(thread: Ids) -> Waker {
    (thread, abi::PERF_WALLCLOCK_WAKER_TASK)
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pair((low, high): (u32, u32)) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn padded(bytes: &[u8], least: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(least.next_multiple_of(8), 0);
    bytes
}

impl Recording {
    /// Starts with process 1, which is named `app`.
    pub(crate) fn new() -> Self {
        Self::at_uptime(1000 * MS)
    }

    /// Its times must be multiples of the period, 10 ms.
    pub(crate) fn with_wakers() -> Self {
        Self {
            has_wakers: true,
            ..Self::new()
        }
    }

    pub(crate) fn at_uptime(start: u64) -> Self {
        let directory = TempDir::new().unwrap();
        fs::write(
            directory.path().join("program.c"),
            include_str!("program.c"),
        )
        .unwrap();
        let flags = "-g -O1 -w -fcf-protection=none -mgeneral-regs-only -mpreferred-stack-boundary=3 \
                     -fomit-frame-pointer -fno-builtin -nostdlib -static -no-pie program.c -o program";
        let built = Command::new("gcc")
            .args(flags.split(' '))
            .current_dir(&directory)
            .status();
        assert!(built.unwrap().success());
        let program = fs::read(directory.path().join("program")).unwrap();
        let program = object::File::parse(&*program).unwrap();
        let symbols = program
            .symbols()
            .map(|it| (it.name().unwrap().into(), it.address()));
        let mut recording = Self {
            addresses: symbols.collect(),
            directory,
            records: Vec::new(),
            start,
            has_wakers: false,
            waker: NOBODY,
        };
        recording.exec(1, "app", 0);
        recording
    }

    pub(crate) fn exec(&mut self, pid: u32, name: &str, ms: u64) {
        self.comm((pid, pid), name, abi::PERF_RECORD_MISC_COMM_EXEC, ms);
        let path = self.directory.path().join("program");
        let path = path.to_str().unwrap();
        let mut fields = words(&[pair((pid, pid)), BASE, 0x2000, 0, 0, 0, 0, pair((5, 2))]);
        fields.extend(padded(path.as_bytes(), path.len() + 1));
        self.note(
            abi::PERF_RECORD_MMAP2,
            abi::PERF_RECORD_MISC_USER,
            (pid, pid),
            ms,
            fields,
        );
    }

    pub(crate) fn fork(&mut self, parent: u32, (pid, tid): Ids, ms: u64) {
        let fields = words(&[
            pair((pid, parent)),
            pair((tid, parent)),
            self.start + ms * MS,
        ]);
        self.note(abi::PERF_RECORD_FORK, 0, (parent, parent), ms, fields);
    }

    pub(crate) fn rename(&mut self, thread: Ids, name: &str, ms: u64) {
        self.comm(thread, name, 0, ms);
    }

    /// A thread of process 1 that is there from the start.
    pub(crate) fn thread(&mut self, tid: u32, name: &str) -> Ids {
        self.fork(1, (1, tid), 0);
        self.rename((1, tid), name, 0);
        (1, tid)
    }

    pub(crate) fn lose(&mut self, count: u64, ms: u64) {
        self.note(abi::PERF_RECORD_LOST, 0, (1, 1), ms, words(&[0, count]));
    }

    /// `stack` has function names, outermost first. `kernel` at its end is a kernel frame, and
    /// `…` at its start leaves it truncated.
    pub(crate) fn spend(&mut self, thread: Ids, ms: Range<u64>, state: State, stack: &str) {
        self.sample(thread, ms.start * MS..ms.end * MS, state as u32, stack);
    }

    /// A sleep, and what ends it.
    pub(crate) fn wait(&mut self, thread: Ids, ms: Range<u64>, stack: &str, waker: Waker) {
        self.waker = waker;
        self.spend(thread, ms, Sleep, stack);
    }

    pub(crate) fn exit(&mut self, thread: Ids, ms: u64) {
        let fields = [
            pair((thread.0, 1)),
            pair((thread.1, 1)),
            self.start + ms * MS,
        ];
        self.note(abi::PERF_RECORD_EXIT, 0, thread, ms, words(&fields));
    }

    /// A sleep that has not ended.
    pub(crate) fn hang(&mut self, thread: Ids, ms: Range<u64>, stack: &str) {
        let state = Sleep as u32 | abi::PERF_WALLCLOCK_FLAG_ONGOING << 16;
        self.sample(thread, ms.start * MS..ms.end * MS, state, stack);
    }

    /// Each function starts with a call, and has only a return address in its frame.
    pub(crate) fn sample(&mut self, thread: Ids, ns: Range<u64>, state: u32, stack: &str) {
        let (start, end) = (self.start + ns.start, self.start + ns.end);
        let (user, callchain) = match stack.strip_suffix(" kernel") {
            Some(user) => (user, vec![2, abi::PERF_CONTEXT_KERNEL, KERNEL_FUNCTION]),
            None => (stack, vec![0]),
        };
        let user = user
            .strip_prefix("… ")
            .map_or(format!("_start {user}"), str::to_owned);
        let mut frames = user.rsplit(' ').map(|name| match name.strip_suffix("+1") {
            Some(name) => self.addresses[name] + CALL_SIZE,
            None => self.addresses[name],
        });
        let mut registers = [0; 20];
        (registers[7], registers[8]) = (0x7000_0000, frames.next().unwrap());
        if user.contains("pthread_") {
            registers[0] = -libc::ENOSYS as u64;
            (registers[5], registers[4]) = (FUTEX, if user.contains("cond") { 393 } else { 128 });
        }
        let returns = Vec::from_iter(frames.map(|address| address + CALL_SIZE));
        let size = 8 * returns.len() as u64;
        let (waker, kind) = std::mem::replace(&mut self.waker, NOBODY);
        let raw = match self.has_wakers {
            true => vec![
                pair((44, state)),
                start,
                end,
                start / PERIOD,
                pair(waker),
                kind.into(),
            ],
            false => vec![pair((20, state)), start, end],
        };
        let body = [
            &[0, registers[8], pair(thread), end, 0, end - start][..],
            &callchain,
            &raw,
            &[abi::PERF_SAMPLE_REGS_ABI_64.into()],
            &registers,
            &[size],
            &returns,
            &[size, end + 1_700_000_000_000 * MS],
        ];
        self.push(
            abi::PERF_RECORD_SAMPLE,
            abi::PERF_RECORD_MISC_USER,
            end,
            words(&body.concat()),
        );
    }

    fn comm(&mut self, thread: Ids, name: &str, misc: u32, ms: u64) {
        let fields = [
            words(&[pair(thread)]),
            padded(name.as_bytes(), name.len() + 1),
        ];
        self.note(abi::PERF_RECORD_COMM, misc, thread, ms, fields.concat());
    }

    fn note(&mut self, kind: u32, misc: u32, thread: Ids, ms: u64, mut fields: Vec<u8>) {
        let time = self.start + ms * MS;
        fields.extend(words(&[pair(thread), time, 0, 0]));
        self.push(kind, misc, time, fields);
    }

    fn push(&mut self, kind: u32, misc: u32, time: u64, body: Vec<u8>) {
        let header = pair((kind, misc | (body.len() as u32 + 8) << 16));
        self.records.push((time, [words(&[header]), body].concat()));
    }

    #[allow(dead_code, reason = "for the benchmark")]
    pub(crate) fn forget_records(&mut self) {
        self.records = Vec::new();
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes the file `data`, and returns its path.
    pub(crate) fn save(&self) -> PathBuf {
        let settings = json!({
            "arch": "x86_64", "target": "app", "frequency": 100, "stack_size": 8,
            "switches": false, "zone": null, "utc_offset_seconds": 0,
        });
        let attr = &include_bytes!("../fixtures/v1.data")[0x110..0x198];
        let mut preamble = [*b"WALLPROF", 1u64.to_le_bytes()].concat();
        for blob in [settings.to_string().as_bytes(), attr, &[]] {
            preamble.extend([words(&[blob.len() as u64]), padded(blob, blob.len())].concat());
        }
        let mut records = self.records.clone();
        records.sort_by_key(|&(time, _)| time);
        let records = Vec::from_iter(records.into_iter().flat_map(|(_, bytes)| bytes));
        let summary =
            json!({ "lost": 0, "kernel_symbols": { KERNEL_FUNCTION.to_string(): "schedule" } });
        let summary = summary.to_string().into_bytes();

        let (offset, size) = (104 + preamble.len() as u64, records.len() as u64);
        let header = words(&[104, 0, 0, 0, offset, size, 0, 0, 0, 0, 0, 1 << (250 - 192)]);
        let features = words(&[offset + size + 16, summary.len() as u64]);
        let file = [
            b"PERFILE2".to_vec(),
            header,
            preamble,
            records,
            features,
            summary,
        ];
        fs::write(self.path("data"), file.concat()).unwrap();
        self.path("data")
    }

    /// Runs wallprof with these arguments and then the recording.
    pub(crate) fn try_run(&self, arguments: &str) -> Output {
        let mut wallprof = Command::new(env!("CARGO_BIN_EXE_wallprof"));
        wallprof
            .args(arguments.split(' '))
            .arg(self.save())
            .output()
            .unwrap()
    }

    /// The output, with the program's directory left out of its paths, and the warnings.
    #[track_caller]
    pub(crate) fn run(&self, arguments: &str) -> (String, String) {
        let output = self.try_run(arguments);
        let directory = format!("{}/", self.directory.path().display());
        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8(bytes).unwrap().replace(&directory, ""));
        assert!(output.status.success(), "{arguments}: {err}");
        (out, err)
    }

    /// The output of a run that must warn of nothing.
    #[track_caller]
    pub(crate) fn output(&self, arguments: &str) -> String {
        let (out, err) = self.run(arguments);
        assert_eq!(err, "", "{arguments}");
        out
    }
}
