//! JUnit XML, with each group as a test suite.

use std::io;

use anyhow::Result;
use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};

use super::{Rerun, by_group, split_name, terminal};
use crate::{
    suite::{CheckResult, Report, Totals, Verdict},
    text::printable,
};

type Xml = Writer<Vec<u8>>;

pub(super) fn render(report: &Report, rerun: &Rerun) -> Result<String> {
    let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let suites = |xml: &mut Xml| {
        for (group, results) in by_group(report) {
            let cases = |xml: &mut Xml| results.iter().try_for_each(|r| test_case(xml, r, rerun));
            container(xml, "testsuite", group, results, cases)?;
        }
        Ok(())
    };
    container(&mut xml, "testsuites", "perfclock", &report.results, suites)?;
    Ok(String::from_utf8(xml.into_inner())? + "\n")
}

fn container(
    xml: &mut Xml,
    tag: &str,
    name: &str,
    results: &[CheckResult],
    content: impl FnOnce(&mut Xml) -> io::Result<()>,
) -> io::Result<()> {
    let totals = Totals::of(results);
    let seconds: f64 = results.iter().map(|result| result.seconds).sum();
    let attributes = [
        ("name", name.to_owned()),
        ("tests", results.len().to_string()),
        ("failures", totals.failed.to_string()),
        ("errors", totals.without_verdict().to_string()),
        ("skipped", totals.skipped.to_string()),
        ("time", format!("{seconds:.3}")),
    ];
    xml.create_element(tag)
        .with_attributes(attributes.iter().map(|(key, value)| (*key, value.as_str())))
        .write_inner_content(content)
        .map(drop)
}

fn test_case(xml: &mut Xml, result: &CheckResult, rerun: &Rerun) -> io::Result<()> {
    let (group, name) = split_name(result);
    let (tag, message) = match &result.verdict {
        Verdict::Pass => ("system-out", None),
        Verdict::Fail(failure) => ("failure", Some(&failure.message)),
        Verdict::Skip(why) => ("skipped", Some(why)),
        Verdict::Stalled(why) | Verdict::Error(why) => ("error", Some(why)),
    };
    let message = message.map(|message| printable(message));
    let time = format!("{:.3}", result.seconds);
    xml.create_element("testcase")
        .with_attributes([("classname", group), ("name", name), ("time", &time)])
        .write_inner_content(|xml| {
            xml.create_element(tag)
                .with_attributes(message.as_deref().map(|message| ("message", message)))
                .write_text_content(BytesText::new(&terminal::body(result, rerun)))
                .map(drop)
        })
        .map(drop)
}
