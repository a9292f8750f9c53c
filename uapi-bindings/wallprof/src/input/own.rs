//! What `wallprof record` wrote.

use anyhow::{Context, Result};
use perfclock::record::RawRecord;
use perfclock::{Attr, Parser, Record, Sample};

use super::ahead::ReadAhead;
use super::view::View;
use super::{Charge, Contents, Entry, Records, period, position};
use crate::format::{Reader, corrupt_record};

const TRUNCATED: &str = "is truncated; showing the records that are whole, without the names of \
                         kernel and JIT functions, files and peers, or the waits that had not been \
                         reported yet";

struct Own {
    records: ReadAhead,
    parser: Parser,
    period: u64,
}

pub(super) fn open(file: View) -> Result<Contents> {
    let mut reader = Reader::new(file)?;
    let layout = Attr::from_bytes(&reader.preamble.attr)
        .and_then(|attr| Ok((Parser::new(&attr)?, period(&attr))));
    let (parser, period) = layout.context("the preamble is corrupt")?;
    let summary = reader.summary.take();
    Ok(Contents {
        settings: reader.preamble.settings.clone(),
        vdso: std::mem::take(&mut reader.preamble.vdso),
        warnings: Vec::from_iter(summary.is_none().then(|| TRUNCATED.into())),
        summary: summary.unwrap_or_default(),
        records: Box::new(Own {
            records: ReadAhead::start(reader)?,
            parser,
            period,
        }),
    })
}

impl Records for Own {
    fn next<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<Option<Entry<'a>>> {
        let Some((record, at)) = self.records.next(buffer)? else {
            return Ok(None);
        };
        let entry = self.parse(record).with_context(|| corrupt_record(at))?;
        Ok(Some(entry))
    }
}

impl Own {
    fn parse<'a>(&self, bytes: &'a [u8]) -> Result<Entry<'a>> {
        let raw = RawRecord::new(bytes)?;
        let origin = self.parser.origin(raw)?;
        let (thread, time) =
            Option::zip(origin.thread, origin.time).context("it has no thread or time")?;
        let record = self.parser.parse(raw)?;
        let charge = match &record {
            Record::Sample(sample) => Some(
                charge(sample, self.period)
                    .context("it has no valid state, interval and weight")?,
            ),
            _ => None,
        };
        Ok(Entry {
            thread,
            time,
            record,
            charge,
        })
    }
}

fn charge(sample: &Sample, period: u64) -> Option<Charge> {
    let interval = sample.interval().filter(|it| it.start <= it.end)?;
    Some(Charge {
        state: Some(interval.state),
        weight: sample.period()?,
        interval: interval.start..interval.end,
        realtime: sample.clock(),
        position: position(sample, period),
    })
}
