#!/bin/bash
# Configures, compiles, tests or installs with Cargo.
# Usage: cargo.sh configure | compile|test [ARGUMENT FOR CARGO]... | install FOLDER

# shellcheck source=broker/tools/systems/common.sh
. "${0%/*}/common.sh"

set -eo pipefail
shopt -s nullglob
export CARGO_HOME=/work/cargo CARGO_NET_OFFLINE=true CARGO_TARGET_DIR=$PWD/target
task=$1
shift

# Cargo reads the crates from a folder, in place of crates.io, and compares each with Cargo.lock.
unpack_crates() {
    local crate name sum
    mkdir -p $CARGO_HOME/crates
    for crate in /inputs/sources/_crates/*.crate; do
        name=${crate##*/} sum=$(sha256sum <"$crate")
        tar --extract --gzip --no-same-owner --file "$crate" --directory $CARGO_HOME/crates
        echo "{\"files\": {}, \"package\": \"${sum%% *}\"}" \
            >"$CARGO_HOME/crates/${name%.crate}/.cargo-checksum.json"
    done
    printf '[source]\ncrates-io.replace-with = "pinned"\npinned.directory = "%s"\n' \
        $CARGO_HOME/crates >$CARGO_HOME/config.toml
}

# Cargo indents what a build script says, and the worker takes indented lines for quoted source.
cargo_with_plain_errors() {
    { cargo "$@" 2>&1 >&3 | sed -u 's/^ *//' >&2; } 3>&1
}

case $task in
configure)
    echo "-- Configuring with Cargo"
    unpack_crates
    cargo fetch
    ;;
compile) cargo_with_plain_errors build --release --message-format=short "$@" ;;
test) cargo test --release "$@" -- --test-threads=1 ;;
install)
    for file in target/release/*; do
        case $file in
        *.so | *.a) install -D --target-directory "$1/lib" "$file" ;;
        *) if [[ -f $file && -x $file ]]; then install -D --target-directory "$1/bin" "$file"; fi ;;
        esac
    done
    ;;
esac
