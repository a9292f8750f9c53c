use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{
    commands,
    exit::Exit,
    patches::{apply, export, port},
    series_check,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Clone, clap::Subcommand)]
enum Action {
    /// Put the series on a new branch of a git tree, and switch to it
    Apply {
        /// The kernel's git tree
        #[arg(default_value = ".")]
        tree: PathBuf,

        /// The branch to create at HEAD
        #[arg(long, default_value = "perfclock")]
        branch: String,

        /// Apply these instead of the project's series: a directory, a patch or an mbox
        #[arg(long, value_name = "PATH")]
        patches: Option<PathBuf>,
    },
    /// Write a git tree's branch back to kernel-patches/
    Export {
        /// The kernel's git tree
        #[arg(default_value = ".")]
        tree: PathBuf,

        /// The commit below the first patch [default: where `series apply` started the branch]
        #[arg(long, value_name = "REVISION")]
        base: Option<String>,

        /// The directory to write to [default: kernel-patches/VERSION in the project]
        #[arg(long, value_name = "DIR")]
        to: Option<PathBuf>,

        /// Open a posting at this commit; repeat it for each [default: the directory's postings]
        #[arg(long = "posting", value_name = "COMMIT")]
        postings: Vec<String>,
    },
    /// Carry the master series' changes to the other versions, or go on after a conflict
    Port {
        /// The versions to port to [default: all]
        #[arg(value_name = "VERSION")]
        versions: Vec<String>,

        /// An unpatched tree, tarball or kernel.org release, in place of its version's usual
        /// source; repeatable
        #[arg(long = "source", value_name = "DIR|TARBALL|RELEASE")]
        sources: Vec<PathBuf>,

        /// A directory laid out like kernel-patches/, in place of it
        #[arg(long, value_name = "DIR")]
        patches: Option<PathBuf>,

        /// The commit with the master as it was last ported [default: found in git's history]
        #[arg(long, value_name = "REVISION")]
        since: Option<String>,

        /// Give up a port that stopped at a conflict
        #[arg(long, conflicts_with_all = ["sources", "since"])]
        abort: bool,
    },
    /// Check that notes cover how each version differs from the master; needs no kernel source
    Drift {
        /// A directory laid out like kernel-patches/, in place of it
        #[arg(long, value_name = "DIR")]
        patches: Option<PathBuf>,
    },
    /// Check the series as a maintainer would: each patch, other configs, W=1, sparse, checkpatch
    Check {
        /// An unpatched tree, tarball or kernel.org release [default: Debian's linux-source-6.12]
        #[arg(long, value_name = "DIR|TARBALL|RELEASE")]
        source: Option<PathBuf>,

        /// Check these instead of the project's series: a directory, a patch or an mbox
        #[arg(long, value_name = "PATH")]
        patches: Option<PathBuf>,

        /// Also link a small kernel for each patch and configuration
        #[arg(long)]
        link: bool,

        /// Only compare the versions and run checkpatch, which takes seconds
        #[arg(long, conflicts_with = "link")]
        no_build: bool,
    },
}

pub(crate) fn run(args: &Args, json: Option<&Path>) -> Result<Exit> {
    match args.action.clone() {
        Action::Apply {
            tree,
            branch,
            patches,
        } => apply::run(&apply::Request {
            tree,
            branch,
            patches,
        }),
        Action::Export {
            tree,
            base,
            to,
            postings,
        } => export::run(&export::Request {
            tree,
            base,
            to,
            postings,
        }),
        Action::Port {
            versions,
            sources,
            patches,
            since,
            abort,
        } => commands::port::run(
            &port::Request {
                versions,
                patches,
                since,
                abort,
            },
            &sources,
        ),
        Action::Drift { patches } => series_check::drift(patches.as_deref()),
        Action::Check {
            source,
            patches,
            link,
            no_build,
        } => series_check::run(&series_check::Request {
            source,
            patches,
            link,
            no_build,
            json: json.map(Into::into),
        }),
    }
}
