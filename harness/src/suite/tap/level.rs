//! The results at one depth, and the plans that they must meet.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    mem,
};

use super::{
    Case, Outcome,
    budget::{Budget, Limit},
    line::{Point, Version, unescape},
};

#[derive(Default)]
pub(super) struct Level {
    pub prefix: String,
    /// From `# Subtest:`, for a level that is cut off before it is named.
    pub name: Option<String>,
    /// It is known to hold TAP, even if its lines look like comments.
    pub announced: bool,
    pub document: Document,
    /// Those of the documents that have ended, and how many lines of this level gave them.
    cases: Vec<Case>,
    earlier: usize,
    /// Those of a deeper level, which wait for their name.
    nested: Vec<Case>,
    nested_name: Option<String>,
}

/// A level can hold several, as when a script runs one test after another.
#[derive(Default)]
pub(super) struct Document {
    pub version: Option<Version>,
    planned: Option<usize>,
    /// Its results began after a plan was met, so they are too many unless they have their own.
    owes_plan: bool,
    sure: usize,
    /// Lines that are results only if the plan needs them.
    doubtful: usize,
    /// The limit that kept some of those from being stored.
    lost: Option<Limit>,
    /// Each with a hash of its result's name.
    numbers: BTreeMap<usize, u64>,
    /// Selftests that fork do so.
    repeats_a_number: bool,
    /// A number that came twice with one name, and so stands in for a missing result.
    repeated_result: Option<usize>,
    /// Each with whether it is doubtful.
    cases: Vec<(Case, bool)>,
}

impl Document {
    pub(super) fn seen(&self) -> usize {
        self.sure + self.doubtful
    }

    /// It is known to be TAP, so its doubtful lines are likely to count.
    pub(super) fn has_header(&self) -> bool {
        self.version.is_some() || self.planned.is_some()
    }

    /// Whether it takes more than a doubtful line of an outer level to end it.
    pub(super) fn outlasts_prose(&self) -> bool {
        self.version == Some(Version::Ktap) || self.planned > Some(self.seen())
    }

    fn note_number(&mut self, number: usize, point: &Point) {
        let name = BuildHasherDefault::<DefaultHasher>::new().hash_one(point.name(self.version));
        if let Some(earlier) = self.numbers.insert(number, name) {
            self.repeats_a_number = true;
            self.repeated_result = self.repeated_result.or((earlier == name).then_some(number));
        }
    }

    fn drop_prose(&mut self) {
        (self.doubtful, self.lost) = (0, None);
        self.cases.retain(|(_, doubtful)| !doubtful);
    }

    /// Numbers may go on from the `earlier` results of the level.
    fn complaint(&self, earlier: usize) -> Option<String> {
        let (seen, strict) = (self.seen(), self.version == Some(Version::Tap14));
        let Some(planned) = self.planned else {
            return match self.owes_plan {
                true => Some(format!("the plan was met, and {seen} more came")),
                false => strict.then(|| "it ended without the plan that TAP 14 requires".into()),
            };
        };
        let highest = self.numbers.keys().next_back().copied().unwrap_or(0);
        if planned != seen {
            Some(format!(
                "the plan was for {planned} results, and {seen} came"
            ))
        } else if highest > earlier + planned {
            Some(format!(
                "the plan was for {planned} results, and one has the number {highest}"
            ))
        } else if let Some(number) = self.repeated_result {
            Some(format!(
                "the plan was for {planned} results, and number {number} came twice"
            ))
        } else if strict && (self.repeats_a_number || self.numbers.contains_key(&0)) {
            Some(format!("its results are not numbered from 1 to {planned}"))
        } else {
            None
        }
    }
}

impl Level {
    pub(super) fn new(prefix: &str) -> Self {
        Self {
            prefix: prefix.into(),
            ..Self::default()
        }
    }

    pub(super) fn version(&mut self, version: Version, budget: &mut Budget) {
        self.end_document(budget);
        (self.document.version, self.announced) = (Some(version), true);
    }

    pub(super) fn plan(&mut self, count: usize, reason: &str, budget: &mut Budget) {
        if self.document.planned.is_some() {
            self.end_document(budget);
        }
        (self.document.planned, self.announced) = (Some(count), true);
        if self.document.doubtful > 0 && self.document.seen() == count {
            self.end_document(budget);
        } else if self.document.sure == 0 {
            self.document.drop_prose();
            if count == 0 {
                let reason = Some(reason).filter(|reason| !reason.is_empty());
                let reason = unescape(reason.unwrap_or("it has no tests"));
                self.add(Outcome::Skip(reason), budget);
            }
        }
    }

    /// An outcome of the level as a whole.
    pub(super) fn add(&mut self, outcome: Outcome, budget: &mut Budget) {
        let case = Case::paid_for(outcome, "", budget);
        self.document.cases.extend(case.map(|case| (case, false)));
    }

    pub(super) fn awaits_a_name(&self) -> bool {
        !self.nested.is_empty()
    }

    pub(super) fn doubtful_result(&mut self, point: &Point, budget: &mut Budget) {
        self.document.doubtful += 1;
        let name = self.name_of(point);
        match Case::paid_for(point.outcome(), "", budget).filter(|_| budget.take_text(&name, 1)) {
            Some(mut case) => {
                case.path.push(name);
                self.document.cases.push((case, true));
            }
            None => self.document.lost = budget.passed,
        }
    }

    pub(super) fn result(&mut self, point: &Point, log: &str, budget: &mut Budget) {
        if self.document.planned == Some(self.document.sure) {
            // What is nested belongs to this result, and so to the next document.
            let nested = mem::take(&mut self.nested);
            self.end_document(budget);
            (self.nested, self.document.owes_plan) = (nested, true);
        }
        self.document.sure += 1;
        if let Some(number) = point.number {
            self.document.note_number(number, point);
        }
        let Some(own) = Case::paid_for(point.outcome(), log, budget) else {
            return;
        };
        self.nested
            .retain(|case| match (&own.outcome, &case.outcome) {
                (Outcome::Skip(_), Outcome::OffPlan(_))
                | (Outcome::Skip(_) | Outcome::Fail(_), Outcome::Skip(_)) => !case.path.is_empty(),
                _ => true,
            });
        if point.excuses_subtests() {
            for Case { outcome, .. } in &mut self.nested {
                if let Outcome::Fail(_) | Outcome::OffPlan(_) = outcome {
                    *outcome = Outcome::Pass;
                }
            }
        }
        let explained = self.nested.iter().any(|case| case.outcome.is_failure());
        if self.nested.is_empty() || own.outcome.is_failure() && !explained {
            self.nested.push(own);
        }
        self.adopt(Some(self.name_of(point)), budget);
    }

    fn name_of(&self, point: &Point) -> String {
        (point.name(self.document.version))
            .unwrap_or_else(|| point.number.unwrap_or(self.document.seen()).to_string())
    }

    /// Takes over the results of a deeper level that has ended.
    pub(super) fn nest(&mut self, mut deeper: Self, budget: &mut Budget) {
        self.nested_name = deeper.name.take();
        self.nested.append(&mut deeper.finish(budget));
    }

    pub(super) fn finish(mut self, budget: &mut Budget) -> Vec<Case> {
        self.end_document(budget);
        self.cases
    }

    fn adopt(&mut self, name: Option<String>, budget: &mut Budget) {
        self.nested_name = None;
        let name = name.filter(|name| budget.take_text(name, self.nested.len()));
        for mut case in self.nested.drain(..) {
            case.path.splice(..0, name.clone());
            self.document.cases.push((case, false));
        }
    }

    fn end_document(&mut self, budget: &mut Budget) {
        let name = self.nested_name.take();
        self.adopt(name, budget);
        let mut document = mem::take(&mut self.document);
        if !document.has_header() || document.planned == Some(document.sure) {
            document.drop_prose();
        }
        budget.passed = budget.passed.or(document.lost);
        let complaint = document.complaint(self.earlier).map(Outcome::OffPlan);
        self.earlier += document.seen();
        let cases = document.cases.into_iter().map(|(case, _)| case);
        self.cases
            .extend(cases.chain(complaint.and_then(|why| Case::paid_for(why, "", budget))));
    }
}
