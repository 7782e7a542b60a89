# shellcheck shell=bash
# What the scripts share. Source it; do not run it.

# shellcheck disable=SC2034 # for the scripts
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")

# Root's home is private, and tests that root starts also run as an ordinary user.
if ((EUID == 0)); then
    cache=${SANDFORK_TEST_CACHE:-/var/cache/sandfork-test}
else
    cache=${SANDFORK_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sandfork-test}
fi
export SANDFORK_TEST_CACHE=$cache
# A long soak takes up to two seconds for each lifecycle in the rig.
# shellcheck disable=SC2034 # for the scripts
suite_seconds=$((900 + 2 * ${SANDFORK_TEST_LIFECYCLES:-0}))
umask 022
PATH=$PATH:/usr/sbin:/sbin

say() { echo "==> $*" >&2; }

die() {
    echo "${0##*/}: $*" >&2
    exit 125
}

# Records, for the summary of scripts/test, something that passed only on its second try.
note_flaky() { echo "FLAKY: $*" | tee -a "${SANDFORK_TEST_FLAKY:?}/$(cat /proc/sys/kernel/random/uuid)" >&2; }

# Prints the running script's opening comment, and exits with the status $1.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0" >&$(($1 ? 2 : 1))
    exit "$1"
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        command -v sudo >/dev/null || die "root is needed for \`$*\`, and sudo is missing"
        sudo --preserve-env=http_proxy,https_proxy,no_proxy "$@"
    fi
}

# Stages that run side by side take turns, as apt does not wait for all of its locks.
apt_get() { as_root env DEBIAN_FRONTEND=noninteractive flock /etc/apt apt-get -qq "$@" >&2; }

# Downloads apt's lists, at most once in a run.
update_package_lists() {
    [[ -n ${package_lists_are_fresh:-} ]] || apt_get update
    package_lists_are_fresh=1
}

# Installs those of the named Debian packages that are missing.
need_packages() {
    local package missing=()
    command -v dpkg-query >/dev/null || die "this needs Debian or Ubuntu, to install: $*"
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    update_package_lists
    apt_get -o Dpkg::Use-Pty=0 install --no-install-recommends "${missing[@]}"
}

# Whether KVM can run a standard guest. Some cloud hosts have a /dev/kvm with no VT-x or AMD-V behind it.
has_real_kvm() { [[ -r /dev/kvm && -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; }

# Prints the directory $1 as an initrd.
initrd_of() { (cd "$1" && find . | cpio --quiet --create --format newc); }

# Makes $1 a git repository whose one commit is the working tree, committed or not.
commit_working_tree() {
    git init --quiet "$1"
    tar --create --directory "$root" --exclude ./target --exclude ./.git --exclude ./dist --exclude node_modules . |
        tar --extract --no-same-owner --directory "$1"
    git -C "$1" add --all
    git -C "$1" -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false \
        commit --quiet --no-verify --message Test
}

# Has release builds beneath $1, the helper's too, done quickly: for tests of installing.
skip_optimising() {
    mkdir -p "$1/.cargo"
    printf '%s\n' '[profile.release]' 'codegen-units = 16' 'lto = false' 'opt-level = 0' >"$1/.cargo/config.toml"
}

target_directory() { cargo metadata --format-version 1 --no-deps | jq -r .target_directory; }

need_kernel_tools() { need_packages bc bison flex gcc libc6-dev libelf-dev linux-source-6.12 make xz-utils; }

# Prints the guest kernel's path: SANDFORK_KERNEL, or else what the `sandfork` command in the
# arguments builds once and caches.
guest_kernel() {
    if [[ -n ${SANDFORK_KERNEL:-} ]]; then
        realpath -e "$SANDFORK_KERNEL"
    else
        need_kernel_tools
        "$@" kernel build
    fi
}
