//! Cuts a sample's copy of the stack down to the stack.
//!
//! The kernel's copy includes the arguments, and above a coroutine's stack whatever lies there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use perfclock::Sample;
use rustc_hash::FxHashMap;

use super::initial_frame;

#[derive(Clone, Default)]
struct Space {
    /// The end of each mapping, by its start.
    ends: Rc<BTreeMap<u64, u64>>,
    /// Above this, the first thread's stack holds only the arguments and the environment.
    initial_top: Option<u64>,
}

#[derive(Default)]
pub(super) struct Stacks(FxHashMap<u32, Space>);

impl Stacks {
    pub(super) fn fork(&mut self, parent: u32, child: u32) {
        let inherited = self.0.get(&parent).cloned().unwrap_or_default();
        self.0.insert(child, inherited);
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.0.remove(&pid);
    }

    /// A mapping inside an older one leaves the older one's end in force: too late an end only
    /// costs bytes, while too early a one would cost frames.
    pub(super) fn map(&mut self, pid: u32, new: Range<u64>) {
        let ends = Rc::make_mut(&mut self.0.entry(pid).or_default().ends);
        let mut merged = new.clone();
        while let Some((&start, &end)) = ends.range(..new.end).next_back()
            && end > new.start
        {
            ends.remove(&start);
            merged = merged.start.min(start)..merged.end.max(end);
        }
        ends.insert(merged.start, merged.end);
    }

    /// The process's arguments, the first time that a copy reaches them.
    pub(super) fn find_arguments<'a>(
        &mut self,
        pid: u32,
        sp: u64,
        stack: &'a [u8],
    ) -> Option<&'a [u8]> {
        let space = self.0.get_mut(&pid).filter(|it| it.initial_top.is_none())?;
        let frame = initial_frame::find(sp, stack)?;
        space.initial_top = Some(frame.top);
        Some(frame.arguments)
    }

    /// How many bytes from `sp` upward can be stack, if that is known.
    pub(super) fn depth(&self, pid: u32, sp: u64) -> Option<usize> {
        let space = self.0.get(&pid)?;
        let (_, &end) = space.ends.range(..=sp).next_back()?;
        let top = space.initial_top.filter(|top| (sp..end).contains(top));
        (sp < end).then(|| (top.unwrap_or(end) - sp) as usize)
    }
}

/// The sample's record with no more than `depth` bytes of stack, and none that is unused.
pub(super) fn shorten(sample: &Sample, depth: usize) -> Option<Vec<u8>> {
    let (record, stack) = (sample.record().bytes(), sample.user_stack()?);
    let used = stack.bytes.len().min(depth);
    let kept = used.next_multiple_of(8).max(8);
    let cut = stack.capacity.checked_sub(kept).filter(|&cut| cut > 0)?;
    let start = stack.bytes.as_ptr().addr() - record.as_ptr().addr();
    let mut shorter = [&record[..start + kept], &record[start + stack.capacity..]].concat();
    shorter[6..8].copy_from_slice(&((record.len() - cut) as u16).to_le_bytes());
    shorter[start - 8..start].copy_from_slice(&(kept as u64).to_le_bytes());
    shorter[start + kept..][..8].copy_from_slice(&(used as u64).to_le_bytes());
    Some(shorter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_ends_with_its_mapping_even_if_part_of_it_was_protected() {
        let mut stacks = Stacks::default();
        for mapping in [100..200, 200..300, 120..130] {
            stacks.map(1, mapping);
        }
        stacks.fork(1, 2);
        assert_eq!(
            [99, 125, 150, 200, 300].map(|sp| stacks.depth(2, sp)),
            [None, Some(75), Some(50), Some(100), None]
        );
    }
}
