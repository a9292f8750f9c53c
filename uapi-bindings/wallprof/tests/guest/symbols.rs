//! Names, inlined calls and lines, from wherever the debug information is.
//!
//! The guest runs each program as /tmp/ran/NAME, where the host has nothing. Each test then lays
//! the files out in its own way, in a directory for `--binaries`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, channel};
use std::{fs, thread};

use crate::stacks_common::{Folded, at_marked_line, need, record, scratch, shell};
use crate::vm::{Files, assert_has};

const BUILD_ID: &str = "0123456789abcdef0123456789abcdef01234567";

static RECORDED: LazyLock<(PathBuf, Files)> = LazyLock::new(|| {
    let programs = scratch("symbols");
    shell(
        &programs,
        &format!(
            "build() {{ cc -O2 -g -pthread $SOURCES/frames.c \"$@\"; }}
             build -o app -Wl,--build-id=0x{BUILD_ID} -fno-asynchronous-unwind-tables
             build -o tabled -Wl,--build-id
             build -o anonymous -Wl,--build-id=none
             build -o split -Wl,--build-id -gsplit-dwarf
             build -o packed -Wl,--build-id -gsplit-dwarf -gdwarf-4"
        ),
    );
    let files = record(
        &programs,
        "mkdir /tmp/ran
         for name in app tabled anonymous split packed; do
             cp $PROGRAMS/$name /tmp/ran
             wallprof record -o $name -- /tmp/ran/$name holder
         done",
    );
    // Where the compiler left them, they would be found without being looked for.
    shell(&programs, "mkdir units; mv *.dwo units");
    (programs, files)
});

/// Makes a directory by a script, which has the programs in `$BUILT`.
fn laid_out(test: &str, script: &str) -> PathBuf {
    let directory = scratch(test);
    shell(
        &directory,
        &format!("BUILT='{}'\n{script}", RECORDED.0.display()),
    );
    directory
}

fn folded(program: &str, directory: &Path, options: &[&str]) -> Folded {
    let mut command = Folded::command(&RECORDED.1.path(program));
    Folded::from(command.arg("--binaries").arg(directory).args(options))
}

#[track_caller]
fn assert_has_inlines_and_lines(folded: &Folded) {
    let functions = ["holder", "outer_inline", "inner_inline", "leaf"];
    let expected = functions.map(|name| at_marked_line(name, "frames.c", name));
    assert_has(folded.heaviest(), &expected.join(";"));
    assert!(folded.heaviest().starts_with("_start;"), "{folded}");
}

#[track_caller]
fn assert_debug_information_is_found(test: &str, program: &str, script: &str) {
    assert_has_inlines_and_lines(&folded(program, &laid_out(test, script), &["--lines"]));
}

#[test]
#[ignore = "boots a guest"]
fn inlined_calls_are_frames_unless_turned_off_and_lines_come_on_request() {
    let directory = laid_out("whole", "cp $BUILT/app .");
    assert_has_inlines_and_lines(&folded("app", &directory, &["--lines"]));
    folded("app", &directory, &[]).with(";outer;holder;outer_inline;inner_inline;leaf;");
    folded("app", &directory, &["--no-inline"]).with(";outer;holder;leaf;");
}

#[test]
#[ignore = "boots a guest"]
fn a_debug_link_is_followed_with_or_without_a_build_id() {
    for (program, place) in [
        ("app", "."),
        ("app", ".debug"),
        ("app", "usr/lib/debug/tmp/ran"),
        ("anonymous", "."),
    ] {
        let script = format!(
            "mkdir -p {place}
             objcopy --only-keep-debug $BUILT/{program} {place}/symbols
             objcopy --strip-all --add-gnu-debuglink={place}/symbols $BUILT/{program} {program}"
        );
        assert_debug_information_is_found("link", program, &script);
    }
}

#[test]
#[ignore = "boots a guest"]
fn the_debug_file_of_another_build_is_not_used() {
    for program in ["tabled", "anonymous"] {
        let script = format!(
            "objcopy --only-keep-debug $BUILT/{program} symbols
             objcopy --strip-all --add-gnu-debuglink=symbols $BUILT/{program} {program}
             objcopy --only-keep-debug $BUILT/app symbols"
        );
        let folded = folded(program, &laid_out("stale", &script), &[]);
        assert!(!folded.heaviest().contains("leaf"), "{folded}");
    }
}

#[test]
#[ignore = "boots a guest"]
fn compressed_debug_files_are_found_in_build_id_directories() {
    for (root, compression) in [("usr/lib/debug", "zlib"), (".", "zlib-gnu"), (".", "zstd")] {
        let (first, rest) = BUILD_ID.split_at(2);
        let script = format!(
            "mkdir -p {root}/.build-id/{first}
             objcopy --only-keep-debug --compress-debug-sections={compression} $BUILT/app \
                 {root}/.build-id/{first}/{rest}.debug
             strip $BUILT/app -o app"
        );
        assert_debug_information_is_found("build-id", "app", &script);
    }
}

#[test]
#[ignore = "boots a guest"]
fn split_dwarf_is_found_loose_and_packed() {
    assert_debug_information_is_found("dwo", "split", "cp $BUILT/split $BUILT/units/split*.dwo .");
    let pack = "cp $BUILT/packed .; dwp -o packed.dwp $BUILT/units/packed*.dwo";
    assert_debug_information_is_found("dwp", "packed", pack);
}

#[test]
#[ignore = "boots a guest"]
fn names_that_dwz_moved_to_a_shared_file_are_found() {
    need(&["dwz"]);
    let script = "cp $BUILT/app $BUILT/tabled .; dwz -m shared -M shared app tabled";
    assert_debug_information_is_found("dwz", "app", script);
}

#[test]
#[ignore = "boots a guest"]
fn mini_debug_info_gives_names() {
    let script = "objcopy --only-keep-debug $BUILT/tabled mini; strip --strip-debug mini; xz mini
                  strip $BUILT/tabled -o tabled; objcopy --add-section .gnu_debugdata=mini.xz tabled";
    folded("tabled", &laid_out("mini", script), &[]).with(";main;outermost;outer;holder;leaf;");
}

#[test]
#[ignore = "boots a guest"]
fn a_function_without_a_name_goes_by_its_start_address() {
    let directory = laid_out(
        "nameless",
        "strip $BUILT/tabled -o tabled; nm $BUILT/tabled >names",
    );
    let names = fs::read_to_string(directory.join("names")).unwrap();
    let expected = ["main", "outermost", "outer", "holder", "leaf"].map(|name| {
        let mut lines = names.lines();
        let start = lines.find_map(|line| line.strip_suffix(&format!(" T {name}")));
        format!("[tabled+0x{}]", start.unwrap().trim_start_matches('0'))
    });
    folded("tabled", &directory, &[]).with(&expected.join(";"));
}

#[test]
#[ignore = "boots a guest"]
fn a_rebuilt_binary_without_a_build_id_gives_a_warning_and_no_name() {
    let rebuild = "cc -O1 -pthread -Wl,--build-id=none $SOURCES/frames.c -o anonymous";
    let folded = folded("anonymous", &laid_out("rebuilt", rebuild), &[]);
    assert_has(
        &folded.warnings,
        "/tmp/ran/anonymous: it has changed since the recording",
    );
    assert!(
        folded.heaviest().starts_with("[incomplete];[anonymous];"),
        "{folded}"
    );
}

/// Serves the files of a directory for our build id, and reports each request's path.
fn serve(directory: PathBuf) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (report, requests) = channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let path = head[0].split(' ').nth(1).unwrap();
            let name = path.strip_prefix(&format!("/buildid/{BUILD_ID}/"));
            let body = name.and_then(|name| fs::read(directory.join(name)).ok());
            let status = if body.is_some() {
                "200 OK"
            } else {
                "404 Not Found"
            };
            let _ = report.send(path.into());
            let body = body.unwrap_or_default();
            write!(
                stream,
                "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    (url, requests)
}

fn with_servers(urls: &str, cache: &Path) -> Folded {
    let mut command = Folded::command(&RECORDED.1.path("app"));
    command.arg("--lines").env("no_proxy", "127.0.0.1");
    Folded::from(
        command
            .env("DEBUGINFOD_URLS", urls)
            .env("DEBUGINFOD_CACHE_PATH", cache),
    )
}

#[test]
#[ignore = "boots a guest"]
fn debuginfod_supplies_the_binary_and_its_debug_file_once() {
    let script = "strip $BUILT/app -o executable; objcopy --only-keep-debug $BUILT/app debuginfo";
    let directory = laid_out("server", script);
    let (empty, _) = serve(directory.join("nothing"));
    let (url, requests) = serve(directory.clone());
    for downloads in [2, 0] {
        let folded = with_servers(&format!("{empty} {url}"), &directory.join("cache"));
        assert_has_inlines_and_lines(&folded);
        assert!(!folded.warnings.contains("warning"), "{folded}");
        let ours = requests.try_iter().filter(|path| path.contains(BUILD_ID));
        assert_eq!(ours.count(), downloads);
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_wrong_file_from_debuginfod_is_neither_used_nor_kept() {
    let directory = laid_out("bad-server", "cp $BUILT/tabled executable");
    let (url, _) = serve(directory.clone());
    let folded = with_servers(&url, &directory.join("cache"));
    assert_has(&folded.warnings, "it sent a file with another build id");
    assert!(!folded.heaviest().contains("leaf"), "{folded}");
    assert_eq!(fs::read_dir(directory.join("cache")).unwrap().count(), 0);
}

#[test]
#[ignore = "boots a guest"]
fn a_damaged_binary_never_crashes_an_analysis() {
    let directory = laid_out("damaged", "");
    let whole = fs::read(RECORDED.0.join("app")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..10 {
        let mut damaged = whole.clone();
        for _ in 0..100 {
            // The first page has the build id, without which the file is not used at all.
            damaged[random.usize(4096..whole.len())] = random.u8(..);
        }
        fs::write(directory.join("app"), damaged).unwrap();
        folded("app", &directory, &["--lines"]).heaviest();
    }
}
