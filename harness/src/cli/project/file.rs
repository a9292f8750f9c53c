//! `perfclock.toml`: a project's own defaults, which become flags on the command line.

use std::{
    any::TypeId,
    collections::BTreeMap,
    env,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, ArgMatches, Command, parser::ValueSource};
use nix::unistd::geteuid;
use toml::{Table, Value};

use crate::{host::input, text::shell_line};

const NAME: &str = "perfclock.toml";
const MAX_MIB: u64 = 1;
/// Each says which kernel is meant, so a later choice replaces them all.
const WHICH_KERNEL: [&str; 3] = ["target", "source", "image"];
/// These also take a bare name that is no file, such as a program, a size or a release.
const TAKE_NAMES: [&str; 5] = ["add", "disk", "kselftest-source", "qemu", "source"];

pub(super) struct Project {
    /// From the current directory.
    pub path: PathBuf,
    defaults: Table,
    kernels: BTreeMap<String, Table>,
    /// The kernels to use if the command line names none.
    usual: Vec<String>,
}

impl Project {
    /// The file in the current directory, or in the nearest one above it.
    pub(super) fn find() -> Result<Option<Self>> {
        let depth = env::current_dir().map_or(0, |here| here.components().count());
        let mut paths = (0..depth).map(|up| Path::new(&"../".repeat(up)).join(NAME));
        let Some(path) = paths.find(|path| path.symlink_metadata().is_ok()) else {
            return Ok(None);
        };
        // It can name programs to run on the host.
        ensure!(
            [0, geteuid().as_raw()].contains(&path.symlink_metadata()?.uid())
                || path == Path::new(NAME),
            "{} belongs to another user; run from its directory to use it, or put an empty {NAME} here",
            path.display()
        );
        let read = || -> Result<Self> {
            let mut defaults: Table = toml::from_slice(&input::read(&path, MAX_MIB)?)?;
            let kernels = defaults.remove("kernels").map(Value::try_into).transpose();
            let usual = match defaults.remove("kernel") {
                Some(Value::String(name)) => vec![name],
                Some(list) => list
                    .try_into()
                    .context("`kernel` takes names; their keys go in [kernels.NAME]")?,
                None => Vec::new(),
            };
            Ok(Self {
                usual,
                path: path.clone(),
                kernels: kernels
                    .context("write each kernel as [kernels.NAME]")?
                    .unwrap_or_default(),
                defaults,
            })
        };
        let cannot = || format!("cannot use {}", path.display());
        read().map(Some).with_context(cannot)
    }

    /// The kernels that are meant, if any of the file's are.
    pub(super) fn chosen<'a>(&'a self, typed: &'a ArgMatches) -> Result<Vec<&'a str>> {
        let is_picked = WHICH_KERNEL.iter().any(|id| typed.contains_id(id));
        let names: Vec<_> = match typed.get_many::<String>("kernel") {
            Some(_) if is_picked => {
                bail!("--kernel says which kernel is meant; drop --target, --source and --image")
            }
            Some(names) => names.map(String::as_str).collect(),
            None if is_picked => return Ok(Vec::new()),
            None => self.usual.iter().map(String::as_str).collect(),
        };
        let has_its_own = WHICH_KERNEL
            .iter()
            .any(|key| self.defaults.contains_key(*key));
        ensure!(
            !names.is_empty() || has_its_own || self.kernels.is_empty(),
            "give --kernel, or set `kernel` in the file; {}",
            self.choices()
        );
        Ok(names)
    }

    fn choices(&self) -> String {
        let names: Vec<_> = self.kernels.keys().map(String::as_str).collect();
        format!("its kernels are: {}", names.join(", "))
    }

    /// The file's flags for the subcommand `verb` of `cli`, but for those that `typed` overrides.
    pub(super) fn flags(
        &self,
        cli: &Command,
        (verb, typed): (&str, &ArgMatches),
        kernel: Option<&str>,
    ) -> Result<Vec<String>> {
        for key in self
            .kernels
            .values()
            .chain([&self.defaults])
            .flat_map(Table::keys)
        {
            ensure!(
                cli.get_subcommands()
                    .any(|other| flag(other, key).is_some()),
                "`{key}` is no flag that it can set; spell it as `test --help` does, and put a kernel's name in quotes if it has a dot"
            );
        }
        let command = cli.find_subcommand(verb).context("no such command")?;
        let is_typed = |arg: &&Arg| {
            typed.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        let mut given: Vec<_> = command.get_arguments().filter(is_typed).collect();
        let table_of = |name| {
            let missing = || format!("it has no [kernels.{name}]; {}", self.choices());
            self.kernels.get(name).with_context(missing)
        };
        let mut words = Vec::new();
        for table in kernel
            .map(table_of)
            .transpose()?
            .into_iter()
            .chain([&self.defaults])
        {
            let stronger = given.clone();
            for (key, value) in table {
                if let Some(arg) = flag(command, key)
                    && !stronger.iter().any(|other| replaces(command, other, arg))
                {
                    words.extend(self.words(arg, key, value)?);
                    given.push(arg);
                }
            }
        }
        Ok(words)
    }

    fn words(&self, arg: &Arg, key: &str, value: &Value) -> Result<Vec<String>> {
        Ok(match value {
            // The flag would take the next word on the command line for its file.
            Value::Boolean(true) if arg.get_action().takes_values() => {
                bail!("`{key}` takes a value, not `true`")
            }
            Value::Boolean(wanted) => Vec::from_iter(wanted.then(|| format!("--{key}"))),
            Value::Integer(number) => vec![format!("--{key}={number}")],
            Value::String(text) => vec![format!("--{key}={}", self.seen_from_here(arg, key, text))],
            Value::Array(values) => {
                let words = values.iter().map(|value| self.words(arg, key, value));
                words.collect::<Result<Vec<_>>>()?.concat()
            }
            _ => bail!(
                "`{key}` takes a string, a whole number, true, or a list; put quotes around it"
            ),
        })
    }

    /// The file's paths and commands start from its own directory.
    fn seen_from_here(&self, arg: &Arg, key: &str, text: &str) -> String {
        let path = self.path.with_file_name(text);
        let is_path = arg.get_value_parser().type_id() == TypeId::of::<PathBuf>() && key != "fetch";
        if is_path && let Some((home, below)) = env::home_dir().zip(text.strip_prefix("~/")) {
            return home.join(below).display().to_string();
        }
        let is_name =
            text == "-" || TAKE_NAMES.contains(&key) && !text.contains('/') && !path.exists();
        match self.path.parent().filter(|dir| !dir.as_os_str().is_empty()) {
            Some(dir) if key == "exec" => format!("cd {}; {text}", shell_line([dir])),
            Some(_) if is_path && !is_name => path.display().to_string(),
            _ => text.into(),
        }
    }
}

/// Whether a project's file has a say in this subcommand.
pub(super) fn applies_to(command: &Command) -> bool {
    command.get_arguments().any(|arg| arg.get_id() == "kernel")
}

fn flag<'a>(command: &'a Command, long: &str) -> Option<&'a Arg> {
    let mut args = command
        .get_arguments()
        .filter(|arg| arg.get_id() != "kernel");
    args.find(|arg| arg.get_long() == Some(long) && applies_to(command))
}

fn replaces(command: &Command, stronger: &Arg, weaker: &Arg) -> bool {
    let conflicts = |a, b| command.get_arg_conflicts_with(a).contains(&b);
    let picks_the_kernel = |arg: &Arg| WHICH_KERNEL.contains(&arg.get_id().as_str());
    if picks_the_kernel(weaker) {
        // Any other conflict is an error, or the default kernel would be tested in this one's name.
        return picks_the_kernel(stronger);
    }
    // That one command is endless must not let another hang.
    let is_of_other_commands = stronger.get_id() == "exec" && weaker.get_id() == "survive";
    stronger == weaker
        || conflicts(stronger, weaker)
        || conflicts(weaker, stronger)
        || is_of_other_commands
}
