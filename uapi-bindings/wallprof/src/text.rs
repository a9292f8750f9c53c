//! Text for people: names that came from the profiled program, durations and shares.

/// Decodes a name or a log line, spelling out what a terminal would obey or XML would refuse.
pub(crate) fn printable(bytes: &[u8]) -> String {
    // Nearly all names are so, and a test with no early exit takes many bytes at a time.
    let is_plain = |all, byte| all & matches!(byte, b' '..=b'~');
    if bytes.iter().copied().fold(true, is_plain)
        && let Ok(text) = str::from_utf8(bytes)
    {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for c in String::from_utf8_lossy(bytes).chars() {
        // These reorder the text around them, or break its line.
        let lays_out = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || lays_out || matches!(c, '\u{fffe}' | '\u{ffff}') {
            text.extend(c.escape_default());
        } else {
            text.push(c);
        }
    }
    text
}

pub(crate) fn seconds(ns: u64) -> String {
    format!("{:.3}", ns as f64 / 1e9)
}

pub(crate) fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn shorten(text: &str, room: usize) -> String {
    if text.chars().count() <= room {
        text.to_owned()
    } else if room < 3 {
        String::new()
    } else {
        text.chars().take(room - 1).chain(['…']).collect()
    }
}

/// Makes a function's name fit. Its type arguments go first, from the inside out, and then its
/// start, since the names in one program share their starts.
pub(crate) fn abridge(name: &str, room: usize) -> String {
    const DEEPEST: usize = 3;
    let fits = |text: &String| text.chars().nth(room).is_none();
    if room < 3 {
        return shorten(name, room);
    }
    let mut shorter = name.to_owned();
    for depth in (0..=DEEPEST).rev() {
        if fits(&shorter) {
            return shorter;
        }
        shorter = without_arguments(&shorter, depth);
    }
    match shorter.chars().count() {
        length if length <= room => shorter,
        length => String::from_iter(
            ['…']
                .into_iter()
                .chain(shorter.chars().skip(length + 1 - room)),
        ),
    }
}

/// Replaces what is inside more than `kept` pairs of angle brackets.
pub(crate) fn without_arguments(name: &str, kept: usize) -> String {
    if !name.contains('<') {
        return name.into();
    }
    let (mut text, mut open, mut depth, mut last) = (String::new(), Vec::new(), 0, ' ');
    for c in name.chars() {
        let mut is_shown = depth <= kept;
        match c {
            '<' if !text.ends_with("operator") && !text.ends_with("operator<") => {
                // Rust's `<Type as Trait>::method` has no name before its bracket.
                let has_arguments = last.is_alphanumeric() || matches!(last, '_' | ':');
                open.push(has_arguments);
                depth += usize::from(has_arguments);
            }
            '>' if last != '-' && open.pop() == Some(true) => {
                depth -= 1;
                is_shown = depth <= kept;
                text.extend((depth == kept).then_some('…'));
            }
            _ => {}
        }
        if is_shown {
            text.push(c);
        }
        last = c;
    }
    text
}

pub(crate) fn warn(message: impl std::fmt::Display) {
    note(format_args!("warning: {message}"));
}

/// Unlike `eprintln!`, survives a closed terminal, which must not cost a recording its end.
pub(crate) fn note(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "wallprof: {message}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable(b"a\nb\x1b[0m\xff"), "a\\nb\\u{1b}[0m\u{fffd}");
        assert_eq!(printable("größe <&>".as_bytes()), "größe <&>");
        assert_eq!(printable("a\u{202e}b".as_bytes()), "a\\u{202e}b");
    }

    #[test]
    fn a_name_loses_its_inner_arguments_and_then_its_start() {
        let name = "db::Table<std::pair<int, long> >::operator<<";
        assert_eq!(abridge(name, 44), name);
        assert_eq!(abridge(name, 43), "db::Table<std::pair<…> >::operator<<");
        assert_eq!(abridge(name, 30), "db::Table<…>::operator<<");
        let name = "<app::Queue<fn() -> u8> as core::ops::Drop>::drop";
        assert_eq!(
            abridge(name, 45),
            "<app::Queue<…> as core::ops::Drop>::drop"
        );
        assert_eq!(abridge(name, 12), "…Drop>::drop");
    }
}
