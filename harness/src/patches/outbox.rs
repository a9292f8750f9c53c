//! Writing commits to a directory as postings, with as little change to its files as can be.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::Write,
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    changes, cover,
    git::Repository,
    patch::{Patch, PatchFile},
    series::{Posting, Series},
};
use crate::{
    host::{interrupt, job},
    progress,
};

/// With several postings, the third one's files are numbered from 0300.
const NUMBERS_PER_POSTING: usize = 100;

/// Output that depends neither on the user's git settings nor on git's version.
const FORMAT: [&str; 15] = [
    "format-patch",
    "--numbered",
    "--zero-commit",
    "--no-signature",
    "--no-signoff",
    "--no-thread",
    "--no-to",
    "--no-cc",
    "--no-notes",
    "--no-base",
    "--no-attach",
    "--suffix=.patch",
    "--src-prefix=a/",
    "--dst-prefix=b/",
    "--unified=3",
];

pub(super) struct Outbox<'a> {
    repository: &'a Repository,
    dir: &'a Path,
    old_files: Vec<PatchFile>,
    old: Series,
    /// Oldest first.
    pub commits: Vec<String>,
    /// The patch of each commit.
    pub patches: Vec<Patch>,
    /// For each commit, the old posting that had it.
    homes: Vec<Option<usize>>,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(repository: &'a Repository, range: &str, dir: &'a Path) -> Result<Self> {
        let mut old_files = Vec::new();
        if dir.exists() {
            old_files = PatchFile::read_dir(dir)?;
            old_files.retain(is_exported);
        }
        // A damaged patch is simply replaced.
        let old = Series::parse(&old_files).or_else(|_| {
            let sound = old_files.iter().filter(|file| file.patches().is_ok());
            Series::parse(&sound.cloned().collect::<Vec<_>>())
        })?;
        let commits = repository.run(&["rev-list", "--reverse", range])?;
        let commits: Vec<_> = commits.lines().map(str::to_owned).collect();
        let files = format_patch(repository, &["--no-cover-letter", range])?;
        let patches = Series::parse(&files).map(|series| series.patches);
        let empty = || {
            format!(
                "a commit in {} changes nothing; drop it",
                repository.top.display()
            )
        };
        let patches = patches.with_context(empty)?;
        ensure!(patches.len() == commits.len(), empty());
        let ancestors = changes::ancestors(&old.patches, &patches).into_iter();
        let homes = ancestors
            .map(|index| Some(old.posting_of(index?)))
            .collect();
        Ok(Self {
            repository,
            dir,
            old_files,
            old,
            commits,
            patches,
            homes,
        })
    }

    /// The commits lack it, but older sources still need it.
    pub(super) fn refuse_to_lose_a_superseded_patch(&self) -> Result<()> {
        let base = format!("{}^", self.commits[0]);
        let read = |path: &str| Ok(self.repository.text(&base, path));
        match self.old.first_superseded(read)? {
            None => Ok(()),
            Some(index) => bail!(
                "this base does not need {}, so the export would delete it; export from an older \
                 release or --to another directory, or delete that file yourself",
                self.old.patches[index].name
            ),
        }
    }

    /// The commits that open the directory's postings. A new commit joins the one before it.
    pub(super) fn inherited_starts(&self) -> Result<BTreeSet<usize>> {
        let (mut starts, mut current) = (BTreeSet::new(), 0);
        for (index, home) in self.homes.iter().enumerate() {
            let home = home.unwrap_or(current);
            ensure!(
                home >= current,
                "\"{}\" now follows a patch of a later posting; name the first commit of each \
                 posting with --posting",
                self.patches[index].title()
            );
            if home > current {
                starts.insert(index);
                current = home;
            }
        }
        Ok(starts)
    }

    /// The first commit and those at `starts` each open a posting. Returns how many files changed.
    pub(super) fn write(&self, mut starts: BTreeSet<usize>) -> Result<usize> {
        starts.extend([0, self.commits.len()]);
        let ends = starts.iter().skip(1);
        let ranges: Vec<_> = starts.iter().zip(ends).map(|(&a, &b)| a..b).collect();
        let several = ranges.len() > 1;
        ensure!(
            !several
                || ranges
                    .iter()
                    .map(Range::len)
                    .chain([ranges.len()])
                    .all(|n| n < NUMBERS_PER_POSTING),
            "there must be fewer than {NUMBERS_PER_POSTING} postings, and patches in each"
        );
        let mut files = BTreeMap::new();
        for (index, (range, old)) in ranges.iter().zip(self.predecessors(&ranges)?).enumerate() {
            let first_number = if several {
                (index + 1) * NUMBERS_PER_POSTING
            } else {
                0
            };
            files.extend(self.posting(range, old, first_number)?);
        }
        self.replace(&files)
            .with_context(|| format!("cannot write to {}", self.dir.display()))
    }

    /// For each new posting, the old one whose cover letter it takes over.
    fn predecessors(&self, ranges: &[Range<usize>]) -> Result<Vec<Option<&Posting>>> {
        if ranges.len() == self.old.postings.len() {
            return Ok(self.old.postings.iter().map(Some).collect());
        }
        let mut found = vec![None; ranges.len()];
        for (index, old) in self.old.postings.iter().enumerate() {
            let share = |new: &usize| {
                let homes = self.homes[ranges[*new].clone()].iter();
                homes.filter(|home| **home == Some(index)).count()
            };
            let free = (0..ranges.len()).filter(|&new| found[new].is_none());
            let heir = free.rev().max_by_key(share);
            match (
                heir.filter(|new| share(new) > 0 || self.old.postings.len() == 1),
                &old.cover,
            ) {
                (Some(new), _) => found[new] = Some(old),
                (None, Some(cover)) => bail!(
                    "no posting is left for {}; delete that file if the posting is to go, \
                     or else name the first commit of each posting with `series export --posting`",
                    cover.path.display()
                ),
                (None, None) => {}
            }
        }
        Ok(found)
    }

    /// The names and contents of a posting's files.
    fn posting(
        &self,
        range: &Range<usize>,
        old: Option<&Posting>,
        first_number: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let old_patches = old.map_or(&self.old.patches[..], |old| {
            &self.old.patches[old.range.clone()]
        });
        let prefix = old_patches
            .first()
            .and_then(subject_prefix)
            .unwrap_or("PATCH");
        let prefix = format!("--subject-prefix={prefix}");
        let commits = format!(
            "{}^..{}",
            self.commits[range.start],
            self.commits[range.end - 1]
        );
        let new = format_patch(self.repository, &["--cover-letter", &prefix, &commits])?;
        let (blank, new) = new.split_first().context("git wrote no cover letter")?;
        let name = |file: &PatchFile, number: usize| {
            let name = file.name();
            let (_, slug) = name.split_once('-').unwrap_or_default();
            format!("{:04}-{slug}", first_number + number)
        };

        let mut files = Vec::new();
        let mut unchanged = old_patches.len() == new.len();
        for (file, number) in new.iter().zip(1..) {
            let (name, wanted) = (name(file, number), essence(&file.patches()?));
            let is_same = |old: &&PatchFile| {
                old.name() == name && old.patches().is_ok_and(|old| essence(&old) == wanted)
            };
            let kept = self.old_files.iter().find(is_same);
            unchanged &= kept.is_some();
            files.push((name, kept.unwrap_or(file).bytes.clone()));
        }
        let letter = match old.and_then(|old| old.cover.as_ref()) {
            Some(old) if unchanged && cover::has_shortlog(&old.text()) => old.bytes.clone(),
            Some(old) => cover::refresh(&old.text(), &blank.text()).into_bytes(),
            None if unchanged && first_number == 0 => return Ok(files),
            None => {
                progress::warn(format_args!("{} needs a subject and prose", name(blank, 0)));
                blank.bytes.clone()
            }
        };
        files.push((name(blank, 0), letter));
        Ok(files)
    }

    /// Makes the directory hold `files`, and returns how many files that changed.
    fn replace(&self, files: &BTreeMap<String, Vec<u8>>) -> Result<usize> {
        fs::create_dir_all(self.dir)?;
        // Everything is on the disk before anything is replaced, and a signal waits for the end.
        let _hold = interrupt::hold();
        let mut staged = Vec::new();
        for (name, bytes) in files {
            if !self
                .old_files
                .iter()
                .any(|old| old.name() == *name && old.bytes == *bytes)
            {
                let mut temporary = tempfile::Builder::new()
                    .permissions(fs::Permissions::from_mode(0o666))
                    .tempfile_in(self.dir)?;
                temporary.write_all(bytes)?;
                staged.push((temporary, self.dir.join(name)));
            }
        }
        let mut changed = staged.len();
        for (temporary, path) in staged {
            temporary.persist(path)?;
        }
        for old in self
            .old_files
            .iter()
            .filter(|old| !files.contains_key(&old.name()))
        {
            fs::remove_file(&old.path)?;
            changed += 1;
        }
        Ok(changed)
    }
}

fn format_patch(repository: &Repository, args: &[&str]) -> Result<Vec<PatchFile>> {
    let scratch = tempfile::tempdir()?;
    let mut format = repository.command(&FORMAT);
    job::output(format.arg("-o").arg(scratch.path()).args(args))?;
    PatchFile::read_dir(scratch.path())
}

/// Whether `git format-patch` could have named the file. Others are not ours to delete.
fn is_exported(file: &PatchFile) -> bool {
    let name = file.name();
    let number = name.split('-').next().unwrap_or_default();
    number.len() == 4 && number.parse::<u16>().is_ok() && name.ends_with(".patch")
}

/// What the subject has before its number, such as `RFC PATCH v2`.
fn subject_prefix(patch: &Patch) -> Option<&str> {
    let (brackets, _) = patch.subject.strip_prefix('[')?.split_once(']')?;
    Some(brackets.rsplit_once(' ')?.0)
}

/// The patches without what varies with the tree they were exported from: blob ids, line numbers
/// and the signature.
fn essence(patches: &[Patch]) -> Vec<String> {
    let mut essence = Vec::new();
    for patch in patches {
        essence
            .extend([&patch.subject, &patch.author.name, &patch.author.email].map(String::clone));
        essence.extend([patch.author.date.clone(), patch.message.trim().to_owned()]);
        let diff = String::from_utf8_lossy(&patch.diff);
        let lines = diff.lines().skip_while(|line| !line.starts_with("diff "));
        let mut lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        if let [.., "-- ", version] = lines[..]
            && version.starts_with(|c: char| c.is_ascii_digit())
        {
            lines.truncate(lines.len() - 2);
        }
        let varies = |line: &&str| line.starts_with("index ") || line.starts_with("@@ ");
        essence.extend(lines.into_iter().filter(|l| !varies(l)).map(str::to_owned));
    }
    essence
}
