use std::io::Cursor;

use super::*;

fn preamble() -> Preamble {
    let settings = Settings {
        arch: Arch::X86_64,
        target: "true".into(),
        frequency: 100,
        stack_size: 8192,
        switches: false,
        coarse_states: false,
        whole_machine: false,
        confined: false,
        zone: None,
        utc_offset_seconds: 0,
    };
    Preamble {
        settings,
        attr: vec![1; 136],
        vdso: vec![2; 13],
    }
}

fn records() -> Vec<Vec<u8>> {
    let record = |words: u64| {
        [9 | (8 * words) << 48]
            .into_iter()
            .chain(1..words)
            .flat_map(u64::to_le_bytes)
            .collect()
    };
    [2, 7, 1, 4].map(record).into()
}

fn summary() -> Summary {
    Summary {
        awaited: Awaited {
            things: vec![Thing {
                name: "TCP 10.0.0.1:80".into(),
                carries_data: true,
                listens: false,
            }],
            waits: vec![(8, 100, 0)],
        },
        cgroups: Cgroups {
            paths: vec!["/".into(), "/job".into()],
            members: [(7, vec![(0, 0), (5, 1)])].into(),
            throttled: vec![vec![], vec![10..20, 30..40]],
            ids: [(1, 0), (77, 1)].into(),
        },
        lost: 3,
        overflowed: 20,
        lost_time: vec![LostTime {
            pid: 7,
            tid: 8,
            name: "sh".into(),
            nanoseconds: 10,
        }],
        at_lock_limit: true,
        unsampled: Vec::new(),
        binaries: Vec::new(),
        kernel_symbols: [(u64::MAX - 9, "schedule".into())].into(),
        arguments: [(7, [(5, vec!["sh".into(), "-c".into()])].into())].into(),
        fingerprints: [("/a.out".into(), Fingerprint::AMBIGUOUS)].into(),
        strangers: [(9, "kworker/0:1".into())].into(),
        last_waits: [(
            7,
            LastWait {
                thread: Some(9),
                address: 0x5000,
                tids: [0, 0, 8, 0, 0, 0, 0],
                unmatched: [false; LOCK_WORDS],
            },
        )]
        .into(),
        jit: vec![JitFile {
            pid: 7,
            bytes: b"1000 20 hot\n".into(),
        }],
    }
}

fn recording(finish: bool) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut file, &preamble(), vec![0; 128]).unwrap();
    for record in records() {
        writer.record(&record).unwrap();
        writer.flush().unwrap();
    }
    if finish {
        writer.finish(&Host::default(), &summary(), &[]).unwrap();
    } else {
        drop(writer);
    }
    file.into_inner()
}

fn read(bytes: &[u8]) -> anyhow::Result<(Vec<Vec<u8>>, Option<Summary>)> {
    let mut reader = Reader::new(Cursor::new(bytes))?;
    let mut records = Vec::new();
    let mut record = Vec::new();
    while reader.next_record(&mut record)?.is_some() {
        records.push(std::mem::take(&mut record));
    }
    Ok((records, reader.summary))
}

#[test]
fn what_is_written_is_read_back() {
    let file = recording(true);
    assert_eq!(
        Reader::new(Cursor::new(&file)).unwrap().preamble,
        preamble()
    );
    assert_eq!(read(&file).unwrap(), (records(), Some(summary())));
}

#[test]
fn records_that_do_not_compress_span_several_of_perf_s() {
    let mut random = fastrand::Rng::with_seed(1);
    let records = Vec::from_iter([65528, 16, 59_992, 65528, 30_000].map(|size| {
        let mut record = vec![0; size];
        random.fill(&mut record);
        record[..8].copy_from_slice(&(9 | (size as u64) << 48).to_le_bytes());
        record
    }));
    let mut file = Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut file, &preamble(), vec![0; 128]).unwrap();
    records.iter().for_each(|it| writer.record(it).unwrap());
    writer.finish(&Host::default(), &summary(), &[]).unwrap();
    assert!(read(file.get_ref()).unwrap().0 == records);
}

#[test]
fn a_killed_recorder_leaves_its_records_readable() {
    assert_eq!(read(&recording(false)).unwrap(), (records(), None));
}

#[test]
fn a_cut_anywhere_yields_the_whole_records_and_no_summary() {
    let file = recording(true);
    let word = |at| u64::from_le_bytes(*file[at..].first_chunk().unwrap()) as usize;
    let data_offset = word(40);
    // Each record was flushed, and so has a compressed one to itself.
    let ends = std::iter::successors(Some(data_offset), |&at| Some(at + (word(at) >> 48)));
    let ends = Vec::from_iter(ends.take(records().len() + 1).skip(1));
    for cut in data_offset..file.len() {
        let mut expected = records();
        expected.truncate(ends.partition_point(|&end| end <= cut));
        assert_eq!(
            read(&file[..cut]).unwrap(),
            (expected, None),
            "cut at {cut}"
        );
    }
    for cut in 1..data_offset {
        match read(&file[..cut]) {
            Ok(found) => assert_eq!(found, (Vec::new(), None)),
            Err(error) => assert!(error.to_string().contains("ends before"), "{error}"),
        }
    }
}

#[test]
fn no_damaged_byte_panics_or_hangs() {
    let file = recording(true);
    let mut refused = 0;
    for at in 0..file.len() {
        for value in [0, 0x7f, 0xff] {
            let mut damaged = file.clone();
            damaged[at] = value;
            refused += usize::from(read(&damaged).is_err());
        }
    }
    assert!(refused > 100, "only {refused} damaged files were refused");
}

#[test]
fn a_later_version_is_refused() {
    let mut file = recording(true);
    file[112] = 4;
    assert!(read(&file).unwrap_err().to_string().contains("format 4"));
}
