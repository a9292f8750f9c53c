//! The records of a perf.data file in time order, without the samples of other events.

use std::io::{BufReader, Seek};

use anyhow::{Context, Result, bail, ensure};
use linux_perf_data::linux_perf_event_reader::RawEventRecord;
use linux_perf_data::{DsoKey, PerfFile, PerfFileReader, PerfFileRecord, PerfRecordIter};
use perfclock::record::{Origin, ParseError, RawRecord};
use perfclock::sys::bindings as abi;
use perfclock::wallclock::State;
use perfclock::{Attr, Parser, Record};
use rustc_hash::FxHashMap;

use super::header::{self, CORRUPT};
use crate::input::view::View;
use crate::text::printable;

const ALL_STATES: u64 = (1 << State::ALL.len()) - 1;

pub(super) struct Event {
    pub(super) name: String,
    pub(super) attr: Attr,
    /// A bit for each state that it samples. With none, only its side band is read.
    pub(super) states: u64,
    /// Whether it is left out because it would count some time twice.
    pub(super) repeats: bool,
    parser: Parser,
}

pub(super) struct Stream {
    pub(super) header: PerfFile,
    pub(super) events: Vec<Event>,
    pub(super) kernel_build_id: Option<Vec<u8>>,
    /// By path.
    pub(super) build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    records: PerfRecordIter<BufReader<View>>,
}

impl Stream {
    pub(super) fn open(file: &View) -> Result<Self> {
        // Small, so that most of a large record is read past the buffer.
        let mut input = BufReader::with_capacity(16 << 10, file.clone());
        let (piped, attrs) = header::check(&mut input)?;
        input.rewind()?;
        let reader = if piped {
            PerfFileReader::parse_pipe(input)
        } else {
            PerfFileReader::parse_file(input)
        };
        let PerfFileReader {
            perf_file: header,
            record_iter: records,
        } = reader.context(CORRUPT)?;
        let mut ids = header.build_ids()?;
        Ok(Self {
            events: events(&header, attrs)?,
            kernel_build_id: ids.remove(&DsoKey::Kernel).map(|dso| dso.build_id),
            build_ids: (ids.into_values().map(|dso| (dso.path, dso.build_id))).collect(),
            header,
            records,
        })
    }

    pub(super) fn wallclock(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| event.states != 0)
    }

    /// The next record, with the index of its event.
    pub(super) fn next<'a>(
        &mut self,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<(usize, Origin, Record<'a>)>> {
        let index = loop {
            let next = self.records.next_record(&mut self.header);
            match next.context("the records are corrupt")? {
                None => return Ok(None),
                Some(PerfFileRecord::EventRecord { attr_index, record })
                    if self.events[attr_index].wants(record.record_type.0) =>
                {
                    reassemble(&record, buffer);
                    break attr_index;
                }
                Some(_) => {}
            }
        };
        self.add_build_id(buffer);
        let (origin, record) = self.events[index]
            .parse(buffer)
            .context("a record is corrupt")?;
        Ok(Some((index, origin, record)))
    }

    /// Puts a mapped file's build id, which perf keeps in the header, in place of its inode.
    fn add_build_id(&self, record: &mut [u8]) {
        const IDENTITY: std::ops::Range<usize> = 40..64;
        const PATH: usize = 72;
        let Ok(raw) = RawRecord::new(record) else {
            return;
        };
        let misc = raw.misc() | abi::PERF_RECORD_MISC_MMAP_BUILD_ID as u16;
        if raw.kind() == abi::PERF_RECORD_MMAP2
            && raw.misc() != misc
            && let Some(path) = record.get(PATH..)
            && let Ok(path) = std::ffi::CStr::from_bytes_until_nul(path)
            && let Some(id) = self.build_ids.get(path.to_bytes())
        {
            let mut identity = [&[id.len() as u8, 0, 0, 0], &id[..]].concat();
            identity.resize(IDENTITY.len(), 0);
            record[IDENTITY].copy_from_slice(&identity);
            record[4..6].copy_from_slice(&misc.to_le_bytes());
        }
    }
}

impl Event {
    pub(super) fn has(&self, field: impl Into<u64>) -> bool {
        self.attr.raw().sample_type & field.into() != 0
    }

    /// With `waits` alone, its samples have the waker's structure, and never name anyone in it.
    pub(super) fn withholds_wakers(&self) -> bool {
        const CONFIG1: usize = std::mem::offset_of!(abi::perf_event_attr, __bindgen_anon_3);
        let asked = u32::from(self.attr.bytes()[CONFIG1]);
        asked & (abi::PERF_WALLCLOCK_WAITS | abi::PERF_WALLCLOCK_WAKERS)
            == abi::PERF_WALLCLOCK_WAITS
    }

    pub(super) fn only_state(&self) -> Option<State> {
        let mut states = State::ALL.into_iter();
        states.find(|&state| self.states == 1 << state as u32)
    }

    fn wants(&self, kind: u32) -> bool {
        match kind {
            abi::PERF_RECORD_SAMPLE | abi::PERF_RECORD_LOST_SAMPLES => self.states != 0,
            kind => (abi::PERF_RECORD_MMAP..abi::PERF_RECORD_SWITCH_CPU_WIDE).contains(&kind),
        }
    }

    fn parse<'a>(&mut self, bytes: &'a [u8]) -> Result<(Origin, Record<'a>), ParseError> {
        let raw = RawRecord::new(bytes)?;
        let record = match self.parser.parse(raw) {
            // One of our recordings that has been through `perf inject`: each sample still ends
            // in the second clock, of which perf's copy of the attr says nothing.
            Err(ParseError::LeftOver(8))
                if raw.kind() == abi::PERF_RECORD_SAMPLE && !self.has(abi::PERF_SAMPLE_CLOCK) =>
            {
                let attr = self.attr.raw_mut();
                attr.sample_type |= abi::PERF_SAMPLE_CLOCK;
                attr.set_use_sample_clockid(1);
                attr.sample_clockid = libc::CLOCK_REALTIME as i16;
                self.parser = Parser::new(&self.attr)?;
                self.parser.parse(raw)?
            }
            parsed => parsed?,
        };
        Ok((self.parser.origin(raw)?, record))
    }
}

fn reassemble(record: &RawEventRecord, buffer: &mut Vec<u8>) {
    let body = record.data.as_slice();
    buffer.clear();
    buffer.extend(record.record_type.0.to_le_bytes());
    buffer.extend(record.misc.to_le_bytes());
    buffer.extend((8 + body.len() as u16).to_le_bytes());
    buffer.extend_from_slice(&body);
}

fn events(header: &PerfFile, attrs: Vec<Attr>) -> Result<Vec<Event>> {
    ensure!(attrs.len() == header.event_attributes().len(), CORRUPT);
    let mut events = Vec::new();
    let mut covered = 0;
    let pmus = header.pmu_mappings().context(CORRUPT)?;
    for (attr, description) in attrs.into_iter().zip(header.event_attributes()) {
        let name = printable(description.name().unwrap_or("unnamed").as_bytes());
        let pmu = pmus.as_ref().and_then(|pmus| pmus.0.get(&attr.raw().type_));
        let states = match attr.raw().config & ALL_STATES {
            _ if !pmu.unwrap_or(&name).starts_with("wallclock") => 0,
            0 => ALL_STATES,
            states => states,
        };
        let repeats = covered & states != 0;
        let states = if repeats { 0 } else { states };
        covered |= states;
        let layout = if states == 0 { trailer_of(&attr) } else { attr };
        events.push(Event {
            parser: Parser::new(&layout).with_context(|| format!("cannot read event {name}"))?,
            name,
            attr,
            states,
            repeats,
        });
    }
    if covered == 0 {
        let names: Vec<_> = events.iter().map(|event| &event.name[..]).collect();
        bail!(
            "it has no wallclock event, only {}; open it with `perf report`, or record with \
             `wallprof record` or `perf record -e wallclock// -R --call-graph dwarf`",
            names.join(", ")
        );
    }
    Ok(events)
}

/// An attr with the same side band, whatever the samples hold.
fn trailer_of(attr: &Attr) -> Attr {
    const TRAILER: u32 = abi::PERF_SAMPLE_TID
        | abi::PERF_SAMPLE_TIME
        | abi::PERF_SAMPLE_ID
        | abi::PERF_SAMPLE_STREAM_ID
        | abi::PERF_SAMPLE_CPU
        | abi::PERF_SAMPLE_IDENTIFIER;
    let mut plain = abi::perf_event_attr {
        sample_type: attr.raw().sample_type & u64::from(TRAILER),
        ..Default::default()
    };
    plain.set_sample_id_all(attr.raw().sample_id_all());
    plain.into()
}
