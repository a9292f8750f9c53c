//! Receives the files of `--fetch`. The host alone decides where they go.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use perfclock_protocol::{ByteBuf, Event, LEFT_OUT, Node, NodeKind, Piece, Request};
use tempfile::TempDir;

use crate::{
    host::interrupt,
    progress,
    vm::{Session, Turn},
};

/// So many devices, pipes and sockets are named. The rest are counted.
const MAX_NAMED: usize = 5;

/// Everything gets its name only when it is whole.
struct Draft {
    dir: TempDir,
    _cleanup: interrupt::Guard,
    file: Option<File>,
    /// Each place, and its date. A directory's must be set after it has been filled.
    dates: Vec<(PathBuf, SystemTime)>,
    /// Made last, so that nothing is written through one.
    links: Vec<(PathBuf, ByteBuf)>,
    left_out: Vec<Node>,
    /// Whether the data that comes is of the draft itself, which a share shows to the guest.
    is_echo: bool,
}

fn destination(path: &Path) -> Result<&Path> {
    let name = path.file_name().map(Path::new);
    name.with_context(|| {
        format!(
            "--fetch takes a path that ends in a name, which {} does not",
            path.display()
        )
    })
}

/// Refuses now what could not be saved later.
pub(super) fn check(paths: &[PathBuf]) -> Result<()> {
    let mut names = Vec::new();
    for path in paths {
        let name = destination(path)?;
        ensure!(
            !names.contains(&name),
            "two files to fetch are named {}",
            name.display()
        );
        names.push(name);
        drop(Draft::new()?);
    }
    Ok(())
}

/// Names each one that cannot be fetched, and says whether all were.
pub(super) fn all(
    session: &mut Session,
    paths: &[PathBuf],
    directory: &Path,
    patience: Duration,
) -> bool {
    let failures = paths.iter().filter(|path| {
        let fetched =
            destination(path).and_then(|name| one(session, &directory.join(path), name, patience));
        fetched
            .inspect_err(|why| {
                progress::error(format_args!("cannot fetch {}: {why:#}", path.display()))
            })
            .is_err()
    });
    failures.count() == 0
}

fn one(session: &mut Session, path: &Path, name: &Path, patience: Duration) -> Result<()> {
    let mut draft = Draft::new()?;
    session
        .requests
        .send(&Request::Fetch(ByteBuf::from(path.as_os_str().as_bytes())));
    let (mut deadline, mut written) = (session.now() + patience, Ok(()));
    loop {
        match session.next(Some(deadline))? {
            Turn::Said(Event::Fetched(piece)) => {
                deadline = session.now() + patience;
                // After an error the rest is still read, or it would pass for the next file.
                written = match piece {
                    Piece::Node(mut node) => {
                        if session.has_a_fixed_date() {
                            node.modified = node.modified.min(SystemTime::now());
                        }
                        written.and_then(|()| draft.create(node))
                    }
                    Piece::Data(bytes) => written.and_then(|()| draft.append(&bytes)),
                    Piece::End(sent) => {
                        sent.map_err(anyhow::Error::msg).and(written)?;
                        warn_of(&draft.left_out, path);
                        return draft.finish(name);
                    }
                };
            }
            Turn::Died(death) => bail!("{death}"),
            // A command that has timed out may still print.
            Turn::Said(_) => ensure!(!session.is_past(deadline), "the guest does not send it"),
        }
    }
}

fn warn_of(left_out: &[Node], root: &Path) {
    let mut special = Vec::new();
    for node in left_out {
        let path = root.join(OsStr::from_bytes(&node.path));
        let path = path.to_string_lossy().escape_debug().to_string();
        match node.kind {
            NodeKind::Directory => progress::warn(format_args!(
                "--fetch left out {path}, whose contents the kernel makes up; name a file to get it"
            )),
            _ => special.push(path),
        }
    }
    if special.len() > MAX_NAMED {
        let more = special.drain(MAX_NAMED..).count();
        special.push(format!("and {more} more"));
    }
    if !special.is_empty() {
        let names = special.join(", ");
        progress::warn(format_args!(
            "--fetch left out devices, pipes and sockets: {names}"
        ));
    }
}

impl Draft {
    fn new() -> Result<Self> {
        let dir =
            tempfile::tempdir_in(".").context("--fetch cannot write in the current directory")?;
        let path = dir.path().to_owned();
        Ok(Self {
            dir,
            _cleanup: interrupt::on_signal(|| _ = fs::remove_dir_all(path)),
            file: None,
            dates: Vec::new(),
            links: Vec::new(),
            left_out: Vec::new(),
            is_echo: false,
        })
    }

    fn root(&self) -> PathBuf {
        self.dir.path().join("fetched")
    }

    fn create(&mut self, node: Node) -> Result<()> {
        let below = Path::new(OsStr::from_bytes(&node.path));
        let own_name = self.dir.path().file_name();
        self.is_echo = below.iter().any(|part| Some(part) == own_name);
        if self.is_echo {
            return Ok(());
        }
        if node.mode == LEFT_OUT {
            self.left_out.push(node);
            return Ok(());
        }
        let mut path = self.root();
        for part in below.components() {
            ensure!(
                matches!(part, Component::Normal(_)),
                "the guest named a place outside it"
            );
            path.push(part);
        }
        let owners = match node.kind {
            NodeKind::Link(text) => {
                self.links.push((path, text));
                return Ok(());
            }
            NodeKind::Directory => fs::create_dir(&path).map(|()| 0o700)?,
            NodeKind::File => {
                self.file = Some(File::create_new(&path)?);
                0o600
            }
        };
        fs::set_permissions(&path, Permissions::from_mode(node.mode & 0o755 | owners))?;
        self.dates.push((path, node.modified));
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if self.is_echo {
            return Ok(());
        }
        Ok(self
            .file
            .as_mut()
            .context("the guest sent data of no file")?
            .write_all(bytes)?)
    }

    fn finish(self, name: &Path) -> Result<()> {
        for (path, text) in &self.links {
            let parent = path.parent().unwrap_or(path);
            ensure!(
                self.dates.iter().any(|(made, _)| made == parent),
                "the guest named a place outside it"
            );
            symlink(OsStr::from_bytes(text), path)?;
        }
        for (path, modified) in &self.dates {
            File::open(path)?.set_modified(*modified)?;
        }
        let root = self.root();
        merge(&root, name).with_context(|| {
            let kept = self.dir.keep().join("fetched");
            format!(
                "what could not go to {} is in {}",
                name.display(),
                kept.display()
            )
        })
    }
}

/// Files replace those of their names, and a directory that is there keeps its other files.
fn merge(from: &Path, to: &Path) -> io::Result<()> {
    let is_dir = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    if !(is_dir(from) && is_dir(to)) {
        return fs::rename(from, to);
    }
    let entries: Vec<_> = fs::read_dir(from)?.collect::<io::Result<_>>()?;
    entries
        .iter()
        .try_for_each(|entry| merge(&entry.path(), &to.join(entry.file_name())))
}
