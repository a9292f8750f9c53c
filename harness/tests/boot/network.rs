//! The guest's own networks, its ports on the host, the way out, and `attach`.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    process::{Child, Stdio},
    thread,
};

use crate::driver::{bare, eventually, finish, read_until, script, wait};

/// A guest that has run `first`, and ends when its input does.
fn running(flags: &[&str], first: &str) -> Child {
    let mut command = script(flags, &format!("{first}\necho ready; cat"));
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    read_until(child.stdout.as_mut().unwrap(), "ready");
    child
}

#[test]
fn two_namespaces_talk_over_veth() {
    let line = "unshare -n sleep 60 & there=\"nsenter -n -t $!\"
        until [ $(readlink /proc/$!/ns/net) != $(readlink /proc/$$/ns/net) ]; do :; done
        ip link add type veth; ip link set veth1 netns $!
        ip addr add 10.1.0.1/24 dev veth0; ip link set veth0 up
        $there ip addr add 10.1.0.2/24 dev veth1; $there ip link set veth1 up
        ping -c1 10.1.0.2";
    finish(script(&[], line))
        .exits(0)
        .prints("1 packets received");
}

#[test]
fn a_forwarded_port_carries_a_megabyte_both_ways_beside_a_reader_that_stalls() {
    let serve = "nc -ll -p 7 -e cat & until netstat -ltn | grep -q ':7 '; do :; done";
    let mut guest = running(&["--forward=0:7"], serve);
    let said = read_until(guest.stderr.as_mut().unwrap(), "Forwarding 127.0.0.1:");
    let address = said.split(' ').nth(1).unwrap();
    let sent = Vec::from_iter((0..1_u32 << 18).flat_map(u32::to_le_bytes));
    let send = |copies: usize| {
        let socket = TcpStream::connect(address).unwrap();
        let (mut writer, bytes) = (socket.try_clone().unwrap(), sent.repeat(copies));
        thread::spawn(move || {
            writer
                .write_all(&bytes)
                .and_then(|()| writer.shutdown(Shutdown::Write))
        });
        socket
    };
    let (_never_read, mut echoed) = (send(32), Vec::new());
    send(1).read_to_end(&mut echoed).unwrap();
    assert!(
        echoed == sent,
        "{} of {} bytes came back",
        echoed.len(),
        sent.len()
    );
    wait(guest).exits(0);
}

#[test]
fn the_last_reply_of_a_server_that_exits_comes_whole() {
    let serve = "nc -l -p 7 -e head -c 1000000 /dev/zero &
        until netstat -ltn | grep -q ':7 '; do :; done; echo ready; wait";
    let mut guest = script(&["--forward=0:7"], serve).spawn().unwrap();
    read_until(guest.stdout.as_mut().unwrap(), "ready");
    let said = read_until(guest.stderr.as_mut().unwrap(), "Forwarding 127.0.0.1:");
    let (mut socket, mut reply) = (
        TcpStream::connect(said.split(' ').nth(1).unwrap()).unwrap(),
        Vec::new(),
    );
    socket.read_to_end(&mut reply).unwrap();
    assert_eq!(reply.len(), 1_000_000);
    wait(guest).exits(0);
}

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--forward={}:80", taken.local_addr().unwrap().port());
    finish(script(&[&flag], "true"))
        .exits(2)
        .complains("cannot listen on port");
}

#[test]
fn the_guest_reaches_the_host_only_when_asked() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("nc 10.0.2.2 {}", server.local_addr().unwrap().port());
    thread::spawn(move || {
        server
            .incoming()
            .try_for_each(|client| client?.write_all(b"hello"))
    });
    finish(script(&["--forward=0:7"], &line))
        .exits(1)
        .complains("unreachable");
    assert_eq!(
        finish(script(&["--network"], &line)).exits(0).stdout,
        "hello"
    );
}

#[test]
fn attach_runs_a_command_in_the_guest_that_is_named() {
    let guests = ["one", "two"]
        .map(|name| running(&["--env=WORD=here"], &format!("echo {name} >/tmp/name")));
    let attach = |args: &[&str]| finish(bare(&[&["attach"], args].concat()));
    attach(&[])
        .exits(2)
        .complains("echo one")
        .complains("echo two");
    let id = guests[1].id().to_string();
    let line = "sleep 600 & cat /tmp/name; echo $WORD >&2; exit 3";
    let finished = attach(&[&id, "--", "sh", "-c", line]).exits(3);
    assert_eq!((&*finished.stdout, &*finished.stderr), ("two\n", "here\n"));

    let mut visitor = bare(&["attach", &id, "--", "sh", "-c", "echo in; sleep 600"])
        .spawn()
        .unwrap();
    read_until(visitor.stdout.as_mut().unwrap(), "in");
    guests
        .into_iter()
        .for_each(|guest| _ = wait(guest).exits(0));
    eventually("the visitor's end", || visitor.try_wait().unwrap());
    wait(visitor).exits(2).complains("the guest has ended");
}
