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

# Cargo wants a Git repository, but a sealed source has no history. So each becomes a repository with
# one new commit, and the lock file names that commit in place of the original.
serve_repositories() {
    local lock source commit copy address query
    lock=$(cargo locate-project --workspace --message-format=plain)
    lock=${lock%.toml}.lock
    while read -r source; do
        commit=${source##*#} source=${source%#*}
        copy=$CARGO_HOME/repositories/$commit
        [[ -d /inputs/sources/git-$commit ]] || continue
        [[ -d $copy ]] || commit_copy "/inputs/sources/git-$commit" "$copy"
        sed -i "s/#$commit/#$(git -C "$copy" rev-parse HEAD)/" "$lock"
        IFS='?' read -r address query <<<"$source"
        echo "'$source'.git = '$address'"
        # A branch's or a tag's name is encoded as in any address.
        query=$(printf %b "${query//%/\\x}")
        if [[ $query ]]; then echo "'$source'.${query%%=*} = '${query#*=}'"; fi
        echo "'$source'.replace-with = 'copy of $source'"
        echo "'copy of $source'.git = 'file://$copy'"
    done < <(sed -En 's/^source = "git\+(.*#[0-9a-f]+)".*/\1/p' "$lock" 2>/dev/null | sort -u)
}

commit_copy() {
    local date="@$SOURCE_DATE_EPOCH +0000"
    mkdir -p "$2"
    cp -R --no-preserve=ownership "$1/." "$2"
    chmod -R u+w "$2"
    # The submodules are ordinary folders by now.
    rm -f "$2/.gitmodules"
    git -C "$2" init --quiet
    git -C "$2" add --force --all
    GIT_AUTHOR_DATE=$date GIT_COMMITTER_DATE=$date git -C "$2" -c user.name=stillmade \
        -c user.email=stillmade@invalid commit --quiet --message "${1##*/}"
}

# Cargo indents what a build script says, and the worker takes indented lines for quoted source.
cargo_with_plain_errors() {
    { cargo "$@" 2>&1 >&3 | sed -u 's/^ *//' >&2; } 3>&1
}

case $task in
configure)
    echo "-- Configuring with Cargo"
    unpack_crates
    serve_repositories >>$CARGO_HOME/config.toml
    # Offline, Cargo would not even read a repository on this machine.
    CARGO_NET_OFFLINE=false CARGO_NET_RETRY=0 cargo fetch
    ;;
compile) cargo_with_plain_errors build --release --ignore-rust-version --message-format=short "$@" ;;
test) cargo test --release --ignore-rust-version "$@" -- --test-threads=1 ;;
install)
    for file in target/release/*; do
        case $file in
        *.so | *.a) install -D --target-directory "$1/lib" "$file" ;;
        *) if [[ -f $file && -x $file ]]; then install -D --target-directory "$1/bin" "$file"; fi ;;
        esac
    done
    ;;
esac
