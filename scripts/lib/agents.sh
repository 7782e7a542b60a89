# shellcheck shell=bash
# What the scripts of the Pi and OpenCode packages share. Source it; do not run it.

# shellcheck source=scripts/lib/node.sh
source "$(dirname "${BASH_SOURCE[0]}")/node.sh"

# Prints the path at which scripts/package-agents leaves the package $1.
agent_tarball() { echo "$root/dist/sandfork-$1-$(jq -r .version "$root/bindings/$1/package.json").tgz"; }

# Sets $node to a Node.js that Pi runs on. It is in the cache, where every identity can reach it.
need_node() {
    if has_node 22.19; then
        node=$cache/node-$(node --version)/node
        [[ -e $node ]] || place_node "$node"
    else
        need_conda_node
        node=$conda_node/node
    fi
}

# Installs the packages after $1 once, in $client, and lets bindings/$1 see their types.
need_client() {
    local name=$1
    shift
    use_node
    client=$cache/$name-$(sha256sum <<<"$*" | cut -c 1-12)
    if [[ ! -e $client/complete ]]; then
        say "installing $*"
        npm install --prefix "$client" --ignore-scripts --save-exact "${npm_quietly[@]}" "$@" >&2
        touch "$client/complete"
    fi
    ln -sfnT "$client/node_modules" "$root/bindings/$name/node_modules"
}

# Checks the types and the style of bindings/$1.
check_agent() {
    need_node_tools
    say "types and style of bindings/$1"
    tsc --project "$root/bindings/$1"
    (cd "$root" && eslint --config "$node_source/eslint.config.mjs" --max-warnings 0 "bindings/$1")
}

# Bundles TypeScript as ES modules. What is imported by a package's name stays outside.
bundle() {
    esbuild --bundle --format=esm --platform=node --target=node20 --packages=external \
        --tsconfig-raw='{}' --log-level=warning "$@"
}

# Makes $project, which is removed on exit: the installed tarballs, bin/node, and each test of
# bindings/$1 as NAME.test.mjs.
new_agent_project() {
    need_packages git iproute2 jq uidmap
    need_node_tools
    need_node
    [[ -e $(npm_tarball) ]] || die "there is no tarball; run scripts/package npm"
    project=$(mktemp -d -p "${TMPDIR:-/var/tmp}")
    trap 'rm -rf "$project"' EXIT
    new_node_project "$project"
    if [[ $1 != agents ]]; then
        [[ -e $(agent_tarball "$1") ]] || die "there is no tarball; run scripts/package-agents $1"
        # Like the clients, this leaves out the peers, which they supply.
        npm install --prefix "$project" --prefer-offline --legacy-peer-deps "${npm_quietly[@]}" "$(agent_tarball "$1")" >&2
    fi
    bundle "$root/bindings/$1"/test/*.test.ts --outdir="$project" --out-extension:.js=.mjs
    mkdir -p "$project"/{bin,.fixtures/none}
    ln -s "$node" "$project/bin/node"
}

# Runs the rest in a copy of $project, on the backend $1 as the identity $2, with bin/ on the PATH.
# The array $host may name a command to run that under.
run_agent_tests() {
    say "$1, as $2: ${*:3:2}"
    # shellcheck disable=SC2016,SC2154 # the inner shell expands them; $host is optional
    SANDFORK_TEST_FIXTURES=$project/.fixtures "${host[@]}" "$root/scripts/lib/run-as" "$project" "$1" "$2" \
        sh -c 'PATH=$PWD/bin:$PATH exec "$@"' sh "${@:3}"
}

# The identity that most tests run as.
ordinary=caller
# shellcheck disable=SC2034 # for the scripts
((EUID)) || ordinary=user

# Installs Pi, and sets $pi to its entry point.
need_pi() {
    need_client pi @earendil-works/pi-coding-agent@1.11.0
    # shellcheck disable=SC2034 # for the scripts
    pi=$client/node_modules/@earendil-works/pi-coding-agent/dist/bundle/cli.js
}
