//! Coverage as text, and as an lcov tracefile.

use std::collections::{BTreeMap, BTreeSet};

use super::{Coverage, File, Runs, Totals};

fn counted(file: &File) -> impl Iterator<Item = (usize, &Runs)> {
    (file.iter()).filter_map(|(&number, line)| Some((number, line.runs.as_ref()?)))
}

/// Each function's lines, in the order of the file.
fn functions(file: &File) -> Vec<(&str, Vec<(usize, &Runs)>)> {
    let mut functions = BTreeMap::<_, Vec<_>>::new();
    for line in counted(file) {
        functions
            .entry(&line.1.function[..])
            .or_default()
            .push(line);
    }
    let mut functions = Vec::from_iter(functions);
    functions.sort_by_key(|(_, lines)| lines[0].0);
    functions
}

/// The tracefile's `FN` and `FNDA` records.
///
/// genhtml takes a function to last until the next one starts, and wants it hit exactly if one of
/// those lines is. So each stretch of lines gets a record, also those that gcov puts in no function
/// because they are always inlined.
fn function_records(file: &File) -> String {
    let (mut text, mut seen) = (String::new(), BTreeSet::new());
    for lines in Vec::from_iter(counted(file)).chunk_by(|a, b| a.1.function == b.1.function) {
        let (number, first) = lines[0];
        let name = match &first.function[..] {
            "" => format!("inlined:{number}"),
            name if seen.insert(name) => name.to_owned(),
            name => format!("{name}:{number}"),
        };
        let mut counts = lines.iter().map(|(_, runs)| runs.count);
        let count = counts.find(|&count| count > 0).unwrap_or(0);
        text += &format!("FN:{number},{name}\nFNDA:{count},{name}\n");
    }
    text
}

/// How many were run, and how many there are.
fn tally<'a>(lines: impl IntoIterator<Item = (usize, &'a Runs)>) -> (usize, usize) {
    (lines.into_iter()).fold((0, 0), |(run, all), (_, runs)| {
        (run + usize::from(runs.count > 0), all + 1)
    })
}

fn row((run, all): (usize, usize), name: &str) -> String {
    // Rounded down, so that only all is 100%.
    let percent = (run * 1000 / all) as f64 / 10.0;
    format!("{percent:>6.1}% {run:>5} of {all:<5} {name}\n")
}

impl Coverage {
    pub(crate) fn totals(&self) -> Totals {
        let (run, lines) = tally(self.files.values().flat_map(counted));
        Totals { run, lines }
    }

    pub(crate) fn text(&self) -> String {
        let (mut table, mut missed, mut without) = (String::new(), String::new(), Vec::new());
        for (path, file) in &self.files {
            match tally(counted(file)) {
                (_, 0) => without.push(&path[..]),
                whole => table += &row(whole, path),
            }
            for (name, lines) in functions(file) {
                table += &row(tally(lines), &format!("    {name}"));
            }
            for (number, runs) in counted(file).filter(|(_, runs)| runs.count == 0) {
                missed += &format!(
                    "  {path}:{number}: {}: {}\n",
                    runs.function, file[&number].text
                );
            }
        }
        let mut text = format!("\nAdded lines that were run\n{table}");
        if !missed.is_empty() {
            text += &format!("\nNot run\n{missed}");
        }
        if !without.is_empty() {
            text += &format!(
                "\nNo added line has a counter in\n  {}\n",
                without.join("\n  ")
            );
        }
        match self.totals() {
            Totals { lines: 0, .. } => text,
            Totals { run, lines } => text + "\n" + &row((run, lines), "in all"),
        }
    }

    pub(crate) fn tracefile(&self) -> String {
        let mut text = String::new();
        for (path, file) in self
            .files
            .iter()
            .filter(|(_, file)| counted(file).next().is_some())
        {
            text += &format!("TN:\nSF:{path}\n{}", function_records(file));
            for (number, runs) in counted(file) {
                text += &format!("DA:{number},{}\n", runs.count);
            }
            let (run, all) = tally(counted(file));
            text += &format!("LF:{all}\nLH:{run}\nend_of_record\n");
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use perfclock_qemu::Arch;

    use super::{super::added_lines, *};
    use crate::kbuild::toolchain::Toolchain;

    #[test]
    fn only_added_lines_with_counters_count() {
        let mut file = added_lines("old\n", "a();\nold\n/* why */\n\tb();\nc();\n");
        for (number, function, count) in [(1, "z", 7), (4, "y", 0), (5, "y", 2)] {
            let function = function.into();
            file.get_mut(&number).unwrap().runs = Some(Runs { function, count });
        }
        assert!(!file.contains_key(&2));
        let coverage = Coverage {
            files: [
                ("a.c".into(), file),
                ("b.h".into(), added_lines("", "int b;\n")),
            ]
            .into(),
            toolchain: Toolchain::find(Arch::HOST, false).unwrap(),
        };
        assert_eq!(
            coverage.text(),
            "
Added lines that were run
  66.6%     2 of 3     a.c
 100.0%     1 of 1         z
  50.0%     1 of 2         y

Not run
  a.c:4: y: b();

No added line has a counter in
  b.h

  66.6%     2 of 3     in all
"
        );
        assert_eq!(
            coverage.tracefile().replace('\n', " "),
            "TN: SF:a.c FN:1,z FNDA:7,z FN:4,y FNDA:2,y DA:1,7 DA:4,0 DA:5,2 LF:3 LH:2 end_of_record "
        );
    }

    #[test]
    fn a_function_of_the_tracefile_is_hit_if_a_line_is_before_the_next() {
        let mut file = added_lines("", &"a();\n".repeat(5));
        let runs = [("", 0), ("idle", 0), ("", 3), ("idle", 0), ("idle", 1)];
        for (line, (function, count)) in file.values_mut().zip(runs) {
            let function = function.into();
            line.runs = Some(Runs { function, count });
        }
        let coverage = Coverage {
            files: [("a.c".into(), file)].into(),
            toolchain: Toolchain::find(Arch::HOST, false).unwrap(),
        };
        assert_eq!(
            coverage.tracefile().replace('\n', " "),
            "TN: SF:a.c FN:1,inlined:1 FNDA:0,inlined:1 FN:2,idle FNDA:0,idle \
             FN:3,inlined:3 FNDA:3,inlined:3 FN:4,idle:4 FNDA:1,idle:4 \
             DA:1,0 DA:2,0 DA:3,3 DA:4,0 DA:5,1 LF:5 LH:2 end_of_record "
        );
    }
}
