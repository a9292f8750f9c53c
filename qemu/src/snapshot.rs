//! A saved guest: a directory with its memory, its devices' state and what it has said.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use nix::{
    errno::Errno,
    unistd::{Whence, lseek},
};

const VERSION: u32 = 1;
const MEMORY: &str = "memory";
const PARTS: [&str; 3] = ["devices", "port", "console"];
/// Holds the version, and the checksum of all the rest.
const SEAL: &str = "seal";

const PAGE: usize = 4096;
const CHUNK: usize = 64 * PAGE;
static EMPTY_PAGE: [u8; PAGE] = [0; PAGE];

/// A guest that any number of machines can go on from.
#[derive(Debug)]
pub struct Snapshot {
    pub(crate) memory: File,
    /// QEMU's migration stream, without the memory.
    pub(crate) devices: Vec<u8>,
    /// All that the guest had written to each.
    pub(crate) port: Vec<u8>,
    pub(crate) console: Vec<u8>,
}

impl Snapshot {
    /// Nothing unless `dir` holds one, to the last byte as it was written.
    pub fn open(dir: &Path) -> Option<Self> {
        let [devices, port, console] = PARTS.map(|name| fs::read(dir.join(name)).ok());
        let this = Self {
            memory: File::open(dir.join(MEMORY)).ok()?,
            devices: devices?,
            port: port?,
            console: console?,
        };
        (fs::read_to_string(dir.join(SEAL)).ok()? == this.seal().ok()?).then_some(this)
    }

    pub(crate) fn write(&self, dir: &Path) -> io::Result<()> {
        let mut copy = File::create(dir.join(MEMORY))?;
        copy.set_len(self.memory.metadata()?.len())?;
        for Range { start, end } in extents(&self.memory)? {
            (&self.memory).seek(SeekFrom::Start(start))?;
            copy.seek(SeekFrom::Start(start))?;
            io::copy(&mut (&self.memory).take(end - start), &mut copy)?;
        }
        for (name, bytes) in PARTS.into_iter().zip(self.parts()) {
            fs::write(dir.join(name), bytes)?;
        }
        fs::write(dir.join(SEAL), self.seal()?)
    }

    fn parts(&self) -> [&[u8]; 3] {
        [&self.devices, &self.port, &self.console]
    }

    /// It passes over empty pages, since file systems differ in which of them are holes.
    fn seal(&self) -> io::Result<String> {
        let mut sum = crc32fast::Hasher::new();
        sum.update(&self.memory.metadata()?.len().to_le_bytes());
        let mut buffer = vec![0; CHUNK];
        for Range { start, end } in extents(&self.memory)? {
            for at in (start..end).step_by(CHUNK) {
                let chunk = &mut buffer[..(end - at).min(CHUNK as u64) as usize];
                self.memory.read_exact_at(chunk, at)?;
                for (page, address) in chunk.chunks(PAGE).zip((at..).step_by(PAGE)) {
                    if page != EMPTY_PAGE {
                        sum.update(&address.to_le_bytes());
                        sum.update(page);
                    }
                }
            }
        }
        for part in self.parts() {
            sum.update(&part.len().to_le_bytes());
            sum.update(part);
        }
        Ok(format!("{VERSION} {:08x}\n", sum.finalize()))
    }
}

/// The parts of a sparse file that hold data, in whole pages.
fn extents(file: &File) -> io::Result<Vec<Range<u64>>> {
    let (mut extents, mut end, page) = (Vec::new(), 0, PAGE as u64);
    loop {
        let start = match lseek(file, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return Ok(extents),
            start => start?,
        };
        let hole = lseek(file, start, Whence::SeekHole)?;
        let extent =
            start.cast_unsigned() / page * page..hole.cast_unsigned().next_multiple_of(page);
        end = extent.end.cast_signed();
        extents.push(extent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u64 = 1 << 24;
    const USED: u64 = 5 << 20;

    fn saved() -> tempfile::TempDir {
        let (memory, dir) = (tempfile::tempfile().unwrap(), tempfile::tempdir().unwrap());
        memory.set_len(SIZE).unwrap();
        memory.write_all_at(b"a kernel", USED).unwrap();
        let [devices, port, console] = PARTS.map(Into::into);
        let snapshot = Snapshot {
            memory,
            devices,
            port,
            console,
        };
        snapshot.write(dir.path()).unwrap();
        dir
    }

    #[test]
    fn it_opens_as_it_was_written_even_without_its_holes() {
        let dir = saved();
        let memory = fs::read(dir.path().join(MEMORY)).unwrap();
        assert_eq!(&memory[USED as usize..][..8], b"a kernel");
        fs::write(dir.path().join(MEMORY), memory).unwrap();
        assert_eq!(Snapshot::open(dir.path()).unwrap().port, b"port");
    }

    #[test]
    fn one_wrong_byte_anywhere_spoils_it() {
        let in_memory = [(MEMORY, 0), (MEMORY, USED), (MEMORY, SIZE)];
        for (name, at) in PARTS.map(|name| (name, 1)).into_iter().chain(in_memory) {
            let dir = saved();
            let file = File::options().write(true).open(dir.path().join(name));
            file.unwrap().write_all_at(b"!", at).unwrap();
            assert!(Snapshot::open(dir.path()).is_none(), "{name} at {at}");
        }
    }
}
