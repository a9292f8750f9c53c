//! The guest's network interfaces.

use std::{
    fs, mem,
    net::{Ipv4Addr, UdpSocket},
    os::fd::AsRawFd,
};

use anyhow::{Context, Result};
use nix::errno::Errno;

/// As QEMU's user network has them.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 0);
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
const RESOLVER: &str = "nameserver 10.0.2.3\n";

type Setting = libc::__c_anonymous_ifr_ifru;

pub(super) fn bring_up(interface: &str) -> Result<()> {
    let ifru_flags = libc::IFF_UP as libc::c_short;
    set(interface, libc::SIOCSIFFLAGS, Setting { ifru_flags })
}

pub(super) fn reach_outside() -> Result<()> {
    for (request, address) in [
        (libc::SIOCSIFADDR, ADDRESS),
        (libc::SIOCSIFNETMASK, NETMASK),
    ] {
        let ifru_addr = socket_address(address);
        set("eth0", request, Setting { ifru_addr })
            .context("there is no eth0; --network needs CONFIG_VIRTIO_NET")?;
    }
    bring_up("eth0")?;
    // SAFETY: it holds only numbers and a pointer that may be null.
    let mut route: libc::rtentry = unsafe { mem::zeroed() };
    let anywhere = socket_address(Ipv4Addr::UNSPECIFIED);
    (route.rt_dst, route.rt_genmask) = (anywhere, anywhere);
    (route.rt_gateway, route.rt_flags) =
        (socket_address(GATEWAY), libc::RTF_UP | libc::RTF_GATEWAY);
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: the call reads one `struct rtentry`.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCADDRT, &raw const route) })?;
    // On the host's root it may be a link that leads nowhere.
    let _ = fs::remove_file("/etc/resolv.conf");
    Ok(fs::write("/etc/resolv.conf", RESOLVER)?)
}

fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    // The port comes first.
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
    libc::sockaddr {
        sa_family: libc::AF_INET as libc::sa_family_t,
        sa_data,
    }
}

fn set(interface: &str, request: libc::Ioctl, ifr_ifru: Setting) -> Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    for (slot, byte) in ifr_name.iter_mut().zip(interface.bytes()) {
        *slot = byte as libc::c_char;
    }
    let setting = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: each of these calls reads one `struct ifreq`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw const setting) };
    Ok(Errno::result(result).map(drop)?)
}
