# shellcheck shell=bash
# What the Node package's scripts share. Source it; do not run it.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

node_source=$root/bindings/node
npm_quietly=(--no-audit --no-fund --no-update-notifier --loglevel error)

# Whether the Node.js on the PATH is version $1 or later.
has_node() { command -v node >/dev/null && printf '%s\n' "v$1" "$(node --version)" | sort --version-sort --check=quiet; }

# Installs Node.js 22 and npm from conda-forge once, and puts their directory in $conda_node.
need_conda_node() {
    local home=$cache/node-22
    conda_node=$home/bin
    [[ ! -e $home/complete ]] || return 0
    command -v micromamba >/dev/null ||
        die "install Node.js 22.19 or later, or micromamba, with which this script gets it from conda-forge"
    say "installing Node.js 22 from conda-forge"
    rm -rf "$home"
    micromamba create --yes --quiet --always-copy --prefix "$home" --override-channels --channel conda-forge 'nodejs>=22.19,<23' >&2
    touch "$home/complete"
}

# Sees that the PATH has npm and Node.js 20.19 or later.
use_node() {
    ! { has_node 20.19 && command -v npm >/dev/null; } || return 0
    need_conda_node
    PATH=$conda_node:$PATH
}

# Makes $1 the Node.js of the PATH, for any identity. The cache's needs the libraries beside it.
place_node() {
    local node
    node=$(node -p process.execPath)
    mkdir -p "${1%/*}"
    if [[ $node == "$cache"/* ]]; then ln -s "$node" "$1"; else cp "$node" "$1"; fi
}

# Puts tsc, esbuild and eslint on the PATH, and installs them first if the lock file has changed.
need_node_tools() {
    use_node
    [[ $node_source/node_modules/.package-lock.json -nt $node_source/package-lock.json ]] ||
        npm ci --prefix "$node_source" --ignore-scripts "${npm_quietly[@]}" >&2
    PATH=$node_source/node_modules/.bin:$PATH
}

# Prints the path at which scripts/package leaves the tarball.
npm_tarball() { echo "$root/dist/sandfork-$(jq -r .version "$node_source/package.json").tgz"; }

# Makes $1 an empty project, and installs the tarball in it.
new_node_project() {
    use_node
    mkdir -p "$1"
    echo '{ "private": true }' >"$1/package.json"
    npm install --prefix "$1" --offline "${npm_quietly[@]}" "$(npm_tarball)" >&2
}
