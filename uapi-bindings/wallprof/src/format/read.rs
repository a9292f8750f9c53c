//! Reads a recording, one record at a time, trusting no size or offset in it.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, Result, bail, ensure};

use super::compression::{RECORD_COMPRESSED, Unpacker};
use super::{
    FIRST_TOOL_RECORD, HEADER_SIZE, MAGIC, Preamble, Summary, V1_FEATURE_SUMMARY, VERSION,
    corrupt_record,
};
use crate::symbols::JitFile;

pub(crate) struct Reader<R> {
    input: BufReader<R>,
    pub(crate) preamble: Preamble,
    /// `None` if the file was cut short, or its recorder killed.
    pub(crate) summary: Option<Summary>,
    whole: bool,
    offset: u64,
    data_end: u64,
    unpacker: Unpacker,
    /// Where the last compressed record is.
    packed_at: u64,
}

/// perf's header after its magic, and where the summary is unless it is a feature.
struct Front {
    header: [u64; 12],
    summary_offset: Option<u64>,
    preamble: Preamble,
}

impl<R: Read + Seek> Reader<R> {
    pub(crate) fn new(mut input: R) -> Result<Self> {
        let length = input.seek(SeekFrom::End(0))?;
        input.rewind()?;
        let mut input = BufReader::with_capacity(1 << 18, input);
        let Front {
            header,
            summary_offset,
            preamble,
        } = unless_cut_short(read_front(&mut input))?
            .context("the file ends before its first record; copy or record it again")?;

        let [_, _, _, _, data_offset, data_size, _, _, features @ ..] = header;
        let data_end = data_offset.checked_add(data_size);
        let data_end = data_end.context("the header is corrupt: the records end nowhere")?;
        ensure!(
            data_offset >= input.stream_position()?,
            "the header is corrupt: the records start inside it"
        );
        let finished = data_size > 0 && data_end <= length;
        let summary = match summary_offset {
            _ if !finished => None,
            Some(offset) => {
                ensure!(
                    offset > data_end,
                    "the header is corrupt: it lists no summary"
                );
                input.seek(SeekFrom::Start(offset.min(length)))?;
                unless_cut_short(read_summary(&mut input, length)).with_context(|| {
                    format!("the summary is corrupt (`head -c {offset}` saves the records)")
                })?
            }
            None => read_v1_summary(&mut input, data_end, features, length)?,
        };
        input.seek(SeekFrom::Start(data_offset.min(length)))?;
        Ok(Self {
            input,
            preamble,
            whole: summary.is_some(),
            summary,
            offset: data_offset,
            data_end: if finished { data_end } else { length },
            unpacker: Unpacker::new()?,
            packed_at: 0,
        })
    }

    /// Appends the next whole kernel record to `records`, and returns its place in the file.
    pub(crate) fn next_record(&mut self, records: &mut Vec<u8>) -> Result<Option<u64>> {
        let start = records.len();
        loop {
            records.truncate(start);
            let packed_at = self.packed_at;
            if (self.unpacker.next_record(records)).with_context(|| corrupt_record(packed_at))? {
                return Ok(Some(packed_at));
            }
            let at = self.offset;
            let left = self.data_end.saturating_sub(at);
            if left < 8 {
                let is_cut = self.whole && !self.unpacker.is_empty();
                ensure!(!is_cut, "{}: it ends too soon", corrupt_record(packed_at));
                return Ok(None);
            }
            let header = read_word(&mut self.input)?;
            let (kind, size) = (header as u32, header >> 48);
            let cut_short = size > left;
            if cut_short && !self.whole {
                self.offset = self.data_end;
                return Ok(None);
            }
            if cut_short || size < 8 || !size.is_multiple_of(8) && kind != RECORD_COMPRESSED {
                bail!("{}: it claims {size} bytes", corrupt_record(at));
            }
            records.resize(start + size as usize, 0);
            let record = &mut records[start..];
            record[..8].copy_from_slice(&header.to_le_bytes());
            self.input.read_exact(&mut record[8..])?;
            self.offset += size;
            match kind {
                1..FIRST_TOOL_RECORD => return Ok(Some(at)),
                RECORD_COMPRESSED => {
                    self.unpacker
                        .add(&record[8..])
                        .with_context(|| corrupt_record(at))?;
                    self.packed_at = at;
                }
                FIRST_TOOL_RECORD..128 => {}
                _ => bail!("{}: there is no type {kind}", corrupt_record(at)),
            }
        }
    }
}

/// Whether this is a recording whose recorder was killed, or ran out of space.
pub(crate) fn is_unfinished(mut input: impl Read) -> bool {
    read_front(&mut input).is_ok_and(|front| matches!(front.header, [_, _, _, _, _, 0, ..]))
}

fn unless_cut_short<T>(result: Result<T>) -> Result<Option<T>> {
    let is_end = |cause: &io::Error| cause.kind() == io::ErrorKind::UnexpectedEof;
    match result {
        Err(error) if error.downcast_ref().is_some_and(is_end) => Ok(None),
        result => result.map(Some),
    }
}

fn read_front(input: &mut impl Read) -> Result<Front> {
    let mut words = [0; HEADER_SIZE as usize / 8 + 2];
    for word in &mut words {
        *word = read_word(input)?;
    }
    let [_, header @ .., magic, version] = words;
    ensure!(magic.to_le_bytes() == *MAGIC, "the preamble is corrupt");
    ensure!(
        (1..=VERSION).contains(&version),
        "recording format {version}, but this wallprof reads formats 1 to {VERSION}; \
         use the wallprof that recorded it"
    );
    let summary_offset = (version > 1).then(|| read_word(input)).transpose()?;
    let settings = serde_json::from_slice(&read_blob(input)?).context("the preamble is corrupt")?;
    let (attr, vdso) = (read_blob(input)?, read_blob(input)?);
    Ok(Front {
        header,
        summary_offset,
        preamble: Preamble {
            settings,
            attr,
            vdso,
        },
    })
}

fn read_summary(input: &mut (impl Read + Seek), length: u64) -> Result<Summary> {
    let mut summary: Summary = serde_json::from_slice(&read_blob(input)?)?;
    for _ in 0..read_word(input)? {
        summary.jit.push(JitFile {
            pid: read_word(input)? as u32,
            bytes: read_blob(input)?,
        });
    }
    let mut offset = input.stream_position()?;
    for binary in &mut summary.binaries {
        (binary.offset, offset) = (offset, offset.saturating_add(binary.size));
    }
    // A copy that stopped among the binaries has all else.
    (summary.binaries).retain(|binary| binary.offset.saturating_add(binary.size) <= length);
    Ok(summary)
}

fn read_v1_summary(
    input: &mut (impl Read + Seek),
    table: u64,
    features: [u64; 4],
    length: u64,
) -> Result<Option<Summary>> {
    let present = |feature: &usize| features[feature / 64] >> (feature % 64) & 1 == 1;
    ensure!(
        present(&V1_FEATURE_SUMMARY),
        "the header is corrupt: it lists no summary"
    );
    let entry = table + 16 * (0..V1_FEATURE_SUMMARY).filter(present).count() as u64;
    if entry + 16 > length {
        return Ok(None);
    }
    input.seek(SeekFrom::Start(entry))?;
    let (offset, size) = (read_word(input)?, read_word(input)?);
    ensure!(offset > entry, "the feature table is corrupt");
    if offset.saturating_add(size) > length {
        return Ok(None);
    }
    input.seek(SeekFrom::Start(offset))?;
    serde_json::from_reader(input.take(size)).context("the summary is corrupt")
}

/// Allocates no more than the file holds, whatever the blob claims.
fn read_blob(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let size = read_word(input)?;
    let mut blob = Vec::new();
    if (input.take(size).read_to_end(&mut blob)? as u64) < size {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    input.read_exact(&mut [0; 8][..blob.len().next_multiple_of(8) - blob.len()])?;
    Ok(blob)
}

fn read_word(input: &mut impl Read) -> io::Result<u64> {
    let mut word = [0; 8];
    input.read_exact(&mut word)?;
    Ok(u64::from_le_bytes(word))
}
