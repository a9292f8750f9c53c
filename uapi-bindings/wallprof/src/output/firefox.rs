//! `wallprof export --format firefox`: a processed profile for profiler.firefox.com.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use fxprof_processed_profile as fx;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::analysis::profile::{Profile, View};
use crate::model::state::State;
use crate::model::{Frame, FrameId, Replay, StackId, Stacks, ThreadId};

/// A long wait is spread over this many samples, so that a selection in the viewer gets its part.
const PIECES: u64 = 32;

fn colour(state: State) -> fx::CategoryColor {
    match state {
        State::Running => fx::CategoryColor::Orange,
        State::Runnable => fx::CategoryColor::Yellow,
        State::Sleep => fx::CategoryColor::LightBlue,
        State::Dsleep => fx::CategoryColor::Purple,
        State::Iowait => fx::CategoryColor::Green,
        State::Unknown => fx::CategoryColor::DarkGray,
    }
}

struct Builder<'a> {
    profile: &'a Profile,
    out: fx::Profile,
    categories: [fx::CategoryHandle; State::ALL.len()],
    /// By frame and depth of inlining.
    labels: FxHashMap<(FrameId, usize), fx::StringHandle>,
}

/// All that is kept of a sample.
struct Sample {
    start: u64,
    length: u64,
    weight: u64,
    stack: StackId,
    state: State,
}

/// A JSON object whose members stay text. As values, the tables would take ten times the room.
type Members<'a> = BTreeMap<&'a str, &'a RawValue>;

/// The threads are nearly all of a profile, so their text is passed over only once.
#[derive(Default)]
struct Document<'a> {
    members: Members<'a>,
    threads: Vec<Members<'a>>,
}

impl<'a> Deserialize<'a> for Document<'a> {
    fn deserialize<D: Deserializer<'a>>(text: D) -> Result<Self, D::Error> {
        text.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Document<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a profile")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key()? {
            match key {
                "threads" => self.threads = map.next_value()?,
                _ => _ = self.members.insert(key, map.next_value()?),
            }
        }
        Ok(self)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tables<'a> {
    frame_table: FrameTable<'a>,
    func_table: Value,
    string_array: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FrameTable<'a> {
    #[serde(flatten)]
    unchanged: Members<'a>,
    func: Vec<usize>,
    line: Vec<Option<u32>>,
    inline_depth: Vec<u32>,
}

pub(crate) fn write(replay: Replay, view: &View, out: &mut impl Write) -> Result<()> {
    let (mut threads, mut clocks) = (BTreeMap::<ThreadId, Vec<Sample>>::new(), None);
    let profile = Profile::collect_with(replay, view, |sample| {
        clocks = clocks.or(sample.clocks);
        threads.entry(sample.thread).or_default().push(Sample {
            start: sample.interval.start,
            length: sample.interval.end - sample.interval.start,
            weight: sample.weight,
            stack: sample.stack,
            state: sample.state,
        });
    })?;
    profile.warn();
    let text = serde_json::to_string(&build(&profile, threads, clocks))?;

    let Document { members, threads } = serde_json::from_str(&text)?;
    let stacks = &profile.replay.stacks;
    let frames = Vec::from_iter(stacks.frames.ids());
    write!(out, "{{")?;
    write_members(&members, out)?;
    write!(out, "\"threads\":[")?;
    for (index, mut thread) in threads.into_iter().enumerate() {
        let tables = describe_frames(&mut thread, &frames, stacks);
        let tables = tables.context("a Firefox profile's tables have changed")?;
        write!(out, "{}{{", if index > 0 { "," } else { "" })?;
        write_members(&thread, out)?;
        out.write_all(&serde_json::to_vec(&tables)?[1..])?;
    }
    Ok(writeln!(out, "]}}")?)
}

/// Each with a comma after it.
fn write_members(members: &Members, out: &mut impl Write) -> std::io::Result<()> {
    (members.iter()).try_for_each(|(key, value)| write!(out, "\"{key}\":{value},"))
}

fn build(
    profile: &Profile,
    threads: BTreeMap<ThreadId, Vec<Sample>>,
    clocks: Option<(u64, u64)>,
) -> fx::Profile {
    let replay = &profile.replay;
    let started = clocks.map_or(0, |(time, clock)| {
        clock.saturating_sub(time.saturating_sub(replay.recorded().start))
    });
    let mut fx = fx::Profile::new(
        &replay.target(),
        fx::ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(started)),
        fx::SamplingInterval::from_nanos(replay.period()),
    );
    fx.set_symbolicated(true);
    let mut builder = Builder {
        profile,
        categories: State::ALL.map(|state| fx.add_category(state.name(), colour(state))),
        labels: FxHashMap::default(),
        out: fx,
    };

    let idle = FxHashSet::from_iter(profile.idle.iter().map(|it| (it.thread, it.stack)));
    let mut processes = FxHashMap::default();
    for (id, mut samples) in threads {
        samples.retain(|it| it.state != State::Sleep || !idle.contains(&(id, it.stack)));
        samples.sort_unstable_by_key(|sample| sample.start);
        let Some(first) = samples.first() else {
            continue;
        };
        let (thread, start) = (&replay.tasks[id], builder.timestamp(first.start));
        let process = *processes.entry(thread.process).or_insert_with(|| {
            (builder.out).add_process(replay.tasks.command(thread.process), thread.pid, start)
        });
        let handle = (builder.out).add_thread(process, thread.tid, start, thread.tid == thread.pid);
        builder.out.set_thread_name(handle, &thread.name);
        builder.add_samples(handle, &samples);
    }
    builder.out
}

impl Builder<'_> {
    fn timestamp(&self, time: u64) -> fx::Timestamp {
        let start = self.profile.replay.recorded().start;
        fx::Timestamp::from_nanos_since_reference(time.saturating_sub(start))
    }

    /// A sample's weight is a number of periods, which the viewer shows as so many samples.
    fn add_samples(&mut self, thread: fx::ThreadHandle, samples: &[Sample]) {
        let period = self.profile.replay.period();
        let mut stacks = FxHashMap::default();
        // A time range leaves parts of periods, which are carried over.
        let mut owed = period / 2;
        for sample in samples {
            let stack = *(stacks.entry((sample.stack, sample.state)))
                .or_insert_with(|| self.stack(thread, sample.stack, sample.state));
            owed = owed.saturating_add(sample.weight);
            let periods = owed / period;
            owed %= period;
            let pieces = periods.min(PIECES);
            for piece in 0..pieces {
                let weight = periods / pieces + u64::from(piece < periods % pieces);
                let step = sample.length / pieces;
                let time = self.timestamp(sample.start + step * piece + step / 2);
                let cpu = if sample.state == State::Running {
                    weight * period
                } else {
                    0
                };
                let weight = weight.try_into().unwrap_or(i32::MAX);
                (self.out).add_sample(thread, time, stack, fx::CpuDelta::from_nanos(cpu), weight);
            }
        }
    }

    /// The viewer colours a sample by its innermost frame, so that one has the state's category.
    /// A frame's label is its index and its depth of inlining, until `describe_frames`.
    fn stack(
        &mut self,
        thread: fx::ThreadHandle,
        stack: StackId,
        state: State,
    ) -> Option<fx::StackHandle> {
        let stacks = &self.profile.replay.stacks;
        let mut labels = Vec::new();
        for place in stacks.places(stack) {
            let ids = stacks.ids_at(place);
            for (&id, depth) in ids.iter().zip((0..ids.len()).rev()) {
                let label = || self.out.intern_string(&format!("{} {depth}", id.index()));
                labels.push(*self.labels.entry((id, depth)).or_insert_with(label));
            }
        }
        if labels.is_empty() {
            labels.push(self.out.intern_string("none 0"));
        }
        let frame = |(depth, label)| fx::FrameInfo {
            frame: fx::Frame::Label(label),
            category_pair: match depth {
                0 => self.categories[state as usize].into(),
                _ => fx::CategoryHandle::OTHER.into(),
            },
            flags: fx::FrameFlags::empty(),
        };
        let frames = labels.into_iter().enumerate().rev().map(frame);
        self.out.intern_stack_frames(thread, frames)
    }
}

/// Takes out of a thread the tables for which the crate has no interface, and returns them with
/// the functions, files, lines and inlining.
fn describe_frames<'a>(
    thread: &mut Members<'a>,
    ids: &[FrameId],
    stacks: &Stacks,
) -> Option<Tables<'a>> {
    let mut table = |name| serde_json::from_str::<Members>(thread.remove(name)?.get()).ok();
    let (mut frames, old_functions) = (table("frameTable")?, table("funcTable")?);
    let column =
        |table: &Members, name| serde_json::from_str::<Vec<usize>>(table.get(name)?.get()).ok();
    let (labelled, labels) = (column(&frames, "func")?, column(&old_functions, "name")?);
    let old_strings: Vec<&str> = serde_json::from_str(thread.remove("stringArray")?.get()).ok()?;
    let (mut functions, mut names, mut files) = (FxHashMap::default(), Vec::new(), Vec::new());
    let (mut function_of, mut lines, mut depths) = (Vec::new(), Vec::new(), Vec::new());
    let (mut strings, none) = (Vec::new(), Frame::named("[no stack]"));
    for label in labelled {
        let (index, depth) = old_strings[labels[label]].split_once(' ')?;
        let id = index.parse().ok().map(|index: usize| ids[index]);
        let frame = id.map_or(&none, |id| &stacks.frames[id]);
        let key = (id.map(|id| stacks.frames.function(id)), &frame.file);
        function_of.push(*functions.entry(key).or_insert_with(|| {
            let mut add = |text| {
                strings.push(text);
                strings.len() - 1
            };
            names.push(add(frame.to_string()));
            files.push(frame.file.as_deref().map(|file| add(file.to_owned())));
            names.len() - 1
        }));
        lines.push(frame.line);
        depths.push(depth.parse::<u32>().ok()?);
    }

    let all = |value: Value| vec![value; names.len()];
    let func_table = json!({
        "length": names.len(),
        "name": names,
        "fileName": files,
        "isJS": all(false.into()),
        "relevantForJS": all(false.into()),
        "resource": all((-1).into()),
        "lineNumber": all(Value::Null),
        "columnNumber": all(Value::Null),
    });
    frames.retain(|&name, _| !matches!(name, "func" | "line" | "inlineDepth"));
    Some(Tables {
        frame_table: FrameTable {
            unchanged: frames,
            func: function_of,
            line: lines,
            inline_depth: depths,
        },
        func_table,
        string_array: strings,
    })
}
