//! The records as a zstd stream, cut into perf's `PERF_RECORD_COMPRESSED`.
//!
//! Most of a stack is the same as in its thread's last sample, so the stream's window does the work.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use perfclock::record::RawRecord;
use zstd::stream::raw::{CParameter, Decoder, Encoder, InBuffer, Operation, OutBuffer};

use super::FIRST_TOOL_RECORD;

pub(super) const RECORD_COMPRESSED: u32 = 81;
/// perf takes a record that yields nothing for an error, so each must hold whole blocks. This much
/// fits in one even if it does not compress.
const BLOCK: usize = 60_000;
/// With the next two, this takes two thirds of level 1's instructions, for a fifth more bytes.
const LEVEL: i32 = -4;
const SHORTEST_MATCH: u32 = 7;
const HASH_LOG: u32 = 16;
/// Room for the last stack of each of some hundreds of threads.
const WINDOW_LOG: u32 = 20;

/// perf's `HEADER_COMPRESSED`: a version, zstd's number, the level, a ratio, and room for a block.
pub(super) fn feature() -> Vec<u8> {
    [0, 1, LEVEL.cast_unsigned(), 1, 64 << 10]
        .map(u32::to_le_bytes)
        .concat()
}

pub(super) struct Packer {
    encoder: Encoder<'static>,
    /// How many bytes the block has so far.
    taken: usize,
    /// And the frame's earlier blocks.
    framed: usize,
    packed: Vec<u8>,
}

impl Packer {
    pub(super) fn new() -> io::Result<Self> {
        let mut encoder = Encoder::new(LEVEL)?;
        encoder.set_parameter(CParameter::MinMatch(SHORTEST_MATCH))?;
        encoder.set_parameter(CParameter::HashLog(HASH_LOG))?;
        encoder.set_parameter(CParameter::WindowLog(WINDOW_LOG))?;
        Ok(Self {
            encoder,
            taken: 0,
            framed: 0,
            packed: Vec::with_capacity(usize::from(u16::MAX) - 8),
        })
    }

    /// Returns how many bytes that wrote.
    pub(super) fn add(&mut self, mut bytes: &[u8], out: &mut impl Write) -> io::Result<u64> {
        let mut written = 0;
        while !bytes.is_empty() {
            let mut input = InBuffer::around(&bytes[..bytes.len().min(BLOCK - self.taken)]);
            let filled = self.packed.len();
            (self.encoder).run(
                &mut input,
                &mut OutBuffer::around_pos(&mut self.packed, filled),
            )?;
            self.taken += input.pos();
            bytes = &bytes[input.pos()..];
            if self.taken == BLOCK {
                written += self.flush(out)?;
            }
        }
        Ok(written)
    }

    pub(super) fn flush(&mut self, out: &mut impl Write) -> io::Result<u64> {
        if self.taken == 0 {
            return Ok(0);
        }
        self.framed += std::mem::take(&mut self.taken);
        let filled = self.packed.len();
        let output = &mut OutBuffer::around_pos(&mut self.packed, filled);
        // Once its window has wrapped around, zstd searches in a slower way.
        let left = if self.framed + BLOCK > 1 << WINDOW_LOG {
            self.framed = 0;
            self.encoder.finish(output, true)?
        } else {
            self.encoder.flush(output)?
        };
        if left > 0 {
            return Err(io::Error::other(
                "a compressed block does not fit in a record",
            ));
        }
        let size = 8 + self.packed.len() as u64;
        out.write_all(&(u64::from(RECORD_COMPRESSED) | size << 48).to_le_bytes())?;
        out.write_all(&self.packed)?;
        self.packed.clear();
        Ok(size)
    }
}

pub(super) struct Unpacker {
    decoder: Decoder<'static>,
    unpacked: Vec<u8>,
    /// How much of that has been handed out.
    used: usize,
}

impl Unpacker {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            decoder: Decoder::new()?,
            unpacked: Vec::new(),
            used: 0,
        })
    }

    pub(super) fn add(&mut self, packed: &[u8]) -> Result<()> {
        self.unpacked.drain(..std::mem::take(&mut self.used));
        self.unpacked.reserve(BLOCK + 1);
        let mut input = InBuffer::around(packed);
        while input.pos() < packed.len() {
            let filled = self.unpacked.len();
            (self.decoder).run(
                &mut input,
                &mut OutBuffer::around_pos(&mut self.unpacked, filled),
            )?;
            ensure!(
                self.unpacked.len() < self.unpacked.capacity(),
                "it holds too much"
            );
        }
        Ok(())
    }

    /// Appends the next record to `records`, if all of it is here.
    pub(super) fn next_record(&mut self, records: &mut Vec<u8>) -> Result<bool> {
        let rest = &self.unpacked[self.used..];
        let Some(header) = rest.first_chunk().copied().map(u64::from_le_bytes) else {
            return Ok(false);
        };
        let (kind, size) = (header as u32, (header >> 48) as usize);
        ensure!(
            size >= 8 && size.is_multiple_of(8),
            "it claims {size} bytes"
        );
        ensure!(
            (1..FIRST_TOOL_RECORD).contains(&kind),
            "there is no type {kind}"
        );
        let Some(bytes) = rest.get(..size) else {
            return Ok(false);
        };
        records.extend_from_slice(bytes);
        self.used += size;
        Ok(true)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.used == self.unpacked.len()
    }
}

/// Makes one [`Bundle`] after another. A packer for each would take megabytes, and scatter the heap.
pub(crate) struct Bundler {
    packer: Packer,
    bytes: Vec<u8>,
}

impl Bundler {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            packer: Packer::new()?,
            bytes: Vec::new(),
        })
    }

    pub(crate) fn add(&mut self, record: &[u8]) -> io::Result<()> {
        self.packer.add(record, &mut self.bytes).map(drop)
    }

    /// Takes the records so far. The next bundle can be read without them.
    pub(crate) fn seal(&mut self) -> io::Result<Bundle> {
        self.packer.flush(&mut self.bytes)?;
        self.packer.encoder.reinit()?;
        self.packer.framed = 0;
        let bytes = self.bytes[..].into();
        self.bytes.clear();
        Ok(Bundle { bytes })
    }
}

/// Records that wait in memory, compressed.
pub(crate) struct Bundle {
    bytes: Box<[u8]>,
}

impl Bundle {
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn for_each(&self, mut take: impl FnMut(RawRecord) -> Result<()>) -> Result<()> {
        let (mut unpacker, mut rest, mut record) = (Unpacker::new()?, &self.bytes[..], Vec::new());
        while !rest.is_empty() {
            let (block, after) = RawRecord::split(rest)?;
            unpacker.add(&block.bytes()[8..])?;
            while unpacker.next_record(&mut record)? {
                take(RawRecord::new(&record)?)?;
                record.clear();
            }
            rest = after;
        }
        Ok(())
    }
}
