# shellcheck shell=bash
# Debian's packages for another architecture or suite, unpacked into a folder and never installed.
# Source setup.sh first.

# private_apt WORK PROGRAM ARGUMENT...: apt with lists, a cache and a package database of its own in
# WORK/apt, so that the host's are untouched.
private_apt() {
	local state=$1/apt sources=()
	mkdir -p "$state"/{lists,archives}/partial
	touch "$state/status"
	[[ ! -e $state/sources.list ]] ||
		sources=(-o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=-)
	(cd "$state/archives" &&
		"$2" -qq -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o Dir::State="$state" \
			-o Dir::State::status="$state/status" -o Dir::Cache="$state" "${sources[@]}" "${@:3}")
}

arm64_apt() {
	private_apt "$1" "$2" -o APT::Architecture=arm64 -o APT::Architectures=arm64 "${@:3}"
}

# use_suite WORK SUITE: points WORK's apt at that suite, on the mirror that the host's apt uses.
use_suite() {
	local mirror keys=/usr/share/keyrings/debian-archive
	# shellcheck disable=SC2016 # apt's own variables
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
	[[ $mirror ]] || die "apt knows no Debian mirror: this needs a Debian host, after apt-get update"
	mkdir -p "$1/apt"
	echo "deb [signed-by=$keys-keyring.gpg,$keys-removed-keys.gpg] $mirror $2 main" \
		>"$1/apt/sources.list"
}

# unpack_packages WORK FOLDER: moves the downloaded packages' contents to WORK/FOLDER.
unpack_packages() {
	local package
	for package in "$1"/apt/archives/*.deb; do
		dpkg-deb -x "$package" "$1/$2" && rm "$package" || return
	done
}
