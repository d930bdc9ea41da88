# shellcheck shell=bash
# Debian's arm64 packages, unpacked into a folder and never installed. Source setup.sh first.

# arm64_apt WORK PROGRAM ARGUMENT...: apt with lists, a cache and a package database of its own in
# WORK/apt, so that the host's are untouched.
arm64_apt() {
	local state=$1/apt
	mkdir -p "$state"/{lists,archives}/partial
	touch "$state/status"
	(cd "$state/archives" &&
		"$2" -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1 \
			-o APT::Sandbox::User="$(id -un)" -o Dir::State="$state" \
			-o Dir::State::status="$state/status" -o Dir::Cache="$state" "${@:3}")
}

# arm64_unpack WORK FOLDER: moves the downloaded packages' contents to WORK/FOLDER.
arm64_unpack() {
	local package
	for package in "$1"/apt/archives/*.deb; do
		dpkg-deb -x "$package" "$1/$2" && rm "$package" || return
	done
}
