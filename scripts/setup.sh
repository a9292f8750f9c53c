# shellcheck shell=bash
# Sourced by the other scripts. It gets as far as cargo can build; the harness installs the rest.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target_dir=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
bin=$target_dir/debug

die() { echo "error: $*" >&2; exit "${trouble:-2}"; }
have() { command -v "$1" > /dev/null; }

# The dev profile builds fastest, and its harness reads patches and checks from the checkout.
cargo_build() {
    local quiet=()
    if [[ -e $bin/perfclock-harness ]]; then quiet=(--quiet); fi
    cargo build "${quiet[@]}" --manifest-path "$root/Cargo.toml" --target-dir "$target_dir" "$@" ||
        exit "${trouble:-2}"
}

install_linker() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    if ((EUID != 0)); then apt=(sudo "${apt[@]}"); fi
    have apt-get || return
    echo "Installing with apt-get: gcc libc6-dev"
    "${apt[@]}" update
    "${apt[@]}" install --yes --no-install-recommends gcc libc6-dev
}

have cargo || die "Rust is not installed; see https://rustup.rs"
[[ $(gcc -print-file-name=crt1.o 2> /dev/null) == /* ]] || install_linker >&2 < /dev/null ||
    die "Rust needs gcc and the C library's development files; install them"
