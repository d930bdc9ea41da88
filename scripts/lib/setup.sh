# shellcheck shell=bash
# Installing and building, for the scripts one folder up. All of it prints to stderr only, since
# lrec's own output may be a capture.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# The distribution's Python, which is the one that sees the distribution's modules.
PYTHON=${PYTHON:-/usr/bin/python3}
PATH=$PATH:/usr/sbin:/sbin

say() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
	say "$@"
	exit 1
}

have() {
	command -v "$1" >/dev/null
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		have sudo || die "there is no sudo here; run this as root: $*"
		sudo "$@"
	fi
}

# Shows a command's output only if it fails.
quietly() {
	local output
	output=$("$@" 2>&1 </dev/null) && return
	printf '%s\n' "$output" >&2
	return 1
}

# Ubuntu's perf is a wrapper that refuses to run on any kernel but its own, as in a container.
# The programs behind it work on any.
find_perf() {
	local perf
	perf --version && return
	for perf in /usr/lib/linux-tools/*/perf; do
		"$perf" --version && PATH=${perf%/*}:$PATH && return
	done
	return 1
}

has_libfuzzer() {
	clang -fsanitize=fuzzer,address -x c -o /dev/null - <<<'int LLVMFuzzerTestOneInput() { return 0; }'
}

has_arm64_libc() {
	aarch64-linux-gnu-gcc -E -include stdio.h -x c /dev/null
}

has_bash_completion() {
	[[ -r /usr/share/bash-completion/bash_completion ]]
}

probe() {
	local name=${1#*:}
	name=${name%\?}
	case $1 in
	cmd:*) have "$name" ;;
	pc:*) pkg-config --exists "$name" ;;
	h:*) "${CC:-cc}" -E -include "$name" -x c /dev/null ;;
	py:*) "$PYTHON" -c "import $name" ;;
	fn:*) "$name" ;;
	esac >/dev/null 2>&1 </dev/null
}

# The distribution's name and those of its parents.
distribution() {
	sed -En 's/^ID(_LIKE)?=//p' "${OS_RELEASE:-/etc/os-release}" 2>/dev/null || true
}

# Sets `debian`, `fedora` and `required` to what the given groups lack.
find_missing() {
	local groups test deb rpm group
	debian=() fedora=() required=()
	while read -r groups test deb rpm; do
		for group; do
			[[ ,$groups, == *,$group,* ]] || continue
			probe "$test" && break
			if [[ $deb != @perf ]]; then
				debian+=("$deb")
			elif [[ $(distribution) == *ubuntu* ]]; then
				debian+=(linux-tools-generic "linux-tools-$(uname -r)")
			else
				debian+=(linux-perf)
			fi
			fedora+=("$rpm")
			[[ $test == *\? ]] || required+=("$deb")
			break
		done
	done < <(grep -v '^#' "$ROOT/scripts/packages.txt")
}

apt_install() {
	local package known=()
	say "installing $*"
	as_root apt-get update -qq >&2 </dev/null || say "using the package lists as they are"
	for package; do
		if LC_ALL=C apt-cache policy "$package" | grep 'Candidate: [0-9]' >/dev/null; then
			known+=("$package")
		fi
	done
	((${#known[@]} == 0)) ||
		as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y \
			--no-install-recommends -o DPkg::Lock::Timeout=120 "${known[@]}" >&2 </dev/null
}

# Installs what the given groups of packages.txt lack.
install_packages() {
	local debian fedora required
	find_missing "$@"
	((${#debian[@]})) || return 0
	if [[ $(distribution) == *debian* ]]; then
		apt_install "${debian[@]}"
		find_missing "$@"
		((${#debian[@]})) || return 0
	fi
	say "missing, by Debian's names: ${debian[*]}"
	say "missing, by Fedora's names: ${fedora[*]}"
	((${#required[@]} == 0)) || die "install your distribution's equivalents, then run this again"
}

# 0x is a real caller of perf record, and speedscope a real reader of an export. Each is for one
# test, which skips without it. npm removes what it is not asked for, so they go in together.
install_npm_packages() {
	local packages=(0x@6.0.0 speedscope@1.25.0) folder=$ROOT/build-npm
	local stamp="$folder/${packages[*]}"
	[[ ! -e $stamp ]] && have node && have npm || return 0
	say "installing ${packages[*]}"
	mkdir -p "$folder"
	if quietly npm install --prefix "$folder" --no-package-lock --no-save --ignore-scripts \
		--no-audit --no-fund "${packages[@]}"; then
		touch "$stamp"
	else
		say "npm could not install ${packages[*]}, so their tests will be skipped"
	fi
}

# configure FOLDER [CMAKE OPTION...]
configure() {
	local launcher=
	! have ccache || launcher=ccache
	CMAKE_GENERATOR=Ninja CMAKE_C_COMPILER_LAUNCHER=$launcher \
		quietly cmake -S "$ROOT" -B "$ROOT/$1" "${@:2}"
}

# compile FOLDER [TARGET]
compile() {
	quietly cmake --build "$ROOT/$1" --parallel "$(nproc)" --target "${2:-all}"
}

# Makes build/lrec, in a folder that can also build the tests if cmocka is there.
build_lrec() {
	if [[ ! -e $ROOT/build/lrec ]]; then
		say "building lrec, which takes about a minute"
		if pkg-config --exists cmocka; then
			configure build
		else
			configure build -DBUILD_TESTING=OFF
		fi
	fi
	compile build lrec
}
