//! `series check`: what a maintainer would try on the patches. It needs the kernel build.

mod checkpatch;
mod compile;
mod objects;
mod tally;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;
use perfclock_qemu::Arch;

use self::{
    compile::{Compiler, Outcome},
    objects::object_of,
    tally::Tally,
};
use crate::{
    exit::Exit,
    host::{bundle, job},
    kbuild::{
        Recipe,
        toolchain::Toolchain,
        tree::{Tree, reaches_the_image},
    },
    patches::{catalog::Catalog, drift, patch::Patch, series::Series},
};

pub(crate) struct Request {
    pub source: Option<PathBuf>,
    pub patches: Option<PathBuf>,
    pub link: bool,
    pub no_build: bool,
    pub json: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Machine {
    X86_64,
    I386,
    Arm64,
}

enum Concerns {
    AnyPatch,
    Perf,
    OurSeries,
}

struct Variant {
    concerns: Concerns,
    title: &'static str,
    machine: Machine,
    options: &'static [(&'static str, &'static str)],
}

const VARIANTS: [Variant; 4] = [
    Variant {
        concerns: Concerns::OurSeries,
        title: "PERF_WALLCLOCK=n",
        machine: Machine::X86_64,
        options: &[("64BIT", "y"), ("SMP", "y"), ("PERF_WALLCLOCK", "n")],
    },
    Variant {
        concerns: Concerns::AnyPatch,
        title: "SMP=n",
        machine: Machine::X86_64,
        options: &[("64BIT", "y"), ("SMP", "n"), ("PERF_WALLCLOCK", "y")],
    },
    Variant {
        concerns: Concerns::AnyPatch,
        title: "32-bit x86",
        machine: Machine::I386,
        options: &[("64BIT", "n"), ("SMP", "y"), ("PERF_WALLCLOCK", "y")],
    },
    // x86 selects PERF_EVENTS.
    Variant {
        concerns: Concerns::Perf,
        title: "PERF_EVENTS=n (arm64)",
        machine: Machine::Arm64,
        options: &[("PERF_EVENTS", "n")],
    },
];

/// `series drift`.
pub(crate) fn drift(patches: Option<&Path>) -> Result<Exit> {
    let catalog = Catalog::read(&patches.map_or_else(project_patches, |dir| Ok(dir.into()))?)?;
    let mut tally = Tally::default();
    compare_versions(&catalog, &mut tally)?;
    tally.finish(None)
}

fn compare_versions(catalog: &Catalog, tally: &mut Tally) -> Result<()> {
    let (master, backports) = catalog.master_and_backports()?;
    let original = catalog.choose(master)?;
    for version in backports {
        let findings = drift::findings((master, &original), (version, &catalog.choose(version)?));
        tally.record(&format!("{version} follows {master}"), findings)?;
    }
    Ok(())
}

fn project_patches() -> Result<PathBuf> {
    Ok(bundle::root()?.join("kernel-patches"))
}

pub(crate) fn run(request: &Request) -> Result<Exit> {
    let mut tally = Tally::default();
    if request.patches.is_none() {
        compare_versions(&Catalog::read(&project_patches()?)?, &mut tally)?;
    }
    job::require(
        ["perl"]
            .into_iter()
            .chain((!request.no_build).then_some("sparse")),
    )?;
    let recipe = request.recipe(Machine::X86_64)?;
    let (base, series) = recipe.parts()?;
    let mut steps = Vec::new();
    let (mut tree, mut objects) = (base.clone(), BTreeSet::new());
    for patch in &series.patches {
        tree.apply(patch)?;
        let in_image = patch.paths.iter().filter(|path| reaches_the_image(path));
        objects.extend(in_image.filter_map(|path| object_of(path)));
        steps.push(Applied {
            patch,
            tree: tree.clone(),
            objects: objects.clone(),
        });
    }

    for patch in &series.patches {
        let findings = checkpatch::run(&recipe.cache, &base, patch)?;
        tally.record(
            &format!("checkpatch: {}", patch.title()),
            Ok(findings.errors),
        )?;
        tally.remark(&findings.warnings)?;
    }
    if request.no_build {
        return tally.finish(request.json.as_deref());
    }
    let mut check = Check {
        link: request.link,
        base,
        objects,
        symbols: BTreeSet::new(),
    };
    check.each_patch(&recipe, &steps, &mut tally)?;
    let touches_perf = (series.patches.iter().flat_map(|patch| &patch.paths))
        .any(|path| path.starts_with("kernel/events/") || path.contains("/perf_"));
    let has_series = tree.has_series()?;
    let applies = |variant: &&Variant| match variant.concerns {
        Concerns::AnyPatch => true,
        Concerns::Perf => touches_perf,
        Concerns::OurSeries => touches_perf && has_series,
    };
    for variant in VARIANTS.iter().filter(applies) {
        let title = format!("builds with {}", variant.title);
        let gcc = Toolchain::prefix(variant.machine.arch()) + "gcc";
        if job::require([&*gcc]).is_ok() {
            let recipe = request.recipe(variant.machine)?;
            for (suffix, step) in posting_ends(&series, &steps) {
                let is_last = suffix.is_empty();
                let problems = check.variant(&recipe, variant, step, request.link && is_last);
                tally.record(&format!("{title}{suffix}"), problems)?;
            }
        } else {
            tally.skip(&title, &format!("{gcc} is not installed"))?;
        }
    }
    tally.finish(request.json.as_deref())
}

/// The tree after each posting, and what to add to a title for it.
fn posting_ends<'a>(series: &Series, steps: &'a [Applied]) -> Vec<(String, &'a Applied<'a>)> {
    let postings = series.postings.iter().zip(1..);
    let ends = postings.filter_map(|(posting, number)| {
        let suffix = if posting.range.end < steps.len() {
            format!(", up to posting {number}")
        } else {
            String::new()
        };
        Some((suffix, steps[posting.range.clone()].last()?))
    });
    ends.collect()
}

impl Machine {
    fn arch(self) -> Arch {
        match self {
            Self::X86_64 | Self::I386 => Arch::X86_64,
            Self::Arm64 => Arch::Arm64,
        }
    }
}

impl Request {
    fn recipe(&self, machine: Machine) -> Result<Recipe> {
        let patches = match &self.patches {
            // A tarball gets the project's series anyway, and then its release is checked.
            None if self.source.as_deref().is_some_and(Path::is_dir) => Some(project_patches()?),
            given => given.clone(),
        };
        let build = crate::target::Build {
            source: self.source.clone(),
            patches,
            ..crate::target::Build::plain(machine.arch())
        };
        let mut recipe = Recipe::new(&build)?;
        if let Machine::I386 = machine {
            recipe.toolchain.target_i386();
        }
        Ok(recipe)
    }
}

/// The tree as one patch leaves it.
struct Applied<'a> {
    patch: &'a Patch,
    tree: Tree,
    /// The objects of the files that this patch or an earlier one touches.
    objects: BTreeSet<String>,
}

struct Check {
    link: bool,
    base: Tree,
    objects: BTreeSet<String>,
    /// The symbols that the series adds.
    symbols: BTreeSet<String>,
}

impl Check {
    fn each_patch(&mut self, recipe: &Recipe, steps: &[Applied], tally: &mut Tally) -> Result<()> {
        let strict = Compiler {
            recipe,
            label: "check",
            options: &[],
            flags: &["W=1", "C=1"],
        };
        let base = strict.compile(&self.base, &self.objects, "the base")?;
        let mut checkers = "W=1, sparse";
        if base.sparse_refused {
            tally.skip("sparse", "this kernel needs a newer one than is installed")?;
            checkers = "W=1";
        }
        let mut outcomes = Vec::new();
        for step in steps
            .iter()
            .filter(|s| s.patch.paths.iter().any(|p| reaches_the_image(p)))
        {
            let outcome = strict.compile(&step.tree, &step.objects, &step.patch.name);
            if let Ok(outcome) = &outcome {
                self.symbols.extend(outcome.new_symbols(&base));
            }
            outcomes.push((step, outcome));
        }
        for (step, outcome) in outcomes {
            let problems = outcome.and_then(|outcome| {
                if self.link {
                    link_step(recipe, step)?;
                }
                Ok(self.problems(&outcome, &base))
            });
            let title = format!("builds, {checkers}: {}", step.patch.title());
            tally.record(&title, problems)?;
        }
        Ok(())
    }

    fn variant(
        &self,
        recipe: &Recipe,
        variant: &Variant,
        step: &Applied,
        link: bool,
    ) -> Result<Vec<String>> {
        let is_old = |option: &&(&str, &str)| option.0 != "PERF_WALLCLOCK";
        let old_options: Vec<_> = variant.options.iter().filter(is_old).copied().collect();
        let (label, link_label) = match variant.machine {
            Machine::I386 => ("check32", "link32"),
            Machine::X86_64 | Machine::Arm64 => ("check", "link"),
        };
        let mut compiler = Compiler {
            recipe,
            label,
            options: if step.tree.has_series()? {
                variant.options
            } else {
                &old_options
            },
            flags: &[],
        };
        let outcome = compiler.compile(&step.tree, &step.objects, variant.title)?;
        let base = if outcome.has_warnings() {
            Compiler {
                options: &old_options,
                ..compiler
            }
            .compile(&self.base, &self.objects, "the base")?
        } else {
            Outcome::default()
        };
        if link {
            compiler.label = link_label;
            compiler.link(&step.tree, variant.title)?;
        }
        Ok(self.problems(&outcome, &base))
    }

    fn problems(&self, outcome: &Outcome, base: &Outcome) -> Vec<String> {
        [
            outcome.link_errors(&self.symbols),
            outcome.new_warnings(base),
        ]
        .concat()
    }
}

fn link_step(recipe: &Recipe, step: &Applied) -> Result<()> {
    let mut options = vec![("64BIT", "y"), ("SMP", "y")];
    if step.tree.has_series()? {
        options.push(("PERF_WALLCLOCK", "y"));
    }
    let compiler = Compiler {
        recipe,
        label: "link",
        options: &options,
        flags: &[],
    };
    compiler.link(&step.tree, &step.patch.name)
}
