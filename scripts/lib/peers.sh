# shellcheck shell=bash
# The programs that lrec is compared with: the perf of a Debian suite, and lrec's last release.
# shellcheck source=scripts/lib/private_apt.sh
. "$ROOT/scripts/lib/private_apt.sh"

READERS=$ROOT/build-readers
RELEASE=10570ff

# It runs through its suite's own loader, since the host's libc may be older.
download_perf() {
	local work=$READERS/$1 program loader libraries
	[[ ! -x $work/bin/perf ]] || return 0
	say "downloading the perf of Debian $1"
	rm -rf "$work"
	use_suite "$work" "$1"
	quietly private_apt "$work" apt-get update &&
		quietly private_apt "$work" apt-get install -y --download-only \
			--no-install-recommends linux-perf &&
		unpack_packages "$work" root || return
	rm -rf "$work/apt"
	program=$(find "$work/root/usr/bin" -name perf -o -name 'perf_[0-9]*' | sort | tail -n 1)
	libraries=$(dirname "$(find "$work/root" -name libc.so.6)")
	loader=$(find "$libraries" -maxdepth 1 -name 'ld-linux-*')
	mkdir "$work/bin"
	printf '#!/bin/bash\nexec %q --library-path %q %q "$@"\n' "$loader" \
		"$libraries:$work/root/usr/lib/${libraries##*/}" "$program" >"$work/bin/perf"
	chmod +x "$work/bin/perf"
}

build_release() {
	local work=$READERS/$RELEASE
	if [[ ! -x $work/build/lrec ]]; then
		say "building lrec as of $RELEASE"
		rm -rf "$work" && mkdir -p "$work"
		git -C "$ROOT" archive "$RELEASE" | tar -x -C "$work" &&
			ROOT=$work configure build -DBUILD_TESTING=OFF &&
			ROOT=$work compile build lrec || return
	fi
	ln -sfn "$RELEASE" "$READERS/released"
}
