//! Ranges of addresses that only grow, since perf reports no `munmap`.

use std::ops::Range;

/// In order, and with a gap between any two.
#[derive(Clone, Default)]
pub(super) struct Ranges(Vec<Range<u64>>);

impl Ranges {
    pub(super) fn insert(&mut self, new: Range<u64>) {
        let first = self.0.partition_point(|old| old.end < new.start);
        let last = first + self.0[first..].partition_point(|old| old.start <= new.end);
        let join =
            |all: Range<u64>, old: &Range<u64>| all.start.min(old.start)..all.end.max(old.end);
        let joined = self.0[first..last].iter().fold(new, join);
        self.0.splice(first..last, [joined]);
    }

    #[inline]
    pub(super) fn contains(&self, address: u64) -> bool {
        let above = self.0.partition_point(|it| it.end <= address);
        self.0.get(above).is_some_and(|it| it.start <= address)
    }

    /// From the lowest address to the highest.
    pub(super) fn span(&self) -> Range<u64> {
        self.0.first().map_or(0, |it| it.start)..self.0.last().map_or(0, |it| it.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_inside_another_leaves_it_whole_and_one_across_two_joins_them() {
        let mut ranges = Ranges::default();
        for range in [200..300, 100..200, 120..130, 500..600, 400..450, 440..510] {
            ranges.insert(range);
        }
        assert_eq!(ranges.0, [100..300, 400..600]);
        let are_in = [99, 100, 299, 300].map(|it| ranges.contains(it));
        assert_eq!(are_in, [false, true, true, false]);
    }
}
