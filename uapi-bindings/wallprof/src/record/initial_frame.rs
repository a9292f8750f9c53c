//! Finds in a copy of a stack what `exec` put at its top.
//!
//! ```text
//! frames | argc | argv..., 0 | envp..., 0 | auxiliary vector | the strings
//! ```

const AT_PAGESZ: u64 = 6;

#[derive(Debug, PartialEq)]
pub(super) struct InitialFrame<'a> {
    /// As in `/proc/PID/cmdline`.
    pub(super) arguments: &'a [u8],
    pub(super) argc: Argc,
}

/// The word just above the first thread's frames.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Argc {
    address: u64,
    word: [u8; 8],
}

impl Argc {
    /// How much of a copy from `sp` it takes to include this word, if the copy has it. One from
    /// during an `exec` can have the next program's environment in its place.
    pub(super) fn depth(self, sp: u64, stack: &[u8]) -> Option<usize> {
        let at = usize::try_from(self.address.checked_sub(sp)?).ok()?;
        stack.get(at..)?.starts_with(&self.word).then_some(at + 8)
    }
}

/// `stack` is the memory from `sp` upward.
pub(super) fn find(sp: u64, stack: &[u8]) -> Option<InitialFrame<'_>> {
    let words = stack.as_chunks::<8>().0;
    let value = |word: &[u8; 8]| u64::from_ne_bytes(*word);
    let offset = |word: &[u8; 8]| value(word).wrapping_sub(sp) as usize;
    let starts_at = |at: usize| {
        let count = value(&words[at]) as usize;
        let (pointers, rest) = words[at + 1..].split_at_checked(count)?;
        let is_string = |word: &[u8; 8]| (8 * at..stack.len()).contains(&offset(word));
        if value(rest.first()?) != 0 || count == 0 || !pointers.iter().all(is_string) {
            return None;
        }
        // The copy may end among the environment's strings.
        let environment = rest.iter();
        let environment = environment.take_while(|word| value(word) == 0 || value(word) > sp);
        let auxiliary = &rest[environment.count()..];
        let mut pairs = auxiliary.as_chunks::<2>().0.iter().take(8);
        pairs.find(|[key, size]| value(key) == AT_PAGESZ && value(size).is_power_of_two())?;

        // getopt() reorders the pointers, but not the strings.
        let strings = &stack[pointers.iter().map(offset).min()?..];
        let ends = strings.iter().enumerate().filter(|(_, byte)| **byte == 0);
        Some(InitialFrame {
            arguments: &strings[..=ends.map(|(end, _)| end).nth(count - 1)?],
            argc: Argc {
                address: sp + 8 * at as u64,
                word: words[at],
            },
        })
    };
    (0..words.len()).find_map(starts_at)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SP: u64 = 0x7ffc_0000_0000;

    fn stack() -> Vec<u8> {
        let [cc, flag, file, home] = [0, 3, 6, 10].map(|offset| SP + 8 * 16 + offset);
        // A local that looks like the end of an argument list, then the real one, reordered.
        let words = [
            1, file, 0, 0, 3, cc, file, flag, 0, home, 0, 33, 9, 6, 4096, 0,
        ];
        [
            words.map(u64::to_ne_bytes).as_flattened(),
            b"cc\0-c\0a.c\0HOME=/\0",
        ]
        .concat()
    }

    #[test]
    fn the_arguments_are_those_ahead_of_the_auxiliary_vector() {
        assert_eq!(find(SP, &stack()).unwrap().arguments, b"cc\0-c\0a.c\0");
    }

    #[test]
    fn a_copy_ends_with_argc_only_if_that_is_in_it() {
        let stack = stack();
        let argc = find(SP, &stack).unwrap().argc;
        assert_eq!(argc.depth(SP + 8, &stack[8..]), Some(32));
        assert_eq!(argc.depth(SP, &stack[..39]), None);
        assert_eq!(argc.depth(SP, &[b'='; 64]), None);
    }

    #[test]
    fn a_copy_that_ends_before_the_last_argument_has_none() {
        let stack = stack();
        for end in 0..8 * 16 + 10 {
            assert_eq!(find(SP, &stack[..end]), None, "{end} bytes");
        }
    }
}
