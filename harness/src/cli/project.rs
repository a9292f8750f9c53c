//! `perfclock.toml`: a project's own defaults, which become flags on the command line.

use std::{
    any::TypeId,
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
/// These also take a bare name that is no file, such as a program's or a release's.
const TAKE_NAMES: [&str; 3] = ["add", "qemu", "source"];

pub(super) struct Project {
    /// From the current directory.
    pub path: PathBuf,
    defaults: Table,
    kernels: Table,
}

impl Project {
    /// The file in the current directory, or in the nearest one above it.
    pub(super) fn find() -> Result<Option<Self>> {
        let depth = env::current_dir().map_or(0, |here| here.components().count());
        let mut paths = (0..depth).map(|up| Path::new(&"../".repeat(up)).join(NAME));
        let Some(path) = paths.find(|path| path.is_file()) else {
            return Ok(None);
        };
        // It can name programs to run on the host.
        ensure!(
            [0, geteuid().as_raw()].contains(&path.metadata()?.uid()) || path == Path::new(NAME),
            "{} belongs to another user; run from its directory to use it, or put an empty {NAME} here",
            path.display()
        );
        let read = || -> Result<Self> {
            let mut defaults: Table = toml::from_slice(&input::read(&path, MAX_MIB)?)?;
            let kernels = defaults.remove("kernels").map(Value::try_into).transpose();
            Ok(Self {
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

    /// The file's flags for the subcommand `verb` of `cli`, but for those that `typed` overrides.
    pub(super) fn flags(
        &self,
        cli: &Command,
        (verb, typed): (&str, &ArgMatches),
        kernel: Option<&str>,
    ) -> Result<Vec<String>> {
        let command = cli.find_subcommand(verb).context("no such command")?;
        let is_typed = |arg: &&Arg| {
            typed.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        let mut given: Vec<_> = command.get_arguments().filter(is_typed).collect();
        let mut words = Vec::new();
        let kernel = kernel.map(|name| self.kernel(name)).transpose()?;
        for table in kernel.into_iter().chain([&self.defaults]) {
            let stronger = given.clone();
            for (key, value) in table {
                let known = cli
                    .get_subcommands()
                    .any(|other| flag(other, key).is_some());
                ensure!(
                    known,
                    "`{key}` is no flag that it can set; `test --help` lists them"
                );
                let Some(arg) = flag(command, key) else {
                    continue;
                };
                if !stronger.iter().any(|other| excludes(command, other, arg)) {
                    words.extend(self.words(arg, key, value)?);
                    given.push(arg);
                }
            }
        }
        Ok(words)
    }

    fn kernel(&self, name: &str) -> Result<&Table> {
        self.kernels
            .get(name)
            .and_then(Value::as_table)
            .with_context(|| {
                let names: Vec<_> = self.kernels.keys().map(String::as_str).collect();
                format!(
                    "it has no [kernels.{name}]; its kernels are: {}",
                    names.join(", ")
                )
            })
    }

    fn words(&self, arg: &Arg, key: &str, value: &Value) -> Result<Vec<String>> {
        Ok(match value {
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
        let is_path = arg.get_value_parser().type_id() == TypeId::of::<PathBuf>();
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

fn excludes(command: &Command, a: &Arg, b: &Arg) -> bool {
    let conflicts = |a, b| command.get_arg_conflicts_with(a).contains(&b);
    let picks_the_kernel = |arg: &Arg| WHICH_KERNEL.contains(&arg.get_id().as_str());
    a == b || conflicts(a, b) || conflicts(b, a) || picks_the_kernel(a) && picks_the_kernel(b)
}
